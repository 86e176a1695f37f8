#include "formats/boxes.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_PRIORS = 1024 }; /* sizes, or ratios, of one cell */

typedef BZ_LIST(double) real_list;

static real_list distinct_ratios(bz_composer *c, const bz_prior_grid *grid) {
    real_list ratios = {0};
    BZ_PUSH(c->scratch, ratios, 1);
    for (int i = 0; i < grid->ratios.count; i++) {
        const double ratio = grid->ratios.at[i];
        bool is_new = true;
        for (int k = 0; k < ratios.count; k++) is_new &= fabs(ratios.at[k] - ratio) >= 1e-6;
        if (is_new) BZ_PUSH(c->scratch, ratios, ratio);
        if (is_new && grid->flip) BZ_PUSH(c->scratch, ratios, 1 / ratio);
    }
    return ratios;
}

static void add_corners(bz_composer *c, real_list *corners, double size, double ratio) {
    const double width = size * sqrt(ratio), height = size / sqrt(ratio);
    for (int i = 0; i < 4; i++) BZ_PUSH(c->scratch, *corners, (i % 2 ? height : width) * (i < 2 ? -0.5 : 0.5));
}

/* Binds the image's size along an axis, and the centres of the map's cells. */
static void compose_centres(bz_composer *c, const bz_prior_grid *grid, int axis, const char *size,
                            const char *centres) {
    if (grid->image_size[axis] > 0) bz_compose(c, "%s = %a", size, grid->image_size[axis]);
    else bz_compose(c, "%s = real(size(image, %d))", size, 2 + axis);
    bz_compose(c, "cells = real(size(map, %d))", 2 + axis);
    if (grid->step[axis] > 0) bz_compose(c, "step = %a", grid->step[axis]);
    else bz_compose(c, "step = %s / cells", size);
    bz_compose(c, "%s = (Range(0.0, cells, 1.0) + %a) * step", centres, grid->offset);
}

int bz_compose_priors(bz_composer *c, const bz_prior_grid *grid) {
    const int sizes = grid->min_sizes.count, variances = grid->variances.count;
    bz_compose_check(c, sizes && (!grid->max_sizes.count || grid->max_sizes.count == sizes), BZ_INVALID_MODEL,
                     "there must be minimum sizes, and as many maximum sizes or none");
    bz_compose_check(c, variances <= 1 || variances == 4, BZ_INVALID_MODEL, "there must be one variance or four");
    if (!bz_compose_check(c, sizes <= MOST_PRIORS && grid->ratios.count <= MOST_PRIORS, BZ_UNSUPPORTED,
                          "there are more than %d sizes or ratios", MOST_PRIORS))
        return 0;
    const real_list ratios = distinct_ratios(c, grid);
    real_list corners = {0};
    for (int i = 0; i < sizes; i++)
        for (int k = 0; k < ratios.count; k++) {
            add_corners(c, &corners, grid->min_sizes.at[i], ratios.at[k]);
            if (grid->max_sizes.count && k == (grid->squares_first ? 0 : ratios.count - 1))
                add_corners(c, &corners, sqrt(grid->min_sizes.at[i] * grid->max_sizes.at[i]), 1);
        }
    bz_bind(c, "corners", bz_term_reals(c, corners.at, corners.count));
    bz_bind(c, "variances", bz_term_reals(c, variances ? grid->variances.at : &(double){0.1}, BZ_MAX(variances, 1)));
    compose_centres(c, grid, 0, "height", "down");
    compose_centres(c, grid, 1, "width", "across");
    bz_compose(c, "centres = Reshape(across, [-1, 1, 1]) * floats(1, 0, 1, 0) +"
                  "          Reshape(down, [-1, 1, 1, 1]) * floats(0, 1, 0, 1);"
                  "priors = (centres + Reshape(corners, [-1, 4])) / floats(width, height, width, height);"
                  "variances = Expand(variances, Shape(priors))");
    if (grid->clip) bz_compose(c, "priors = Clip(priors, 0.0, 1.0)");
    return corners.count / 4;
}

void bz_compose_centre_decoding(bz_composer *c) {
    bz_compose(c, "low, high = Split(priors, axis=-1, num_outputs=2);"
                  "shift, growth = Split(deltas, axis=-1, num_outputs=2);"
                  "extent = high - low; centre = (low + high) * 0.5 + shift * extent;"
                  "half = Exp(growth) * extent * 0.5;"
                  "boxes = Concat(centre - half, centre + half, axis=-1)");
}

void bz_compose_candidates(bz_composer *c, const bz_suppression *s) {
    bz_compose(c, "images = size(scores, 0); classes = size(scores, 1); count = size(scores, 2); k = count");
    if (s->per_class >= 0) bz_compose(c, "k = Min(count, [%" PRId64 "])", s->per_class);
    if (s->only_passing)
        bz_compose(c, "k = Min(k, Max([ReduceMax(ReduceSum(Cast(Greater(scores, %a), to=7), [2]))], [1]))",
                   s->score_threshold);
    bz_compose(c, "scores, order = TopK(scores, k, axis=2);"
                  "boxes = GatherElements(Expand(boxes, [images, classes, count, 4]),"
                  "                       Expand(Unsqueeze(order, [3]), [images, classes, k, 4]), axis=2)");
    if (s->background < 0) return;
    bz_compose(c, "scores = Where(Equal(Unsqueeze(Range(0, int(classes), 1), [1]), %" PRId64 "), -inf, scores)",
               s->background);
}

void bz_compose_suppression(bz_composer *c, const bz_suppression *s) {
    /* Each class of each image is a batch entry of its own, as its candidates are its own. */
    bz_compose(c,
               "chosen = NonMaxSuppression(Reshape(boxes%s, [-1, k, 4]), Reshape(scores, [-1, 1, k]), k, floats(%a),"
               "                           floats(%a));"
               "chosen = Gather(chosen, 0, axis=1) * k + Gather(chosen, 2, axis=1);"
               "none = Expand(0.0, images * classes * k);"
               "kept = Reshape(ScatterElements(none, chosen, Expand(1.0, Shape(chosen))), [images, -1])",
               s->pixels ? " + floats(0, 0, 1, 1)" : "", s->overlap_threshold, s->score_threshold);
    if (s->per_image >= 0)
        bz_compose(c,
                   "best, at = TopK(Where(Greater(kept, 0.0), Flatten(scores), -inf), Min(classes * k, [%" PRId64 "]));"
                   "kept = kept * ScatterElements(Reshape(none, [images, -1]), at, Expand(1.0, Shape(at)), axis=1)",
                   s->per_image);
    bz_compose(c, "places = Transpose(NonZero(Reshape(kept, [-1])))");
}

void bz_compose_detections(bz_composer *c) {
    bz_compose(c, "image = places / (classes * k); index = image * count + Gather(Reshape(order, [-1]), places);"
                  "rows = Concat(Cast(Mod(places / k, classes), to=1), Gather(Reshape(scores, [-1]), places),"
                  "              GatherND(Reshape(boxes, [-1, 4]), places), axis=1)");
}
