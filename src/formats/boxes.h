/* The parts of detectors that Caffe and Paddle share. */
#ifndef BZ_FORMATS_BOXES_H
#define BZ_FORMATS_BOXES_H

#include "formats/compose.h"

typedef struct {
    int count;
    const double *at;
} bz_reals;

typedef struct {
    bz_reals min_sizes, max_sizes, ratios, variances;
    bool flip, clip;
    bool squares_first;            /* else a cell's larger square comes after all its ratios */
    double step[2], image_size[2]; /* height, width; 0 to go by the tensors */
    double offset;
} bz_prior_grid;

/* From `map` and `image`, binds `priors` and `variances`, both [height, width, count, 4]. Returns the count. */
int bz_compose_priors(bz_composer *c, const bz_prior_grid *grid);
/* From `priors` and `deltas`, already times their variances, binds `boxes`. The deltas move the centre and scale the
 * size. All are [..., 4]. */
void bz_compose_centre_decoding(bz_composer *c);

typedef struct {
    double score_threshold, overlap_threshold;
    int64_t per_class, per_image, background; /* each negative if there is none */
    bool pixels;                              /* a box includes its far edges */
    bool only_passing;                        /* take no more candidates than some class has above the threshold */
} bz_suppression;

/* From `boxes` [images, classes or 1, count, 4] and `scores` [images, classes, count], binds each class's best:
 * `scores` and `order` [images, classes, k], and `boxes` [images, classes, k, 4]. The background's scores are -inf. */
void bz_compose_candidates(bz_composer *c, const bz_suppression *s);
/* From those, binds `kept` [images, classes * k], with a one for each that survives, and its flat `places` [n, 1]. */
void bz_compose_suppression(bz_composer *c, const bz_suppression *s);
/* Binds a row for each of the `places`: `image` and `index` [n, 1], and `rows` [n, 6] of class, score and box. */
void bz_compose_detections(bz_composer *c);

#endif
