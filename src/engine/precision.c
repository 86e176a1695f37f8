/* From the options about precision to what the passes and the planner need. */
#include "engine/engine.h"
#include "lower/lower.h"

#include <fnmatch.h>

static bz_status pinned_bits(bz_precision engine, const bz_pin *pin, bz_layer_bits *out) {
    const bz_precision p = pin->precision;
    *out = p == BZ_PRECISION_FP32 ? BZ_BITS_32 : bz_has_8_bits(p) ? BZ_BITS_8 : BZ_BITS_16;
    if (p == BZ_PRECISION_FP32 || p == engine || p == bz_float_precision(engine)) return BZ_OK;
    return bz_error(BZ_INVALID_ARGUMENT, "'%s' is pinned to %s, which an engine of precision %s does not use",
                    pin->layers, bz_precision_name(p), bz_precision_name(engine));
}

static bz_status apply_pin(const bz_engine *e, const bz_pin *pin, const char *const *titles, bz_layer_bits *pins) {
    bz_layer_bits bits;
    BZ_TRY(pinned_bits(e->options.precision, pin, &bits));
    bool matched = false;
    for (int as_pattern = 0; as_pattern < 2 && !matched; as_pattern++)
        for (int i = 0; i < e->network->layers.count; i++)
            if (!(as_pattern ? fnmatch(pin->layers, titles[i], 0) : strcmp(pin->layers, titles[i])))
                pins[i] = bits, matched = true;
    return matched ? BZ_OK : bz_error(BZ_INVALID_ARGUMENT, "'%s' is pinned, but matches no layer's name", pin->layers);
}

bz_status bz_engine_quantisation(bz_arena *arena, const bz_engine *e, bz_quantisation *out) {
    const bz_options *o = &e->options;
    const int count = e->network->layers.count;
    const char **titles = BZ_NEW(arena, const char *, count);
    bz_layer_bits *pins = BZ_NEW(arena, bz_layer_bits, count);
    for (int i = 0; i < count; i++) titles[i] = bz_layer_title(arena, e->network->layers.at[i]);
    for (int i = 0; i < o->pin_count; i++) BZ_TRY(apply_pin(e, &o->pins[i], titles, pins));
    *out = (bz_quantisation){.names = e->is_probe, .titles = titles, .pins = pins};
    if (!bz_has_8_bits(o->precision)) return BZ_OK;
    out->type = o->precision == BZ_PRECISION_INT8 ? BZ_I8 : BZ_F8E4M3FN;
    out->guesses = o->calibration && o->calibration->timing_only;
    out->keeps_gains = o->calibration && o->calibration->range_count;
    for (int i = 0; o->calibration && i < o->calibration->range_count; i++) {
        const bz_tensor_range *range = &o->calibration->ranges[i];
        bz_table_put(arena, &out->ranges, range->tensor, strlen(range->tensor), &range->limit);
        out->keeps_gains &= !strstr(range->tensor, BZ_OPERAND_INFIX);
    }
    return BZ_OK;
}

const bool *bz_wide_layers(bz_arena *arena, const bz_engine *e, const bz_quantisation *q) {
    bool *wide = BZ_NEW(arena, bool, e->network->layers.count);
    for (int i = 0; i < e->network->layers.count; i++) wide[i] = q->pins[i] == BZ_BITS_32;
    return wide;
}

static bz_status need_ranges(const bz_engine *e, const bz_quantisation *q) {
    if (q->ranges.count || q->guesses || e->findings.sample_count) return BZ_OK;
    return bz_error(BZ_INVALID_ARGUMENT,
                    "%s needs samples to calibrate with, ranges, or a model with QuantizeLinear; only an engine that "
                    "is just for timing can do without",
                    bz_precision_name(e->options.precision));
}

bz_status bz_engine_check_unplanned(bz_arena *scratch, void *engine) {
    const bz_engine *e = engine;
    bz_quantisation q;
    BZ_TRY(bz_engine_quantisation(scratch, e, &q));
    return !q.type || bz_has_quantised_layers(e->network) ? BZ_OK : need_ranges(e, &q);
}

bz_status bz_engine_check_quantisation(const bz_engine *e, const bz_quantisation *q) {
    const bz_monitor *monitor = &e->options.monitor;
    const char *name = bz_precision_name(e->options.precision);
    if (!q->type || q->has_own) return BZ_OK;
    BZ_TRY(need_ranges(e, q));
    if (q->lacking.count && !q->products.count && !e->findings.sample_count)
        return bz_error(BZ_INVALID_ARGUMENT, "no range is given for what any product reads, such as layer '%s'",
                        q->titles[q->lacking.at[0].layers[0]]);
    if (q->lacking.count)
        bz_log(monitor, BZ_LOG_WARNING, "%d products, first '%s', are not %s, as their inputs have no range",
               q->lacking.count, q->titles[q->lacking.at[0].layers[0]], name);
    if (q->products.count || q->lacking.count)
        bz_log(monitor, BZ_LOG_INFO, "%d products are %s", q->products.count, name);
    else
        bz_log(monitor, BZ_LOG_WARNING,
               "no product is %s: those that are not pinned are too small to gain by it, at the "
               "shapes that the engine is tuned for",
               name);
    return BZ_OK;
}
