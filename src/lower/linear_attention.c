/* LinearAttention: a loop over positions, whose state is a matrix [key size, value size] for each key head. */
#include "lower/formula.h"
#include "lower/loop.h"

#include <math.h>

enum { QUERY, KEY, VALUE, STATE, DECAY, RATE, INPUTS };

/* From [batch, positions, width] to [batch, positions, heads, rows, columns]. NULL stays NULL. */
static bz_value unpack(bz_graph *g, bz_value x, bz_dim heads, bz_dim rows, bz_dim columns) {
    return x ? bz_reshape(g, bz_widen(g, x), BZ_SHAPE(x->shape.dims[0], x->shape.dims[1], heads, rows, columns)) : NULL;
}

static void step(bz_graph *g, const bz_loop *loop, bz_iteration *it) {
    const bz_value *all = loop->context;
    bz_value now[INPUTS], state = it->state[0]->value;
    for (int i = 0; i < INPUTS; i++) now[i] = all[i] ? bz_pick(g, all[i], 1, it->index) : NULL;
    if (now[DECAY]) state = bz_mul(g, state, bz_unary(g, BZ_FN_EXP, now[DECAY]));
    if (now[RATE]) now[VALUE] = bz_mul(g, now[RATE], bz_sub(g, now[VALUE], bz_matmul(g, now[KEY], state)));
    state = bz_add(g, state, bz_mul(g, bz_move_axis(g, now[KEY], 2, 3), now[VALUE]));
    it->rows[0] = bz_matmul(g, now[QUERY], state);
    it->state[0] = bz_tensor_item(g, state, BZ_NO_TYPE);
}

static bool check_inputs(bz_graph *g, const bz_lowering *n) {
    enum { GATED_DELTA, GATED, DELTA };
    const int rule = bz_attribute_choice(g, n, "update_rule", BZ_CHOICES("gated_delta", "gated", "delta", "linear"));
    bz_expect(g, !!n->in[DECAY] == (rule == GATED_DELTA || rule == GATED), "'decay' goes with the gated rules");
    bz_expect(g, !!n->in[RATE] == (rule == GATED_DELTA || rule == DELTA), "'beta' goes with the delta rules");
    for (int i = 0; i < INPUTS; i++) {
        const int rank = i == STATE ? 4 : 3;
        if (!n->in[i] || !bz_expect_rank(g, n->in[i], rank, rank, i == STATE ? "the state" : "an input")) continue;
        for (int axis = 0; axis < 2 && i != STATE; axis++)
            bz_require_equal(g, n->in[i]->shape.dims[axis], n->in[QUERY]->shape.dims[axis],
                             "the inputs differ in batch size or length");
    }
    return bz_expect_float(g, n->in[QUERY], "the query");
}

static void linear_attention(bz_graph *g, bz_lowering *n) {
    const int64_t heads = bz_attribute_positive(g, n, "kv_num_heads", 0);
    const int64_t query_heads = bz_attribute_positive(g, n, "q_num_heads", 0);
    bz_expect(g, query_heads % heads == 0, "'q_num_heads' must be a multiple of 'kv_num_heads'");
    if (!check_inputs(g, n)) return;
    bz_dim each[INPUTS] = {0};
    for (int i = KEY; i < INPUTS; i++) each[i] = n->in[i] ? bz_dim_div(g->dims, n->in[i]->shape.dims[2], heads) : 0;
    const bz_value in[INPUTS] = {
        [QUERY] = unpack(g, n->in[QUERY], heads, query_heads / heads, each[KEY]),
        [KEY] = unpack(g, n->in[KEY], heads, 1, each[KEY]),
        [VALUE] = unpack(g, n->in[VALUE], heads, 1, each[VALUE]),
        [DECAY] = unpack(g, n->in[DECAY], heads, bz_decide_equal(g, each[DECAY], 1) ? 1 : each[KEY], 1),
        [RATE] =
            unpack(g, n->in[RATE], n->in[RATE] && bz_decide_equal(g, n->in[RATE]->shape.dims[2], 1) ? 1 : heads, 1, 1),
    };
    const bz_dim *size = n->in[QUERY]->shape.dims;
    const bz_value past = n->in[STATE] ? n->in[STATE] : bz_scalar_like(g, n->in[QUERY], 0);
    const bz_value first =
        bz_broadcast(g, bz_cast(g, past, in[QUERY]->type), BZ_SHAPE(size[0], heads, each[KEY], each[VALUE]));
    const bz_item *state = bz_tensor_item(g, first, BZ_NO_TYPE);
    bz_loop loop = {n, size[1], .step_size = 16, .state_count = 1, .row_count = 1, &state, step, in};
    for (int i = 0; i < INPUTS; i++)
        if (in[i]) BZ_PUSH(g->arena, loop.invariants, in[i]);
    const float given = bz_attribute_float(g, n, "scale", 0);
    const double scale = given != 0 ? given : 1 / sqrt((double)bz_need_size(g, n, each[KEY]));
    const bz_value *rows = g->status ? NULL : bz_lower_loop(g, &loop);
    if (!rows) return;
    const bz_value y = bz_merge_axes(g, bz_merge_axes(g, bz_move_axis(g, rows[0], 0, 1), 2), 2);
    n->out[0] = bz_narrow(g, n, bz_times(g, y, scale));
    n->out[1] = bz_cast(g, loop.state[0]->value, past->type);
}

const bz_layer_type bz_linear_attention_layers[] = {
    {"LinearAttention", 27, {3, 6}, linear_attention},
    {0},
};
