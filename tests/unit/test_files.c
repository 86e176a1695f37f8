/* Whole files and the cache. */
#include "base/file.h"

#include <ftw.h>
#include <glob.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

typedef struct {
    bz_hash key;
    bz_bytes expected;
    const char *path; /* to read instead of the cache */
} lookup;

static bz_status look_up(bz_arena *arena, void *argument) {
    const lookup *l = argument;
    bz_bytes found;
    if (l->path ? bz_file_map(arena, l->path, &found) != BZ_OK : !bz_cache_get(arena, "test", l->key, &found))
        return BZ_IO_ERROR;
    assert_int_equal(found.size, l->expected.size);
    assert_memory_equal(found.data, l->expected.data, found.size);
    return BZ_OK;
}

static bool cached(uint64_t key, bz_bytes expected) { return !bz_with_arena(look_up, &(lookup){{key}, expected}); }
static bool holds(const char *path, bz_bytes expected) {
    return !bz_with_arena(look_up, &(lookup){{0}, expected, path});
}

static const bz_bytes word = {"word", 4};
static char large[200 << 10];

static void files_are_read_as_written(void **state) {
    (void)state;
    memset(large, 'x', sizeof large);
    assert_int_equal(bz_file_write("file", (bz_bytes[]){{large, 100}, {NULL, 0}, {large, sizeof large - 100}}, 3),
                     BZ_OK);
    assert_true(holds("file", (bz_bytes){large, sizeof large}));
    assert_int_equal(symlink("file", "link"), 0);
    assert_int_equal(bz_file_write("link", &word, 1), BZ_OK);
    assert_true(holds("file", word));
}

static bz_status write_draft(bz_arena *arena, void *publishes) {
    bz_draft *draft;
    BZ_TRY(bz_draft_start(arena, "drafts/file", &draft));
    BZ_TRY(bz_draft_append(draft, (bz_bytes[]){{"...", 3}, {"ld", 2}}, 2));
    return publishes ? bz_draft_publish(draft, (bz_bytes){"wor", 3}) : BZ_OK;
}

static void only_a_published_draft_is_seen(void **state) {
    assert_true(bz_folder_create("drafts"));
    assert_int_equal(bz_file_write("drafts/file", &word, 1), BZ_OK);
    assert_int_equal(bz_with_arena(write_draft, NULL), BZ_OK);
    assert_true(holds("drafts/file", word));
    assert_int_equal(bz_with_arena(write_draft, state), BZ_OK);
    assert_true(holds("drafts/file", (bz_bytes){"world", 5}));
    assert_int_equal(unlink("drafts/file") || rmdir("drafts"), 0); /* nothing else is left */
}

static void errors_give_the_cause(void **state) {
    (void)state;
    assert_false(holds(".", word));
    assert_non_null(strstr(bz_error_text(), "a directory"));
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_false(holds("pipe", word));
    assert_int_equal(bz_file_write("absent/file", &word, 1), BZ_IO_ERROR);
    assert_non_null(strstr(bz_error_text(), "'absent/file': No such file"));
}

static void a_damaged_entry_is_a_miss(void **state) {
    (void)state;
    setenv("BRAZE_CACHE_DIR", "damaged/cache", 1);
    assert_false(cached(1, word));
    bz_cache_put("test", (bz_hash){1}, word);
    assert_true(cached(1, word));
    assert_false(cached(2, word));
    glob_t entries;
    struct stat info;
    assert_int_equal(glob("damaged/cache/*", 0, NULL, &entries), 0);
    assert_int_equal(stat(entries.gl_pathv[0], &info), 0);
    assert_int_equal(truncate(entries.gl_pathv[0], info.st_size - 1), 0);
    globfree(&entries);
    assert_false(cached(1, word));
}

static void the_cache_keeps_to_its_size(void **state) {
    (void)state;
    setenv("BRAZE_CACHE_DIR", "small", 1);
    const bz_bytes value = {large, sizeof large};
    for (uint64_t key = 0; key < 20; key++) bz_cache_put("test", (bz_hash){key}, value);
    int kept = 0;
    for (uint64_t key = 0; key < 20; key++) kept += cached(key, value);
    assert_int_equal(kept, 5);
}

static void the_cache_is_optional(void **state) {
    (void)state;
    assert_int_equal(bz_file_write("obstacle", &word, 1), BZ_OK);
    setenv("BRAZE_CACHE_DIR", "obstacle/cache", 1);
    bz_cache_put("test", (bz_hash){1}, word);
    assert_false(cached(1, word));
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

int main(void) {
    char folder[] = "/tmp/braze-files-XXXXXX";
    if (!mkdtemp(folder) || chdir(folder) || setenv("BRAZE_CACHE_MIB", "1", 1)) return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_are_read_as_written),   cmocka_unit_test(only_a_published_draft_is_seen),
        cmocka_unit_test(errors_give_the_cause),       cmocka_unit_test(a_damaged_entry_is_a_miss),
        cmocka_unit_test(the_cache_keeps_to_its_size), cmocka_unit_test(the_cache_is_optional),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS) || failures;
}
