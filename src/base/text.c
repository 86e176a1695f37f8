/* Shapes and names as text for people. */
#include "base/util.h"
#include "braze/braze.h"

#include <inttypes.h>
#include <stdio.h>

bz_shape_string bz_shape_format(const bz_shape *shape) {
    if (!shape || shape->rank < 0) return (bz_shape_string){"any"};
    bz_shape_string text = {"scalar"};
    char *at = text.chars;
    for (int i = 0; i < BZ_MIN(shape->rank, BZ_MAX_RANK); i++) {
        if (i) *at++ = 'x';
        const size_t room = (size_t)(text.chars + sizeof text.chars - at);
        at += shape->dims[i] < 0 ? snprintf(at, room, "?") : snprintf(at, room, "%" PRId64, shape->dims[i]);
    }
    return text;
}

/* The bytes of the well-formed character at `s`, or 0. */
static int character_length(const unsigned char *s) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (s[0] < 0x80) return 1;
    if (s[0] < 0xc0 || s[0] > 0xf7) return 0;
    const int length = s[0] < 0xe0 ? 2 : s[0] < 0xf0 ? 3 : 4;
    uint32_t code = s[0] & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((s[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (s[i] & 0x3fU);
    }
    return code < least[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : length;
}

char *bz_repair_utf8(char *text) {
    for (char *at = text; at && *at;) {
        const int length = character_length((const unsigned char *)at);
        if (length) at += length;
        else *at++ = '?';
    }
    return text;
}
