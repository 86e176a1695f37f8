/* PaddleDetection's operators. */
#include "formats/paddle/paddle.h"

#include <math.h>

static void prior_box(bz_composer *c, BZ_ANY_OP) {
    const double step[] = {bz_paddle_real(c, "step_h"), bz_paddle_real(c, "step_w")};
    const bool stepped = step[0] != 0 && step[1] != 0;
    bz_compose_priors(c, &(bz_prior_grid){bz_paddle_reals(c, "min_sizes"),
                                          bz_paddle_reals(c, "max_sizes"),
                                          bz_paddle_reals(c, "aspect_ratios"),
                                          bz_paddle_reals(c, "variances"),
                                          bz_paddle_int(c, "flip"),
                                          bz_paddle_int(c, "clip"),
                                          bz_paddle_int(c, "min_max_aspect_ratios_order"),
                                          {stepped ? step[0] : 0, stepped ? step[1] : 0},
                                          .offset = bz_paddle_real(c, "offset")});
    bz_compose(c, "priors, variances");
}

/* Boxes in pixels include their far edges. */
static void decode(bz_composer *c, bool pixels) {
    if (pixels) bz_compose(c, "priors = priors + floats(0, 0, 1, 1)");
    bz_compose_centre_decoding(c);
    if (pixels) bz_compose(c, "boxes = boxes - floats(0, 0, 1, 1)");
}

static void box_coder(bz_composer *c, BZ_ANY_OP) {
    const bool per_row = bz_paddle_int(c, "axis");
    bz_compose_check(c, bz_paddle_is(c, "code_type", "decode_center_size"), BZ_UNSUPPORTED,
                     "only decoding is supported");
    if (per_row) bz_compose(c, "priors = Unsqueeze(priors, [1])");
    if (bz_paddle_has(c, "variances"))
        bz_compose(c, "deltas = deltas * %s", per_row ? "Reshape(variances, [-1, 1, 4])" : "variances");
    decode(c, !bz_paddle_int(c, "box_normalized"));
    bz_compose(c, "boxes");
}

/* Until the end, tensors are [images, anchors, height, width, values]. */
static void yolo_box(bz_composer *c, BZ_ANY_OP) {
    const int anchors = bz_paddle_reals(c, "anchors").count / 2;
    const bool has_overlaps = bz_paddle_int(c, "iou_aware");
    const double stretch = bz_paddle_real(c, "scale_x_y");
    bz_compose(c, "cells = [0, %d, -1, Shape(x, start=2)]; last = [0, 1, 3, 4, 2]", anchors);
    if (has_overlaps) bz_compose(c, "overlap, x = Split(x, [%d, size(x, 1) - %d], axis=1)", anchors, anchors);
    bz_compose(
        c,
        "shift, growth, object, classes = Split(Transpose(Reshape(x, cells), perm=last), [2, 2, 1, class_num], axis=4);"
        "object = Sigmoid(object)");
    if (has_overlaps)
        bz_compose(
            c,
            "object = Pow(object, 1.0 - iou_aware_factor) * Pow(Sigmoid(Unsqueeze(overlap, [4])), iou_aware_factor)");
    bz_compose(
        c,
        "across = real(size(x, 3)); down = real(size(x, 2)); grid = floats(across, down);"
        "cell = Reshape(Range(0.0, across, 1.0), [-1, 1]) * floats(1, 0) +"
        "       Reshape(Range(0.0, down, 1.0), [-1, 1, 1]) * floats(0, 1);"
        "image = Reshape(Gather(Cast(image, to=1), [1, 0], axis=1), [-1, 1, 1, 1, 2]);"
        "centre = (cell + Sigmoid(shift) * %a + %a) * image / grid;"
        "half = Exp(growth) * Reshape(floats(anchors), [-1, 1, 1, 2]) * image / (grid * real(downsample_ratio) * 2.0);"
        "low = centre - half; high = centre + half",
        stretch, (1 - stretch) / 2);
    if (bz_paddle_int(c, "clip_bbox")) bz_compose(c, "low = Max(low, 0.0); high = Min(high, image - 1.0)");
    bz_compose(c, "faint = Less(object, conf_thresh);"
                  "Reshape(Where(faint, 0.0, Concat(low, high, axis=4)), [0, -1, 4]),"
                  "Reshape(Where(faint, 0.0, object * Sigmoid(classes)), [0, -1, class_num])");
}

/* From `counts`, how many of `boxes` each image has, binds `owner`, the image of each box. */
static void bind_owners(bz_composer *c) {
    if (!bz_paddle_has(c, "counts")) bz_compose(c, "counts = size(boxes, 0)");
    bz_compose(
        c, "later = GreaterOrEqual(Unsqueeze(Range(0, int(size(boxes, 0)), 1), [1]), CumSum([counts], 0));"
           "owner = ReduceSum(Cast(later, to=7), [1], keepdims=0); owners = Unsqueeze(Range(0, Size(counts), 1), [1])");
}

static bz_suppression read_suppression(bz_composer *c) {
    bz_compose_check(c, bz_paddle_real(c, "eta") >= 1 || bz_paddle_real(c, "overlap") <= 0.5, BZ_UNSUPPORTED,
                     "an adaptive overlap threshold ('eta' below 1) is not supported");
    return (bz_suppression){bz_paddle_real(c, "score_threshold"), bz_paddle_real(c, "overlap"),
                            bz_paddle_int(c, "nms_top_k"),        bz_paddle_int(c, "keep_top_k"),
                            bz_paddle_int(c, "background_label"), !bz_paddle_int(c, "normalized")};
}

#define COUNTS "Cast(ReduceSum(kept, [1], keepdims=0), to=6)"

/* After a second stage, scores are [boxes, classes] and each class has its own boxes, which stay in their order. */
static void multiclass_nms(bz_composer *c, BZ_ANY_OP) {
    const bz_suppression s = read_suppression(c);
    const bool listed = bz_paddle_rank(c, "scores") == 2;
    if (listed) bind_owners(c);
    bz_compose(c, listed ? "scores = Where(Unsqueeze(Equal(owners, owner), [1]), Transpose(scores), -inf);"
                           "boxes = Transpose(boxes, perm=[1, 0, 2])"
                         : "boxes = Unsqueeze(boxes, [1])");
    bz_compose_candidates(c, &s);
    bz_compose_suppression(c, &s);
    if (listed)
        bz_compose(c, "key = places / k * count + Gather(Reshape(order, [-1]), places);"
                      "key, at = TopK(key, size(key, 0), axis=0, largest=0); places = GatherND(places, at)");
    bz_compose_detections(c);
    if (listed) bz_compose(c, "index = Mod(index, count) * classes + Mod(places / k, classes)");
    bz_compose(c, "rows, Cast(index, to=6), " COUNTS);
}

/* Each box's score decays by its overlap with the better ones, `overlap`[better, worse]. */
static void matrix_nms(bz_composer *c, BZ_ANY_OP) {
    bz_suppression s = read_suppression(c);
    s.only_passing = true;
    bz_compose(c, "boxes = Unsqueeze(boxes, [1])");
    bz_compose_candidates(c, &s);
    bz_compose(c,
               "low, high = Split(boxes, axis=3, num_outputs=2); edge = %a;"
               "area = ReduceProd(high - low + edge, [3]);"
               "side = Min(Unsqueeze(high, [3]), Unsqueeze(high, [2])) - Max(Unsqueeze(low, [3]), Unsqueeze(low, [2]));"
               "common = ReduceProd(Where(Less(side, 0.0), 0.0, side + edge), [4], keepdims=0);"
               "at = Range(0, int(k), 1); better = Less(Unsqueeze(at, [1]), at);"
               "overlap = Where(And(better, Greater(common, 0.0)), common / (area + Transpose(area, perm=[0, 1, 3, 2]) "
               "- common), 0.0);"
               "worst = Transpose(ReduceMax(overlap, [2]), perm=[0, 1, 3, 2])",
               (double)s.pixels);
    bz_compose(c, bz_paddle_int(c, "use_gaussian") ? "Exp((worst * worst - overlap * overlap) * gaussian_sigma)"
                                                   : "(1.0 - overlap) / (1.0 - worst)");
    bz_compose(c,
               "decay = ReduceMin(Where(And(better, Less(y, 1.0)), y, 1.0), [2], keepdims=0);"
               "scores = Where(Greater(scores, score_threshold), scores * decay, -inf);"
               "best, at = TopK(Flatten(scores), Min(classes * k, [%d])); passed = Greater(best, post_threshold);"
               "at = at + Unsqueeze(Range(0, int(images), 1), [1]) * classes * k;"
               "places = Unsqueeze(Compress(at, Reshape(passed, [-1])), [1]); kept = Cast(passed, to=1)",
               s.per_image < 0 ? INT32_MAX : (int)s.per_image);
    bz_compose_detections(c);
    bz_compose(c, "rows, Cast(index, to=6), " COUNTS);
}

static void roi_align(bz_composer *c, BZ_ANY_OP) {
    bind_owners(c);
    bz_compose(c,
               "RoiAlign(x, boxes, owner, output_height=pooled_height, output_width=pooled_width,"
               "         spatial_scale=spatial_scale, sampling_ratio=%d, coordinate_transformation_mode='%s')",
               BZ_MAX(bz_paddle_int(c, "sampling_ratio"), 0),
               bz_paddle_int(c, "aligned") ? "half_pixel" : "output_half_pixel");
}

static void generate_proposals(bz_composer *c, BZ_ANY_OP) {
    bz_suppression s = read_suppression(c);
    s.pixels = bz_paddle_int(c, "pixel_offset");
    if (!s.per_class) s.per_class = -1;
    if (!s.per_image) s.per_image = -1;
    bz_compose(c,
               "scores = Reshape(Transpose(scores, perm=[0, 2, 3, 1]), [0, 1, -1]); priors = Reshape(priors, [-1, 4]);"
               "deltas = Reshape(Transpose(deltas, perm=[0, 2, 3, 1]), [0, 1, -1, 4]) * Reshape(variances, [-1, 4]);"
               "deltas = Min(deltas, floats(inf, inf, %a, %a))",
               log(1000.0 / 16), log(1000.0 / 16));
    decode(c, s.pixels);
    bz_compose_candidates(c, &s);
    bz_compose(
        c,
        "edge = %a; boxes = Max(Min(boxes, Reshape(Gather(image, [1, 0, 1, 0], axis=1), [-1, 1, 1, 4]) - edge), 0.0);"
        "low, high = Split(boxes, axis=3, num_outputs=2);"
        "scores = Where(Less(ReduceMin(high - low + edge, [3], keepdims=0), Max(min_size, 1.0)), -inf, scores)",
        (double)s.pixels);
    bz_compose_suppression(c, &s);
    bz_compose_detections(c);
    /* A .json declares the counts as floats. */
    bz_bind(c, "counts", bz_term_cast(c, bz_compose(c, "ReduceSum(kept, [1], keepdims=0)"), BZ_I32));
    bz_compose(c, "Slice(rows, [2], [6], [1]), Slice(rows, [1], [2], [1]), counts");
}

/* The results are the boxes of each level, the counts of each level, and where each box went. */
static void distribute_proposals(bz_composer *c, const bz_paddle_op *op) {
    const int first = bz_paddle_int(c, "min_level"), last = bz_paddle_int(c, "max_level");
    if (!bz_compose_check(c, first <= last && (int64_t)last - first < op->results.count, BZ_INVALID_MODEL,
                          "its levels are out of range"))
        return;
    bind_owners(c);
    bz_compose(c, "low, high = Split(boxes, axis=1, num_outputs=2);"
                  "area = ReduceProd(Where(Less(high, low), 0.0, high - low + real(pixel_offset)), [1], keepdims=0);"
                  "level = Floor(Log(Sqrt(area) / real(refer_scale) + 1e-6) * 1.4426950408889634 + real(refer_level));"
                  "level = Clip(level, real(min_level), real(max_level))");
    for (int level = first; level <= last; level++)
        bz_compose(
            c,
            "here = Equal(level, %a); parts = parts!, Compress(boxes, here, axis=0);"
            "sizes = sizes!, Cast(ReduceSum(Cast(And(Equal(owners, owner), here), to=7), [1], keepdims=0), to=6)",
            (double)level);
    bz_compose(c, "n = size(boxes, 0); sorted, order = TopK(level, n, largest=0);"
                  "back = Cast(Unsqueeze(ScatterElements(order, order, Range(0, int(n), 1)), [1]), to=6)");
    bz_compose(c, op->from_json ? "parts, sizes, back" : "parts, back, sizes");
}

#define THRESHOLDS "overlap|nms_threshold=0.3 eta|nms_eta=1.0 normalized=1"

const bz_paddle_type bz_paddle_detection[] = {
    {"prior_box", "map|Input image / min_max_aspect_ratios_order=0", .translate = prior_box,
     .outputs = "Boxes Variances"},
    {"box_coder", "priors|PriorBox variances|PriorBoxVar|variance deltas|TargetBox / axis=0", .translate = box_coder,
     .outputs = "OutputBox"},
    {"yolo_box", "x image|ImgSize / clip_bbox=1 scale_x_y=1.0 iou_aware=0", .translate = yolo_box,
     .outputs = "Boxes Scores"},
    {"multiclass_nms multiclass_nms2 multiclass_nms3", "boxes|BBoxes scores counts|RoisNum / " THRESHOLDS,
     .translate = multiclass_nms, .outputs = "Out Index NmsRoisNum"},
    {"matrix_nms", "boxes|BBoxes scores / " THRESHOLDS, .translate = matrix_nms, .outputs = "Out Index RoisNum"},
    {"nms", "boxes / threshold|iou_threshold",
     "n = size(boxes, 0); order = Reshape(Range(0.0, Neg(real(n)), -1.0), [1, 1, -1]);"
     "Gather(NonMaxSuppression(Unsqueeze(boxes, [0]), order, n, floats(threshold)), 2, axis=1)",
     .outputs = "KeepBoxesIdxs"},
    {"roi_align", "x boxes|ROIs counts|RoisNum / aligned=0", .translate = roi_align},
    {"generate_proposals_v2 generate_proposals",
     "scores deltas|BboxDeltas image|ImShape priors|Anchors variances / overlap|nms_thresh eta=1.0 normalized=0 "
     "nms_top_k|pre_nms_top_n|pre_nms_topN keep_top_k|post_nms_top_n|post_nms_topN score_threshold=-inf "
     "background_label=-1 pixel_offset=1",
     .translate = generate_proposals, .outputs = "RpnRois RpnRoiProbs RpnRoisNum"},
    {"distribute_fpn_proposals", "boxes|FpnRois counts|RoisNum / pixel_offset=1", .translate = distribute_proposals,
     .outputs = "MultiFpnRois RestoreIndex MultiLevelRoIsNum"},
    {0},
};
