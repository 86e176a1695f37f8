/* Reads a model of any format, which its content tells. */
#ifndef BZ_FORMATS_READ_H
#define BZ_FORMATS_READ_H

#include "base/file.h"
#include "braze/braze.h"
#include "formats/compose.h"

/* From `path`, or if that is NULL from `model`. Needs no bz_protect(). */
bz_status bz_model_read(const char *path, bz_bytes model, const bz_parse_options *options, bz_network **out);

/* What the Caffe and Paddle readers work from. */
typedef struct {
    const char *path; /* or NULL */
    bz_bytes model;
    const bz_parse_options *options;
} bz_source;

void bz_caffe_read(bz_composer *c, const bz_source *source, bz_terms *outputs);
void bz_paddle_read_program(bz_composer *c, const bz_source *source, bz_terms *outputs);
void bz_paddle_read_pir(bz_composer *c, const bz_source *source, bz_terms *outputs);

/* The path of the file `name` in the model's folder; NULL if the model is not from a file. */
const char *bz_source_sibling(bz_composer *c, const bz_source *source, const char *name);
/* The contents of such a file, or of the one that the options name. Empty after a failure. */
bz_bytes bz_source_map(bz_composer *c, const bz_source *source, const char *path);
bool bz_source_has_weights(bz_composer *c, const bz_source *source, const char *extension);
/* The weights that the options give, else those beside the model with this extension. Empty after a failure. */
bz_bytes bz_source_weights(bz_composer *c, const bz_source *source, const char *extension);
/* The shape that the options give an input, else the declared one. */
bz_shape bz_source_shape(const bz_source *source, const char *input, bz_shape declared);
/* Evenly spread from `low` to `high`, and always the same for one name. */
bz_term *bz_random_weights(bz_composer *c, const char *name, bz_shape shape, double low, double high);
/* The same for sums of `fan_in` products, such that values keep their scale from layer to layer. */
bz_term *bz_random_kernel(bz_composer *c, const char *name, bz_shape shape, int64_t fan_in);

/* Recipes that both formats use. The first makes channels of the positions in a window, by convolving each channel of
 * `x` with a kernel for each; it reads `kernel`, `strides`, `pads` and `dilations`. The second reads `groups`. */
#define BZ_COLUMNS_RECIPE                                                                               \
    "taps = ReduceProd(kernel); at = Range(0, int(taps), 1);"                                           \
    "w = Reshape(CastLike(Equal(Unsqueeze(at, [1]), at), x), [taps, 1, kernel]);"                       \
    "Conv(Reshape(x, [-1, 1, Shape(x, start=2)]), w, strides=strides, pads=pads, dilations=dilations);" \
    "Reshape(y, [size(x, 0), -1, Shape(y, start=2)])"
#define BZ_SHUFFLE_RECIPE \
    "Reshape(Transpose(Reshape(x, [0, groups, -1, Shape(x, start=2)]), perm=[0, 2, 1, 3, 4]), Shape(x))"

#endif
