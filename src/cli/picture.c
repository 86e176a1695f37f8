/* Decodes image files with stb_image, and makes up for what that lets pass. */
#include "cli/cli.h"

#include <errno.h>
#include <stb/stb.h>
#include <stb/stb_image.h>
#include <stdio.h>
#include <string.h>

enum { HEAD_BYTES = 1 << 17, UPRIGHT = 1 };

typedef struct {
    FILE *file;
    const char *lookahead; /* the buffer of stb_image's first read, which it need not fill */
    bool starved;
} source;

bool cli_is_image(const char *path) {
    static const char *const endings[] = {".png", ".jpg", ".jpeg", ".bmp",  ".gif",  ".ppm",
                                          ".pgm", ".tif", ".tiff", ".webp", ".heic", ".avif"};
    if (cli_is_tensor_file(path)) return false; /* it can look like a TGA image, which has no signature */
    for (int i = 0; i < CLI_COUNT(endings); i++)
        if (!strcasecmp(cli_extension(path), endings[i])) return true;
    int width, height, channels;
    return stbi_info(path, &width, &height, &channels);
}

/* Most of stb_image's decoders go on past the end of the file, with zeros or with whatever memory held. */
static int read_bytes(void *user, char *to, int size) {
    source *s = user;
    if (!s->lookahead) s->lookahead = to;
    const int count = (int)fread(to, 1, (size_t)size, s->file);
    s->starved |= count < size && (!count || to != s->lookahead);
    return count;
}

static void skip_bytes(void *user, int count) { fseek(((source *)user)->file, count, SEEK_CUR); }
static int has_ended(void *user) { return feof(((source *)user)->file) || ferror(((source *)user)->file); }

/* The third number of a PNM's header is the value of white, which stb_image takes to be 255. */
static bool is_odd_pnm(const char *head) {
    if (head[0] != 'P' || (head[1] != '5' && head[1] != '6')) return false;
    const char *at = head + 2;
    for (int numbers = 0; *(at += strspn(at, " \t\r\n")) == '#' || numbers++ < 2;)
        at += strcspn(at, *at == '#' ? "\r\n" : " \t\r\n#");
    return strncmp(at, "255", 3) != 0 || strspn(at, "0123456789") != 3;
}

static uint32_t read_big_endian(FILE *file) {
    uint32_t number = 0;
    for (int i = 0; i < 4; i++) number = number << 8 | (uint8_t)getc(file);
    return number;
}

/* stb_image ignores the checksums of a PNG's chunks. Those whose type starts with a capital are the essential ones. */
static bool is_damaged_png(FILE *file, const unsigned char *head) {
    enum { SIGNATURE_BYTES = 8, TYPE_BYTES = 4 };
    if (memcmp(head, "\x89PNG", 4) != 0 || fseek(file, SIGNATURE_BYTES, SEEK_SET)) return false;
    for (unsigned char type[TYPE_BYTES] = "", piece[BUFSIZ]; memcmp(type, "IEND", TYPE_BYTES) != 0 && !feof(file);) {
        size_t left = read_big_endian(file);
        uint32_t sum = stb_crc32(type, fread(type, 1, TYPE_BYTES, file));
        for (size_t got; (got = fread(piece, 1, left < BUFSIZ ? left : BUFSIZ, file)); left -= got)
            sum = stb_crc32_block(sum, piece, got);
        if (sum != read_big_endian(file) && type[0] <= 'Z') return true;
    }
    return false;
}

/* Of EXIF's TIFF structure, which starts with its byte order; 0 past its end. */
static size_t exif_number(const unsigned char *exif, size_t size, size_t at, size_t bytes) {
    size_t number = 0;
    for (size_t i = 0; i < bytes && at + bytes <= size; i++)
        number = number << 8 | exif[at + (exif[0] == 'M' ? i : bytes - 1 - i)];
    return number;
}

static int orientation_in(const unsigned char *head, size_t size) {
    enum { TIFF_MAGIC = 42, ORIENTATION_TAG = 274, ENTRY_BYTES = 12, LAST_ORIENTATION = 8 };
    const bool jpeg = head[0] == 0xff;
    const size_t mark_size = jpeg ? 6 : 4;
    const unsigned char *exif = memmem(head, size, jpeg ? "Exif\0\0" : "eXIf", mark_size);
    if (!exif) return UPRIGHT;
    exif += mark_size, size -= (size_t)(exif - head);
    if (exif_number(exif, size, 2, 2) != TIFF_MAGIC) return UPRIGHT;
    const size_t directory = exif_number(exif, size, 4, 4);
    for (size_t i = 0; i < exif_number(exif, size, directory, 2); i++) {
        const size_t entry = directory + 2 + i * ENTRY_BYTES, value = exif_number(exif, size, entry + 8, 2);
        if (exif_number(exif, size, entry, 2) == ORIENTATION_TAG && value && value <= LAST_ORIENTATION)
            return (int)value;
    }
    return UPRIGHT;
}

static cli_picture upright(cli_picture stored, int orientation) {
    static const struct {
        bool swaps, flips_x, flips_y;
    } turns[] = {[2] = {0, 1, 0}, {0, 1, 1}, {0, 0, 1}, {1, 0, 0}, {1, 0, 1}, {1, 1, 1}, {1, 1, 0}};
    const bool swaps = turns[orientation].swaps;
    const size_t channels = (size_t)stored.channels;
    cli_picture shown = {swaps ? stored.height : stored.width, swaps ? stored.width : stored.height, stored.channels};
    shown.pixels = cli_allocate((size_t)stored.width * (size_t)stored.height, channels);
    for (int y = 0; y < stored.height; y++)
        for (int x = 0; x < stored.width; x++) {
            const size_t across = (size_t)(turns[orientation].flips_x ? stored.width - 1 - x : x);
            const size_t down = (size_t)(turns[orientation].flips_y ? stored.height - 1 - y : y);
            const size_t to = swaps ? across * (size_t)shown.width + down : down * (size_t)shown.width + across;
            memcpy(shown.pixels + to * channels, stored.pixels, channels);
            stored.pixels += channels;
        }
    return shown;
}

cli_status cli_read_picture(const char *path, int channels, cli_picture *out) {
    static const stbi_io_callbacks callbacks = {read_bytes, skip_bytes, has_ended};
    static unsigned char head[HEAD_BYTES + 1];
    source s = {fopen(path, "rb")};
    if (!s.file) return cli_fail(CLI_FAILED, "cannot open '%s': %s", path, strerror(errno));
    const size_t size = fread(head, 1, HEAD_BYTES, s.file);
    head[size] = 0;
    if (fseek(s.file, 0, SEEK_SET)) {
        fclose(s.file);
        return cli_fail(CLI_FAILED, "cannot read the image '%s' from a pipe; save it as a file", path);
    }
    *out = (cli_picture){.channels = channels};
    out->pixels = stbi_load_from_callbacks(&callbacks, &s, &out->width, &out->height, &(int){0}, channels);
    const bool damaged = out->pixels && is_damaged_png(s.file, head);
    fclose(s.file);
    if (out->pixels) cli_own(out->pixels, stbi_image_free);
    const char *fault = is_odd_pnm((const char *)head) ? "a PNM must have 255 as its white; save it as PNG"
                        : s.starved                    ? "the file is truncated"
                        : damaged                      ? "it is damaged: a checksum differs"
                        : !out->pixels ? "it is damaged, or not one of PNG, JPEG, BMP, GIF, TGA and binary PNM"
                                       : NULL;
    if (fault) return cli_fail(CLI_FAILED, "cannot read the image '%s': %s", path, fault);
    const int orientation = orientation_in(head, size);
    if (orientation != UPRIGHT) *out = upright(*out, orientation);
    return CLI_OK;
}
