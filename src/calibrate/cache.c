/* TensorRT's calibration cache: a line that starts with "TRT-", then a line "name: 3c010204" for each tensor. The
 * number is the bits of a float, the range over 127. */
#include "calibrate/calibrator.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { DIGITS = 8 };

static bool read_line(char *line, bz_tensor_range *out) {
    char *colon = strrchr(line, ':'), *end;
    if (!colon || colon[1] != ' ' || !isxdigit((unsigned char)colon[2])) return false;
    const uint32_t bits = (uint32_t)strtoul(colon + 2, &end, 16);
    float scale;
    memcpy(&scale, &bits, sizeof scale);
    *colon = '\0';
    *out = (bz_tensor_range){line, scale * INT8_MAX};
    return end - colon <= 2 + DIGITS && !end[strspn(end, " ")] && isfinite(out->limit) && out->limit >= 0;
}

static char *next_line(char **rest) {
    const bool two_ends = !strncmp(*rest + strcspn(*rest, "\r\n"), "\r\n", 2);
    char *line = strsep(rest, "\r\n");
    if (two_ends) ++*rest;
    return line;
}

bz_status bz_calibration_cache_read(bz_arena *arena, bz_bytes cache, bz_ranges *out) {
    char *rest = memcpy(BZ_NEW(arena, char, cache.size + 1), cache.data, cache.size);
    if (strncmp(next_line(&rest), "TRT-", 4) != 0)
        return bz_error(BZ_INVALID_ARGUMENT, "the calibration cache does not start with 'TRT-'");
    for (int number = 2; rest; number++) {
        char *line = next_line(&rest);
        bz_tensor_range range;
        if (!line[strspn(line, " \t")]) continue;
        if (!read_line(line, &range))
            return bz_error(BZ_INVALID_ARGUMENT,
                            "line %d of the calibration cache is not 'name: scale', with a finite scale in hexadecimal",
                            number);
        BZ_PUSH(arena, *out, range);
    }
    return BZ_OK;
}

void bz_add_ranges(bz_engine *e, bz_ranges ranges) {
    bz_calibration *c = (bz_calibration *)e->options.calibration; /* the engine's own copy */
    bz_ranges all = {0};
    bz_table winners = {0};
    for (int i = 0; i < ranges.count; i++)
        bz_table_put(&e->arena, &winners, ranges.at[i].tensor, strlen(ranges.at[i].tensor), &ranges.at[i]);
    for (int i = 0; i < c->range_count; i++) {
        bz_table_put(&e->arena, &winners, c->ranges[i].tensor, strlen(c->ranges[i].tensor), &c->ranges[i]);
        BZ_PUSH(&e->arena, all, c->ranges[i]);
    }
    for (const bz_tensor_range *r = ranges.at; r < ranges.at + ranges.count; r++)
        if (bz_table_find(&winners, r->tensor, strlen(r->tensor)) == r)
            BZ_PUSH(&e->arena, all, (bz_tensor_range){bz_format(&e->arena, "%s", r->tensor), r->limit});
    c->ranges = all.at, c->range_count = all.count;
}

typedef struct {
    const bz_calibration *calibration;
    char **text;
} writing;

static bz_status write_cache(bz_arena *arena, void *argument) {
    const writing *w = argument;
    const bz_calibration *c = w->calibration;
    bz_text text = {.arena = arena};
    bz_append(&text, "TRT-8601-%s\n", c->method == BZ_CALIBRATION_MINMAX ? "MinMaxCalibration" : "EntropyCalibration2");
    for (const bz_tensor_range *r = c->ranges; r < c->ranges + c->range_count; r++) {
        const float scale = r->limit / INT8_MAX;
        uint32_t bits;
        memcpy(&bits, &scale, sizeof bits);
        if (!strchr(r->tensor, '\n')) bz_append(&text, "%s: %08" PRIx32 "\n", r->tensor, bits);
    }
    return (*w->text = strdup(text.chars)) ? BZ_OK : bz_error(BZ_OUT_OF_MEMORY, "out of host memory");
}

bz_status bz_calibration_cache_write(const bz_calibration *c, char **text) {
    return bz_with_arena(write_cache, &(writing){c, text});
}
