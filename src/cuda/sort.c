#include "cuda/sort.h"

#include "graph/build.h"
#include "graph/flow.h"

enum { LEAST_TILE = 256, MOST_TILE = 2048, FAN = 32, MERGE_THREADS = 256 };
#define LONGEST (INT64_C(1) << 33) /* no GPU has the memory to sort a longer line */

typedef struct {
    bz_cuda_search *s;
    const bz_cuda_sorting *sorting;
    bz_dim pitch;     /* entries of a line between passes */
    bz_place runs[2]; /* the passes take turns to write these */
} sorter;

static bool has_wide_keys(bz_graph *g, const bz_cuda_sorting *sorting) {
    return bz_type_size(sorting->type) > 4 || !bz_decide_less(g, sorting->length, INT32_MAX);
}

void bz_cuda_define_key(bz_cuda_kernel *k, const bz_cuda_sorting *sorting) {
    bz_cuda_define_text(k, "KEY", has_wide_keys(k->p->g, sorting) ? "u64" : "u32");
}

static bz_place entry_place(bz_planner *p, const bz_cuda_sorting *sorting, bz_dim pitch) {
    return bz_scratch_place(p, BZ_U64, BZ_SHAPE(sorting->lines, pitch, has_wide_keys(p->g, sorting) ? 2 : 1));
}

/* Whether no line is longer than `span`. An input's size without a bound is trusted to be like its hint once there has
 * been a merge, as another variant can be built; a size read from data has no such way out. */
static bool suffices(const sorter *t, int pass, int64_t span) {
    bz_graph *g = t->s->p->g;
    const bz_dim length = t->sorting->length;
    const int64_t high = BZ_MIN(bz_dim_high(g->dims, length), LONGEST);
    if (high < LONGEST || (g->flow && bz_script_defines(g, &g->flow->script, 0, length))) return high <= span;
    return pass > 0 && bz_decide_less(g, length, span + 1);
}

static bz_cuda_kernel begin_pass(sorter *t, int pass, int64_t span_after, bz_dim runs, int threads) {
    bz_planner *p = t->s->p;
    const bz_cuda_sorting *sorting = t->sorting;
    const bool more = !suffices(t, pass, span_after);
    bz_cuda_kernel k = bz_cuda_kernel_begin(p, t->s->group);
    k.threads = threads;
    bz_cuda_count_to(&k, bz_dim_mul(p->g->dims, sorting->lines, sorting->length));
    bz_cuda_define_key(&k, sorting);
    bz_cuda_define(&k, "THREADS", threads);
    bz_cuda_define(&k, "LINES", sorting->lines);
    bz_cuda_define(&k, "LENGTH", sorting->length);
    bz_cuda_define(&k, "COUNT", sorting->count);
    bz_cuda_define(&k, "PITCH", t->pitch);
    bz_cuda_define(&k, "RUNS", runs);
    bz_cuda_define(&k, "SPAN_AFTER", span_after);
    bz_cuda_define(&k, "MORE_PASSES", more);
    if (more && pass < BZ_COUNT(t->runs)) t->runs[pass] = entry_place(p, sorting, t->pitch);
    if (more) bz_cuda_define_place(&k, "TO", &t->runs[pass % 2], true);
    if (sorting->sorted) {
        bz_cuda_define_place(&k, "SORTED", sorting->sorted, true);
    } else {
        const bz_cuda_space space = bz_cuda_line_space(k.group->anchor, k.group->anchor->is.axis, 1);
        bz_cuda_define_store(&k, &space, false);
    }
    return k;
}

static bz_cuda_kernel write_first_pass(sorter *t, int span) {
    bz_dims *dims = t->s->p->g->dims;
    const bz_cuda_sorting *sorting = t->sorting;
    const bz_dim runs = bz_dim_ceil_div(dims, sorting->length, span);
    const int tile = BZ_MAX(span, LEAST_TILE);
    const char *type = bz_cuda_compute_type(sorting->type);
    t->pitch = bz_dim_mul(dims, runs, bz_dim_min(dims, sorting->count, span));
    bz_cuda_kernel k = begin_pass(t, 0, span, runs, tile / 2);
    k.grid[0] = bz_dim_ceil_div(dims, bz_dim_mul(dims, sorting->lines, runs), tile / span);
    bz_cuda_define_text(&k, "VALUE", type);
    bz_cuda_define(&k, "DESCENDING", sorting->descending);
    bz_cuda_define(&k, "SIGNED", bz_type_of(sorting->type)->kind == BZ_KIND_SIGNED);
    if (bz_type_is_float(sorting->type))
        bz_cuda_define_text(&k, "FLOAT_BITS", bz_format(k.p->arena, "%s_to_bits", type));
    sorting->define_load(&k, sorting->argument);
    return k;
}

static bz_cuda_kernel write_merge(sorter *t, int pass, int64_t span) {
    bz_dims *dims = t->s->p->g->dims;
    const bz_cuda_sorting *sorting = t->sorting;
    const bz_dim runs = bz_dim_ceil_div(dims, sorting->length, span);
    const bz_dim slots =
        bz_dim_product(dims, (bz_dim[]){sorting->lines, runs, bz_dim_min(dims, sorting->count, span)}, 3);
    /* Teams only shorten the wait where there are too few entries to fill the GPU. */
    const int team =
        bz_power_of_two_from(BZ_MIN(bz_dim_hint(dims, runs), (1 << 18) / BZ_MAX(bz_dim_hint(dims, slots), 1)), FAN);
    bz_cuda_kernel k = begin_pass(t, pass, span * FAN, runs, MERGE_THREADS);
    const bz_dim needed = bz_dim_min(dims, bz_dim_sub(dims, runs, 1), 1);
    k.grid[0] = bz_dim_mul(dims, needed, bz_dim_ceil_div(dims, slots, MERGE_THREADS / team));
    bz_cuda_count_to(&k, slots);
    bz_cuda_define(&k, "FAN", FAN);
    bz_cuda_define(&k, "TEAM", team);
    bz_cuda_define_place(&k, "FROM", &t->runs[(pass - 1) % 2], false);
    return k;
}

bz_step *bz_cuda_offer_sorting(bz_cuda_search *s, const bz_cuda_sorting *sorting, const char *tactic) {
    const bz_dims *dims = s->p->g->dims;
    const int64_t usual = BZ_MAX(bz_dim_hint(dims, sorting->length), LEAST_TILE);
    int64_t span = bz_power_of_two_from(BZ_MIN(usual, bz_dim_high(dims, sorting->length)), MOST_TILE);
    if (sorting->sorted) *sorting->sorted = entry_place(s->p, sorting, sorting->count);
    sorter t = {s, sorting};
    bz_cuda_kernel k = write_first_pass(&t, (int)span);
    bz_step *step = bz_cuda_offer(s, &k, "sort.cu", "%s", tactic);
    for (int pass = 1; !suffices(&t, pass - 1, span); pass++, span *= FAN) {
        k = write_merge(&t, pass, span);
        BZ_PUSH(s->p->arena, step->launches, bz_cuda_kernel_end(&k, "sort.cu"));
    }
    return step;
}

static void define_operand(bz_cuda_kernel *k, const void *argument) { bz_cuda_define_load(k, "load", 0, argument); }

void bz_cuda_offer_sort(bz_cuda_search *s) {
    bz_value anchor = s->group->anchor, x = anchor->in[0];
    const int64_t axis = anchor->is.axis;
    const bz_cuda_space space = bz_cuda_line_space(x, axis, 1);
    const bz_cuda_sorting sorting = {.lines = bz_extent(s->p->g->dims, &x->shape, space.axes[0]),
                                     .length = x->shape.dims[axis],
                                     .count = anchor->shape.dims[axis],
                                     .type = x->type,
                                     .descending = anchor->is.descending,
                                     .define_load = define_operand,
                                     .argument = &space};
    bz_cuda_offer_sorting(s, &sorting, "sort/bitonic");
}
