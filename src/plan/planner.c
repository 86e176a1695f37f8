/* The planner's driver, and the services that it gives back ends. */
#include "graph/fold.h"
#include "plan/phases.h"

#include <string.h>

static bool holds_broadcast(bz_value v) {
    while (bz_op_is_view(v->op) && v->op != BZ_OP_BROADCAST) v = v->in[0];
    return v->op == BZ_OP_BROADCAST;
}

bool bz_is_wide(const bz_planner *p, bz_value v) {
    for (int i = 0; p->options.wide && i < v->origin.count; i++)
        if (p->options.wide[v->origin.layers[i]]) return true;
    return false;
}

bool bz_is_stored(const bz_planner *p, const bz_group *group, bz_value v) {
    if (v->constant) return !holds_broadcast(v);
    if (group && ((v == group->result && !group->copies) || v == group->recomputed)) return false;
    return v->id < p->private_state->note_count && bz_note_of(p, v)->stored;
}

bool bz_find_place(bz_planner *p, const bz_group *group, bz_value v, bz_place *out) {
    if (bz_is_stored(p, group, v)) {
        *out = v->constant ? bz_constant_place(p, v) : bz_note_of(p, v)->home;
        return true;
    }
    if (!bz_op_is_view(v->op)) return false;
    if (bz_find_place(p, group, v->in[0], out) && bz_place_view(p->g->dims, v, out)) return true;
    if (v->constant) *out = bz_constant_place(p, v);
    return v->constant;
}

int bz_add_buffer(bz_planner *p, bz_buffer_kind kind, int64_t index, bz_dim bytes) {
    BZ_PUSH(p->arena, p->buffers, (bz_buffer){.kind = kind, .index = index, .bytes = bytes});
    return p->buffers.count - 1;
}

int bz_constant_buffer(bz_planner *p, int64_t bytes, bz_status (*fill)(const void *, void *), const void *argument) {
    BZ_PUSH(p->arena, p->private_state->fillers, (bz_filler){fill, argument});
    return bz_add_buffer(p, BZ_BUFFER_CONSTANT, p->private_state->fillers.count - 1, bytes);
}

bz_status bz_fill_constant(const bz_planner *p, int buffer, void *out) {
    const bz_filler filler = p->private_state->fillers.at[p->buffers.at[buffer].index];
    return filler.fill(filler.argument, out);
}

typedef struct {
    const bz_graph *g;
    bz_value value;
    bz_place place;
} folded;

static bz_status fill_folded(const void *argument, void *out) {
    const folded *f = argument;
    return bz_fold_into(f->g, f->value, out);
}

bz_place bz_constant_place(bz_planner *p, bz_value v) {
    folded *f = bz_table_find(&p->private_state->constants, &v->id, sizeof v->id);
    if (f) return f->place;
    bz_dim bytes;
    f = BZ_NEW(p->arena, folded, 1);
    *f = (folded){p->g, v, bz_place_rows(p->g->dims, v->type, &v->shape, 1, &bytes)};
    f->place.buffer = bz_constant_buffer(p, bytes, fill_folded, f);
    bz_table_put(p->arena, &p->private_state->constants, &v->id, sizeof v->id, f);
    return f->place;
}

int bz_scratch_buffer(bz_planner *p, bz_dim bytes) { return bz_add_buffer(p, BZ_BUFFER_ARENA, 0, bytes); }

bz_place bz_scratch_place(bz_planner *p, bz_type type, const bz_shape *shape) {
    bz_dim bytes;
    bz_place place = bz_place_rows(p->g->dims, type, shape, 1, &bytes);
    place.buffer = bz_scratch_buffer(p, bytes);
    return place;
}

int bz_whole_buffer(const bz_planner *p, int buffer) {
    while (p->buffers.at[buffer].kind == BZ_BUFFER_PART) buffer = (int)p->buffers.at[buffer].index;
    return buffer;
}

bz_word bz_word_dim(bz_dim value) { return (bz_word){.kind = BZ_WORD_DIM, .value = value}; }

bz_word bz_word_real(double value) {
    bz_word word = {.kind = BZ_WORD_BITS};
    memcpy(&word.value, &value, sizeof value);
    return word;
}

bz_word bz_word_read(bz_planner *p, const bz_place *place) {
    return (bz_word){BZ_WORD_READ, place->buffer, bz_dim_mul(p->g->dims, place->offset, bz_type_size(place->type))};
}

bz_word bz_word_write(bz_planner *p, const bz_place *place) {
    bz_word word = bz_word_read(p, place);
    word.kind = BZ_WORD_WRITE;
    return word;
}

bz_word bz_word_fault(void) { return (bz_word){BZ_WORD_READ, BZ_FAULT_BUFFER, 0}; }

int bz_add_kernel(bz_planner *p, const void *bytes, size_t size) {
    const bz_hash key = bz_hash_bytes((bz_hash){0}, bytes, size);
    const int *known = bz_table_find(&p->private_state->kernels, &key, sizeof key), number = p->kernels.count;
    if (known) return *known;
    bz_table_put(p->arena, &p->private_state->kernels, &key, sizeof key,
                 bz_arena_copy(p->arena, &number, sizeof number));
    BZ_PUSH(p->arena, p->kernels, (bz_bytes){bz_arena_copy(p->arena, bytes, size), size});
    BZ_PUSH(p->arena, p->sources, p->kernels.at[number]);
    return number;
}

bz_step bz_step_for(bz_planner *p, const bz_group *group, const char *tactic, const char *precision) {
    (void)p;
    return (bz_step){tactic, precision, .origin = group->origin, .flops = group->flops, .bytes = group->bytes};
}

bz_status bz_plan_steps(bz_planner *p, bz_ints *arena_order) {
    bz_graph *g = p->g;
    struct bz_planner_private *state = p->private_state;
    bz_arena_release(p->tables);
    state->first_buffer = p->buffers.count;
    state->order = bz_graph_order(g, g->outputs.at, g->outputs.count, false);
    state->note_count = g->node_count;
    state->notes = BZ_TABLE(p, bz_note, state->note_count);
    BZ_TRY(bz_plan_check_views(p));
    bz_plan_group(p);
    bz_plan_narrow(p);
    bz_plan_lay_out(p);
    bz_plan_locate(p);
    BZ_TRY(g->status);
    BZ_TRY(state->backend->emit(p));
    BZ_TRY(g->status);
    bz_plan_order(p);
    *arena_order = bz_plan_allocate(p);
    return BZ_OK;
}

bz_status bz_plan_build(bz_arena *arena, bz_graph *g, bz_device *device, const bz_plan_options *options,
                        bz_plan **out) {
    struct bz_planner_private state = {.backend = device->backend};
    bz_planner p = {.g = g, .arena = g->arena, .device = device, .options = *options, .private_state = &state};
    p.tables = bz_arena_within(g->arena);
    BZ_TRY(state.backend->prepare(&p));
    bz_add_buffer(&p, BZ_BUFFER_FAULT, 0, sizeof(uint32_t));
    bz_ints arena_order;
    BZ_TRY(g->flow ? bz_plan_blocks(&p, &arena_order) : bz_plan_steps(&p, &arena_order));
    *out = BZ_NEW(arena, bz_plan, 1);
    return bz_plan_finish(&p, arena_order, arena, *out);
}
