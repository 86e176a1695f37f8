/* The forms that the optimiser must leave, and what it must leave alone. Every test also checks the results. */
#include "optimised.h"

#include <float.h>

/* The optimised graph's nodes in order, but for constants and broadcasts: "permute conv ADD". */
static const char *outline(trial *t, bz_value result) {
    expose(t, result);
    optimise(t, 2e-6);
    const bz_values order = bz_graph_order(t->g, t->g->outputs.at, t->g->outputs.count, false);
    bz_text text = {.arena = t->arena};
    for (const bz_value *v = order.at; v < order.at + order.count; v++)
        if (!(*v)->constant && (*v)->in_count && (*v)->op != BZ_OP_BROADCAST)
            bz_append(&text, " %s", (*v)->op == BZ_OP_MAP ? bz_fns[(*v)->is.fn].name : bz_op_name((*v)->op));
    return text.chars ? text.chars + 1 : "";
}

/* Even seeds have fixed sizes and a batch of 1, odd ones symbols. */
static bz_value image(trial *t, int64_t channels) {
    t->symbolic = t->seed % 2;
    const bz_dim batch = t->symbolic ? varying(t, 2) : 1, height = varying(t, 4);
    return noisy_input(t, BZ_SHAPE(batch, channels, height, varying(t, 5)));
}

static bz_value channel_weights(trial *t, bz_value x) { return weights(t, BZ_SHAPE(x->shape.dims[1], 1, 1)); }

static void residual_block_is_folded(trial *t) {
    bz_graph *g = t->g;
    const bz_value x = relu(g, conv_layer(t, image(t, 3), 8, 3, 1));
    bz_value y = conv_layer(t, bz_slice_axis(g, bz_pad_axis(g, x, 2, 1, 0), 1, 0, 8, 1), 8, 1, 1);
    y = bz_sub(g, bz_mul(g, channel_weights(t, y), y), channel_weights(t, y));
    y = bz_div(g, y, bz_scalar_like(g, y, 3));
    assert_string_equal(outline(t, bz_add(g, bz_pad_axis(g, x, 2, 0, 1), y)),
                        "permute conv ADD MAXIMUM pad conv ADD ADD permute");
}

static void quantised_products_keep_their_scale(trial *t) {
    const bz_value y = bz_matmul(t->g, noisy_input(t, BZ_SHAPE(3, 4)), weights(t, BZ_SHAPE(4, 5)));
    assert_string_equal(outline(t, bz_unary(t->g, BZ_FN_ROUND, times(t->g, y, 10))), "matmul MUL ROUND");
}

static void excitation_and_upsampling_stay_channels_last(trial *t) {
    bz_graph *g = t->g;
    bz_value x = conv_layer(t, image(t, 3), 8, 1, 1);
    const bz_dim *size = x->shape.dims;
    const bz_value pooled = bz_reshape(g, bz_reduce(g, BZ_FN_MAXIMUM, x, 12), BZ_SHAPE(size[0], 8));
    x = bz_mul(g, x, bz_reshape(g, bz_matmul(g, pooled, weights(t, BZ_SHAPE(8, 8))), BZ_SHAPE(size[0], 8, 1, 1)));
    x = bz_broadcast(g, bz_unsqueeze(g, x, 3), BZ_SHAPE(size[0], 8, size[2], 2, size[3]));
    x = bz_reshape(g, x, BZ_SHAPE(size[0], 8, bz_dim_mul(g->dims, size[2], 2), size[3]));
    assert_string_equal(outline(t, conv_layer(t, x, 4, 3, 1)),
                        "permute conv ADD reduce reshape matmul reshape MUL reshape reshape conv ADD permute");
}

static void channel_shuffle_moves_only_channels(trial *t) {
    bz_graph *g = t->g;
    const bz_value x = conv_layer(t, image(t, 3), 6, 1, 1);
    const bz_value groups = bz_reshape(g, x, BZ_SHAPE(x->shape.dims[0], 2, 3, x->shape.dims[2], x->shape.dims[3]));
    const bz_value shuffled = relu(g, bz_reshape(g, bz_move_axis(g, groups, 1, 2), &x->shape));
    assert_string_equal(outline(t, conv_layer(t, shuffled, 4, 3, 1)),
                        "permute conv ADD MAXIMUM reshape permute reshape conv ADD permute");
}

static void split_and_concat_cancel(trial *t) {
    bz_graph *g = t->g;
    const bz_value x = image(t, 6), first = bz_take(g, x, bz_iota(g, 2), 1), rest = bz_slice_axis(g, x, 1, 2, 4, 1);
    const bz_value inner = bz_concat(g, (bz_value[]){rest, relu(g, x)}, 2, 1);
    assert_string_equal(outline(t, bz_concat(g, (bz_value[]){first, inner}, 2, 1)), "MAXIMUM concat");
}

/* As exporters write x[a:b:c, d:e] = y: a column of indices for each axis, side by side. Some seeds spoil one. */
static void assigning_to_a_box_is_no_scatter(trial *t) {
    bz_graph *g = t->g;
    t->symbolic = t->seed % 2;
    const bz_value x = noisy_input(t, BZ_SHAPE(varying(t, 3), 7, varying(t, 6), 2));
    const bool spoilt = one_in(t, 5);
    const int64_t count = between(t, 2, 3), step = ONE_OF(t, 1, 1, 2, 3, -2), skipped = between(t, 0, 1);
    const int64_t first = step < 0 ? 6 : between(t, 0, 6 - (count - 1) * step);
    bz_value rows = bz_slice_axis(g, bz_iota(g, 7), 0, first, count, step);
    if (spoilt) rows = bz_concat(g, (bz_value[]){rows, bz_slice_axis(g, rows, 0, 0, 1, 1)}, 2, 0);
    else if (one_in(t, 3)) rows = bz_sub(g, rows, bz_integer(g, BZ_I64, 7));
    const bz_dim width = bz_dim_sub(g->dims, x->shape.dims[2], skipped);
    const bz_value ranges[] = {bz_iota(g, x->shape.dims[0]), rows,
                               bz_slice_axis(g, bz_iota(g, x->shape.dims[2]), 0, skipped, width, 1)};
    const bz_shape shape = *BZ_SHAPE(x->shape.dims[0], rows->shape.dims[0], width, 1);
    bz_value columns[3], indices[3];
    for (int i = 0; i < 3; i++) {
        bz_shape along = *BZ_SHAPE(1, 1, 1, 1);
        along.dims[i] = shape.dims[i];
        columns[i] = bz_broadcast(g, bz_reshape(g, ranges[i], &along), &shape);
    }
    for (int i = 0; i < 3; i++) indices[i] = bz_slice_axis(g, bz_concat(g, columns, 3, 3), 3, i, 1, 1);
    bz_value y = noisy_input(t, BZ_SHAPE(shape.dims[0], shape.dims[1], x->shape.dims[2], between(t, 1, 2)));
    y = bz_slice_axis(g, y, 2, 0, width, 1);
    const char *left = outline(t, bz_scatter(g, BZ_FN_CAST, x, y, &(bz_indexing){{-1, -2, -3, 3}}, indices));
    assert_int_equal(strstr(left, "scatter") != NULL, spoilt);
}

static bz_value rolled(bz_graph *g, bz_value x, int axis) {
    const bz_value parts[] = {bz_slice_axis(g, x, axis, 1, x->shape.dims[axis] - 1, 1),
                              bz_slice_axis(g, x, axis, 0, 1, 1)};
    return bz_concat(g, parts, 2, axis);
}

/* As Swin's are. Every third seed has another reader of the norm. */
static void windows_are_cut_before_their_norm(trial *t) {
    bz_graph *g = t->g;
    t->symbolic = t->seed % 2;
    const bz_dim batch = varying(t, 2);
    bz_value y = bz_norm(g, noisy_input(t, BZ_SHAPE(batch, 4, 6, 5)), 1 << 3, 1e-5, true);
    y = bz_add(g, bz_mul(g, y, weights(t, BZ_SHAPE(5))), weights(t, BZ_SHAPE(5)));
    if (t->seed % 3 == 2) expose(t, y);
    if (t->seed % 3 == 1) y = rolled(g, rolled(g, y, 1), 2);
    y = bz_move_axis(g, bz_reshape(g, y, BZ_SHAPE(batch, 2, 2, 2, 3, 5)), 3, 2);
    y = bz_matmul(g, bz_reshape(g, y, BZ_SHAPE(bz_dim_mul(g->dims, batch, 4), 6, 5)), weights(t, BZ_SHAPE(5, 7)));
    const char *const outlines[] = {
        "reshape permute reshape norm matmul ADD",
        "slice slice concat slice slice concat concat reshape permute reshape norm matmul ADD",
        "norm MUL ADD reshape permute reshape matmul"};
    assert_string_equal(outline(t, y), outlines[t->seed % 3]);
}

static void only_exact_identities_go(trial *t) {
    bz_graph *g = t->g;
    bz_value x = bz_cast(g, bz_cast(g, times(g, image(t, 2), 1), BZ_F64), BZ_F32);
    x = bz_binary(g, BZ_FN_POW, bz_cast(g, bz_cast(g, x, BZ_F16), BZ_F32), bz_scalar_like(g, x, 2));
    assert_string_equal(outline(t, x), "CAST CAST MUL");
}

static void siblings_merge_if_their_maps_agree(trial *t) {
    bz_graph *g = t->g;
    const bz_value x = image(t, 8);
    bz_value parts[] = {relu(g, conv_layer(t, x, 8, 1, 1)), conv_layer(t, relu(g, conv_layer(t, x, 16, 1, 1)), 3, 3, 1),
                        bz_unary(g, BZ_FN_TANH, conv_layer(t, x, 8, 1, 1)),
                        relu(g, bz_add(g, conv_layer(t, x, 8, 1, 1), x))};
    assert_string_equal(
        outline(t, bz_concat(g, parts, BZ_COUNT(parts), 1)),
        "permute conv ADD MAXIMUM slice slice conv ADD conv ADD TANH conv ADD ADD MAXIMUM concat permute");
    const bz_value first_part = g->outputs.at[0]->in[0]->in[0];
    assert_int_equal(first_part->is.slice.start[3], 16);
}

static bz_value written_gelu(bz_graph *g, bz_value x, double root, bool half_first) {
    const bz_value gate =
        bz_add(g, bz_scalar_like(g, x, 1), bz_unary(g, BZ_FN_ERF, bz_div(g, x, bz_scalar_like(g, x, root))));
    return half_first ? bz_mul(g, times(g, x, 0.5), gate) : times(g, bz_mul(g, gate, x), 0.5);
}

static void gelu_is_recognised(trial *t) {
    const bz_value y = written_gelu(t->g, image(t, 2), M_SQRT2, t->seed);
    assert_string_equal(outline(t, written_gelu(t->g, y, 1.41, false)), "GELU DIV ERF ADD MUL MUL");
}

static bz_value written_norm(bz_graph *g, bz_value x, int64_t centre_axes, double count, bool by_product) {
    const bz_value divisor = bz_scalar_like(g, x, count);
    if (centre_axes) x = bz_sub(g, x, bz_div(g, bz_reduce(g, BZ_FN_ADD, x, centre_axes), divisor));
    const bz_value squares = bz_reduce(g, BZ_FN_ADD, bz_binary(g, BZ_FN_POW, x, bz_scalar_like(g, x, 2)), 2);
    const bz_value root = bz_unary(g, BZ_FN_SQRT, bz_add(g, bz_div(g, squares, divisor), bz_scalar_like(g, x, 0.1)));
    return by_product ? bz_mul(g, bz_div(g, bz_scalar_like(g, x, 1), root), x) : bz_div(g, x, root);
}

static void norms_are_recognised(trial *t) {
    bz_value x = noisy_input(t, BZ_SHAPE(6, 6));
    x = written_norm(t->g, written_norm(t->g, x, 2, 6, t->seed), 0, 6, t->seed);
    x = written_norm(t->g, written_norm(t->g, x, 1, 6, false), 0, 5, false); /* another axis; another divisor */
    assert_string_equal(outline(t, x), "norm norm reduce DIV SUB norm MUL reduce DIV ADD SQRT DIV");
}

static void softmax_is_recognised(trial *t) {
    bz_graph *g = t->g;
    bz_value x = image(t, 3);
    for (int64_t axes = 2; axes <= 4; axes *= 2) {
        x = bz_unary(g, BZ_FN_EXP, bz_sub(g, x, bz_reduce(g, BZ_FN_MAXIMUM, x, 2)));
        x = bz_div(g, x, bz_reduce(g, BZ_FN_ADD, x, axes));
    }
    assert_string_equal(outline(t, x), "softmax reduce SUB EXP reduce DIV");
}

enum { HEADS = 4, HEAD_SIZE = 4, LENGTH = 5 };

static bz_value heads(trial *t, bz_value x, int64_t count, bool flat) {
    bz_graph *g = t->g;
    const bz_dim batch = x->shape.dims[0], length = x->shape.dims[1];
    bz_value y = bz_matmul(g, x, weights(t, BZ_SHAPE(x->shape.dims[2], count * HEAD_SIZE)));
    if (one_in(t, 2)) y = bz_add(g, y, weights(t, BZ_SHAPE(count * HEAD_SIZE)));
    y = bz_move_axis(g, bz_reshape(g, y, BZ_SHAPE(batch, length, count, HEAD_SIZE)), 2, 1);
    y = bz_broadcast(g, bz_unsqueeze(g, y, 2), BZ_SHAPE(batch, count, HEADS / count, length, HEAD_SIZE));
    y = bz_reshape(g, y, BZ_SHAPE(batch, HEADS, length, HEAD_SIZE));
    return flat ? bz_reshape(g, y, BZ_SHAPE(bz_dim_mul(g->dims, batch, HEADS), length, HEAD_SIZE)) : y;
}

typedef enum { UNMASKED, ADDED, CHOSEN, CAUSAL, FILLED } mask_kind;

static bz_value masked(trial *t, bz_value scores, mask_kind kind) {
    bz_graph *g = t->g;
    const bz_shape *shape = &scores->shape;
    if (kind == UNMASKED) return scores;
    if (kind == CAUSAL) {
        const bz_value later =
            bz_binary(g, BZ_FN_LESS, bz_coordinate(g, BZ_SHAPE(LENGTH, LENGTH), 0), bz_iota(g, LENGTH));
        return bz_where(g, later, bz_scalar_like(g, scores, -INFINITY), scores);
    }
    const bz_value noisy = noisy_input(t, BZ_SHAPE(shape->dims[0], 1, 1, shape->dims[3]));
    if (kind == ADDED) return bz_add(g, noisy, scores);
    const bz_value kept = bz_binary(g, BZ_FN_LESS, noisy, bz_scalar_like(g, noisy, -0.5)); /* at times none */
    return bz_where(g, kept, scores, bz_scalar_like(g, scores, kind == CHOSEN ? -FLT_MAX : -2));
}

/* In many spellings. With a mild fill, or weights that are read elsewhere, it is no attention. */
static void attention_is_recognised(trial *t) {
    bz_graph *g = t->g;
    const mask_kind kind = t->seed % 5;
    const bool flat = one_in(t, 2), exposed = one_in(t, 8);
    const int64_t groups = flat ? HEADS : ONE_OF(t, 2, HEADS), scaled = between(t, 0, 2);
    t->symbolic = one_in(t, 2);
    const bz_dim batch = varying(t, between(t, 1, 2)), length = kind == CAUSAL ? LENGTH : varying(t, LENGTH);
    const bz_value x = noisy_input(t, BZ_SHAPE(batch, length, 6));
    const bz_value q = times(g, heads(t, x, HEADS, flat), scaled ? 0.7 : 1);
    const bz_value k = times(g, bz_move_axis(g, heads(t, x, groups, flat), -1, -2), scaled == 1 ? 0.7 : 1);
    const bz_value product = bz_div(g, bz_matmul(g, q, k), bz_scalar_like(g, x, scaled ? 1 : 2));
    const bz_value scores =
        kind ? masked(t, bz_reshape(g, product, BZ_SHAPE(batch, HEADS, length, length)), kind) : product;
    const bz_value p = bz_softmax(g, bz_reshape(g, scores, &product->shape), flat ? 4 : 8);
    if (exposed) expose(t, p);
    const char *found = outline(t, bz_matmul(g, p, heads(t, x, groups, flat)));
    assert_int_equal(!strstr(found, "attention"), exposed || kind == FILLED);
    if (exposed || kind == FILLED) return;
    const bz_value attention = bz_view_source(g->outputs.at[0]);
    assert_int_equal(attention->in_count, kind == ADDED || kind == CHOSEN ? 4 : 3);
    assert_int_equal(attention->is.attention.causal, kind == CAUSAL);
    assert_int_equal(attention->in[1]->shape.dims[1], groups);
    for (int i = 1; i < 3; i++) assert_ptr_equal(bz_view_source(attention->in[i]), bz_view_source(attention->in[0]));
}

static void a_scale_for_each_head_goes_on_the_queries(trial *t) {
    bz_graph *g = t->g;
    const bz_value x = noisy_input(t, BZ_SHAPE(2, LENGTH, 6)), q = heads(t, x, HEADS, false);
    const bz_value scales = bz_unary(g, BZ_FN_EXP, weights(t, t->seed ? BZ_SHAPE(HEADS, 1, 1) : BZ_SHAPE(LENGTH)));
    const bz_value scores = masked(t, bz_matmul(g, q, bz_move_axis(g, heads(t, x, HEADS, false), -1, -2)), ADDED);
    const char *found = outline(t, bz_matmul(g, bz_softmax(g, bz_mul(g, scores, scales), 8), q));
    assert_int_equal(!strstr(found, "attention"), !t->seed);
}

/* As a decoder's exporter writes it: with or without a cache and padding, or with the diagonal the wrong way round. */
static void a_causal_term_leaves_the_mask(trial *t) {
    bz_graph *g = t->g;
    t->symbolic = one_in(t, 2);
    const bool padded = one_in(t, 2), finite = one_in(t, 3), reversed = one_in(t, 5);
    const bz_dim length = varying(t, LENGTH), past = one_in(t, 2) ? 0 : varying(t, 3),
                 keys = bz_dim_add(g->dims, length, past);
    const bz_value q = noisy_input(t, BZ_SHAPE(2, HEADS, length, 3)),
                   cache = past ? noisy_input(t, BZ_SHAPE(2, HEADS, past, 3)) : NULL;
    const bz_value k = past ? bz_concat(g, (bz_value[]){cache, q}, 2, 2) : q,
                   key = bz_coordinate(g, BZ_SHAPE(1, 1, 1, keys), 3);
    const bz_value query =
        bz_reshape(g, bz_add(g, bz_dim_scalar(g, past), bz_iota(g, length)), BZ_SHAPE(1, 1, length, 1));
    bz_value seen = bz_binary(g, BZ_FN_LESS_EQUAL, reversed ? query : key, reversed ? key : query);
    const bz_value real = bz_binary(g, BZ_FN_LESS, noisy_input(t, BZ_SHAPE(2, 1, 1, 1)), bz_cast(g, key, BZ_F32));
    if (padded) seen = bz_binary(g, BZ_FN_AND, seen, real);
    const bz_value bias = bz_where(g, seen, bz_real(g, BZ_F32, 0), bz_real(g, BZ_F32, finite ? -FLT_MAX : -INFINITY));
    outline(t, bz_attention(g, q, k, k, bias, 0.5, false, 0));
    const bz_value found = g->outputs.at[0];
    assert_int_equal(found->is.attention.causal, !reversed && !(padded && finite));
    if (!found->is.attention.causal) return;
    assert_int_equal(found->in_count, 3 + padded);
    if (padded) assert_int_equal(found->in[3]->in[0]->shape.dims[2], 1);
}

/* A transformer's block, with its rows in two axes or flattened into one. */
static void only_the_tokens_that_are_read_are_computed(trial *t) {
    bz_graph *g = t->g;
    t->symbolic = one_in(t, 2);
    const bz_dim batch = varying(t, 3), length = varying(t, LENGTH + 2),
                 token = one_in(t, 2) ? 0 : bz_dim_sub(g->dims, length, 1);
    const bool exposed = one_in(t, 6), causal = one_in(t, 2), turned = one_in(t, 2);
    const bz_value x = noisy_input(t, BZ_SHAPE(batch, length, 6)), q = heads(t, x, HEADS, false);
    const bz_value bias = one_in(t, 2) ? noisy_input(t, BZ_SHAPE(length, length)) : NULL;
    bz_value y = bz_move_axis(
        g, bz_attention(g, q, heads(t, x, HEADS, false), heads(t, x, HEADS, false), bias, 0.5, causal, 0), 2, !turned);
    const bz_shape outer = *BZ_SHAPE(y->shape.dims[0], y->shape.dims[1], 6);
    const bz_dim depth = bz_dim_mul(g->dims, HEADS, y->shape.dims[3]);
    y = bz_reshape(g, y,
                   one_in(t, 2) ? BZ_SHAPE(bz_dim_mul(g->dims, batch, length), depth)
                                : BZ_SHAPE(outer.dims[0], outer.dims[1], depth));
    y = bz_reshape(g, bz_add(g, bz_matmul(g, y, weights(t, BZ_SHAPE(depth, 6))), weights(t, BZ_SHAPE(6))), &outer);
    y = bz_add(g, x, bz_move_axis(g, y, !turned, 1));
    if (exposed) expose(t, y);
    y = bz_add(g, y, relu(g, bz_matmul(g, bz_norm(g, y, 4, 0.1, true), weights(t, BZ_SHAPE(6, 6)))));
    outline(t, bz_slice_axis(g, y, 1, token, 1, 1));
    const bz_values order = bz_graph_order(g, g->outputs.at, g->outputs.count, false);
    for (const bz_value *v = order.at; v < order.at + order.count; v++) {
        if ((*v)->op == BZ_OP_NORM) assert_true(bz_element_count(g, *v) == bz_dim_mul(g->dims, batch, 6));
        if ((*v)->op == BZ_OP_ATTENTION) assert_true((*v)->shape.dims[2] == (exposed ? length : 1));
    }
}

static void origins_follow_the_work(trial *t) {
    static const int layers[] = {0, 1, 2};
    bz_graph *g = t->g;
    bz_value x = image(t, 3);
    for (int i = 0; i < 3; i++) {
        g->origin = (bz_origin){1, &layers[i]};
        x = i == 1 ? times(g, x, 2) : conv_layer(t, x, 4, 3, 1);
    }
    assert_string_equal(outline(t, x), "permute conv ADD conv ADD permute");
    const bz_value second = g->outputs.at[0]->in[0]->in[0], first = second->in[0]->in[0];
    assert_true(first->origin.count == 2 && first->origin.layers[1] == 1);
    assert_true(second->origin.count == 1 && second->origin.layers[0] == 2);
}

static void a_permute_sinks_through_a_long_chain(trial *t) {
    bz_graph *g = t->g;
    bz_value x = bz_move_axis(g, noisy_input(t, BZ_SHAPE(2, 3)), 0, 1);
    for (int i = 0; i < 20000; i++) x = bz_unary(g, BZ_FN_NEG, x);
    assert_null(strstr(outline(t, bz_move_axis(g, x, 0, 1)), "permute"));
}

static void a_quantised_block_has_the_fewest_maps(trial *t) {
    bz_graph *g = t->g;
    g->origin = (bz_origin){1, &(int){0}};
    const bz_value x = relu(g, conv_layer(t, bz_input(g, BZ_F32, BZ_SHAPE(1, 32, 6, 6)), 32, 3, 1));
    const bz_value branch = conv_layer(t, relu(g, conv_layer(t, x, 32, 3, 1)), 64, 1, 1);
    expose(t, conv_layer(t, relu(g, bz_add(g, branch, conv_layer(t, x, 64, 1, 1))), 32, 1, 1));
    bz_quantisation q = {BZ_I8, .guesses = true, .titles = &(const char *){"all"},
                         .pins = &(bz_layer_bits){BZ_BITS_FREE}};
    assert_ok(t, bz_optimise_as(g, &q));
    int products = 0, maps[BZ_FN_COUNT] = {0};
    const bz_values order = bz_graph_order(g, g->outputs.at, 1, false);
    for (const bz_value *v = order.at; v < order.at + order.count; v++) {
        products += bz_product_levels(*v);
        if ((*v)->op == BZ_OP_MAP && !(*v)->constant) maps[(*v)->is.fn]++;
    }
    /* A multiply-add for each product and the shortcut, and the input's scale. The input and the shortcut are signed.
     */
    const int expected[BZ_FN_COUNT] = {[BZ_FN_MUL] = 7, [BZ_FN_ADD] = 6, [BZ_FN_TO_U8] = 3, [BZ_FN_TO_I8] = 2};
    assert_int_equal(products, 5);
    assert_memory_equal(maps, expected, sizeof maps);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SEEDED(residual_block_is_folded, 2),
        ONCE(quantised_products_keep_their_scale),
        ONCE(a_quantised_block_has_the_fewest_maps),
        SEEDED(excitation_and_upsampling_stay_channels_last, 2),
        SEEDED(channel_shuffle_moves_only_channels, 2),
        SEEDED(split_and_concat_cancel, 2),
        SEEDED(assigning_to_a_box_is_no_scatter, 100),
        SEEDED(windows_are_cut_before_their_norm, 6),
        ONCE(only_exact_identities_go),
        SEEDED(siblings_merge_if_their_maps_agree, 2),
        SEEDED(gelu_is_recognised, 2),
        SEEDED(norms_are_recognised, 2),
        SEEDED(softmax_is_recognised, 2),
        SEEDED(attention_is_recognised, 300),
        SEEDED(a_scale_for_each_head_goes_on_the_queries, 2),
        SEEDED(a_causal_term_leaves_the_mask, 100),
        SEEDED(only_the_tokens_that_are_read_are_computed, 100),
        ONCE(origins_follow_the_work),
        ONCE(a_permute_sinks_through_a_long_chain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
