/* Watches an FP32 engine run the samples. Whatever a product reads is in memory at some time, and is looked at then. */
#include "calibrate/calibrator.h"
#include "inspect/watch.h"

typedef struct {
    const char *name;
    bz_histogram *histogram;
} tensor;

typedef struct {
    bz_calibrator *c;
    bz_context *context;
    BZ_LIST(tensor) tensors;
    bz_table histograms; /* by name */
    const bz_setup *setup;
    int step;
} observer;

static bool is_float(bz_type type) { return bz_type_of(type)->compute == BZ_F32; }

/* The tensor's histogram. A new tensor shares `twin`, if that is not NULL. */
static bz_histogram *histogram_of(observer *o, const char *name, bz_histogram *twin) {
    bz_arena *arena = o->c->arena;
    bz_histogram *h = bz_table_find(&o->histograms, name, strlen(name));
    if (h) return h;
    h = twin ? twin : BZ_NEW(arena, bz_histogram, 1);
    bz_table_put(arena, &o->histograms, name, strlen(name), h);
    BZ_PUSH(arena, o->tensors, (tensor){bz_format(arena, "%s", name), h});
    return h;
}

static void add_array(bz_histogram *h, const bz_array *x) {
    enum { CHUNK = 4096 };
    const int64_t count = bz_shape_count(&x->shape);
    float wide[CHUNK];
    for (int64_t i = 0; i < count; i += CHUNK) {
        bz_convert(x->type, (const char *)x->data + i * bz_type_size(x->type), BZ_F32, wide, BZ_MIN(CHUNK, count - i));
        bz_histogram_add(h, wide, BZ_MIN(CHUNK, count - i));
    }
}

/* The same elements in the order of memory and with the fewest axes, which is one place for all the views of a tensor.
 */
static bz_place in_memory_order(const bz_place *place, const int64_t *values) {
    bz_place sorted, merged;
    memset(&sorted, 0, sizeof sorted);
    for (int i = 0; i < place->shape.rank; i++) {
        const int64_t size = bz_dim_value(values, place->shape.dims[i]),
                      stride = bz_dim_value(values, place->strides[i]);
        if (size == 1) continue;
        int at = sorted.shape.rank++;
        for (; at && sorted.strides[at - 1] < stride; at--)
            sorted.strides[at] = sorted.strides[at - 1], sorted.shape.dims[at] = sorted.shape.dims[at - 1];
        sorted.strides[at] = stride, sorted.shape.dims[at] = size;
    }
    memset(&merged, 0, sizeof merged);
    merged.buffer = place->buffer, merged.type = place->type, merged.offset = bz_dim_value(values, place->offset);
    for (int i = 0, *rank = &merged.shape.rank; i < sorted.shape.rank; i++) {
        if (!i || merged.strides[*rank - 1] != sorted.strides[i] * sorted.shape.dims[i])
            merged.shape.dims[(*rank)++] = 1;
        merged.shape.dims[*rank - 1] *= sorted.shape.dims[i];
        merged.strides[*rank - 1] = sorted.strides[i];
    }
    return merged;
}

static bz_status look(bz_arena *scratch, void *argument) {
    observer *o = argument;
    const bz_plan_tensors tensors = o->setup->variant->plan->tensors;
    bz_table seen = {0};
    for (const bz_plan_tensor *t = tensors.at; t < tensors.at + tensors.count; t++) {
        const int step = BZ_MAX(t->step, 0); /* none writes a part of an input */
        if (step != o->step || t->layer < 0 || !is_float(t->place.type)) continue;
        const bz_place place = in_memory_order(&t->place, o->setup->values);
        bz_histogram *twin = bz_table_find(&seen, &place, sizeof place), *h = histogram_of(o, t->name, twin);
        if (h == twin) continue;
        bz_array array;
        BZ_TRY(bz_watch_fetch(o->context, o->setup, &place, scratch, &array));
        add_array(h, &array);
        bz_table_put(scratch, &seen, &place, sizeof place, h);
    }
    return BZ_OK;
}

static bz_status after_step(void *argument, const bz_setup *setup, int step) {
    observer *o = argument;
    o->setup = setup, o->step = step;
    return bz_with_arena(look, o);
}

static bz_status run_batch(observer *o, int number) {
    bz_calibrator *c = o->c;
    const bz_engine *probe = o->context->engine;
    const bz_array *inputs = c->batches.list.at[number];
    bz_array *outputs = c->expected[number] = BZ_NEW(c->arena, bz_array, probe->outputs.count);
    BZ_TRY(bz_context_run(o->context, inputs, outputs));
    for (int i = 0; i < probe->inputs.count; i++)
        if (is_float(inputs[i].type)) add_array(histogram_of(o, probe->inputs.at[i].name, NULL), &inputs[i]);
    for (int i = 0; i < probe->outputs.count; i++)
        outputs[i].data = bz_arena_copy(c->arena, outputs[i].data, (size_t)bz_array_bytes(&outputs[i]));
    return BZ_OK;
}

static void settle_ranges(const observer *o) {
    bz_calibrator *c = o->c;
    const bz_options *options = &c->e->options;
    const bz_calibration_method method =
        options->precision == BZ_PRECISION_INT8 ? options->calibration->method : BZ_CALIBRATION_MINMAX;
    bz_ranges ranges = {0};
    for (const tensor *t = o->tensors.at; t < o->tensors.at + o->tensors.count; t++) {
        const float limit = bz_histogram_limit(t->histogram, method, options->calibration->percentile);
        bz_table_put(c->arena, &c->peaks, t->name, strlen(t->name), &t->histogram->peak);
        BZ_PUSH(c->arena, ranges, (bz_tensor_range){t->name, limit / INT8_MAX * INT8_MAX}); /* as a cache has it */
    }
    if (bz_has_8_bits(options->precision)) bz_add_ranges(c->e, ranges);
}

typedef struct {
    bz_calibrator *c;
    const bz_samples *samples;
} measuring;

static bz_status measure(bz_arena *scratch, void *argument) {
    bz_calibrator *c = ((measuring *)argument)->c;
    observer o = {c};
    bz_options options = bz_trial_options(c->e);
    options.precision = BZ_PRECISION_FP32, options.pin_count = 0;
    BZ_TRY(bz_trial_open(scratch, c->e, &options, true, &o.context));
    o.context->watch.after_step = after_step, o.context->watch.argument = &o;
    c->batches = bz_batch_samples(c->arena, o.context->engine, ((measuring *)argument)->samples);
    c->expected = BZ_NEW(c->arena, bz_array *, c->batches.list.count);
    for (int k = 0; k < c->batches.list.count; k++) {
        BZ_TRY(bz_progress(&options.monitor, "calibrating", k, c->batches.list.count));
        BZ_TRY_IN(run_batch(&o, k), "calibration batch %d", k);
    }
    settle_ranges(&o);
    return BZ_OK;
}

bz_status bz_measure_ranges(bz_calibrator *c, const bz_samples *samples) {
    return bz_with_arena(measure, &(measuring){c, samples});
}
