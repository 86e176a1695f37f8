/* The tuner's verdicts on ways that are written to be right, wrong or impossible. */
#include "cuda/tune.h"
#include "gpu.h"

#include <string.h>

enum { ROWS = 300, COLUMNS = 200, PITCH = 2 * COLUMNS, THREADS = 128, MOST_WAYS = 4 };

/* The result is the right half of each row of a buffer whose left half the kernels read. */
static const char frame[] = "#include \"types.cuh\"\n#include \"ptx.cuh\"\n"
                            "struct Args { float *rows; i64 count; };"
                            "extern \"C\" __global__ void kernel(const __grid_constant__ Args args) {"
                            "    const int i = blockIdx.x * blockDim.x + threadIdx.x;"
                            "    wait_for_inputs();"
                            "    if (i >= args.count) return;"
                            "    float *x = args.rows + i / %d * %d + i %% %d, *y = x + %d;"
                            "    %s"
                            "}";
#define RIGHT "*y = 2 * *x;"
#define ALSO_RIGHT "*y = *x + *x;"
#define WRONG "*y = 2.01f * *x;"
#define INCOMPLETE "if (i < args.count - 1) *y = 2 * *x;"
#define TOO_LARGE "*y = *x * 2;" /* is launched with more threads than a block may have */

typedef struct {
    const char *ways[MOST_WAYS];
    int effort;
    int chosen[2], warnings, timed;
} contest;

static void count_lines(void *user, bz_severity severity, const char *message) {
    contest *c = user;
    c->warnings += severity == BZ_LOG_WARNING;
    c->timed += strstr(message, " us, error ") != NULL;
}

static bz_cuda_way make_way(bz_planner *p, const char *body, int buffer) {
    const char *source = bz_format(p->arena, frame, COLUMNS, PITCH, COLUMNS, COLUMNS, body);
    const bz_dim geometry[] = {bz_ceil_div(ROWS * COLUMNS, THREADS),     1, 1,
                               strcmp(body, TOO_LARGE) ? THREADS : 2048, 0, 0};
    bz_launch launch = {0};
    while (launch.kernel < p->kernels.count && strcmp(p->kernels.at[launch.kernel].data, source) != 0) launch.kernel++;
    if (launch.kernel == p->kernels.count) BZ_PUSH(p->arena, p->kernels, (bz_bytes){source, strlen(source) + 1});
    if (launch.kernel == p->sources.count) BZ_PUSH(p->arena, p->sources, p->kernels.at[launch.kernel]);
    for (int i = 0; i < BZ_COUNT(geometry); i++) BZ_PUSH(p->arena, launch.words, bz_word_dim(geometry[i]));
    BZ_PUSH(p->arena, launch.words, (bz_word){BZ_WORD_WRITE, buffer});
    BZ_PUSH(p->arena, launch.words, bz_word_dim(ROWS * COLUMNS));
    bz_cuda_way way = {0};
    BZ_PUSH(p->arena, way, (bz_step){.tactic = body, .precision = "fp32"});
    BZ_PUSH(p->arena, way.at->launches, launch);
    return way;
}

/* Two choices that differ only in their buffers. */
static bz_status run_contest(bz_arena *arena, void *argument) {
    contest *c = argument;
    const bz_monitor monitor = {count_lines, .user = c};
    bz_planner p = {bz_graph_create(arena), arena, .options = {.effort = c->effort, .monitor = &monitor}};
    BZ_TRY(open_gpu(arena, &p.device));
    bz_cuda_choice choices[BZ_COUNT(c->chosen)] = {0};
    for (int i = 0; i < BZ_COUNT(choices); i++) {
        BZ_PUSH(arena, p.buffers, (bz_buffer){BZ_BUFFER_ARENA, .bytes = ROWS * PITCH * sizeof(float)});
        choices[i].result = (bz_place){i, BZ_F32, {2, {ROWS, COLUMNS}}, COLUMNS, {PITCH, 1}};
        choices[i].plain = make_way(&p, RIGHT, i);
        for (int k = 0; k < MOST_WAYS && c->ways[k]; k++) BZ_PUSH(arena, choices[i].ways, make_way(&p, c->ways[k], i));
    }
    BZ_TRY(bz_cuda_tune(&p, choices, BZ_COUNT(choices)));
    p.options.effort = 0;
    BZ_TRY(bz_cuda_tune(&p, &(bz_cuda_choice){choices[0].ways}, 1)); /* a later block, with kernels of the first */
    for (int i = 0; i < BZ_COUNT(choices); i++) {
        c->chosen[i] = choices[i].chosen;
        assert_memory_equal(p.kernels.at[choices[i].ways.at[c->chosen[i]].at->launches.at->kernel].data, "\177ELF", 4);
    }
    return BZ_OK;
}

static bz_status hold(contest *c) {
    skip_without_gpu();
    return bz_with_arena(run_contest, c);
}

static void bad_ways_are_passed_over_and_equal_work_is_timed_once(void **state) {
    (void)state;
    contest c = {{WRONG, TOO_LARGE, ALSO_RIGHT, INCOMPLETE}, .effort = 2};
    assert_int_equal(hold(&c), BZ_OK);
    assert_int_equal(c.chosen[0], 2);
    assert_int_equal(c.chosen[1], 2);
    assert_int_equal(c.warnings, 3);
    assert_int_equal(c.timed, 4);
}

static void no_right_way_is_an_error(void **state) {
    (void)state;
    assert_int_equal(hold(&(contest){{WRONG, INCOMPLETE}, .effort = 2}), BZ_INTERNAL_ERROR);
    assert_non_null(strstr(bz_error_text(), WRONG));
}

static void effort_zero_takes_the_first_way(void **state) {
    (void)state;
    contest c = {{WRONG, ALSO_RIGHT}};
    assert_int_equal(hold(&c), BZ_OK);
    assert_int_equal(c.chosen[0] + c.timed, 0);
}

/* Last, as a fault ruins the context. */
static void a_fault_names_its_tactic(void **state) {
    (void)state;
    assert_int_equal(hold(&(contest){{ALSO_RIGHT, "__trap();"}, .effort = 2}), BZ_DEVICE_ERROR);
    assert_non_null(strstr(bz_error_text(), "tactic '__trap();'"));
}

int main(int count, char **arguments) {
    (void)count;
    emulate_missing_gpu(arguments[0]);
    if (setenv("BRAZE_CACHE_MIB", "0", 1)) return 1;
    const struct CMUnitTest tests[] = {cmocka_unit_test(bad_ways_are_passed_over_and_equal_work_is_timed_once),
                                       cmocka_unit_test(no_right_way_is_an_error),
                                       cmocka_unit_test(effort_zero_takes_the_first_way),
                                       cmocka_unit_test(a_fault_names_its_tactic)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
