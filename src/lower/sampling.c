/* Layers that read images at computed positions, which may lie between pixels. */
#include "lower/formula.h"
#include "lower/window.h"

#include <math.h>

typedef enum { LINEAR, NEAREST, CUBIC } filter;
typedef enum { ZEROS, BORDER, MIRROR_EDGES, MIRROR_CORNERS } padding;

/* The pixels that one coordinate reads, and their weights. */
typedef struct {
    int count;
    bz_value at[4], weight[4];
    bz_value near; /* where this is given and false, the sample is 0 whatever those pixels hold */
} taps;

static taps taps_at(bz_graph *g, bz_value position, bz_dim size, filter kind, padding outside) {
    taps t = {kind == NEAREST ? 1 : kind == LINEAR ? 2 : 4};
    bz_value base = bz_unary(g, kind == NEAREST ? BZ_FN_ROUND : BZ_FN_FLOOR, position),
             one = bz_scalar_like(g, base, 1);
    for (int i = 0; i < t.count; i++) {
        bz_value pixel = bz_plus(g, base, i - (kind == CUBIC)), at = bz_cast(g, pixel, BZ_I64);
        bz_value distance = bz_unary(g, BZ_FN_ABS, bz_sub(g, position, pixel));
        t.weight[i] = kind == NEAREST  ? one
                      : kind == LINEAR ? bz_sub(g, one, distance)
                                       : bz_cubic_weight(g, distance, -0.75);
        if (outside == ZEROS) {
            const bz_value inside = bz_is_inside(g, pixel, size);
            t.weight[i] = bz_keep(g, inside, t.weight[i], 0), t.near = i ? bz_either(g, t.near, inside) : inside;
        }
        t.at[i] = outside <= BORDER ? bz_clamp_inside(g, at, size) : bz_reflect(g, at, size, outside == MIRROR_EDGES);
    }
    return t;
}

/* Reads x[leading..., channels, spatial...] into `shape`, which begins with the leading axes, and joins the weighted
 * taps by `fn`. Channels go last, so that one position reads a run. `batch`, if given, indexes x's first axis. */
static bz_value sample(bz_graph *g, bz_fn fn, bz_value x, bz_value batch, const taps *axes, int spatial,
                       const bz_shape *shape) {
    int last = x->shape.rank - 1, leading = last - spatial, combinations = 1;
    x = bz_move_axis(g, x, leading, last);
    bz_indexing indexing = {0};
    bz_value indices[BZ_MAX_SPATIAL + 1], total = NULL;
    for (int i = 0; i <= last; i++)
        indexing.from[i] = i < leading ? i : i == last ? shape->rank - 1 : -1 - (i - leading);
    for (int i = 0; i < spatial; i++) combinations *= axes[i].count;
    if (batch) indexing.from[0] = -1 - spatial;
    indices[spatial] = batch;
    for (int combination = 0; combination < combinations; combination++) {
        bz_value weight = NULL;
        for (int i = 0, rest = combination; i < spatial; rest /= axes[i++].count) {
            int tap = rest % axes[i].count;
            indices[i] = axes[i].at[tap];
            weight = weight ? bz_mul(g, weight, axes[i].weight[tap]) : axes[i].weight[tap];
        }
        bz_value pixels = bz_gather(g, x, &indexing, indices, shape);
        bz_value term = bz_mul(g, bz_cast(g, pixels, weight->type), weight);
        total = total ? bz_binary(g, fn, total, term) : term;
    }
    bz_value near = axes->near;
    for (int i = 1; i < spatial && near; i++) near = bz_both(g, near, axes[i].near);
    return near ? bz_keep(g, near, total, 0) : total;
}

static bool is_image(bz_graph *g, bz_value x) { return bz_expect_rank(g, x, 3, 2 + BZ_MAX_SPATIAL, "the input"); }

static void grid_sample(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0], grid = bz_cast(g, n->in[1], x->type == BZ_F64 ? BZ_F64 : BZ_F32);
    int rank = x->shape.rank, spatial = rank - 2;
    if (!is_image(g, x) || !bz_expect_rank(g, grid, rank, rank, "the grid")) return;
    bz_require_equal(g, grid->shape.dims[rank - 1], spatial, "the grid must have %d coordinates a point", spatial);
    bz_require_equal(g, grid->shape.dims[0], x->shape.dims[0], "the grid and the input differ in batch size");
    bool corners = bz_attribute_int(g, n, "align_corners", 0);
    filter kind =
        bz_attribute_choice(g, n, "mode", BZ_CHOICES("linear", "nearest", "cubic", "bilinear", "nearest", "bicubic")) %
        3;
    padding outside = bz_attribute_choice(g, n, "padding_mode", BZ_CHOICES("zeros", "border", "reflection"));
    if (outside == MIRROR_EDGES && corners) outside = MIRROR_CORNERS;
    bz_shape shape = grid->shape;
    shape.dims[rank - 1] = x->shape.dims[1];
    taps axes[BZ_MAX_SPATIAL];
    for (int i = 0; i < spatial; i++) {
        bz_dim size = x->shape.dims[2 + i];
        bz_value at = bz_plus(g, bz_slice_axis(g, grid, -1, spatial - 1 - i, 1, 1), 1);
        at = bz_mul(g, at, bz_dim_as(g, bz_dim_sub(g->dims, size, corners), at->type));
        axes[i] = taps_at(g, bz_times(g, bz_plus(g, at, corners ? 0 : -1), 0.5), size, kind, outside);
    }
    n->out[0] = bz_move_axis(g, bz_narrow(g, n, sample(g, BZ_FN_ADD, x, NULL, axes, spatial, &shape)), -1, 1);
}

static void affine_grid(bz_graph *g, bz_lowering *n) {
    bz_value theta = bz_widen(g, n->in[0]);
    bz_shape image = bz_shape_from(g, bz_need_dims(g, n, n->in[1])), column = image, grid = image;
    int spatial = image.rank - 2;
    if (!bz_expect(g, spatial == 2 || spatial == 3, "'size' must have 4 or 5 entries")) return;
    bz_expect_shape(g, theta, BZ_SHAPE(image.dims[0], spatial, spatial + 1), "'theta'");
    theta = bz_reshape(g, theta, BZ_SHAPE(image.dims[0], spatial, spatial + 1));
    for (int i = 1; i <= spatial; i++) column.dims[i] = 1, grid.dims[i] = image.dims[i + 1];
    column.dims[spatial + 1] = grid.dims[spatial + 1] = spatial;
    bool corners = bz_attribute_int(g, n, "align_corners", 0);
    bz_value y = bz_cast(g, bz_reshape(g, bz_pick(g, theta, 2, spatial), &column), BZ_F64);
    for (int i = 1; i <= spatial; i++) {
        bz_value at = bz_plus(g, bz_times(g, bz_cast(g, bz_coordinate(g, &grid, i), BZ_F64), 2), !corners);
        bz_dim span = bz_dim_max(g->dims, bz_dim_sub(g->dims, grid.dims[i], corners), 1);
        at = bz_plus(g, bz_div(g, at, bz_dim_as(g, span, BZ_F64)), -1);
        y = bz_add(g, y, bz_mul(g, at, bz_cast(g, bz_reshape(g, bz_pick(g, theta, 2, spatial - i), &column), BZ_F64)));
    }
    n->out[0] = bz_narrow(g, n, y);
}

static bool has_regions(bz_graph *g, const bz_lowering *n, int columns) {
    bz_expect_rank(g, n->in[0], 4, 4, "the input");
    if (bz_expect_rank(g, n->in[1], 2, 2, "the regions"))
        bz_require_equal(g, n->in[1]->shape.dims[1], columns, "a region must have %d numbers", columns);
    return bz_expect_float(g, n->in[0], "the input");
}

/* One coordinate of each region, scaled to the input, on the first axis of a shape of this rank. */
static bz_value region_edge(bz_graph *g, const bz_lowering *n, int column, int rank) {
    bz_value edge = bz_widen(g, bz_along(g, bz_pick(g, n->in[1], 1, column), rank, 0));
    return bz_times(g, edge, bz_attribute_float(g, n, "spatial_scale", 1));
}

/* Samples have the shape [regions, bins down, bins across, samples down, samples across, channels]. Where regions
 * choose their own number of samples, the shape has the largest, and `used` masks the others. */
typedef struct {
    bz_shape shape;
    bz_value used, count;
} bins;

static taps bin_taps(bz_graph *g, const bz_lowering *n, int axis, bins *b) {
    bool legacy =
        bz_attribute_choice(g, n, "coordinate_transformation_mode", BZ_CHOICES("half_pixel", "output_half_pixel")) ||
        (n->opset < 16 && !bz_attribute_find(n, "coordinate_transformation_mode"));
    bz_dim size = n->in[0]->shape.dims[2 + axis];
    bz_value start = bz_plus(g, region_edge(g, n, 1 - axis, 6), legacy ? 0 : -0.5);
    bz_value extent = bz_sub(g, bz_plus(g, region_edge(g, n, 3 - axis, 6), legacy ? 0 : -0.5), start);
    b->shape.dims[1 + axis] = bz_attribute_positive(g, n, axis ? "output_width" : "output_height", 1);
    bz_value bin =
        bz_with(g, BZ_FN_DIV, legacy ? bz_with(g, BZ_FN_MAXIMUM, extent, 1) : extent, b->shape.dims[1 + axis]);
    bz_value count = bz_unary(g, BZ_FN_CEIL, bin);
    if (bz_attribute_int(g, n, "sampling_ratio", 0) > 0) {
        b->shape.dims[3 + axis] = bz_attribute_positive(g, n, "sampling_ratio", 0);
        count = bz_scalar_like(g, bin, b->shape.dims[3 + axis]);
    } else {
        bz_value most = bz_scalar(g, bz_reduce(g, BZ_FN_MAXIMUM, bz_cast(g, count, BZ_I64), 1));
        b->shape.dims[3 + axis] = bz_size_from_data(g, bz_with(g, BZ_FN_MAXIMUM, most, 1), INT64_MAX);
    }
    bz_value step = bz_cast(g, bz_coordinate(g, &b->shape, 3 + axis), bin->type);
    bz_value at = bz_add(g, start, bz_mul(g, bz_cast(g, bz_coordinate(g, &b->shape, 1 + axis), bin->type), bin));
    at = bz_add(g, at, bz_div(g, bz_mul(g, bz_plus(g, step, 0.5), bin), count));
    b->used = bz_both(g, b->used, bz_less(g, step, count));
    b->count = bz_mul(g, b->count, count);
    taps t = taps_at(g, bz_clamp_inside(g, at, size), size, LINEAR, BORDER);
    t.near = bz_is_inside(g, bz_plus(g, at, 1), bz_dim_add(g->dims, size, 2));
    return t;
}

static void roi_align(bz_graph *g, bz_lowering *n) {
    if (!has_regions(g, n, 4)) return;
    bz_value x = n->in[0];
    bins b = {{6, {n->in[1]->shape.dims[0], [5] = x->shape.dims[1]}},
              bz_integer(g, BZ_BOOL, 1),
              bz_widen(g, bz_scalar_like(g, x, 1))};
    taps down = bin_taps(g, n, 0, &b), across = bin_taps(g, n, 1, &b);
    bz_fn fn = bz_attribute_choice(g, n, "mode", BZ_CHOICES("avg", "max")) ? BZ_FN_MAXIMUM : BZ_FN_ADD;
    bz_expect_shape(g, n->in[2], BZ_SHAPE(n->in[1]->shape.dims[0]), "'batch_indices'");
    bz_value y = sample(g, fn, x, bz_along(g, bz_from_front(g, n->in[2], x->shape.dims[0]), 6, 0),
                        (taps[]){down, across}, 2, &b.shape);
    y = bz_reduce(g, fn, bz_keep(g, b.used, y, fn == BZ_FN_ADD ? 0 : -INFINITY), 3 << 3);
    y = fn == BZ_FN_ADD ? bz_div(g, y, bz_with(g, BZ_FN_MAXIMUM, b.count, 1))
                        : bz_keep(g, bz_above(g, y, -INFINITY), y, 0);
    n->out[0] = bz_move_axis(g, bz_narrow(g, n, bz_drop_axes(g, y, 3 << 3)), -1, 1);
}

/* Halves round away from zero. */
static bz_value nearest_pixel(bz_graph *g, bz_value x) {
    bz_value down = bz_unary(g, BZ_FN_CEIL, bz_plus(g, x, -0.5));
    return bz_where(g, bz_above(g, x, 0), bz_unary(g, BZ_FN_FLOOR, bz_plus(g, x, 0.5)), down);
}

/* One axis at a time, each bin takes the greatest of the pixels that it covers. */
static void max_roi_pool(bz_graph *g, bz_lowering *n) {
    bz_numbers pooled = bz_attribute_ints(g, n, "pooled_shape");
    if (!has_regions(g, n, 5) || !bz_expect_count(g, pooled, 2, "'pooled_shape'")) return;
    bz_value images = bz_from_front(g, bz_cast(g, bz_pick(g, n->in[1], 1, 0), BZ_I64), n->in[0]->shape.dims[0]);
    bz_value y = bz_take(g, bz_widen(g, n->in[0]), images, 0);
    for (int axis = 2; axis < 4; axis++) {
        bz_dim count = pooled.at[axis - 2];
        bz_expect(g, count > 0, "'pooled_shape' must be positive");
        y = bz_unsqueeze(g, y, axis);
        bz_value start = nearest_pixel(g, region_edge(g, n, 4 - axis, 5));
        bz_value extent = bz_plus(g, bz_sub(g, nearest_pixel(g, region_edge(g, n, 6 - axis, 5)), start), 1);
        bz_value size = bz_with(g, BZ_FN_DIV, bz_with(g, BZ_FN_MAXIMUM, extent, 1), count);
        bz_value bin = bz_along(g, bz_cast(g, bz_iota(g, count), y->type), 5, axis);
        bz_value pixel = bz_sub(g, bz_cast(g, bz_coordinate(g, &y->shape, axis + 1), y->type), start);
        bz_value covered = bz_both(g, bz_less(g, bz_mul(g, bin, size), bz_plus(g, pixel, 1)),
                                   bz_less(g, pixel, bz_mul(g, bz_plus(g, bin, 1), size)));
        y = bz_squeeze(g, bz_reduce(g, BZ_FN_MAXIMUM, bz_keep(g, covered, y, -INFINITY), 2 << axis), axis + 1);
    }
    n->out[0] = bz_narrow(g, n, bz_keep(g, bz_above(g, y, -INFINITY), y, 0));
}

/* How windows of the sizes `kernel` move along one spatial axis. */
typedef struct {
    int64_t stride;
    bz_dim count;
    bz_value offsets; /* [kernel elements, 1]: the pixels of the first window */
} slide;

static slide slide_along(bz_graph *g, const bz_lowering *n, const bz_dim *kernel, int spatial, int axis, bz_dim size) {
    bz_dims *p = g->dims;
    bz_dim strides[BZ_MAX_RANK], dilations[BZ_MAX_RANK], pads[2 * BZ_MAX_RANK];
    bz_read_window_list(g, n, "strides", spatial, 1, 1, strides);
    bz_read_window_list(g, n, "dilations", spatial, 1, 1, dilations);
    bz_read_window_list(g, n, "pads", 2 * spatial, 0, 0, pads);
    int64_t stride = strides[axis], dilation = dilations[axis], before = pads[axis], after = pads[spatial + axis];
    bz_dim room =
        bz_dim_sub(p, bz_dim_add(p, size, before + after - 1), bz_dim_mul(p, bz_dim_sub(p, kernel[axis], 1), dilation));
    bz_require_at_most(g, 0, room, "the window is larger than the padded image");
    bz_value element = bz_unravel(g, bz_iota(g, bz_dim_product(p, kernel, spatial)), kernel, spatial, axis);
    return (slide){stride, bz_dim_add(p, bz_dim_div(p, room, stride), 1),
                   bz_unsqueeze(g, bz_plus(g, bz_times(g, element, dilation), -before), 1)};
}

/* An offset or mask [batch, offset groups * kernel elements * parts, outputs...] in the shape of the samples, with its
 * parts in place of the channels. */
static bz_value per_sample(bz_graph *g, bz_value x, const bz_shape *samples, int parts) {
    const bz_dim *size = samples->dims;
    return bz_move_axis(g, bz_reshape(g, bz_widen(g, x), BZ_SHAPE(size[0], size[1], size[3], parts, size[2])), 4, 2);
}

/* The shifted windows as [batch, outputs, kernel elements, channels]. Sets the spatial sizes of the result. */
static bz_value deformed_windows(bz_graph *g, const bz_lowering *n, bz_dim *outputs) {
    bz_dims *p = g->dims;
    const bz_dim *size = n->in[0]->shape.dims, *kernel = n->in[1]->shape.dims + 2;
    int spatial = n->in[0]->shape.rank - 2;
    slide slides[BZ_MAX_SPATIAL];
    for (int i = 0; i < spatial; i++) {
        slides[i] = slide_along(g, n, kernel, spatial, i, size[2 + i]);
        outputs[i] = slides[i].count;
    }
    int64_t groups = bz_attribute_positive(g, n, "offset_group", 1);
    const bz_shape *shape = BZ_SHAPE(size[0], groups, bz_dim_product(p, outputs, spatial),
                                     bz_dim_product(p, kernel, spatial), bz_dim_div(p, size[1], groups));
    for (int input = 2; input <= 4; input += 2) {
        bz_shape wanted = {2 + spatial,
                           {size[0], bz_dim_mul(p, shape->dims[3], input == 2 ? groups * spatial : groups)}};
        for (int i = 0; i < spatial; i++) wanted.dims[2 + i] = outputs[i];
        if (n->in[input]) bz_expect_shape(g, n->in[input], &wanted, input == 2 ? "the offsets" : "the mask");
    }
    bz_value offsets = per_sample(g, n->in[2], shape, spatial);
    taps axes[BZ_MAX_SPATIAL];
    for (int i = 0; i < spatial; i++) {
        bz_value window = bz_times(g, bz_unravel(g, bz_coordinate(g, shape, 2), outputs, spatial, i), slides[i].stride);
        bz_value pixel = bz_cast(g, bz_add(g, window, slides[i].offsets), offsets->type);
        axes[i] = taps_at(g, bz_add(g, pixel, bz_slice_axis(g, offsets, 4, i, 1, 1)), size[2 + i], LINEAR, ZEROS);
    }
    bz_value x = bz_split_axis(g, n->in[0], 1, groups, shape->dims[4]);
    if (g->status) return x;
    x = sample(g, BZ_FN_ADD, x, NULL, axes, spatial, shape);
    if (n->in[4]) x = bz_mul(g, x, per_sample(g, n->in[4], shape, 1));
    return bz_merge_axes(g, bz_move_axis(g, bz_narrow(g, n, x), 1, 3), 3);
}

static void deform_conv(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0], w = n->in[1];
    int rank = x->shape.rank;
    if (!is_image(g, x) || !bz_expect_rank(g, w, rank, rank, "the weights") || !bz_expect_float(g, x, "the input") ||
        !bz_read_window(g, n, x, w, &(bz_layer_window){0}))
        return;
    bz_shape result = {rank, {x->shape.dims[0]}};
    result.dims[rank - 1] = w->shape.dims[0];
    int64_t groups = bz_attribute_positive(g, n, "group", 1);
    x = bz_split_axis(g, deformed_windows(g, n, result.dims + 1), 3, groups, w->shape.dims[1]);
    x = bz_merge_axes(g, bz_move_axis(g, x, 3, 1), 3);
    w = bz_reshape(g, bz_move_axis(g, w, 1, -1),
                   BZ_SHAPE(groups, bz_dim_div(g->dims, w->shape.dims[0], groups), x->shape.dims[3]));
    x = bz_reshape(g, bz_move_axis(g, bz_matmul(g, x, bz_move_axis(g, w, 1, 2)), 1, 2), &result);
    n->out[0] = bz_finish_conv(g, x, n->in[3]);
}

/* Each pixel sums, over the kernel's elements, the one window that puts that element on it. */
static void col2im(bz_graph *g, bz_lowering *n) {
    bz_dims *p = g->dims;
    bz_value x = n->in[0];
    bz_shape image = bz_shape_from(g, bz_need_dims(g, n, n->in[1])),
             kernel = bz_shape_from(g, bz_need_dims(g, n, n->in[2]));
    bz_expect(g, image.rank == kernel.rank, "the image and the block differ in rank");
    if (!bz_expect_rank(g, x, 3, 3, "the input") || !bz_rank_fits(g, image.rank + 2)) return;
    bz_dim elements = bz_dim_product(p, kernel.dims, kernel.rank), pixels = bz_dim_product(p, image.dims, image.rank),
           windows = 1;
    bz_shape result = {2, {x->shape.dims[0], bz_dim_div(p, x->shape.dims[1], elements)}};
    bz_value window = bz_integer(g, BZ_I64, 0), hit = bz_integer(g, BZ_BOOL, 1);
    for (int i = 0; i < image.rank; i++) {
        slide s = slide_along(g, n, kernel.dims, image.rank, i, image.dims[i]);
        bz_value moved = bz_sub(g, bz_unravel(g, bz_iota(g, pixels), image.dims, image.rank, i), s.offsets);
        bz_value steps = bz_clamp_inside(g, bz_with(g, BZ_FN_DIV, moved, s.stride), s.count);
        hit = bz_both(g, hit, bz_equal(g, bz_times(g, steps, s.stride), moved));
        window = bz_add(g, bz_mul(g, window, bz_dim_scalar(g, s.count)), steps);
        windows = bz_dim_mul(p, windows, s.count);
        result.dims[result.rank++] = image.dims[i];
    }
    bz_require_equal(g, x->shape.dims[2], windows, "the input must have a column for each position of the block");
    window = bz_broadcast(g, window, BZ_SHAPE(result.dims[0], result.dims[1], elements, pixels));
    x = bz_take_along(g, bz_split_axis(g, x, 1, result.dims[1], elements), window, 3);
    n->out[0] = bz_reshape(g, bz_reduce(g, BZ_FN_ADD, bz_keep(g, hit, x, 0), 1 << 2), &result);
}

#define SPATIAL_LIMIT "more than 3 spatial axes"

const bz_layer_type bz_sampling_layers[] = {
    {"AffineGrid", 20, {2, 2}, affine_grid, .floats = true},
    {"Col2Im", 18, {3, 3}, col2im},
    {"DeformConv", 19, {3, 5}, deform_conv, .limits = SPATIAL_LIMIT},
    {"GridSample", 16, {2, 2}, grid_sample, .limits = SPATIAL_LIMIT},
    {"MaxRoiPool", 1, {2, 2}, max_roi_pool},
    {"RoiAlign", 10, {3, 3}, roi_align},
    {0},
};
