/* TensorRT's two plugins for non-maximum suppression. Their outputs have fixed sizes, so a run never waits for them. */
#include "lower/formula.h"
#include "lower/plugins.h"

#include <math.h>

enum { MOST_CANDIDATES = 5000 }; /* of EfficientNMS, in one image */

/* Each is [batch, count], and the boxes have four coordinates more. */
typedef struct {
    bz_value boxes, scores, classes;
} candidates;

static bz_value half_of(bz_graph *g, bz_value boxes, int which) { return bz_slice_axis(g, boxes, -1, 2 * which, 2, 1); }
static bz_value joined(bz_graph *g, bz_value a, bz_value b) { return bz_concat(g, (bz_value[]){a, b}, 2, -1); }
static bz_value is_candidate(bz_graph *g, bz_value scores) { return bz_above(g, scores, -INFINITY); }

/* The low corner first, and `extra` added to the high one. */
static bz_value ordered(bz_graph *g, bz_value boxes, double extra) {
    bz_value a = half_of(g, boxes, 0), b = half_of(g, boxes, 1);
    return joined(g, bz_binary(g, BZ_FN_MINIMUM, a, b), bz_plus(g, bz_binary(g, BZ_FN_MAXIMUM, a, b), extra));
}

/* Boxes [batch or 1, count, 4] at the positions [batch, some]. */
static bz_value boxes_at(bz_graph *g, bz_value boxes, bz_value positions) {
    const bz_dim batch = positions->shape.dims[0];
    bz_value at = bz_unsqueeze(g, positions, 2);
    boxes = bz_broadcast(g, boxes, BZ_SHAPE(batch, boxes->shape.dims[1], 4));
    return bz_gather(g, boxes, &(bz_indexing){{0, -1, 2}}, &at, BZ_SHAPE(batch, positions->shape.dims[1], 4));
}

/* Gives the boxes of the inputs as [batch, count, 1 or classes, 4]. */
static bool read_inputs(bz_graph *g, const bz_lowering *n, bz_value *boxes, bz_value *scores) {
    bz_expect_rank(g, n->in[0], 3, 4, "the boxes");
    bz_expect_rank(g, n->in[1], 3, 4, "the scores");
    if (!bz_expect_float(g, n->in[0], "the boxes")) return false;
    *boxes = bz_cast(g, n->in[0]->shape.rank == 3 ? bz_unsqueeze(g, n->in[0], 2) : n->in[0], BZ_F32);
    *scores = bz_cast(g, n->in[1]->shape.rank == 4 ? bz_squeeze(g, n->in[1], 3) : n->in[1], BZ_F32);
    const bz_dim *sizes = (*boxes)->shape.dims, *wanted = (*scores)->shape.dims;
    for (int i = 0; i < 2; i++)
        bz_require_equal(g, sizes[i], wanted[i], "the boxes and the scores differ on axis %d", i);
    if (sizes[2] != 1) bz_require_equal(g, sizes[2], wanted[2], "there must be one box, or one for each class");
    bz_require_equal(g, sizes[3], 4, "a box must have 4 coordinates");
    return !g->status;
}

/* The scores, with minus infinity for those that do not pass and for the background. */
static bz_value screened(bz_graph *g, bz_value scores, bz_value passes, int64_t background) {
    bz_value is_background = bz_with(g, BZ_FN_EQUAL, bz_coordinate(g, &scores->shape, 2), (double)background);
    return bz_keep(g, bz_both(g, passes, bz_not(g, is_background)), scores, -INFINITY);
}

/* For positions [batch, some] among an image's boxes times its classes. */
static candidates candidates_at(bz_graph *g, bz_value boxes, bz_value scores, bz_value positions) {
    bz_value class_count = bz_dim_scalar(g, scores->shape.dims[2]), box = bz_div(g, positions, class_count);
    return (candidates){boxes_at(g, bz_merge_axes(g, boxes, 1), boxes->shape.dims[2] == 1 ? box : positions),
                        bz_take_along(g, bz_merge_axes(g, scores, 1), positions, 1),
                        bz_sub(g, positions, bz_mul(g, box, class_count))};
}

/* The outputs: the best `most` of those that are kept, and then rows of zeros with the class `none`. */
static void give_best(bz_graph *g, bz_lowering *n, candidates c, bz_value kept, int64_t most, int none) {
    bz_value scores = bz_keep(g, kept, c.scores, -INFINITY);
    const bz_dim count = bz_dim_min(g->dims, scores->shape.dims[1], most), rest = bz_dim_sub(g->dims, most, count);
    bz_value best = bz_sort(g, scores, 1, count, true);
    scores = bz_take_along(g, scores, best, 1);
    bz_value used = bz_pad_axis(g, is_candidate(g, scores), 1, 0, rest);
    bz_value boxes = bz_pad_axis(g, boxes_at(g, c.boxes, best), 1, 0, rest);
    bz_value classes = bz_pad_axis(g, bz_take_along(g, c.classes, best, 1), 1, 0, rest);
    n->out[0] = bz_reduce(g, BZ_FN_ADD, bz_cast(g, used, BZ_I32), 1 << 1);
    n->out[1] = bz_narrow(g, n, bz_keep(g, bz_unsqueeze(g, used, 2), boxes, 0));
    n->out[2] = bz_narrow(g, n, bz_keep(g, used, bz_pad_axis(g, scores, 1, 0, rest), 0));
    n->out[3] = bz_cast(g, bz_keep(g, used, classes, none), BZ_I32);
}

static bz_value decoded(bz_graph *g, bz_value boxes, bz_value anchors, bool centred) {
    if (!centred) return anchors ? bz_add(g, boxes, anchors) : boxes;
    bz_value centre = half_of(g, boxes, 0), size = half_of(g, boxes, 1);
    if (anchors) {
        centre = bz_add(g, bz_mul(g, centre, half_of(g, anchors, 1)), half_of(g, anchors, 0));
        size = bz_mul(g, half_of(g, anchors, 1), bz_unary(g, BZ_FN_EXP, size));
    }
    return joined(g, bz_sub(g, centre, bz_times(g, size, 0.5)), bz_add(g, centre, bz_times(g, size, 0.5)));
}

/* Which of the candidates, best first, survive within their class. A stable sort by class gives each class a stretch,
 * which becomes its row of the order; what is no candidate goes last, as one class more. */
static bz_value survivors(bz_graph *g, candidates c, bz_dim class_count, float iou_limit, int64_t most) {
    const bz_dim batch = c.scores->shape.dims[0], count = c.scores->shape.dims[1];
    const bz_shape rows = {3, {batch, class_count, count}};
    bz_value valid = is_candidate(g, c.scores), zero = bz_integer(g, BZ_I64, 0);
    bz_value group = bz_where(g, valid, class_count == 1 ? zero : c.classes, bz_dim_scalar(g, class_count));
    bz_value sorted = bz_sort(g, group, 1, count, false);
    bz_value sizes = bz_broadcast(g, zero, BZ_SHAPE(batch, bz_dim_add(g->dims, class_count, 1)));
    sizes = bz_put_along(g, BZ_FN_ADD, sizes, bz_cast(g, valid, BZ_I64), group, 1);
    sizes = bz_slice_axis(g, sizes, 1, 0, class_count, 1);
    bz_value starts = bz_sub(g, bz_cumulative(g, BZ_FN_ADD, sizes, 1), sizes), column = bz_coordinate(g, &rows, 2);

    bz_value filled = bz_less(g, column, bz_unsqueeze(g, sizes, 2));
    bz_value at = bz_keep(g, filled, bz_add(g, bz_unsqueeze(g, starts, 2), column), 0);
    bz_value order = bz_keep(g, filled, bz_gather(g, sorted, &(bz_indexing){{0, -1}}, &at, &rows), -1);
    bz_value kept =
        bz_nms(g, ordered(g, c.boxes, 0), order, bz_real(g, BZ_F32, iou_limit), bz_integer(g, BZ_I64, most));

    bz_value places = bz_broadcast(g, bz_iota(g, count), &sorted->shape), row = bz_keep(g, valid, group, 0);
    places = bz_sub(g, bz_put_along(g, BZ_FN_CAST, places, places, sorted, 1), bz_take_along(g, starts, row, 1));
    const bz_value own[] = {row, bz_keep(g, valid, places, 0)};
    return bz_both(g, valid, bz_gather(g, kept, &(bz_indexing){{0, -1, -2}}, own, &sorted->shape));
}

void bz_lower_efficient_nms(bz_graph *g, bz_lowering *n) {
    bz_value boxes, scores, anchors = NULL;
    if (!read_inputs(g, n, &boxes, &scores) || (n->in[2] && !bz_expect_rank(g, n->in[2], 3, 3, "the anchors"))) return;
    const int64_t most = bz_attribute_positive(g, n, "max_output_boxes", 100);
    const bz_dim class_count = scores->shape.dims[2];
    if (bz_attribute_int(g, n, "score_activation", 0)) scores = bz_unary(g, BZ_FN_SIGMOID, scores);
    bz_value threshold = bz_real(g, BZ_F32, bz_attribute_float(g, n, "score_threshold", 0));
    scores = screened(g, scores, bz_binary(g, BZ_FN_LESS_EQUAL, threshold, scores),
                      bz_attribute_int(g, n, "background_class", -1));
    bz_value all = bz_merge_axes(g, scores, 1);
    bz_value best = bz_sort(g, all, 1, bz_dim_min(g->dims, all->shape.dims[1], MOST_CANDIDATES), true);
    if (g->status) return;
    candidates c = candidates_at(g, boxes, scores, best);
    if (n->in[2]) anchors = boxes_at(g, bz_cast(g, n->in[2], BZ_F32), bz_div(g, best, bz_dim_scalar(g, class_count)));
    c.boxes = decoded(g, c.boxes, anchors, bz_attribute_int(g, n, "box_coding", 0));
    /* An overlap of exactly the threshold suppresses too. */
    const float iou_limit = nextafterf(bz_attribute_float(g, n, "iou_threshold", 0.5f), -INFINITY);
    const bool agnostic = bz_attribute_int(g, n, "class_agnostic", 0);
    give_best(g, n, c, survivors(g, c, agnostic ? 1 : class_count, iou_limit, most), most, 0);
}

void bz_lower_batched_nms(bz_graph *g, bz_lowering *n) {
    bz_dims *p = g->dims;
    bz_value boxes, scores;
    if (!read_inputs(g, n, &boxes, &scores)) return;
    const bool in_pixels = !bz_attribute_int(g, n, "isNormalized", 1);
    if (in_pixels && !bz_attribute_int(g, n, "caffeSemantics", 1))
        bz_fail(g, BZ_UNSUPPORTED, "'isNormalized' and 'caffeSemantics' cannot both be 0");
    const bz_dim batch = scores->shape.dims[0], class_count = scores->shape.dims[2];
    const bz_dim count = bz_dim_min(p, scores->shape.dims[1], bz_attribute_positive(g, n, "topK", 0));
    const int64_t most = bz_attribute_positive(g, n, "keepTopK", 0);
    scores = screened(g, scores, bz_above(g, scores, bz_attribute_float(g, n, "scoreThreshold", 0)),
                      bz_attribute_int(g, n, "backgroundLabelId", -1));
    bz_value best = bz_sort(g, bz_move_axis(g, scores, 2, 1), 2, count, true);
    best = bz_add(g, bz_mul(g, best, bz_dim_scalar(g, class_count)), bz_coordinate(g, &best->shape, 1));
    if (g->status) return;
    candidates c = candidates_at(g, boxes, scores, bz_merge_axes(g, best, 1));

    /* Each class of each image is suppressed as an image of its own. */
    const bz_shape rows = {3, {bz_dim_mul(p, batch, class_count), 1, count}};
    bz_value order = bz_keep(g, bz_reshape(g, is_candidate(g, c.scores), &rows), bz_coordinate(g, &rows, 2), -1);
    bz_value kept =
        bz_nms(g, bz_reshape(g, ordered(g, c.boxes, in_pixels), BZ_SHAPE(rows.dims[0], count, 4)), order,
               bz_real(g, BZ_F32, bz_attribute_float(g, n, "iouThreshold", 0)), bz_integer(g, BZ_I64, most));
    if (bz_attribute_int(g, n, "clipBoxes", 1)) c.boxes = bz_clamp(g, c.boxes, 0, 1);
    give_best(g, n, c, bz_reshape(g, kept, &c.scores->shape), most, -1);
    if (n->type->variant == 1) n->out[0] = bz_flatten(g, n->out[0]);
    n->out[3] = bz_narrow(g, n, n->out[3]);
}
