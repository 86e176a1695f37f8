/* Blobs: from the caffemodel, from fillers, or random. */
#include "base/message.h"
#include "caffe.pb-c.h"
#include "formats/caffe/caffe.h"
#include "formats/diagnose.h"

#include <math.h>
#include <string.h>

typedef struct {
    BzCaffe__Blob **blobs;
    int count;
    const bz_entry *taker;
} stored_layer;

static void store(bz_caffe_layer *l, const char *name, BzCaffe__Blob **blobs, size_t count) {
    const stored_layer layer = {blobs, (int)count};
    bz_arena *scratch = l->c->scratch;
    if (count)
        bz_table_put(scratch, &l->weights->stored, name, strlen(name), bz_arena_copy(scratch, &layer, sizeof layer));
}

static void load(bz_caffe_layer *l) {
    bz_composer *c = l->c;
    l->weights->loaded = true;
    const bz_bytes file = bz_source_weights(c, l->weights->source, ".caffemodel");
    if (c->status) return;
    const BzCaffe__Net *net = bz_message_unpack(&c->network->arena, &bz_caffe__net__descriptor, file);
    if (!net || !(net->n_layers + net->n_old_layers)) {
        c->status = bz_error_wrap(bz_diagnose(BZ_INVALID_MODEL, file, "a caffemodel"), "the weights");
        return;
    }
    for (size_t i = 0; i < net->n_layers; i++)
        store(l, net->layers[i]->name, net->layers[i]->blobs, net->layers[i]->n_blobs);
    for (size_t i = 0; i < net->n_old_layers; i++)
        store(l, net->old_layers[i]->name, net->old_layers[i]->blobs, net->old_layers[i]->n_blobs);
}

static stored_layer *find(const bz_caffe_layer *l) {
    return bz_table_find(&l->weights->stored, l->c->source, strlen(l->c->source));
}

static bz_term *read_blob(bz_composer *c, const BzCaffe__Blob *blob) {
    bz_shape shape = {4, {blob->num, blob->channels, blob->height, blob->width}};
    if (blob->shape && !blob->has_num) {
        shape.rank = (int)BZ_MIN(blob->shape->n_dims, BZ_MAX_RANK);
        for (int i = 0; i < shape.rank; i++) shape.dims[i] = blob->shape->dims[i];
    } else if (!blob->has_num) shape.rank = 0;
    static const bz_type raw_types[] = {BZ_F64, BZ_F32, BZ_F16};
    const bool is_raw = blob->raw.len && (unsigned)blob->raw_type < BZ_COUNT(raw_types);
    const bz_type type = is_raw ? raw_types[blob->raw_type] : blob->n_doubles ? BZ_F64 : BZ_F32;
    const size_t count = is_raw            ? blob->raw.len / (size_t)bz_type_size(type)
                         : blob->n_doubles ? blob->n_doubles
                                           : blob->n_floats;
    if (!bz_compose_check(c, count && bz_shape_count(&shape) == (int64_t)count, BZ_INVALID_MODEL,
                          "a blob in the weights has %zu elements for the shape %s", count,
                          bz_shape_format(&shape).chars))
        return bz_term_zeros(c, BZ_F32, (bz_shape){0});
    bz_term *t = bz_term_create(c, type, shape);
    t->data = is_raw ? blob->raw.data : blob->n_doubles ? (const void *)blob->doubles : blob->floats;
    return bz_term_cast(c, t, BZ_F32);
}

/* Old files pad every shape to four axes with leading ones, and converters pad vectors on either side. */
static bz_term *fit(bz_caffe_layer *l, bz_term *t, bz_shape wanted) {
    const int extra = t->shape.rank - wanted.rank;
    bz_shape shape = wanted;
    bool same = true;
    for (int i = 0; i < wanted.rank; i++) {
        shape.dims[i] = wanted.rank == 1 ? bz_shape_count(&t->shape) : i + extra < 0 ? 1 : t->shape.dims[i + extra];
        same &= wanted.dims[i] < 0 || wanted.dims[i] == shape.dims[i];
    }
    bz_compose_check(l->c, same && bz_shape_count(&shape) == bz_shape_count(&t->shape), BZ_INVALID_MODEL,
                     "the weights do not match the topology: blob %d has the shape %s instead of %s", l->blob_count,
                     bz_shape_format(&t->shape).chars, bz_shape_format(&wanted).chars);
    return bz_term_reshape(l->c, t, shape);
}

static double bilinear_tap(int64_t position, int64_t size) {
    const double reach = ceil((double)size / 2);
    return 1 - fabs((double)position - (double)(size - 1) / 2) / reach;
}

/* Caffe would draw numbers for most fillers, which only hides that the weights are the wrong ones. */
static bz_term *fill(bz_caffe_layer *l, bz_shape shape, const char *name) {
    const bz_entry *filler = bz_entry_message(l->param, name);
    const char *type = bz_entry_text(filler, "type", "constant");
    const bool bilinear = !strcmp(type, "bilinear") && shape.rank == 4;
    const double value = bz_entry_real(filler, "value", 0);
    bz_compose_check(l->c, bilinear || (!strcmp(type, "constant") && (value != 0 || l->blob_count)), BZ_INVALID_MODEL,
                     "the weights do not match the topology: they have no layer of this name");
    bz_term *t = bz_term_zeros(l->c, BZ_F32, shape);
    const int64_t height = shape.dims[2], width = shape.dims[3];
    for (int64_t i = 0, count = l->c->status ? 0 : bz_shape_count(&shape); i < count; i++)
        ((float *)t->data)[i] =
            (float)(bilinear ? bilinear_tap(i % width, width) * bilinear_tap(i / width % height, height) : value);
    return t;
}

static bz_term *obtain(bz_caffe_layer *l, const char *name, bz_shape shape, const char *filler, int64_t like) {
    bz_composer *c = l->c;
    if (l->weights->source->options->random_weights)
        return like > 0                  ? bz_random_kernel(c, name, shape, like)
               : like == BZ_LIKE_FACTORS ? bz_random_weights(c, name, shape, 0.5, 1)
                                         : bz_random_weights(c, name, shape, -0.1, 0.1);
    if (!l->weights->loaded) load(l);
    stored_layer *stored = find(l);
    if (!stored) return fill(l, shape, filler);
    bz_entry_check(l->field, !stored->taker || stored->taker == l->field,
                   "its name is repeated, and weights go by name");
    stored->taker = l->field;
    bz_compose_check(c, l->blob_count < stored->count, BZ_INVALID_MODEL,
                     "the weights do not match the topology: blob %d is missing", l->blob_count);
    return read_blob(c, stored->blobs[c->status ? 0 : l->blob_count]);
}

bz_term *bz_caffe_blob(bz_caffe_layer *l, bz_shape shape, const char *filler, int64_t like) {
    bz_composer *c = l->c;
    if (c->status) return bz_term_zeros(c, BZ_F32, (bz_shape){0});
    const bz_entries params = bz_entry_all(l->field, "param");
    const bz_entry *param = l->blob_count < params.count ? params.at[l->blob_count] : NULL;
    const char *key = !param ? "" : param->text ? param->text : bz_entry_text(param, "name", "");
    const char *name = bz_format(c->scratch, "%s.%d", c->source, l->blob_count);
    bz_term *t = bz_table_find(&l->weights->shared, key, strlen(key));
    if (!t) {
        t = obtain(l, name, shape, filler, like);
        t->name = name;
        if (*key) bz_table_put(c->scratch, &l->weights->shared, key, strlen(key), t);
    }
    t = fit(l, t, shape);
    l->blob_count++;
    return t;
}

void bz_caffe_take_blobs(bz_caffe_layer *l, bz_terms *out) {
    if (l->c->status || l->weights->source->options->random_weights) return;
    if (!l->weights->loaded && bz_source_has_weights(l->c, l->weights->source, ".caffemodel")) load(l);
    const stored_layer *stored = find(l);
    for (; stored && l->blob_count < stored->count; l->blob_count++)
        BZ_PUSH(l->c->scratch, *out, read_blob(l->c, stored->blobs[l->blob_count]));
}

void bz_caffe_check_blobs(const bz_caffe_layer *l) {
    const stored_layer *stored = l->blob_count ? find(l) : NULL;
    if (!stored) return;
    bz_compose_check(l->c, stored->count <= l->blob_count, BZ_INVALID_MODEL,
                     "the weights do not match the topology: they have %d blobs instead of %d", stored->count,
                     l->blob_count);
}
