/* Takes over and checks the structs of options that callers fill in. */
#include "api/api.h"

#include <math.h>
#include <string.h>

bz_status bz_adopt(void *defaults, size_t size, const void *given, const char *initialiser) {
    const size_t known = given ? *(const size_t *)given : size;
    if (known <= sizeof known || known > size)
        return bz_error(BZ_INVALID_ARGUMENT, "the options are not from %s of this or an earlier release", initialiser);
    if (given) memcpy((size_t *)defaults + 1, (const size_t *)given + 1, known - sizeof known);
    return BZ_OK;
}

bz_status bz_check_ranges(const bz_shape_range *shapes, int shape_count) {
    BZ_REQUIRE(shape_count == 0 || (shape_count > 0 && shapes));
    for (int i = 0; i < shape_count; i++) {
        const bz_shape_range *range = &shapes[i];
        BZ_REQUIRE(range->input && bz_has_rank(&range->min) && bz_has_rank(&range->opt) && bz_has_rank(&range->max));
    }
    return BZ_OK;
}

static bz_status check_options(const bz_options *o) {
    BZ_REQUIRE((unsigned)o->device <= BZ_DEVICE_NONE && o->device_index >= 0 && o->threads >= 0);
    BZ_REQUIRE(bz_precision_name(o->precision) != NULL);
    if (o->effort < 0 || o->effort > 3) return bz_error(BZ_INVALID_ARGUMENT, "the effort is %d, not 0 to 3", o->effort);
    BZ_REQUIRE(o->workspace >= 0 && o->max_batch >= 0);
    BZ_REQUIRE(!o->allocator.allocate == !o->allocator.release);
    BZ_REQUIRE(o->output_count == 0 || (o->output_count > 0 && o->outputs));
    for (int i = 0; i < o->output_count; i++) BZ_REQUIRE(o->outputs[i] != NULL);
    BZ_REQUIRE(o->pin_count == 0 || (o->pin_count > 0 && o->pins));
    for (int i = 0; i < o->pin_count; i++) BZ_REQUIRE(o->pins[i].layers && bz_precision_name(o->pins[i].precision));
    return bz_check_ranges(o->shapes, o->shape_count);
}

static bz_status check_calibration(const bz_calibration *c) {
    BZ_REQUIRE(c->sample_count == 0 || (c->sample_count > 0 && c->samples));
    BZ_REQUIRE(bz_calibration_method_name(c->method) && c->percentile > 0 && c->percentile <= 100);
    BZ_REQUIRE(!isnan(c->max_error) && (c->cache || !c->cache_size));
    BZ_REQUIRE(c->range_count == 0 || (c->range_count > 0 && c->ranges));
    for (int i = 0; i < c->range_count; i++)
        BZ_REQUIRE(c->ranges[i].tensor && isfinite(c->ranges[i].limit) && c->ranges[i].limit >= 0);
    return BZ_OK;
}

bz_status bz_adopt_options(const bz_options *given, bz_options *out, bz_calibration *calibration) {
    BZ_TRY(BZ_ADOPT(out, given, BZ_OPTIONS_INIT));
    BZ_TRY(check_options(out));
    if (!out->calibration) return BZ_OK;
    BZ_TRY(BZ_ADOPT(calibration, out->calibration, BZ_CALIBRATION_INIT));
    out->calibration = calibration;
    return check_calibration(calibration);
}

bz_status bz_adopt_parse_options(const bz_parse_options *given, bz_parse_options *out) {
    BZ_TRY(BZ_ADOPT(out, given, BZ_PARSE_OPTIONS_INIT));
    if ((out->weights_path != NULL) + (out->weights != NULL) + out->random_weights > 1)
        return bz_error(BZ_INVALID_ARGUMENT, "the weights can come from only one of a file, memory and random numbers");
    return bz_check_ranges(out->shapes, out->shape_count);
}
