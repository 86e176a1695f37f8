/* Picks the variant for a run's inputs, and builds one that is missing. */
#include "engine/engine.h"

#include <math.h>
#include <string.h>

bz_variant *bz_variant_create(void) {
    bz_arena arena = {0};
    bz_variant *v = BZ_NEW(&arena, bz_variant, 1);
    v->arena = arena;
    return v;
}

void bz_variant_release(bz_variant *v) {
    if (!v || v->sharers-- > 0) return;
    if (v->backend) v->backend->unload(v->program);
    bz_arena_release(&v->arena);
}

bz_status bz_variant_load(bz_engine *e, bz_variant *v) {
    if (v->backend) return BZ_OK;
    BZ_TRY(e->device->backend->load(e->device, v->plan, &v->program, &v->constants));
    v->backend = e->device->backend;
    return BZ_OK;
}

static bool define_symbols(const bz_plan *plan, const bz_array *inputs, int64_t *values) {
    for (int i = 0; i < plan->program.count; i++) values[i] = -1;
    for (int i = 0; i < plan->inputs.count; i++) {
        const bz_shape *planned = &plan->inputs.at[i].shape, *given = &inputs[i].shape;
        if (planned->rank != given->rank) return false;
        for (int axis = 0; axis < given->rank; axis++) {
            const bz_dim dim = planned->dims[axis];
            const int64_t size = given->dims[axis];
            if (!bz_dim_is_fixed(dim) && values[(uint32_t)dim] < 0) {
                const bz_dim_instruction *symbol = &plan->program.at[(uint32_t)dim];
                if (size < symbol->a || size > symbol->b) return false;
                values[(uint32_t)dim] = size;
            }
            if (bz_dim_value(values, dim) != size) return false;
        }
    }
    return true;
}

bz_status bz_variant_fits(const bz_variant *v, const bz_array *inputs, int64_t *values, bool *fits) {
    const bz_plan *plan = v->plan;
    if (!(*fits = define_symbols(plan, inputs, values))) return BZ_OK;
    bz_dim_run(&plan->program, values);
    for (int i = 0; i < plan->guards.count; i++) {
        const bz_guard *guard = &plan->guards.at[i];

        if (bz_guard_holds(guard, bz_dim_value(values, guard->value))) continue;
        *fits = false; /* later guards assume that this one holds */
        return guard->failure ? bz_error(BZ_INVALID_ARGUMENT, "%s", guard->failure) : BZ_OK;
    }
    return BZ_OK;
}

bz_status bz_variant_data_fits(const bz_variant *v, const bz_run_inputs *inputs, bool *fits) {
    *fits = true;
    for (int i = 0; *fits && i < v->plan->inputs.count; i++) {
        const bz_array *pinned = &v->pinned[i];
        void *data = NULL;
        if (!pinned->data) continue;
        if (bz_same_shape(&pinned->shape, &inputs->arrays[i].shape)) BZ_TRY(inputs->fetch(inputs->context, i, &data));
        *fits = data && !memcmp(data, pinned->data, (size_t)bz_array_bytes(pinned));
    }
    return BZ_OK;
}

int64_t bz_variant_most_bytes(bz_arena *scratch, const bz_variant *v) {
    const bz_plan *plan = v->plan;
    int64_t *values = BZ_NEW(scratch, int64_t, plan->program.count);
    for (int i = 0; i < plan->program.count; i++)
        if (plan->program.at[i].op == BZ_DIM_SYMBOL && (values[i] = plan->program.at[i].b) >= INT32_MAX) return -1;
    bz_dim_run(&plan->program, values);
    return bz_plan_offsets(plan, values, BZ_NEW(scratch, int64_t, plan->buffers.count));
}

/* How far the shape is from the one that the range is tuned for; infinite if it is outside. */
static double distance(const bz_shape_range *range, const bz_shape *shape) {
    if (shape->rank != range->opt.rank) return INFINITY;
    double sum = 0;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dims[i] < range->min.dims[i] || shape->dims[i] > range->max.dims[i]) return INFINITY;
        sum += fabs(log1p((double)shape->dims[i]) - log1p((double)range->opt.dims[i]));
    }
    return sum;
}

static bz_status check_declared(const bz_tensor_info *input, const bz_shape *shape) {
    bool allowed = input->shape.rank < 0 || input->shape.rank == shape->rank;
    for (int i = 0; allowed && i < input->shape.rank; i++)
        allowed = input->shape.dims[i] < 0 || input->shape.dims[i] == shape->dims[i];
    if (allowed) return BZ_OK;
    return bz_error(BZ_INVALID_ARGUMENT, "input '%s' has the shape %s, but the engine takes %s", input->name,
                    bz_shape_format(shape).chars, bz_shape_format(&input->shape).chars);
}

static bz_status nearest_profile(bz_arena *scratch, const bz_engine *e, const bz_array *inputs, int *out) {
    for (int i = 0; i < e->inputs.count; i++)
        if (!bz_engine_range(e, 0, i)) BZ_TRY(check_declared(&e->inputs.at[i], &inputs[i].shape));
    bz_text refusals = {.arena = scratch};
    double nearest = INFINITY;
    for (int p = 0; p < e->profile_count; p++) {
        double sum = 0;
        for (int i = 0; i < e->inputs.count && isfinite(sum); i++) {
            const bz_shape_range *range = bz_engine_range(e, p, i);
            if (!range || isfinite(sum += distance(range, &inputs[i].shape))) continue;
            bz_append(&refusals, "%sinput '%s' has the shape %s, but profile %d takes %s", refusals.size ? "; " : "",
                      range->input, bz_shape_format(&inputs[i].shape).chars, p, bz_shape_format(&range->min).chars);
            if (!bz_same_shape(&range->min, &range->max))
                bz_append(&refusals, " to %s", bz_shape_format(&range->max).chars);
        }
        if (sum < nearest) nearest = sum, *out = p;
    }
    return isfinite(nearest) ? BZ_OK : bz_error(BZ_INVALID_ARGUMENT, "%s", refusals.chars);
}

typedef struct {
    bz_engine *engine;
    const bz_run_inputs *inputs;
    int profile;
    bz_variant *found;
} search;

static const char *shapes_text(bz_arena *scratch, const search *s) {
    bz_text text = {.arena = scratch};
    for (int i = 0; i < s->engine->inputs.count; i++)
        bz_append(&text, "%s%s=%s", i ? ", " : "", s->engine->inputs.at[i].name,
                  bz_shape_format(&s->inputs->arrays[i].shape).chars);
    return text.chars ? text.chars : "no inputs";
}

static bz_status consider(bz_arena *scratch, search *s, bz_variant *v) {
    bool fits = v->profile == s->profile && !bz_was_tried(s->inputs->detour, v);
    if (fits) BZ_TRY(bz_variant_data_fits(v, s->inputs, &fits));
    if (fits)
        BZ_TRY_IN(bz_variant_fits(v, s->inputs->arrays, BZ_NEW(scratch, int64_t, v->plan->program.count), &fits),
                  "with %s", shapes_text(scratch, s));
    if (fits) s->found = v;
    return BZ_OK;
}

static void move_to_front(bz_engine *e, int position) {
    bz_variant *v = e->late[position];
    for (int i = position; i > 0; i--) e->late[i] = e->late[i - 1];
    e->late[0] = v;
}

static bz_status build_late(bz_arena *scratch, search *s, bool exact) {
    bz_engine *e = s->engine;
    bz_array *inputs = bz_arena_copy(scratch, s->inputs->arrays, (size_t)e->inputs.count * sizeof *inputs);
    for (int i = 0; i < e->inputs.count; i++) BZ_TRY(s->inputs->fetch(s->inputs->context, i, &inputs[i].data));
    const char *shapes = shapes_text(scratch, s);
    bz_log(&e->options.monitor, BZ_LOG_INFO, "building a variant for %s", shapes);
    bz_variant *v;
    bool needs_run;
    BZ_TRY_IN(bz_variant_build(e, &s->inputs->monitor, s->profile, inputs, s->inputs->detour->observed, exact,
                               &needs_run, &v),
              "with %s", shapes);
    if (e->late_count == BZ_MAX_LATE_VARIANTS) bz_variant_release(e->late[--e->late_count]);
    e->late[e->late_count] = v;
    move_to_front(e, e->late_count++);
    return consider(scratch, s, v);
}

static bz_status find_or_build(bz_arena *scratch, void *argument) {
    search *s = argument;
    bz_engine *e = s->engine;
    BZ_TRY(nearest_profile(scratch, e, s->inputs->arrays, &s->profile));
    for (int i = 0; i < e->variants.count && !s->found; i++) BZ_TRY(consider(scratch, s, e->variants.at[i]));
    for (int i = 0; i < e->late_count && !s->found; i++) {
        BZ_TRY(consider(scratch, s, e->late[i]));
        if (s->found) move_to_front(e, i);
    }
    if (!s->found) BZ_TRY(build_late(scratch, s, false));
    /* Sizes that the model gives one name may still differ. */
    if (!s->found) BZ_TRY(build_late(scratch, s, true));
    if (!s->found) return bz_error(BZ_INTERNAL_ERROR, "a variant does not fit the inputs that it was built for");
    return bz_variant_load(e, s->found);
}

bz_status bz_engine_variant(bz_engine *e, const bz_run_inputs *inputs, bz_variant **out) {
    search s = {e, inputs};
    pthread_mutex_lock(&e->lock);
    const bz_status status = bz_with_arena(find_or_build, &s);
    if (!status) (*out = s.found)->sharers++;
    pthread_mutex_unlock(&e->lock);
    return status;
}
