/* For tests that build one graph and look at it. */
#ifndef BZ_TESTS_GRAPHS_H
#define BZ_TESTS_GRAPHS_H

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-function" /* these tests need only some of its helpers */
#include "trials.h"
#pragma GCC diagnostic pop

typedef struct {
    void (*check)(trial *t);
    int seeds, seed;
} graph_test;

static bz_status run_seed(bz_arena *arena, void *argument) {
    const graph_test *test = argument;
    trial t = begin_trial(arena, test->seed);
    test->check(&t);
    return BZ_OK;
}

static void run_graph_test(void **state) {
    graph_test *test = *state;
    for (test->seed = 0; test->seed < test->seeds; test->seed++) assert_int_equal(bz_with_arena(run_seed, test), BZ_OK);
}

/* clang-format off */
#define SEEDED(check, seeds) {#check, run_graph_test, .initial_state = &(graph_test){check, seeds}}
/* clang-format on */
#define ONCE(check) SEEDED(check, 1)

#define assert_ok(t, call)                                             \
    do {                                                               \
        if (call) fail_msg("seed %d: %s", (t)->seed, bz_error_text()); \
    } while (0)

#endif
