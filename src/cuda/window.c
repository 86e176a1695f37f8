/* Pooling and depthwise convolution, and what all windowed tactics share. */
#include "cuda/tactic.h"
#include "graph/build.h"

#include <math.h>

bz_cuda_window bz_cuda_pointwise_window(bz_dim height, bz_dim width) {
    return (bz_cuda_window){{1, height, width}, {1, height, width}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0}};
}

bz_cuda_window bz_cuda_window_of(bz_value anchor) {
    bz_cuda_window w = bz_cuda_pointwise_window(1, 1);
    const bz_window *from = &anchor->is.window;
    for (int i = 0, at = 3 - (int)from->rank; i < from->rank; i++, at++) {
        w.in[at] = anchor->in[0]->shape.dims[1 + i], w.out[at] = anchor->shape.dims[1 + i];
        w.size[at] = from->size[i], w.stride[at] = from->stride[i];
        w.dilation[at] = from->dilation[i], w.before[at] = from->before[i];
    }
    return w;
}

void bz_cuda_define_window(bz_cuda_kernel *k, const char *prefix, const bz_cuda_window *window) {
    const char *const names[] = {"IN", "OUT", "SIZE", "STRIDE", "DILATION", "BEFORE"};
    const bz_dim *const values[] = {window->in,     window->out,      window->size,
                                    window->stride, window->dilation, window->before};
    for (int i = 0; i < BZ_COUNT(names); i++)
        for (int axis = 0; axis < 3; axis++)
            bz_cuda_define(k, bz_format(k->p->arena, "%s%s_%c", prefix, names[i], "ZYX"[axis]), values[i][axis]);
}

bz_cuda_space bz_cuda_window_space(bz_value anchor, int lanes) {
    const int rank = (int)anchor->is.window.rank;
    bz_cuda_space space = {5, {1, 0, 0, 0, INT64_C(2) << rank}, 4, lanes};
    for (int i = 0; i < rank; i++) space.axes[4 - rank + i] = INT64_C(2) << i;
    return space;
}

typedef struct {
    bz_cuda_rank rank;
    int lanes, y, x;
} window_tile;

bool bz_cuda_meets_padding(bz_dims *dims, const bz_cuda_window *w, int axis, int tile) {
    const bz_dim last = bz_dim_sub(dims, bz_dim_mul(dims, bz_dim_ceil_div(dims, w->out[axis], tile), tile), 1);
    const bz_dim reach = bz_dim_mul(dims, bz_dim_sub(dims, w->size[axis], 1), w->dilation[axis]);
    const bz_dim end = bz_dim_add(dims, bz_dim_mul(dims, last, w->stride[axis]), reach);
    return w->before[axis] != 0 || bz_dim_low(dims, bz_dim_sub(dims, w->in[axis], end)) < 1;
}

bool bz_cuda_can_slide(const bz_cuda_window *w) {
    for (int axis = 1; axis < 3; axis++)
        if (w->size[axis] > 13 || w->stride[axis] > 4 || w->dilation[axis] > 4) return false;
    return w->in[0] == 1 && w->out[0] == 1 && w->size[0] == 1 && w->before[0] == 0 && w->size[1] * w->size[2] <= 49;
}

/* The taps that are unrolled: all, those of a row, or one. */
static bz_cuda_window slid_piece(bz_cuda_window w) {
    if (bz_cuda_can_slide(&w)) return w;
    w.size[1] = w.stride[1] = w.dilation[1] = 1;
    if (!bz_dim_is_fixed(w.size[2]) || w.size[2] < 2 || w.size[2] > 31 || w.stride[2] > 4 || w.dilation[2] > 4)
        w.size[2] = w.stride[2] = w.dilation[2] = 1;
    return w;
}

static bz_dim thread_count(bz_dims *dims, bz_value anchor, const bz_cuda_window *w, window_tile tile) {
    const bz_dim counts[] = {anchor->shape.dims[0], w->out[0], bz_dim_ceil_div(dims, w->out[1], tile.y),
                             bz_dim_ceil_div(dims, w->out[2], tile.x),
                             bz_dim_ceil_div(dims, anchor->shape.dims[anchor->shape.rank - 1], tile.lanes)};
    return bz_dim_product(dims, counts, BZ_COUNT(counts));
}

void bz_cuda_define_combining(bz_cuda_kernel *k, bz_value anchor, bz_type stored, int lanes) {
    const bool weighted = anchor->op == BZ_OP_CONV;
    const bz_fn fn = weighted ? BZ_FN_ADD : (bz_fn)anchor->is.fn;
    static const char *const least[] = {
        [BZ_NO_TYPE] = "0u",          [BZ_F32] = "0xff800000u", [BZ_U8] = "0u",
        [BZ_I8] = "0x80808080u",      [BZ_F16] = "0xfc00fc00u", [BZ_BF16] = "0xff80ff80u",
        [BZ_F8E4M3FN] = "0xfefefefeu"};
    bz_cuda_define(k, "WEIGHTED", weighted);
    bz_cuda_define(k, "CONSTANT_WEIGHTS", !weighted || anchor->in[1]->constant);
    bz_cuda_define_text(k, "IDENTITY", bz_cuda_identity_text(fn, anchor->type));
    bz_cuda_define_text(k, "PADDING_BITS", fn == BZ_FN_ADD ? "0u" : least[stored]);
    bz_cuda_define_function(k, "combine", fn, anchor->type);
    if (!weighted) return;
    const int64_t last = INT64_C(1) << (anchor->shape.rank - 1);
    bz_cuda_define_value(k, "load_weight", bz_move_axis(k->p->g, anchor->in[1], 0, -1),
                         &(bz_cuda_space){2, {last - 1, last}, 1, lanes});
}

bool bz_cuda_find_pixels(bz_planner *p, const bz_group *group, int lanes, bz_place *out) {
    bz_value anchor = group->anchor;
    const bz_cuda_window w = bz_cuda_window_of(anchor);
    const bz_dim *sizes = anchor->in[0]->shape.dims;
    bz_place x = group->operands[0];
    if (bz_type_of(anchor->type)->compute != BZ_F32 || (!x.type && !bz_find_place(p, group, anchor->in[0], &x)))
        return false;
    const int bytes = lanes * bz_type_size(x.type);
    return bytes >= 4 && bz_place_has_rows(p->g->dims, &x, x.shape.rank - 1, BZ_MIN(bytes, 16)) &&
           bz_place_reshape(p->g->dims, &x, BZ_SHAPE(sizes[0], w.in[0], w.in[1], w.in[2], sizes[x.shape.rank - 1]),
                            out);
}

static void offer_tile(bz_cuda_search *s, const bz_cuda_window *w, window_tile tile) {
    bz_dims *dims = s->p->g->dims;
    bz_value anchor = s->group->anchor;
    const bz_cuda_space space = bz_cuda_window_space(anchor, tile.lanes);
    const bool by_channel = bz_cuda_is_by_channel(s->p, s->group);
    bz_cuda_kernel k = bz_cuda_kernel_begin(s->p, s->group);
    k.threads = 128;
    k.grid[0] = bz_dim_ceil_div(dims, thread_count(dims, anchor, w, tile), k.threads);
    bz_cuda_define_window(&k, "", w);
    BZ_CUDA_DEFINE(&k, {"THREADS", k.threads}, {"BATCH", anchor->shape.dims[0]},
                   {"CHANNELS", anchor->shape.dims[anchor->shape.rank - 1]}, {"WINDOW_LANES", tile.lanes},
                   {"SUB_Y", tile.y}, {"SUB_X", tile.x}, {"PADS_Y", bz_cuda_meets_padding(dims, w, 1, tile.y)},
                   {"PADS_X", bz_cuda_meets_padding(dims, w, 2, tile.x)}, {"WHOLE", bz_cuda_can_slide(w)},
                   {"SLID_Y", slid_piece(*w).size[1]}, {"SLID_X", slid_piece(*w).size[2]}, {"BY_CHANNEL", by_channel});
    bz_cuda_define_text(&k, "VALUE", bz_cuda_compute_type(anchor->type));
    bz_place x = {0};
    if (bz_cuda_find_pixels(s->p, s->group, tile.lanes, &x)) {
        bz_cuda_define_rows(&k, "X", x);
        bz_cuda_define_text(&k, "X_IN", bz_format(s->p->arena, "%s_in", bz_cuda_type_tag(x.type)));
    } else bz_cuda_define_load(&k, "load", 0, &space);
    bz_cuda_define_combining(&k, anchor, x.type, tile.lanes);
    bz_cuda_define_store(&k, &space, tile.x * tile.y == 1 || by_channel);
    bz_cuda_offer(s, &k, "window.cu", "%s %dx%dx%d", anchor->op == BZ_OP_CONV ? "depthwise" : "pool", tile.y, tile.x,
                  tile.lanes);
}

/* In cycles: the longer of one thread's instructions and of all of them, shared among the schedulers. Negative if the
 * tile does not suit the window. */
static double cost_of(const bz_cuda_search *s, const bz_cuda_window *w, window_tile tile) {
    bz_dims *dims = s->p->g->dims;
    bz_value anchor = s->group->anchor;
    const int outputs = tile.x * tile.y;
    bz_place x;
    const bool whole = bz_dim_divisible(dims, anchor->shape.dims[anchor->shape.rank - 1], tile.lanes);
    if (!whole && !bz_cuda_find_pixels(s->p, s->group, tile.lanes, &x)) return -1;
    const bz_cuda_window piece = slid_piece(*w);
    if (!bz_cuda_can_slide(w) && (tile.y > 1 || (tile.x > 1 && piece.size[2] == 1))) return -1;
    const double taps = (double)(piece.size[1] * piece.size[2]), weights = anchor->op == BZ_OP_CONV ? taps : 0;
    const double pieces = (double)bz_dim_hint(dims, bz_dim_product(dims, w->size, 3)) / taps;
    const double line = (double)bz_cuda_reach(&piece, 2, tile.x),
                 inputs = line * (double)bz_cuda_reach(&piece, 1, tile.y);
    if ((weights + outputs + line) * tile.lanes > 180) return -1;
    const double loads = pieces * (inputs + weights * ceil(tile.lanes / 4.0));
    const double sums = pieces * (inputs + outputs * (weights ? taps : 3 * sqrt(taps)));
    const double work = 60 + loads * 4 + tile.lanes * (sums + outputs * (whole ? 5 : 8));
    const double warps = (double)bz_dim_hint(dims, thread_count(dims, anchor, w, tile)) / 32;
    const double all = warps * (work + 6 * loads) / 4 / s->device->multiprocessors;
    return 1000 + fmax(2.5 * work, all) + 0.3 * fmin(2.5 * work, all);
}

void bz_cuda_offer_window(bz_cuda_search *s) {
    static const int sides[] = {1, 2, 4, 7};
    bz_value anchor = s->group->anchor;
    if (anchor->op == BZ_OP_CONV && !bz_is_channelwise(anchor)) return;
    const bz_cuda_window w = bz_cuda_window_of(anchor);
    BZ_LIST(window_tile) tiles = {0};
    for (int i = 0; i < 4 * BZ_COUNT(sides) * BZ_COUNT(sides); i++) {
        window_tile tile = {
            .lanes = 1 << i % 4, .y = sides[i / 4 % BZ_COUNT(sides)], .x = sides[i / 4 / BZ_COUNT(sides)]};
        tile.rank = (bz_cuda_rank){cost_of(s, &w, tile), {tile.lanes, tile.lanes, tile.y, tile.x, tile.x * tile.y}};
        if (tile.rank.cost > 0) BZ_PUSH(s->p->arena, tiles, tile);
    }
    const int count = bz_cuda_shortlist(tiles.at, tiles.count, sizeof *tiles.at, bz_cuda_ways_wanted(s, 4));
    for (int i = 0; i < count; i++) offer_tile(s, &w, tiles.at[i]);
}
