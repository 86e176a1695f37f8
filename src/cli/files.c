/* Files and folders. */
#include "cli/cli.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

cli_status cli_read_file(const char *path, char **bytes, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (!file) return cli_fail(CLI_FAILED, "cannot open '%s': %s", path, strerror(errno));
    *bytes = NULL, *size = 0;
    for (size_t room = 1 << 16; !feof(file) && !ferror(file); room *= 4) {
        char *larger = CLI_NEW(char, room + 1);
        if (*size) memcpy(larger, *bytes, *size);
        *bytes = larger, *size += fread(larger + *size, 1, room - *size, file);
    }
    const cli_status status =
        ferror(file) ? cli_fail(CLI_FAILED, "cannot read '%s': %s", path, strerror(errno)) : CLI_OK;
    fclose(file);
    return status;
}

cli_status cli_write_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    const bool written = file && fwrite(bytes, 1, size, file) == size;
    if (file && !fclose(file) && written) return CLI_OK;
    return cli_fail(CLI_FAILED, "cannot write '%s': %s", path, strerror(errno));
}

cli_status cli_write_text(const char *path, char *text) {
    return cli_write_file(path, cli_own(text, bz_free), strlen(text));
}

cli_status cli_create_folder(const char *path) {
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
        mkdir(cli_format("%.*s", (int)(slash - path), path), 0777);
    if (!mkdir(path, 0777) || errno == EEXIST) return CLI_OK;
    return cli_fail(CLI_FAILED, "cannot create '%s': %s", path, strerror(errno));
}

static int is_visible(const struct dirent *entry) { return *entry->d_name != '.'; }

cli_status cli_list_folder(const char *path, cli_words *names) {
    struct dirent **entries;
    const int count = scandir(path, &entries, is_visible, versionsort);
    if (count < 0) return cli_fail(CLI_FAILED, "cannot read the folder '%s': %s", path, strerror(errno));
    *names = (cli_words){CLI_NEW(const char *, count), count};
    for (int i = 0; i < count; i++) names->at[i] = ((struct dirent *)cli_own(entries[i], free))->d_name;
    free(entries);
    return CLI_OK;
}

const char *cli_extension(const char *path) { return strrchr(path, '.') ? strrchr(path, '.') : ""; }

bool cli_is_tensor_file(const char *path) {
    return !strcmp(cli_extension(path), ".npy") || !strcmp(cli_extension(path), ".pb");
}
