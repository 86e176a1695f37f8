/* The emulator must catch what would go wrong on a GPU. That it runs sound kernels well, the model tests show. */
#include "base/util.h"
#include "cuda/call.h"
#include "cuda/compile.h"
#include "cuda/launch.h"
#include "gpu.h"

#include <math.h>
#include <setjmp.h>
#include <string.h>

#include <cmocka.h>

enum { THREADS = 128, SHARED_BYTES = 16384, SIDE = 64, COUNT = SIDE * SIDE };

static const char frame[] =
    "#include \"types.cuh\"\n#include \"ptx.cuh\"\n"
    "struct Args { TensorMap map; float *data; };"
    "DEFINE_WGMMA(product, 64, tf32, tf32, 0)"
    "extern \"C\" __global__ void __launch_bounds__(128) __cluster_dims__(2, 1, 1)"
    "kernel(const __grid_constant__ Args args) {"
    "    DYNAMIC_SHARED(shared);"
    "    __shared__ u64 word;"
    "    const u32 tile = shared_address(shared), barrier = shared_address(&word), t = threadIdx.x;"
    "    const u64 operand = (tile & 0x3ffff) >> 4 | 64ull << 32 | 1ull << 62;"
    "    if (t == 0) barrier_init(barrier, 1);"
    "    cluster_arrive(), cluster_wait(), wait_for_inputs();"
    "    %s"
    "}";

typedef struct {
    const char *body;
    float data[COUNT]; /* a square matrix, which the map loads 32 columns at a time */
} trial;

static bz_status run_trial(bz_arena *arena, void *argument) {
    trial *t = argument;
    for (int i = 0; i < COUNT; i++) t->data[i] = (float)(i * i % 13 - 6);
    bz_device *device;
    BZ_TRY(open_gpu(arena, &device));
    const char *source = bz_format(arena, frame, t->body);
    bz_bytes cubin;
    void *function, **data = bz_cuda_owned(arena, device, bz_cu.cuMemFree);
    BZ_TRY(bz_cuda_compile(arena, device->target, &(bz_bytes){source, strlen(source) + 1}, 1, NULL, &cubin));
    BZ_TRY(bz_cuda_function(arena, device, cubin, &function));
    BZ_TRY(bz_cuda_allocate(device, sizeof t->data, data));
    BZ_TRY(bz_cuda_copy(device, NULL, BZ_TO_DEVICE, *data, t->data, sizeof t->data));
    const struct {
        bz_cuda_geometry geometry;
        bz_cuda_map map;
        void *data;
    } words = {{{2, 1, 1}, THREADS, SHARED_BYTES, 1},
               {(intptr_t)*data, 4, 2, {SIDE, SIDE}, {0, 4 * SIDE}, .box = {32, SIDE}, .swizzle = 128},
               *data};
    bz_cuda_calls calls = {0};
    BZ_TRY(bz_cuda_add_call(arena, device, function, "trial", bz_arena_copy(arena, &words, sizeof words),
                            BZ_CUDA_WORDS(words), &calls));
    BZ_TRY(bz_cuda_launch(device, NULL, calls.at, calls.count));
    return bz_cuda_copy(device, NULL, BZ_TO_HOST, t->data, *data, sizeof t->data);
}

/* Block 1 multiplies 8 columns of the matrix by their transpose, after `wait`. */
#define GRAM(wait)                                                                                   \
    "if (blockIdx.x == 0) return; float d[32];"                                                      \
    "if (t == 0) barrier_expect(barrier, 8192), tma_load_2d(tile, &args.map, barrier, 32, -1);" wait \
    "wgmma_fence(), product(d, operand + 2, operand + 2, false), wgmma_commit(), wgmma_wait(0);"     \
    "while (!barrier_passed(barrier, 0));"                                                           \
    "for (int i = 0; i < 32; i++)"                                                                   \
    "    args.data[(t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8) * 64 + i / 4 * 8 + t % 4 * 2 + i % 2] = d[i];"

static float shifted(int row, int column) {
    const int i = (row - 1) * SIDE + column;
    return row ? (float)(i * i % 13 - 6) : 0;
}

static void a_swizzled_tile_is_multiplied(void **state) {
    (void)state;
    trial t = {GRAM("while (!barrier_passed(barrier, 0));")};
    if (bz_with_arena(run_trial, &t)) fail_msg("%s", bz_error_text());
    for (int i = 0; i < COUNT; i++) {
        float sum = 0;
        for (int k = 40; k < 48; k++) sum += shifted(i / SIDE, k) * shifted(i % SIDE, k);
        assert_true(t.data[i] == sum);
    }
}

static void reading_too_early_gives_nan(void **state) {
    (void)state;
    const char *const bodies[] = {
        GRAM(""),
        "copy_async(tile + 16 * t, args.data + 4, 16), copy_commit(), copy_wait(1); *args.data = *(float "
        "*)shared;",
        "((float *)shared)[t] = 1; args.data[0] += ((float *)shared)[t ^ 32];",
    };
    for (int i = 0; i < BZ_COUNT(bodies); i++) {
        trial t = {bodies[i]};
        if (bz_with_arena(run_trial, &t)) fail_msg("%s", bz_error_text());
        assert_true(isnan(t.data[0]));
    }
}

static void a_fault_names_its_thread(void **state) {
    (void)state;
    static const char *const faults[][2] = {
        {"if (blockIdx.x && t < 7) args.data[4090 + t] = 0;", "block (1, 0, 0), thread 6: stray access"},
        {"if (t < 4) shared[16381 + t] = 0;", "thread 3: stray access"},
        {"if (t < 2) *(float4 *)(args.data + t) = make_float4(0, 0, 0, 0);", "thread 1: misaligned access"},
        {"if (t == 5) while (!barrier_passed(barrier, 0));", "thread 5: waits for an mbarrier"},
        {"if (t < 32) sync_named(1, 64);", "deadlock"},
        {"if (t % 2) __syncwarp(); else __shfl_sync(~0u, t, 0);", "the warp diverges"},
        {"if (t == 0) barrier_arrive_remote(in_block(barrier, 1 - blockIdx.x));", "which has ended"},
        {"if (t == 0) tma_load_2d(tile + 64, &args.map, barrier, 0, 0);", "not aligned to 128"},
    };
    for (int i = 0; i < BZ_COUNT(faults); i++) {
        assert_int_equal(bz_with_arena(run_trial, &(trial){faults[i][0]}), BZ_DEVICE_ERROR);
        if (!strstr(bz_error_text(), faults[i][1])) fail_msg("'%s' lacks '%s'", bz_error_text(), faults[i][1]);
    }
}

int main(int count, char **arguments) {
    (void)count;
    if (!emulate_gpu(arguments[0])) return 0;
    setenv("BRAZE_CACHE_MIB", "0", 1);
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_swizzled_tile_is_multiplied),
                                       cmocka_unit_test(reading_too_early_gives_nan),
                                       cmocka_unit_test(a_fault_names_its_thread)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
