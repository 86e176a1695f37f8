/* The program's error text, memory and small helpers. */
#include "cli/cli.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct owned {
    struct owned *earlier;
    void *object;
    void (*release)(void *object);
} owned;

static owned *latest;
static char error_text[10000];

cli_status cli_fail(cli_status status, const char *format, ...) {
    char text[sizeof error_text]; /* an argument may be the current text */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(error_text, text, strlen(text) + 1);
    return status;
}

const char *cli_error(void) { return error_text; }

static void *or_exit(void *memory) {
    if (memory) return memory;
    cli_log(BZ_LOG_ERROR, "out of host memory");
    exit(CLI_FAILED);
}

void *cli_own(void *object, void (*release)(void *)) {
    owned *entry = or_exit(malloc(sizeof *entry));
    *entry = (owned){latest, or_exit(object), release};
    latest = entry;
    return object;
}

void *cli_allocate(size_t count, size_t size) { return cli_own(calloc(count + 1, size), free); }

char *cli_format(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0) text = NULL;
    va_end(arguments);
    return cli_own(text, free);
}

const void *cli_mark(void) { return latest; }

void cli_release_to(const void *mark) {
    while (latest != mark) {
        owned *entry = latest;
        latest = entry->earlier;
        entry->release(entry->object);
        free(entry);
    }
}

static void release_json(void *value) { json_decref(value); }

json_t *cli_own_json(json_t *value) { return cli_own(value, release_json); }

double cli_now_us(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec * 1e6 + (double)t.tv_nsec / 1e3;
}

const char *cli_bytes_text(int64_t bytes) {
    if (bytes < 0) return "not bounded";
    const bool large = bytes >= 1 << 20;
    return cli_format("%.1f %s", (double)bytes / (large ? 1 << 20 : 1 << 10), large ? "MiB" : "KiB");
}

const char *cli_utf8(const char *text) { return bz_repair_utf8(cli_format("%s", text)); }

json_t *cli_shape_json(const bz_shape *shape) {
    if (shape->rank < 0) return json_null();
    json_t *sizes = json_array();
    for (int axis = 0; axis < shape->rank; axis++) json_array_append_new(sizes, json_integer(shape->dims[axis]));
    return sizes;
}
