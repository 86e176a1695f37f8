/* SCATTER, as a search by each element of the result.
 *
 * The axes of the updates that give a coordinate of the result directly make up a line, and the others a position in
 * it. An update's indices, flattened, are its target. Few targets are simply scanned; many are sorted first, once for
 * all the lines that share their indices. */
#include "cuda/sort.h"

enum { THREADS = 256, ALWAYS_SCANNED = 8, MOST_SCANNED = 128, MOST_SCANS = 1 << 22 };

typedef struct {
    bz_value anchor;
    int64_t indexed;                          /* axes of the result */
    int64_t line_axes, index_axes, positions; /* of the updates; indices vary along only some of the line's axes */
    bz_type target_type;
} scatter;

static bool is_repeated_along(bz_value v, int axis) {
    return v->op == BZ_OP_BROADCAST && v->in[0]->shape.dims[axis] == 1;
}

static scatter analyse(bz_graph *g, bz_value anchor) {
    scatter c = {anchor};
    for (int axis = 0; axis < anchor->shape.rank; axis++) {
        const int64_t from = anchor->is.indexing.from[axis];
        if (from < 0) c.indexed |= INT64_C(1) << axis;
        else c.line_axes |= INT64_C(1) << from;
        for (int k = 2; k < anchor->in_count && from >= 0; k++)
            if (!is_repeated_along(anchor->in[k], (int)from)) c.index_axes |= INT64_C(1) << from;
    }
    c.positions = BZ_AXES_BELOW(anchor->in[1]->shape.rank) & ~c.line_axes;
    const bz_dim targets = bz_extent(g->dims, &anchor->shape, c.indexed);
    c.target_type = bz_decide_less(g, targets, INT32_MAX) ? BZ_U32 : BZ_U64;
    return c;
}

/* What a step along `axis` adds to the coordinate that flattens `axes`. */
static const char *stride_text(bz_cuda_kernel *k, const bz_shape *shape, int64_t axes, int64_t axis) {
    if (!(axes >> axis & 1)) return "0";
    return bz_cuda_dim_text(k, bz_extent(k->p->g->dims, shape, axes & ~BZ_AXES_BELOW(axis + 1)));
}

/* load() gives an update's target, which for an index out of range is one that no element has. */
static void define_targets(bz_cuda_kernel *k, const void *argument) {
    const scatter *c = argument;
    const bz_shape *shape = &c->anchor->shape;
    bz_cuda_define_text(k, "TARGET", bz_cuda_compute_type(c->target_type));
    for (int i = 2; i < c->anchor->in_count; i++)
        bz_cuda_define_load(k, bz_format(k->p->arena, "load_index_%d", i - 2), i,
                            &(bz_cuda_space){2, {c->index_axes, c->positions}, 1, 1});
    bz_cuda_count_to(k, bz_element_count(k->p->g, c->anchor));
    bz_append(&k->text, "INLINE void load(const Args &args, idx line, idx at, TARGET *out) {\n"
                        "i64 i;\nu64 target = 0;\nbool good = true;\n");
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!(c->indexed >> axis & 1)) continue;
        const char *size = bz_cuda_dim_text(k, shape->dims[axis]);
        bz_append(&k->text, "load_index_%d(args, line, at, &i);\ni += i < 0 ? %s : 0;\n",
                  (int)(-1 - c->anchor->is.indexing.from[axis]), size);
        bz_append(&k->text, "good &= i >= 0 && i < %s;\ntarget = target * %s + i;\n", size, size);
    }
    bz_append(&k->text, "if (!good) { %s }\n*out = good ? (TARGET)target : ~(TARGET)0;\n}\n",
              bz_cuda_fault_text(k, BZ_FAULT_INDEX));
}

/* locate() gives an element's line and target, and whether the updates reach that line. */
static void define_locate(bz_cuda_kernel *k, const scatter *c) {
    const bz_shape *shape = &c->anchor->shape, *updates = &c->anchor->in[1]->shape;
    bz_append(&k->text, "INLINE bool locate(const Args &args, idx rest, idx *line, idx *index_line, idx *target) {\n"
                        "idx at;\n*line = *index_line = *target = 0;\n");
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        const int64_t from = c->anchor->is.indexing.from[axis];
        const char *size = bz_cuda_dim_text(k, shape->dims[axis]);
        bz_append(&k->text, "at = rest %% %s, rest /= %s;\n", size, size);
        if (from < 0) {
            bz_append(&k->text, "*target += at * %s;\n", stride_text(k, shape, c->indexed, axis));
            continue;
        }
        bz_append(&k->text, "if (at >= %s) return false;\n", bz_cuda_dim_text(k, updates->dims[from]));
        bz_append(&k->text, "*line += at * %s;\n", stride_text(k, updates, c->line_axes, from));
        bz_append(&k->text, "*index_line += at * %s;\n", stride_text(k, updates, c->index_axes, from));
    }
    bz_append(&k->text, "return true;\n}\n");
}

static bz_cuda_kernel write_search(bz_cuda_search *s, const scatter *c, bz_dim length) {
    bz_value anchor = c->anchor;
    const bz_dim count = bz_element_count(s->p->g, anchor);
    const bz_cuda_space flat = {1, {BZ_AXES_BELOW(anchor->shape.rank)}, 0, 1};
    bz_cuda_kernel k = bz_cuda_kernel_begin(s->p, s->group);
    k.threads = THREADS;
    k.grid[0] = bz_dim_ceil_div(s->p->g->dims, count, THREADS);
    bz_cuda_define(&k, "THREADS", THREADS);
    bz_cuda_define(&k, "COUNT", count);
    bz_cuda_define(&k, "LENGTH", length);
    bz_cuda_define(&k, "REPLACES", anchor->is.fn == BZ_FN_CAST);
    bz_cuda_define_text(&k, "VALUE", bz_cuda_compute_type(anchor->type));
    if (anchor->is.fn == BZ_FN_CAST) bz_cuda_define_text(&k, "combine(a, b)", "b");
    else bz_cuda_define_function(&k, "combine", (bz_fn)anchor->is.fn, anchor->type);
    bz_cuda_define_load(&k, "load_data", 0, &flat);
    bz_cuda_define_load(&k, "load_update", 1, &(bz_cuda_space){2, {c->line_axes, c->positions}, 1, 1});
    define_locate(&k, c);
    bz_cuda_define_store(&k, &flat, false);
    return k;
}

void bz_cuda_offer_scatter(bz_cuda_search *s) {
    bz_graph *g = s->p->g;
    const scatter c = analyse(g, s->group->anchor);
    const bz_shape *updates = &c.anchor->in[1]->shape;
    const bz_dim length = bz_extent(g->dims, updates, c.positions);
    const int64_t longest = bz_dim_high(g->dims, length), count = bz_dim_hint(g->dims, bz_element_count(g, c.anchor));
    if (longest <= ALWAYS_SCANNED || (longest <= MOST_SCANNED && count <= MOST_SCANS / longest)) {
        bz_cuda_kernel k = write_search(s, &c, length);
        define_targets(&k, &c);
        bz_cuda_offer(s, &k, "scatter.cu", "scatter/scan");
        return;
    }
    bz_place sorted;
    const bz_cuda_sorting sorting = {.lines = bz_extent(g->dims, updates, c.index_axes),
                                     .length = length,
                                     .count = length,
                                     .type = c.target_type,
                                     .define_load = define_targets,
                                     .argument = &c,
                                     .sorted = &sorted};
    bz_step *step = bz_cuda_offer_sorting(s, &sorting, "scatter/sorted");
    bz_cuda_kernel k = write_search(s, &c, length);
    bz_cuda_define_key(&k, &sorting);
    bz_cuda_define_place(&k, "SORTED", &sorted, false);
    BZ_PUSH(s->p->arena, step->launches, bz_cuda_kernel_end(&k, "scatter.cu"));
}
