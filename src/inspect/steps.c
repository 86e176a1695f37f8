#include "inspect/steps.h"

typedef struct {
    bz_json *j;
    const bz_variant *v;
    const int64_t *values;
    bz_ints *tensors, *writers;     /* by buffer: those that lie in it; the steps so far that wrote it or its parts */
    int *buffer_marks, *step_marks; /* the number, plus one, of the last step that listed each */
} lister;

static json_int_t value_of(const int64_t *values, bz_dim d) {
    return values || bz_dim_is_fixed(d) ? bz_dim_value(values, d) : -1;
}

static bz_ints *tensors_by_buffer(bz_arena *arena, const bz_plan *plan) {
    bz_ints *lists = BZ_NEW(arena, bz_ints, plan->buffers.count);
    for (int i = 0; i < plan->tensors.count; i++) BZ_PUSH(arena, lists[plan->tensors.at[i].place.buffer], i);
    return lists;
}

static void add_tensor(const lister *l, json_t *list, int number) {
    const bz_plan_tensor *t = &l->v->plan->tensors.at[number];
    bz_tensor_info info = {t->name, t->place.type, t->place.shape};
    for (int i = 0; i < info.shape.rank; i++) info.shape.dims[i] = value_of(l->values, info.shape.dims[i]);
    bz_json_tensor(l->j, list, &info, t->format);
}

/* Of the tensors in a word's buffer, the first that starts where the word points; else the first of all. */
static int tensor_at(const lister *l, bz_word word) {
    const bz_ints there = l->tensors[word.buffer];
    for (int i = 0; i < there.count; i++) {
        const bz_place *place = &l->v->plan->tensors.at[there.at[i]].place;
        if (value_of(l->values, place->offset) * bz_type_size(place->type) == value_of(l->values, word.value))
            return there.at[i];
    }
    return there.at[0];
}

static bool first_mark(int *mark, int step) {
    const bool first = *mark != step + 1;
    *mark = step + 1;
    return first;
}

static void add_traffic(const lister *l, json_t *entry, int step) {
    const bz_plan *plan = l->v->plan;
    const bz_words addresses = bz_step_addresses(l->j->arena, &plan->steps.at[step]);
    json_t *inputs = bz_json_set(l->j, entry, "inputs", "[]"), *outputs = bz_json_set(l->j, entry, "outputs", "[]");
    bz_ints sources = {0};
    for (const bz_word *w = addresses.at; w < addresses.at + addresses.count; w++) {
        if (w->kind != BZ_WORD_WRITE || !first_mark(&l->buffer_marks[w->buffer], step)) continue;
        for (int i = 0; i < l->tensors[w->buffer].count; i++) add_tensor(l, outputs, l->tensors[w->buffer].at[i]);
        for (int b = w->buffer; b >= 0; b = bz_parent_buffer(&plan->buffers.at[b]))
            BZ_PUSH(l->j->arena, l->writers[b], step);
    }
    for (const bz_word *w = addresses.at; w < addresses.at + addresses.count; w++) {
        if (!first_mark(&l->buffer_marks[w->buffer], step)) continue;
        const bz_ints writers = l->writers[w->buffer];
        if (l->tensors[w->buffer].count) add_tensor(l, inputs, tensor_at(l, *w));
        for (int i = 0; i < writers.count; i++)
            if (writers.at[i] != step && first_mark(&l->step_marks[writers.at[i]], step))
                BZ_PUSH(l->j->arena, sources, writers.at[i]);
    }
    bz_json_ints(l->j, entry, "sources", sources);
}

json_t *bz_json_steps(bz_json *j, json_t *object, const bz_variant *v, const int64_t *values) {
    const bz_plan *plan = v->plan;
    const lister l = {j,
                      v,
                      values,
                      tensors_by_buffer(j->arena, plan),
                      BZ_NEW(j->arena, bz_ints, plan->buffers.count),
                      BZ_NEW(j->arena, int, plan->buffers.count),
                      BZ_NEW(j->arena, int, plan->steps.count)};
    json_t *steps = bz_json_set(j, object, "steps", "[]");
    for (int i = 0; i < plan->steps.count; i++) {
        const bz_step *step = &plan->steps.at[i];
        json_t *entry = bz_json_add(j, steps, "{ss ss ss si sI sI}", "name", bz_json_text(j, step->name), "tactic",
                                    step->tactic, "precision", step->precision, "launches", step->launches.count,
                                    "flops", value_of(values, step->flops), "bytes", value_of(values, step->bytes));
        json_t *layers = bz_json_set(j, entry, "layers", "[]");
        for (int k = 0; k < step->origin.count; k++)
            bz_json_add(j, layers, "s", bz_json_text(j, v->layers.at[step->origin.layers[k]]));
        add_traffic(&l, entry, i);
    }
    return steps;
}

static void add_layers(bz_json *j, const bz_variant *v) {
    const bz_plan *plan = v->plan;
    bz_ints *steps = BZ_NEW(j->arena, bz_ints, v->layers.count);
    bool *folded = BZ_NEW(j->arena, bool, v->layers.count);
    for (int i = 0; i < plan->folded.count; i++) folded[plan->folded.at[i]] = true;
    for (int s = 0; s < plan->steps.count; s++)
        for (int k = 0; k < plan->steps.at[s].origin.count; k++)
            BZ_PUSH(j->arena, steps[plan->steps.at[s].origin.layers[k]], s);
    json_t *layers = bz_json_set(j, j->root, "layers", "[]");
    for (int i = 0; i < v->layers.count; i++) {
        const char *fate = steps[i].count ? "step" : folded[i] ? "constant" : "removed";
        json_t *entry = bz_json_add(j, layers, "{si ss ss ss}", "index", i, "name", bz_json_text(j, v->layers.at[i]),
                                    "type", bz_json_text(j, v->layer_types.at[i]), "fate", fate);
        bz_json_ints(j, entry, "steps", steps[i]);
    }
}

static int whole_of(const bz_plan *plan, int buffer) {
    while (bz_parent_buffer(&plan->buffers.at[buffer]) >= 0) buffer = bz_parent_buffer(&plan->buffers.at[buffer]);
    return buffer;
}

static void add_buffers(bz_json *j, json_t *list, const bz_plan *plan, const int64_t *values) {
    bz_ints *users = BZ_NEW(j->arena, bz_ints, plan->buffers.count);
    int64_t *offsets = BZ_NEW(j->arena, int64_t, plan->buffers.count);
    const bz_ints *tensors = tensors_by_buffer(j->arena, plan);
    bz_plan_offsets(plan, values, offsets);
    for (int s = 0; s < plan->steps.count; s++) {
        const bz_words addresses = bz_step_addresses(j->arena, &plan->steps.at[s]);
        for (int i = 0; i < addresses.count; i++) BZ_PUSH(j->arena, users[whole_of(plan, addresses.at[i].buffer)], s);
    }
    for (int i = 0; i < plan->arena_order.count; i++) {
        const int b = plan->arena_order.at[i];
        if (!users[b].count) continue; /* it only parts others */
        const char *name = tensors[b].count ? plan->tensors.at[tensors[b].at[0]].name : "";
        bz_json_add(j, list, "{ss sI sI si si}", "name", bz_json_text(j, name), "offset", (json_int_t)offsets[b],
                    "bytes", value_of(values, plan->buffers.at[b].bytes), "first_step", users[b].at[0], "last_step",
                    users[b].at[users[b].count - 1]);
    }
}

json_t *bz_json_variant(bz_json *j, const bz_variant *v, const int64_t *values) {
    bz_json_merge(j, j->root, "{s[] s[] s[]}", "steps", "layers", "buffers");
    if (!v) return NULL;
    add_layers(j, v);
    if (values) add_buffers(j, json_object_get(j->root, "buffers"), v->plan, values);
    return bz_json_steps(j, j->root, v, values);
}
