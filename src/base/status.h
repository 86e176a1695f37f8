/* Errors are a status plus a thread-local text that gains context on the way up. */
#ifndef BZ_BASE_STATUS_H
#define BZ_BASE_STATUS_H

#include "braze/types.h"

#define BZ_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

enum { BZ_ERROR_BYTES = 8192 }; /* longer texts are cut */

bz_status bz_error(bz_status status, const char *format, ...) BZ_PRINTF(2);
/* Puts "context: " before the current text. */
bz_status bz_error_wrap(bz_status status, const char *format, ...) BZ_PRINTF(2);
const char *bz_error_text(void);

#define BZ_TRY(call)                 \
    do {                             \
        bz_status status_ = (call);  \
        if (status_) return status_; \
    } while (0)
#define BZ_TRY_IN(call, ...)                                     \
    do {                                                         \
        bz_status status_ = (call);                              \
        if (status_) return bz_error_wrap(status_, __VA_ARGS__); \
    } while (0)

/* `monitor` may be NULL. Call these only on the thread that entered the library. */
void bz_log(const bz_monitor *monitor, bz_severity severity, const char *format, ...) BZ_PRINTF(3);
bz_status bz_progress(const bz_monitor *monitor, const char *phase, int64_t done, int64_t total);

#endif
