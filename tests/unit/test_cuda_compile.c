/* Needs NVRTC, but no GPU. */
#include "cuda/compile.h"
#include "cuda/driver.h"

#include <ftw.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

typedef struct {
    const char *target, *source;
    bool cancel, compiled;
    bz_hash cubin;
} request;

static bool progress(void *user, const char *phase, int64_t done, int64_t total) {
    (void)phase, (void)done, (void)total;
    request *r = user;
    r->compiled = true;
    return !r->cancel;
}

static bz_status compile_request(bz_arena *arena, void *argument) {
    request *r = argument;
    bz_bytes cubin;
    r->compiled = false;
    BZ_TRY(bz_cuda_compile(arena, r->target, &(bz_bytes){r->source, strlen(r->source) + 1}, 1,
                           &(bz_monitor){.progress = progress, .user = r}, &cubin));
    assert_memory_equal(cubin.data, "\177ELF", 4);
    r->cubin = bz_hash_bytes((bz_hash){0}, cubin.data, cubin.size);
    return BZ_OK;
}

static bz_status compile(request *r) {
    if (bz_cuda_load_nvrtc()) skip();
    return bz_with_arena(compile_request, r);
}

static void the_cache_serves_the_same_source_and_target_only(void **state) {
    (void)state;
    request first = {"sm_90", bz_cuda_file_text("sample.cu")}, again = first, other = {"sm_80", first.source};
    assert_int_equal(compile(&first), BZ_OK);
    assert_int_equal(compile(&again), BZ_OK);
    assert_int_equal(compile(&other), BZ_OK);
    assert_true(first.compiled && !again.compiled && other.compiled);
    assert_true(bz_hash_equal(first.cubin, again.cubin));
    assert_false(bz_hash_equal(first.cubin, other.cubin));
}

static void a_failure_carries_the_log(void **state) {
    (void)state;
    assert_int_equal(compile(&(request){"sm_90", "__global__ void kernel() { no_such_function(); }"}),
                     BZ_INTERNAL_ERROR);
    assert_non_null(strstr(bz_error_text(), "no_such_function"));
}

static void progress_can_cancel(void **state) {
    (void)state;
    assert_int_equal(compile(&(request){"sm_90", "__global__ void kernel() {}", .cancel = true}), BZ_CANCELLED);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

int main(void) {
    char cache[] = "/tmp/braze-test-XXXXXX";
    if (!mkdtemp(cache) || setenv("BRAZE_CACHE_DIR", cache, 1)) return 1;
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_cache_serves_the_same_source_and_target_only),
                                       cmocka_unit_test(a_failure_carries_the_log),
                                       cmocka_unit_test(progress_can_cancel)};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    nftw(cache, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return failures;
}
