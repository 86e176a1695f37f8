/* The layers of SSD and Fast R-CNN. */
#include "formats/caffe/caffe.h"

#include <float.h>
#include <math.h>

static bz_reals whole_sizes(bz_composer *c, bz_reals sizes) {
    double *whole = BZ_NEW(c->scratch, double, sizes.count);
    for (int i = 0; i < sizes.count; i++) whole[i] = trunc(sizes.at[i]);
    return (bz_reals){sizes.count, whole};
}

static void prior_box(bz_composer *c, bz_caffe_layer *l) {
    const bz_entry *p = l->param;
    const double step = bz_entry_real(p, "step", 0), size = bz_entry_real(p, "img_size", 0);
    const bz_prior_grid grid = {whole_sizes(c, bz_entry_reals(p, "min_size")),
                                whole_sizes(c, bz_entry_reals(p, "max_size")),
                                bz_entry_reals(p, "aspect_ratio"),
                                bz_entry_reals(p, "variance"),
                                bz_entry_bool(p, "flip", true),
                                bz_entry_bool(p, "clip", false),
                                .squares_first = true,
                                .step = {bz_entry_real(p, "step_h", step), bz_entry_real(p, "step_w", step)},
                                .image_size = {bz_entry_real(p, "img_h", size), bz_entry_real(p, "img_w", size)},
                                .offset = bz_entry_real(p, "offset", 0.5)};
    if (!bz_caffe_expect_rank(l, 4, 4)) return;
    bz_compose(c, "map = x; image = x1");
    const int64_t count = bz_compose_priors(c, &grid);
    bz_compose(c, "Concat(Reshape(priors, [1, 1, -1]), Reshape(variances, [1, 1, -1]), axis=1)");
    l->shape = (bz_shape){3, {1, 2, bz_caffe_count(l, 2, 4) * count * 4}};
}

static void decode_boxes(bz_composer *c, const bz_entry *p, int classes) {
    enum { CORNER = 1, CENTER_SIZE, CORNER_SIZE };
    const int code = bz_entry_choice(p, "code_type", "- CORNER CENTER_SIZE CORNER_SIZE", CORNER);
    bz_compose(c,
               "both = Reshape(Gather(x2, 0), [2, -1, 4]); priors = Gather(both, 0);"
               "deltas = Transpose(Reshape(x, [0, -1, %d, 4]), perm=[0, 2, 1, 3])",
               bz_entry_bool(p, "share_location", true) ? 1 : classes);
    if (!bz_entry_bool(p, "variance_encoded_in_target", false)) bz_compose(c, "deltas = deltas * Gather(both, 1)");
    if (code == CORNER_SIZE)
        bz_compose(c,
                   "deltas = deltas * (Gather(priors, [2, 3, 2, 3], axis=1) - Gather(priors, [0, 1, 0, 1], axis=1))");
    if (code == CENTER_SIZE) bz_compose_centre_decoding(c);
    else bz_compose(c, "boxes = priors + deltas");
    if (bz_entry_bool(p, "clip", false)) bz_compose(c, "boxes = Clip(boxes, 0.0, 1.0)");
}

static void detection_output(bz_composer *c, bz_caffe_layer *l) {
    const bz_entry *p = l->param, *nms = bz_entry_message(p, "nms_param");
    const int classes = bz_entry_positive(p, "num_classes", 0);
    const bz_suppression s = {bz_entry_real(p, "confidence_threshold", -FLT_MAX),
                              bz_entry_real(nms, "nms_threshold", 0.3),
                              bz_entry_int(nms, "top_k", -1),
                              bz_entry_int(p, "keep_top_k", -1),
                              bz_entry_int(p, "background_label_id", 0),
                              !bz_entry_bool(p, "normalized_bbox", true)};
    bz_compose_check(c, bz_entry_real(nms, "eta", 1) >= 1 || s.overlap_threshold <= 0.5, BZ_UNSUPPORTED,
                     "an adaptive overlap threshold ('eta' below 1) is not supported");
    bz_entry_check_read(nms, "");
    decode_boxes(c, p, classes);
    bz_compose(c, "scores = Transpose(Reshape(x1, [0, -1, %d]), perm=[0, 2, 1])", classes);
    bz_compose_candidates(c, &s);
    bz_compose_suppression(c, &s);
    bz_compose_detections(c);
    /* With no detection at all, each image gets a row of -1. */
    bz_compose(c, "blanks = Pad(Unsqueeze(Range(0.0, real(images), 1.0), [1]), [0, 0, 0, 6], -1.0);"
                  "blanks = Slice(blanks, [0], images * (1 - Min(size(rows, 0), [1])));"
                  "Unsqueeze(Concat(Concat(Cast(image, to=1), rows, axis=1), blanks, axis=0), [0, 1])");
    l->shape = (bz_shape){4, {1, 1, -1, 7}};
}

static void roi_pooling(bz_composer *c, bz_caffe_layer *l) {
    const int height = bz_entry_positive(l->param, "pooled_h", 0), width = bz_entry_positive(l->param, "pooled_w", 0);
    bz_compose(c, "MaxRoiPool(x, Reshape(x1, [-1, 5]), pooled_shape=[%d, %d], spatial_scale=%a)", height, width,
               bz_entry_real(l->param, "spatial_scale", 1));
    l->shape = (bz_shape){4, {l->bottoms.at[1]->shape.dims[0], l->shape.dims[1], height, width}};
}

const bz_caffe_type bz_caffe_detection_layers[] = {
    {"PriorBox", {2, 2}, "prior_box", prior_box},
    {"DetectionOutput", {3, 4}, "detection_output", detection_output},
    {"ROIPooling", {2, 2}, "roi_pooling", roi_pooling},
    {0},
};
