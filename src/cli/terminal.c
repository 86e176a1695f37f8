/* What the user sees: lines of text, the log and the progress bar. */
#include "cli/cli.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { LINE_BYTES = 12000, BAR_WIDTH = 30 };

static bz_severity most_shown = BZ_LOG_INFO;
static bool quiet, bar_shown;
static volatile sig_atomic_t working, interrupted;

static void hide_bar(void) {
    if (bar_shown) fputs("\r\033[K", stderr);
    bar_shown = false;
}

static void print_line(FILE *to, const char *prefix, const char *format, va_list arguments) {
    char line[LINE_BYTES];
    vsnprintf(line, sizeof line, format, arguments);
    for (unsigned char *c = (unsigned char *)bz_repair_utf8(line); *c; c++) {
        if (*c == 0xc2 && c[1] < 0xa0) c[0] = c[1] = '?';
        if ((*c < ' ' && *c != '\n') || *c == 0x7f) *c = '?';
    }
    hide_bar();
    fprintf(to, "%s%s\n", prefix, line);
    fflush(to);
}

void cli_print(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!quiet) print_line(stdout, "", format, arguments);
    va_end(arguments);
}

void cli_log(bz_severity severity, const char *format, ...) {
    static const char *const prefixes[] = {"braze: error: ", "braze: warning: ", "braze: ", "braze: "};
    va_list arguments;
    va_start(arguments, format);
    if (severity <= most_shown) print_line(stderr, prefixes[severity], format, arguments);
    va_end(arguments);
}

static void log_message(void *user, bz_severity severity, const char *message) {
    (void)user;
    cli_log(severity, "%s", message);
}

static bool show_progress(void *user, const char *phase, int64_t done, int64_t total) {
    (void)user;
    working = done < total;
    if (!working) {
        hide_bar();
    } else if (isatty(STDERR_FILENO)) {
        char bar[BAR_WIDTH + 1] = {0};
        for (int i = 0; i < BAR_WIDTH; i++) bar[i] = i < done * BAR_WIDTH / total ? '#' : '.';
        fprintf(stderr, "\r[%s] %3d%% %.40s\033[K", bar, (int)(done * 100 / total), phase);
        bar_shown = true;
    }
    return !interrupted;
}

/* During a build the first Ctrl-C cancels it in good order. Any other one ends the program. */
static void interrupt(int number) {
    interrupted = true;
    signal(number, SIG_DFL);
    if (!working) raise(number);
}

bool cli_interrupted(void) { return interrupted; }

bz_monitor cli_start_terminal(bz_severity most, bool json) {
    most_shown = most;
    quiet = json;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART}, NULL);
    signal(SIGXFSZ, SIG_IGN); /* so that a limit on file size is an error like a full disk */
    return (bz_monitor){log_message, show_progress, NULL};
}
