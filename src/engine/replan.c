/* Gives an engine another network of the same form, and plans that as the first was planned. */
#include "engine/engine.h"

static bz_status plan_alike(void *argument) {
    bz_engine *e = argument;
    const bz_tensor_infos outputs = e->outputs;
    const bz_tensor_infos inputs = e->inputs;
    e->outputs = (bz_tensor_infos){0};
    BZ_TRY(bz_engine_plan(e));
    for (int i = 0; i < inputs.count + outputs.count; i++) {
        const bool is_input = i < inputs.count;
        const bz_tensor_info *was = is_input ? &inputs.at[i] : &outputs.at[i - inputs.count];
        const bz_tensor_info *is = is_input ? &e->inputs.at[i] : &e->outputs.at[i - inputs.count];
        if (was->type != is->type || !bz_same_shape(&was->shape, &is->shape))
            return bz_error(BZ_INVALID_ARGUMENT, "refitting would change '%s' from %s to %s, or its type", was->name,
                            bz_shape_format(&was->shape).chars, bz_shape_format(&is->shape).chars);
    }
    return BZ_OK;
}

bz_status bz_engine_replan(bz_engine *e, bz_network *network) {
    const bz_tensor_infos inputs = e->inputs, outputs = e->outputs;
    const bz_shape_range **ranges = e->ranges;
    const int profile_count = e->profile_count;
    bz_network *earlier = e->network;
    e->network = network;
    e->earlier = e->variants;
    e->variants = (bz_variants){0};
    const bz_status status = bz_protect(plan_alike, e);
    const bz_variants unwanted = status ? e->variants : e->earlier;
    for (int i = 0; i < unwanted.count; i++) bz_variant_release(unwanted.at[i]);
    e->inputs = inputs, e->outputs = outputs, e->ranges = ranges, e->profile_count = profile_count;
    if (status) {
        e->network = earlier;
        e->variants = e->earlier;
    } else {
        while (e->late_count) bz_variant_release(e->late[--e->late_count]);
        bz_network_release(earlier);
        e->model = e->model_weights = (bz_section){0};
        e->weights = NULL;
        e->refits++;
    }
    e->earlier = (bz_variants){0};
    return status;
}
