/* The functions that the library exports, with the types by which the product calls them. */
#ifndef EMU_API_H
#define EMU_API_H

#include "cuda/driver.h"
#include "emulator.h"

#define EMU_DECLARE(name, suffix, ...) EMU_API int name##suffix(__VA_ARGS__);
BZ_CUDA_DRIVER_FUNCTIONS(EMU_DECLARE)
BZ_NVRTC_FUNCTIONS(EMU_DECLARE)

enum { EMU_INVALID_VALUE = 1, EMU_INVALID_IMAGE = 200, EMU_INVALID_CONTEXT = 201, EMU_LAUNCH_FAILED = 719 };

/* Keeps the text for this thread's next cuGetErrorString(), and returns `code`. */
int emu_error(int code, const char *format, ...) BZ_PRINTF(2);
#define EMU_CHECK(condition, ...)                                           \
    do {                                                                    \
        if (!(condition)) return emu_error(EMU_INVALID_VALUE, __VA_ARGS__); \
    } while (0)

/* Starts a call that needs a current context and a device on which no launch has failed, and takes the device's lock
 * for the rest of the function. */
#define EMU_ENTER()                                                       \
    __attribute__((cleanup(emu_leave))) const int entered_ = emu_enter(); \
    if (entered_) return entered_
int emu_enter(void);
void emu_leave(const int *entered);
/* Fails this call and all later ones. */
int emu_break_device(const char *why);

int emu_sm(void);           /* 90 */
int emu_shared_limit(void); /* of one block */
extern double emu_clock;    /* in milliseconds */

/* A template for mkstemp() or mkdtemp(), in a buffer of PATH_MAX bytes. */
char *emu_temporary_name(char *path);

#endif
