/* NVRTC, played by the host's C++ compiler: a program is a temporary folder. */
#include "api.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NVRTC_FAILED = 6, MAJOR = 1000 /* no real NVRTC's */ };

typedef struct {
    char path[PATH_MAX];
    int folder;
} program;

int nvrtcVersion(int *major, int *minor) { return *major = MAJOR, *minor = EMU_VERSION, 0; }

static bool write_file(const program *p, const char *name, const char *text, const char *ending) {
    const int file = openat(p->folder, name, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return file >= 0 && (dprintf(file, "%s%s", text, ending) >= 0) & !close(file);
}

int nvrtcCreateProgram(void **out, const char *source, const char *name, int header_count, const char *const *headers,
                       const char *const *header_names) {
    (void)name;
    program *p = *out = malloc(sizeof *p);
    if (!p || !mkdtemp(emu_temporary_name(p->path))) return free(p), NVRTC_FAILED;
    p->folder = open(p->path, O_DIRECTORY | O_CLOEXEC);
    bool written = write_file(p, "kernel.cc", source, "\nEMU_EXPORT(kernel)\n");
    for (int i = 0; i < header_count && written; i++)
        written = !strcmp(header_names[i], "ptx.cuh") || write_file(p, header_names[i], headers[i], "");
    return written ? 0 : (nvrtcDestroyProgram(out), NVRTC_FAILED);
}

int nvrtcDestroyProgram(void **handle) {
    program *p = *handle;
    DIR *folder = fdopendir(p->folder);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) unlinkat(dirfd(folder), entry->d_name, 0);
    if (folder) closedir(folder);
    rmdir(p->path);
    return free(p), *handle = NULL, 0;
}

int nvrtcCompileProgram(void *handle, int option_count, const char *const *options) {
    const program *p = handle;
    char architecture[32] = "-U__CUDA_ARCH__";
    for (int i = 0; i < option_count; i++)
        if (strstr(options[i], "-arch=sm_"))
            snprintf(architecture, sizeof architecture, "-D__CUDA_ARCH__=%d0",
                     (int)strtol(strchr(options[i], '_') + 1, NULL, 10));
    Dl_info self;
    char library[PATH_MAX];
    if (!dladdr((void *)emu_run, &self) || !realpath(self.dli_fname, library)) return NVRTC_FAILED;
    /* clang-format off */
    char *const command[] = {
        "g++", "-std=gnu++17", "-O1", "-pipe", "-w", "-fmax-errors=5", "-Wno-psabi", "-mavx2", "-mfma", "-mf16c", "-fwrapv",
        "-fno-strict-aliasing", "-fno-math-errno", "-fno-exceptions", "-fno-stack-protector", "-fvisibility=hidden",
        "-fsanitize=alignment,bounds", "-fno-sanitize-recover", "-nostdinc", "-I", EMU_DEVICE_FOLDER, "-include",
        "builtins.cuh", architecture, "kernel.cc", "-fPIC", "-shared", "-nostdlib", "-s", library, "-lgcc",
        "-o", "cubin", NULL};
    /* clang-format on */
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addfchdir_np(&actions, p->folder);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "log", O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
    pid_t child;
    int status = posix_spawnp(&child, command[0], &actions, NULL, command, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (status) write_file(p, "log", "the emulator cannot run g++: ", strerror(status));
    else if (waitpid(child, &status, 0) < 0) return NVRTC_FAILED;
    return status ? NVRTC_FAILED : 0;
}

static size_t file_size(const program *p, const char *name) {
    struct stat facts;
    return fstatat(p->folder, name, &facts, 0) ? 0 : (size_t)facts.st_size;
}

static int read_file(const program *p, const char *name, char *out) {
    const int file = openat(p->folder, name, O_RDONLY | O_CLOEXEC);
    const size_t size = file_size(p, name);
    return file >= 0 && (read(file, out, size) == (ssize_t)size) & !close(file) ? 0 : NVRTC_FAILED;
}

int nvrtcGetProgramLogSize(void *p, size_t *size) { return *size = file_size(p, "log") + 1, 0; }
int nvrtcGetProgramLog(void *p, char *log) { return log[file_size(p, "log")] = 0, read_file(p, "log", log); }
int nvrtcGetCUBINSize(void *p, size_t *size) { return *size = file_size(p, "cubin"), 0; }
int nvrtcGetCUBIN(void *p, char *cubin) { return read_file(p, "cubin", cubin); }
