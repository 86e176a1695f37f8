/* Attention layers and rotary embeddings. Heads are laid out [batch, heads, positions, size]. */
#include "lower/formula.h"

#include <math.h>
#include <string.h>

typedef enum { PRODUCTS, CAPPED, BIASED, PROBABILITIES, STAGES } stage;

typedef struct {
    bz_value q, k, v;
    bz_value bias; /* may be NULL */
    bool causal;
    bz_dim past; /* how many keys came from a cache */
} operands;

/* From [batch, positions, heads * size]; one that has rank 4 is in the right layout. */
static bz_value split_heads(bz_graph *g, const bz_lowering *n, bz_value x, const char *attribute) {
    if (!bz_expect_rank(g, x, 3, 4, "a query, key or value") || x->shape.rank == 4) return x;
    int64_t heads = bz_attribute_positive(g, n, attribute, 0);
    return bz_move_axis(g, bz_split_axis(g, x, 2, heads, bz_share_of(g, x->shape.dims[2], heads, "the heads' width")),
                        2, 1);
}

static bz_value join_heads(bz_graph *g, bz_value x) { return bz_merge_axes(g, bz_move_axis(g, x, 1, 2), 2); }

static void prepend_cache(bz_graph *g, operands *o, bz_value keys, bz_value values) {
    if (!bz_expect(g, !keys == !values, "past keys and past values go together") || !keys) return;
    o->past = keys->shape.dims[2];
    o->k = bz_concat(g, (bz_value[]){keys, o->k}, 2, 2);
    o->v = bz_concat(g, (bz_value[]){values, o->v}, 2, 2);
}

static void add_bias(bz_graph *g, operands *o, bz_value bias) {
    if (bias) o->bias = o->bias ? bz_add(g, o->bias, bz_cast(g, bias, o->q->type)) : bz_cast(g, bias, o->q->type);
}

static void add_mask(bz_graph *g, operands *o, bz_value seen, double otherwise) {
    add_bias(g, o, bz_keep(g, seen, bz_scalar_like(g, o->q, 0), otherwise));
}

/* Whether each key lies before its batch entry's limit. */
static bz_value keys_before(bz_graph *g, const operands *o, bz_value limits) {
    return bz_less(g, bz_iota(g, o->k->shape.dims[2]), bz_along(g, bz_cast(g, limits, BZ_I64), 4, 0));
}

static double score_scale(bz_graph *g, bz_lowering *n, const operands *o) {
    float given = bz_attribute_float(g, n, "scale", 0);
    bz_dim size = bz_require_equal(g, o->q->shape.dims[3], o->k->shape.dims[3], "queries and keys differ in head size");
    return given != 0 ? given : 1 / sqrt((double)bz_need_size(g, n, size));
}

static bz_value attend(bz_graph *g, bz_lowering *n, const operands *o) {
    return bz_attention(g, o->q, o->k, o->v, o->bias, score_scale(g, n, o), o->causal, o->causal ? o->past : 0);
}

/* How far each key lies after each query, if the first query is at position `first` among the keys. */
static bz_value key_distance(bz_graph *g, const operands *o, bz_value first) {
    bz_value queries = bz_add(g, bz_coordinate(g, &o->q->shape, 2), first);
    return bz_sub(g, bz_iota(g, o->k->shape.dims[2]), queries);
}

static void hide_beyond(bz_graph *g, operands *o, bz_value distance, int64_t most) {
    add_mask(g, o, bz_binary(g, BZ_FN_LESS_EQUAL, distance, bz_integer(g, BZ_I64, most)), -INFINITY);
}

/* The bias with the causal mask in it; may be NULL. */
static bz_value whole_bias(bz_graph *g, operands o) {
    if (o.causal) hide_beyond(g, &o, key_distance(g, &o, bz_dim_scalar(g, o.past)), 0);
    return o.bias;
}

/* `rows` with zeros for the queries that see no key, whose softmax is not a number. */
static bz_value clear_blind_rows(bz_graph *g, const operands *o, bz_value rows) {
    if (!o->bias || g->status) return rows;
    bz_value bias = whole_bias(g, *o);
    bz_value highest = bz_reduce(g, BZ_FN_MAXIMUM, bias, 1 << (bias->shape.rank - 1));
    bz_value sighted = bz_not(g, bz_with(g, BZ_FN_EQUAL, highest, -INFINITY));
    const bz_array *known = sighted->constant ? bz_fold(g, sighted) : NULL;
    return known && !memchr(known->data, 0, (size_t)bz_shape_count(&known->shape)) ? rows
                                                                                   : bz_keep(g, sighted, rows, 0);
}

/* For a cap on the scores, or to expose them. */
static bz_value attend_in_stages(bz_graph *g, bz_lowering *n, const operands *o, float cap, bz_value stages[STAGES]) {
    bz_dim sharing = bz_dim_div(g->dims, o->q->shape.dims[1], o->k->shape.dims[1]);
    bz_value s = bz_matmul(g, o->q, bz_move_axis(g, bz_repeat(g, o->k, 1, sharing), 2, 3)), bias = whole_bias(g, *o);
    stages[PRODUCTS] = s = bz_times(g, bz_widen(g, s), score_scale(g, n, o));
    stages[CAPPED] = s = cap > 0 ? bz_times(g, bz_unary(g, BZ_FN_TANH, bz_with(g, BZ_FN_DIV, s, cap)), cap) : s;
    stages[BIASED] = s = bias ? bz_add(g, s, bz_widen(g, bias)) : s;
    stages[PROBABILITIES] = s = clear_blind_rows(g, o, bz_softmax(g, s, 1 << 3));
    return bz_matmul(g, bz_cast(g, s, o->v->type), bz_repeat(g, o->v, 1, sharing));
}

/* Keys beyond the mask's last axis are masked out. */
static void add_onnx_mask(bz_graph *g, operands *o, bz_value mask) {
    if (!bz_expect_rank(g, mask, 1, 4, "the mask")) return;
    int last = mask->shape.rank - 1;
    bool boolean = mask->type == BZ_BOOL;
    bz_dim before[BZ_MAX_RANK] = {0}, after[BZ_MAX_RANK] = {0};
    if (mask->shape.dims[last] != 1 && !bz_decide_equal(g, mask->shape.dims[last], o->k->shape.dims[2]))
        after[last] = bz_dim_sub(g->dims, o->k->shape.dims[2], mask->shape.dims[last]);
    bz_require_at_most(g, 0, after[last], "the mask is longer than the keys");
    if (!boolean) mask = bz_cast(g, mask, o->q->type);
    mask = bz_pad(g, mask, before, after, bz_scalar_like(g, mask, boolean ? 0 : -INFINITY));
    if (boolean) add_mask(g, o, mask, -INFINITY);
    else add_bias(g, o, mask);
}

/* Masks by position. With `lengths`, the queries are the last of each batch entry's valid keys. */
static void add_windows(bz_graph *g, bz_lowering *n, operands *o, bz_value lengths) {
    int64_t left = bz_attribute_int(g, n, "left_window_size", -1);
    int64_t right = bz_attribute_int(g, n, "right_window_size", -1);
    bz_expect(g, left >= -1 && right >= -1, "a window's size must be -1 or more");
    bz_value first = bz_dim_scalar(g, o->past);
    if (lengths) {
        first = bz_sub(g, bz_along(g, bz_cast(g, lengths, BZ_I64), 4, 0), bz_dim_scalar(g, o->q->shape.dims[2]));
        if (o->causal) right = 0;
        else add_mask(g, o, keys_before(g, o, lengths), -INFINITY);
        o->causal = false; /* the core operator has one diagonal for the whole batch */
    }
    if (left >= 0) hide_beyond(g, o, bz_unary(g, BZ_FN_NEG, key_distance(g, o, first)), left);
    if (right >= 0 && !o->causal) hide_beyond(g, o, key_distance(g, o, first), right);
}

static void attention(bz_graph *g, bz_lowering *n) {
    operands o = {split_heads(g, n, n->in[0], "q_num_heads"), split_heads(g, n, n->in[1], "kv_num_heads"),
                  split_heads(g, n, n->in[2], "kv_num_heads"), .causal = bz_attribute_int(g, n, "is_causal", 0)};
    prepend_cache(g, &o, n->in[4], n->in[5]);
    if (n->in[3]) add_onnx_mask(g, &o, n->in[3]);
    bz_expect(g, !n->in[4] || !n->in[6], "past keys and 'nonpad_kv_seqlen' exclude each other");
    add_windows(g, n, &o, n->in[6]);
    float cap = bz_attribute_float(g, n, "softcap", 0);
    int64_t exposed = bz_attribute_int(g, n, "qk_matmul_output_mode", 0);
    if (!bz_expect(g, exposed >= 0 && exposed < STAGES, "'qk_matmul_output_mode' must be from 0 to 3")) return;
    bool fused = cap <= 0 && o.q->type == o.v->type && n->out_count < 4;
    bz_value stages[STAGES], y;
    if (fused) y = clear_blind_rows(g, &o, attend(g, n, &o));
    else y = attend_in_stages(g, n, &o, cap, stages);
    n->out[0] = bz_narrow(g, n, n->in[0]->shape.rank == 3 ? join_heads(g, y) : y);
    n->out[1] = o.k;
    n->out[2] = o.v;
    if (!fused) n->out[3] = bz_narrow(g, n, stages[exposed]);
}

/* A vector holds each batch entry's end, and then perhaps its start; other masks are 0 for what is not seen. */
static bz_value seen_by_microsoft_mask(bz_graph *g, const operands *o, bz_value mask) {
    bz_dim batch = o->q->shape.dims[0];
    if (mask->shape.rank > 3) return bz_fail(g, BZ_UNSUPPORTED, "a mask of rank %d is not supported", mask->shape.rank);
    if (mask->shape.rank > 1) {
        while (mask->shape.rank < 4 && !g->status) mask = bz_unsqueeze(g, mask, 1);
        return bz_above(g, mask, 0);
    }
    if (bz_decide_equal(g, bz_element_count(g, mask), batch)) return keys_before(g, o, mask);
    mask = bz_reshape(g, mask, BZ_SHAPE(2, batch));
    return bz_both(g, keys_before(g, o, bz_pick(g, mask, 0, 0)), bz_not(g, keys_before(g, o, bz_pick(g, mask, 0, 1))));
}

static void finish_microsoft(bz_graph *g, bz_lowering *n, operands *o, bz_value mask, bz_value bias) {
    o->causal = bz_attribute_int(g, n, "unidirectional", 0);
    if (mask) add_mask(g, o, seen_by_microsoft_mask(g, o, mask), bz_attribute_float(g, n, "mask_filter_value", -10000));
    add_bias(g, o, bias);
    n->out[0] = join_heads(g, attend(g, n, o));
}

/* Attention with its input projection; keys and values share one cache tensor. */
static void projected_attention(bz_graph *g, bz_lowering *n) {
    enum { INPUT, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS };
    if (bz_attribute_int(g, n, "do_rotary", 0) || bz_attribute_int(g, n, "past_present_share_buffer", 0))
        bz_fail(g, BZ_UNSUPPORTED, "'do_rotary' and 'past_present_share_buffer' are not supported");
    bz_expect_rank(g, n->in[INPUT], 3, 3, "the input");
    bz_expect_rank(g, n->in[WEIGHTS], 2, 2, "the weights");
    bz_numbers widths = bz_attribute_ints(g, n, "qkv_hidden_sizes");
    if (widths.at && !bz_expect_count(g, widths, 3, "'qkv_hidden_sizes'")) return;
    bz_value all = bz_matmul(g, n->in[INPUT], n->in[WEIGHTS]), parts[3];
    if (n->in[BIAS]) all = bz_add(g, all, n->in[BIAS]);
    bz_dim start = 0, total = all->shape.dims[2];
    for (int i = 0; i < 3; i++) {
        bz_dim width = widths.at ? widths.at[i] : bz_dim_div(g->dims, total, 3);
        parts[i] = split_heads(g, n, bz_slice_axis(g, all, 2, start, width, 1), "num_heads");
        start = bz_dim_add(g->dims, start, width);
    }
    bz_require_equal(g, start, total, "the weights must hold the query, key and value projections");
    operands o = {parts[0], parts[1], parts[2]};
    if (n->in[PAST]) prepend_cache(g, &o, bz_pick(g, n->in[PAST], 0, 0), bz_pick(g, n->in[PAST], 0, 1));
    finish_microsoft(g, n, &o, n->in[MASK], n->in[SCORE_BIAS]);
    if (n->out_count > 1)
        n->out[1] = bz_concat(g, (bz_value[]){bz_unsqueeze(g, o.k, 0), bz_unsqueeze(g, o.v, 0)}, 2, 0);
}

/* From [batch, positions, heads, parts, size]. */
static bz_value unpack(bz_graph *g, bz_value packed, int part) {
    return bz_merge_axes(g, bz_pick(g, packed, 3, part), 2);
}

static void multi_head_attention(bz_graph *g, bz_lowering *n) {
    enum { QUERY, KEY, VALUE, BIAS, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE };
    bz_value parts[3];
    bz_dim start = 0;
    for (int i = QUERY; i <= VALUE; i++) {
        int holder = !n->in[KEY] ? QUERY : !n->in[VALUE] && i != QUERY ? KEY : -1;
        if (holder >= 0) bz_expect_rank(g, n->in[holder], 5, 5, "a packed query or key");
        bz_value x = holder >= 0 ? unpack(g, n->in[holder], i - holder) : n->in[i];
        if (n->in[BIAS] && x->shape.rank == 3) {
            x = bz_add(g, x, bz_slice_axis(g, n->in[BIAS], 0, start, x->shape.dims[2], 1));
            start = bz_dim_add(g->dims, start, x->shape.dims[2]);
        }
        parts[i] = split_heads(g, n, x, "num_heads");
    }
    operands o = {parts[QUERY], parts[KEY], parts[VALUE]};
    prepend_cache(g, &o, n->in[PAST_KEY], n->in[PAST_VALUE]);
    finish_microsoft(g, n, &o, n->in[MASK], n->in[SCORE_BIAS]);
    n->out[1] = o.k;
    n->out[2] = o.v;
}

/* One of the caches as [batch, 1, positions, pairs], for the heads x. */
static bz_value rotary_table(bz_graph *g, const bz_lowering *n, bz_value cache, bz_value x, bz_dim pairs) {
    if (n->in[3]) cache = bz_take(g, cache, bz_from_front(g, n->in[3], cache->shape.dims[0]), 0);
    const bz_dim batch = x->shape.dims[0], positions = x->shape.dims[2];
    bz_expect_shape(g, cache, BZ_SHAPE(batch, positions, pairs), "a cache, once its positions are looked up,");
    return bz_reshape(g, bz_widen(g, cache), BZ_SHAPE(batch, 1, positions, pairs));
}

static void rotary_embedding(bz_graph *g, bz_lowering *n) {
    bz_value x = split_heads(g, n, bz_widen(g, n->in[0]), "num_heads");
    bz_dim size = x->shape.dims[3], turned = size;
    if (bz_attribute_int(g, n, "rotary_embedding_dim", 0))
        turned = bz_attribute_positive(g, n, "rotary_embedding_dim", 0);
    bz_dim pairs = bz_dim_div(g->dims, turned, 2);
    bz_require_equal(g, bz_dim_mul(g->dims, pairs, 2), turned, "the number of elements to rotate is odd");
    bz_require_at_most(g, turned, size, "'rotary_embedding_dim' is larger than a head");
    bz_expect_shape(g, n->in[2], &n->in[1]->shape, "the cache of sines");
    bool interleaved = bz_attribute_int(g, n, "interleaved", 0);
    int axis = interleaved ? 4 : 3;
    bz_value both =
        bz_split_axis(g, bz_slice_axis(g, x, 3, 0, turned, 1), 3, interleaved ? pairs : 2, interleaved ? 2 : pairs);
    bz_value cosine = bz_unsqueeze(g, rotary_table(g, n, n->in[1], x, pairs), axis);
    bz_value sine = bz_unsqueeze(g, rotary_table(g, n, n->in[2], x, pairs), axis);
    sine = bz_where(g, bz_above(g, bz_coordinate(g, &both->shape, axis), 0), sine, bz_unary(g, BZ_FN_NEG, sine));
    bz_value y = bz_merge_axes(g, bz_add(g, bz_mul(g, both, cosine), bz_mul(g, bz_reverse(g, both, axis), sine)), 3);
    y = bz_concat(g, (bz_value[]){y, bz_slice_axis(g, x, 3, turned, bz_dim_sub(g->dims, size, turned), 1)}, 2, 3);
    n->out[0] = bz_narrow(g, n, n->in[0]->shape.rank == 3 ? join_heads(g, y) : y);
}

const bz_layer_type bz_attention_layers[] = {
    {"Attention", 23, {3, 7}, attention},
    {"RotaryEmbedding", 23, {3, 4}, rotary_embedding},
    {"Attention",
     1,
     {2, 7},
     projected_attention,
     .domain = BZ_MICROSOFT,
     .limits = "rotary embedding, a shared cache buffer, a mask of rank 4"},
    {"MultiHeadAttention", 1, {1, 8}, multi_head_attention, .domain = BZ_MICROSOFT, .limits = "a shared cache buffer"},
    {0},
};
