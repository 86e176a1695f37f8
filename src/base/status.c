#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char error_text[BZ_ERROR_BYTES];

bz_status bz_error(bz_status status, const char *format, ...) {
    char text[BZ_ERROR_BYTES]; /* an argument may be the current text */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    snprintf(error_text, sizeof error_text, "%s", text);
    return status;
}

bz_status bz_error_wrap(bz_status status, const char *format, ...) {
    char context[BZ_ERROR_BYTES / 8]; /* short, so that a huge name cannot push the cause out */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    return bz_error(status, "%s: %s", context, error_text);
}

const char *bz_error_text(void) { return error_text; }

void bz_log(const bz_monitor *monitor, bz_severity severity, const char *format, ...) {
    if (!monitor || !monitor->log) return;
    char text[BZ_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    monitor->log(monitor->user, severity, text);
}

bz_status bz_progress(const bz_monitor *monitor, const char *phase, int64_t done, int64_t total) {
    if (!monitor || !monitor->progress || monitor->progress(monitor->user, phase, done, total)) return BZ_OK;
    return bz_error(BZ_CANCELLED, "cancelled while %s", phase);
}
