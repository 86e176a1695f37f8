/* Convolutions or products that read one input alike, and are followed by the same maps, become one. Exact. */
#include "graph/provenance.h"
#include "passes/rules.h"

enum {
    MOST_MAPS = 16,
    MOST_SIBLINGS = 16,
    ALIGNED_CHANNELS = 8, /* slices that start elsewhere would be copied before a kernel could read them */
};

/* A product and the maps that read nothing but it, each other, and constants for each channel. */
typedef struct {
    bz_value product, scale, bias; /* the last two may be NULL */
    int count;
    bz_value members[MOST_MAPS + 1]; /* from the product with its scale and bias to the branch's result */
    struct family *family;
    bz_dim offset; /* of its channels in the merged result */
} branch;

typedef struct family {
    int count;
    branch *branches[MOST_SIBLINGS];
    bz_value merged;
} family;

typedef struct {
    int uses;
    bool is_output;
    bz_values readers; /* one for each use by a node */
    branch *within, *ends;
    bz_value now;
} note;

typedef struct {
    bz_graph *g;
    bz_arena *arena;
    note *notes; /* by id */
    bz_table families;
} merger;

static int member_number(const branch *b, bz_value v) {
    for (int i = 0; i < b->count; i++)
        if (b->members[i] == v) return i;
    return -1;
}

static void join_branch(merger *m, bz_value map) {
    branch *b = NULL;
    for (int i = 0; i < map->in_count; i++)
        if (!b) b = m->notes[map->in[i]->id].within;
    if (!b || b->count > MOST_MAPS) return;
    for (int i = 0; i < map->in_count; i++)
        if (member_number(b, map->in[i]) < 0 && !bz_channel_constant(map->in[i])) return;
    const bool follows = map->in[0] == b->members[0] && m->notes[map->in[0]->id].uses == 1 && !b->bias;
    if (follows && bz_is_map(map, BZ_FN_ADD) && (b->bias = bz_channel_constant(map->in[1]))) b->count = 0;
    if (follows && bz_is_map(map, BZ_FN_MUL) && bz_product_levels(map->in[0]) &&
        (b->scale = bz_channel_constant(map->in[1])))
        b->count = 0;
    b->members[b->count++] = map;
    m->notes[map->id].within = b;
}

static void start_branch(merger *m, bz_value v) {
    if (!bz_has_weights(v) || (v->op == BZ_OP_CONV && v->is.groups != 1) || bz_last_size(v) % ALIGNED_CHANNELS) return;
    m->notes[v->id].within = bz_arena_copy(m->arena, &(branch){v, .count = 1, .members = {v}}, sizeof(branch));
}

/* Keeps the most members of which only the last is read from outside, and returns that one. */
static bz_value close_branch(const merger *m, branch *b) {
    int closed = 1;
    for (int i = 1, open = 0; i < b->count; i++) {
        open += m->notes[b->members[i - 1]->id].uses;
        for (int k = 0; k < b->members[i]->in_count; k++) open -= member_number(b, b->members[i]->in[k]) >= 0;
        if (!open) closed = i + 1;
    }
    b->count = closed;
    return b->members[closed - 1];
}

/* Equal for branches that can merge. */
static bz_hash signature(const branch *b) {
    const bz_value v = b->product;
    bz_hash hash =
        bz_hash_bytes((bz_hash){(uint64_t)v->in[0]->id, v->op + BZ_OP_COUNT * v->in[1]->levels}, &v->is, sizeof v->is);
    hash = bz_hash_bytes(hash, v->shape.dims, (size_t)(v->shape.rank - 1) * sizeof(bz_dim));
    for (int i = 1; i < b->count; i++) {
        const bz_value map = b->members[i];
        int64_t key[5] = {map->is.fn, map->type};
        for (int k = 0; k < map->in_count; k++) key[2 + k] = member_number(b, map->in[k]);
        hash = bz_hash_bytes(hash, key, sizeof key);
    }
    return hash;
}

/* A branch that starts a channel concat goes last, and one that ends it first, so that the merged result and the
 * concat can overlap in memory. */
static int rank_of(const merger *m, const branch *b) {
    const bz_value result = b->members[b->count - 1];
    const bz_values readers = m->notes[result->id].readers;
    for (int i = 0; i < readers.count; i++) {
        const bz_value concat = readers.at[i];
        if (concat->op == BZ_OP_CONCAT && concat->is.axis == concat->shape.rank - 1)
            return (concat->in[0] == result) - (concat->in[concat->in_count - 1] == result);
    }
    return 0;
}

static void join_family(merger *m, branch *b) {
    note *result = &m->notes[close_branch(m, b)->id];
    /* Alone, it writes an output in place, and takes a residual into its epilogue. */
    if (result->is_output || (result->uses == 1 && result->readers.at[0]->op == BZ_OP_MAP)) return;
    const bz_hash key = signature(b);
    family *f = bz_table_find(&m->families, &key, sizeof key);
    if (!f || f->count == MOST_SIBLINGS)
        bz_table_put(m->arena, &m->families, &key, sizeof key, f = BZ_NEW(m->arena, family, 1));
    int at = f->count++;
    for (; at && rank_of(m, f->branches[at - 1]) > rank_of(m, b); at--) f->branches[at] = f->branches[at - 1];
    f->branches[at] = b;
    b->family = f;
    result->ends = b;
}

/* One constant for all the family's channels, from each branch's own. */
static bz_value joined_constants(bz_graph *g, const family *f, bz_value *parts) {
    bool same = bz_shape_count(&parts[0]->shape) == 1;
    for (int i = 1; i < f->count; i++) same &= parts[i] == parts[0];
    if (same) return parts[0];
    for (int i = 0; i < f->count; i++) {
        const bz_value flat = bz_reshape(g, parts[i], BZ_SHAPE(bz_shape_count(&parts[i]->shape)));
        parts[i] = bz_broadcast(g, flat, BZ_SHAPE(bz_last_size(f->branches[i]->product)));
    }
    return bz_concat(g, parts, f->count, 0);
}

static bz_value merged_product(const merger *m, const family *f) {
    bz_graph *g = m->g;
    bz_value weights[MOST_SIBLINGS], scales[MOST_SIBLINGS], biases[MOST_SIBLINGS];
    bz_node draft = *f->branches[0]->product;
    bz_dim channels = 0;
    bool scaled = false, biased = false;
    for (int i = 0; i < f->count; i++) {
        branch *b = f->branches[i];
        b->offset = channels;
        channels += bz_last_size(b->product);
        weights[i] = b->product->in[1];
        scales[i] = b->scale ? b->scale : bz_scalar_like(g, b->product, 1);
        scaled |= b->scale != NULL;
        biases[i] = b->bias ? b->bias : bz_scalar_like(g, b->product, 0);
        biased |= b->bias != NULL;
        g->origin = bz_origin_union(g->arena, g->origin, b->product->origin);
        for (int k = 0; k < b->count; k++) g->origin = bz_origin_union(g->arena, g->origin, b->members[k]->origin);
    }
    draft.shape.dims[draft.shape.rank - 1] = channels;
    draft.in = (bz_value[]){m->notes[draft.in[0]->id].now, bz_concat(g, weights, f->count, draft.op == BZ_OP_MATMUL)};
    bz_value product = bz_build(g, &draft);
    if (scaled) product = bz_mul(g, product, joined_constants(g, f, scales));
    return biased ? bz_add(g, product, joined_constants(g, f, biases)) : product;
}

static bz_value merge_family(const merger *m, const family *f) {
    const branch *first = f->branches[0];
    bz_value members[MOST_MAPS + 1] = {merged_product(m, f)};
    for (int n = 1; n < first->count; n++) {
        const bz_value map = first->members[n];
        bz_value in[3], constants[MOST_SIBLINGS];
        for (int k = 0; k < map->in_count; k++) {
            const int member = member_number(first, map->in[k]);
            for (int i = 0; member < 0 && i < f->count; i++)
                constants[i] = bz_channel_constant(f->branches[i]->members[n]->in[k]);
            in[k] = member < 0 ? joined_constants(m->g, f, constants) : members[member];
        }
        members[n] = bz_map(m->g, (bz_fn)map->is.fn, map->type, in);
    }
    return members[first->count - 1];
}

static bz_value rebuilt(const merger *m, bz_value v) {
    const branch *b = m->notes[v->id].ends;
    m->g->origin = v->origin;
    if (b && b->family->count > 1) {
        if (!b->family->merged) b->family->merged = merge_family(m, b->family);
        m->g->origin = (bz_origin){0};
        return bz_slice_axis(m->g, b->family->merged, -1, b->offset, bz_last_size(v), 1);
    }
    bz_value *in = BZ_NEW(m->arena, bz_value, v->in_count);
    for (int i = 0; i < v->in_count; i++) in[i] = m->notes[v->in[i]->id].now;
    return bz_rebuild(m->g, v, in);
}

static bz_status merge(bz_arena *arena, void *graph) {
    bz_graph *g = graph;
    merger m = {g, arena, BZ_NEW(arena, note, g->node_count)};
    const bz_values order = bz_graph_order(g, g->outputs.at, g->outputs.count, false);
    for (int i = 0; i < g->outputs.count; i++) {
        m.notes[g->outputs.at[i]->id].uses++;
        m.notes[g->outputs.at[i]->id].is_output = true;
    }
    for (const bz_value *v = order.at; v < order.at + order.count; v++)
        for (int k = 0; k < (*v)->in_count && !(*v)->constant; k++) {
            m.notes[(*v)->in[k]->id].uses++;
            BZ_PUSH(arena, m.notes[(*v)->in[k]->id].readers, *v);
        }
    for (int i = 0; i < order.count; i++) {
        if (order.at[i]->op == BZ_OP_MAP) join_branch(&m, order.at[i]);
        else if (!order.at[i]->constant) start_branch(&m, order.at[i]);
    }
    for (int i = 0; i < order.count; i++) {
        branch *b = m.notes[order.at[i]->id].within;
        if (b && b->product == order.at[i]) join_family(&m, b);
    }
    for (const bz_value *v = order.at; v < order.at + order.count; v++)
        bz_note_replacement(*v, m.notes[(*v)->id].now = (*v)->constant ? *v : rebuilt(&m, *v));
    for (int i = 0; i < g->outputs.count; i++) g->outputs.at[i] = m.notes[g->outputs.at[i]->id].now;
    g->origin = (bz_origin){0};
    return g->status;
}

bz_status bz_merge_siblings(bz_graph *g) { return bz_with_arena(merge, g); }
