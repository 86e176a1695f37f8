#include "cuda/order.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

enum { MOST = 600 };
typedef bool relation[MOST][MOST]; /* [later][earlier] */

static void inherit(relation before, int later, int earlier) {
    before[later][earlier] = true;
    for (int i = 0; i < earlier; i++) before[later][i] |= before[earlier][i];
}

/* Steps of 0 to 2 calls each, which depend on a few of the `reach` steps before them. */
static bz_status check_random_plan(bz_arena *arena, void *argument) {
    unsigned *seed = argument;
    const int total = 1 + rand_r(seed) % (MOST / 2), first = rand_r(seed) % 3 % total, count = total - first;
    const int reach = rand_r(seed) % 2 ? 4 : total;
    bz_step *steps = BZ_NEW(arena, bz_step, total);
    relation *of_steps = BZ_NEW(arena, relation, 1), *of_calls = BZ_NEW(arena, relation, 1);
    for (int i = 1; i < total; i++)
        for (int k = rand_r(seed) % 4; k > 0; k--) {
            const int earlier = i - 1 - rand_r(seed) % BZ_MIN(i, reach);
            BZ_PUSH(arena, steps[i].after, earlier);
            inherit(*of_steps, i, earlier);
        }
    int ends[MOST], step_of[MOST], call_count = 0;
    for (int i = 0; i < count; i++) {
        for (int k = rand_r(seed) % 3; k > 0; k--) step_of[call_count++] = first + i;
        ends[i] = call_count;
    }
    bz_cuda_call *calls = BZ_NEW(arena, bz_cuda_call, call_count);
    bz_cuda_order(arena, steps, first, count, ends, calls);
    for (int i = 0; i < call_count; i++) {
        for (int k = 0; k < calls[i].after.count; k++) {
            const int parent = calls[i].after.at[k];
            assert_true(parent < (k ? calls[i].after.at[k - 1] : i));
            if (i - parent < 128) assert_false((*of_calls)[i][parent]);
            inherit(*of_calls, i, parent);
        }
        for (int k = 0; k < i; k++)
            assert_int_equal((*of_calls)[i][k], step_of[i] == step_of[k] || (*of_steps)[step_of[i]][step_of[k]]);
    }
    return BZ_OK;
}

static void edges_give_exactly_the_steps_order_without_implied_ones(void **state) {
    (void)state;
    unsigned seed = 1;
    for (int i = 0; i < 60; i++) assert_int_equal(bz_with_arena(check_random_plan, &seed), BZ_OK);
}

static bz_status check_long_chain(bz_arena *arena, void *argument) {
    (void)argument;
    enum { COUNT = 20000 };
    bz_step *steps = BZ_NEW(arena, bz_step, COUNT);
    bz_cuda_call *calls = BZ_NEW(arena, bz_cuda_call, COUNT);
    int *ends = BZ_NEW(arena, int, COUNT);
    for (int i = 0; i < COUNT; i++) {
        ends[i] = i + 1;
        if (i) BZ_PUSH(arena, steps[i].after, 0);
        if (i) BZ_PUSH(arena, steps[i].after, i - 1);
    }
    bz_cuda_order(arena, steps, 0, COUNT, ends, calls);
    for (int i = 1; i < COUNT; i++) {
        assert_int_equal(calls[i].after.count, 1);
        assert_int_equal(calls[i].after.at[0], i - 1);
    }
    return BZ_OK;
}

static void a_chain_that_keeps_reading_its_start_stays_a_chain(void **state) {
    (void)state;
    assert_int_equal(bz_with_arena(check_long_chain, NULL), BZ_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(edges_give_exactly_the_steps_order_without_implied_ones),
                                       cmocka_unit_test(a_chain_that_keeps_reading_its_start_stays_a_chain)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
