/* What the translation of a Caffe layer works with. Its recipes find the bottoms as `bottoms`, and the first three as
 * `x`, `x1` and `x2`; they leave the tops in `y`.
 *
 * The recipes suit inputs of any size. Shapes are followed all the same, from the inputs' declared ones, because axes
 * and the shapes of weights depend on them. */
#ifndef BZ_FORMATS_CAFFE_CAFFE_H
#define BZ_FORMATS_CAFFE_CAFFE_H

#include "formats/caffe/prototxt.h"
#include "formats/read.h"

typedef struct {
    const bz_source *source;
    bool loaded;
    bz_table stored; /* the caffemodel's layers, by name */
    bz_table shared; /* blobs, by the names that `param` gives them */
} bz_caffe_weights;

typedef struct {
    bz_composer *c;
    const struct bz_caffe_type *type;
    const bz_entry *field, *param;
    bz_terms bottoms;
    int top_count;
    bz_shape shape; /* the first bottom's, to be made the tops', unless they have their own */
    bz_caffe_weights *weights;
    int blob_count; /* taken so far */
} bz_caffe_layer;

typedef struct bz_caffe_type {
    const char *name;
    int bottoms[2];    /* at least, at most (-1: any number) */
    const char *param; /* its message, without "_param" */
    void (*translate)(bz_composer *c, bz_caffe_layer *l);
    const char *recipe; /* in place of `translate` */
} bz_caffe_type;

/* Each ends with a row of zeros. */
extern const bz_caffe_type bz_caffe_weighted_layers[], bz_caffe_plain_layers[], bz_caffe_detection_layers[];

/* The field as an axis of l->shape, from 0. */
int bz_caffe_axis(const bz_caffe_layer *l, const char *name, int otherwise);
/* The product of l->shape's sizes from `first` to before `end`; -1 if one is unknown. */
int64_t bz_caffe_count(const bz_caffe_layer *l, int first, int end);
bool bz_caffe_expect_rank(const bz_caffe_layer *l, int least, int most);
bz_shape bz_caffe_shape(const bz_entry *message, const char *name);

/* What random weights are to be like: a positive number is the fan-in of a kernel. */
enum { BZ_LIKE_OFFSETS = 0, BZ_LIKE_FACTORS = -1 };
/* The layer's next blob, which must have this shape; a size of -1 may be any. `filler` names the field that says what
 * it holds if the caffemodel lacks the layer. */
bz_term *bz_caffe_blob(bz_caffe_layer *l, bz_shape shape, const char *filler, int64_t like);
/* All of the blobs of a layer that is not known, if there are weights. */
void bz_caffe_take_blobs(bz_caffe_layer *l, bz_terms *out);
/* Fails if the caffemodel has more blobs for the layer than were taken. */
void bz_caffe_check_blobs(const bz_caffe_layer *l);

#endif
