/* Copies what the chosen steps use out of the planner, into a Plan that stands alone. */
#include "base/parallel.h"
#include "plan/phases.h"

#include <string.h>

typedef struct {
    bz_planner *p;
    bz_arena *arena;
    bz_plan *plan;
    int *buffers, *kernels; /* the plan's number plus one, by the planner's; 0 until used */
    bz_ints constants;      /* the planner's numbers of the constant buffers in use */
} copier;

static bz_dim dim_of(copier *c, bz_dim d) { return bz_dim_compile(c->p->g->dims, d, c->arena, &c->plan->program); }

static const char *text_of(copier *c, const char *text) { return text ? bz_format(c->arena, "%s", text) : NULL; }

static bz_plan_port port_of(copier *c, bz_value v) {
    bz_plan_port port = {v->type, {v->shape.rank}, {v->shape.rank}};
    for (int i = 0; i < v->shape.rank; i++) {
        port.shape.dims[i] = dim_of(c, v->shape.dims[i]);
        port.tuned.dims[i] = bz_dim_hint(c->p->g->dims, v->shape.dims[i]);
    }
    return port;
}

static int buffer_of(copier *c, int number) {
    if (c->buffers[number]) return c->buffers[number] - 1;
    const bz_buffer *from = &c->p->buffers.at[number];
    bz_buffer buffer = {.kind = from->kind, .index = from->index, .bytes = dim_of(c, from->bytes)};
    if (buffer.kind == BZ_BUFFER_PART) buffer.index = buffer_of(c, (int)from->index);
    if (buffer.kind == BZ_BUFFER_CONSTANT) {
        buffer.index = (int64_t)c->plan->constants.size;
        c->plan->constants.size += (size_t)bz_round_up(BZ_MIN(buffer.bytes, INT64_C(1) << 44), BZ_BUFFER_ALIGNMENT);
        BZ_PUSH(c->p->arena, c->constants, number);
    }
    BZ_PUSH(c->arena, c->plan->buffers, buffer);
    c->buffers[number] = c->plan->buffers.count;
    return c->buffers[number] - 1;
}

static bz_launch launch_of(copier *c, const bz_launch *from) {
    if (!c->kernels[from->kernel]) {
        const bz_bytes kernel = c->p->kernels.at[from->kernel];
        BZ_PUSH(c->arena, c->plan->kernels, (bz_bytes){bz_arena_copy(c->arena, kernel.data, kernel.size), kernel.size});
        c->kernels[from->kernel] = c->plan->kernels.count;
    }
    bz_launch launch = {.kernel = c->kernels[from->kernel] - 1};
    for (int i = 0; i < from->words.count; i++) {
        bz_word word = from->words.at[i];
        if (bz_word_is_address(word)) word.buffer = buffer_of(c, word.buffer);
        if (word.kind != BZ_WORD_BITS) word.value = dim_of(c, word.value);
        BZ_PUSH(c->arena, launch.words, word);
    }
    return launch;
}

static bz_step step_of(copier *c, const bz_step *from) {
    bz_step step = {
        .tactic = text_of(c, from->tactic), .precision = text_of(c, from->precision), .origin = from->origin};
    step.flops = dim_of(c, from->flops);
    step.bytes = dim_of(c, from->bytes);
    step.origin.layers = bz_arena_copy(c->arena, from->origin.layers, (size_t)from->origin.count * sizeof(int));
    for (int i = 0; i < from->after.count; i++) BZ_PUSH(c->arena, step.after, from->after.at[i]);
    for (int i = 0; i < from->launches.count; i++)
        BZ_PUSH(c->arena, step.launches, launch_of(c, &from->launches.at[i]));
    return step;
}

typedef struct {
    const copier *c;
    char *data;
    bz_ints buffers; /* the planner's numbers */
} filling;

static const bz_buffer *copy_of(const copier *c, int number) { return &c->plan->buffers.at[c->buffers[number] - 1]; }

static bz_status fill_constant(void *argument, int index) {
    const filling *f = argument;
    return bz_fill_constant(f->c->p, f->buffers.at[index], f->data + copy_of(f->c, f->buffers.at[index])->index);
}

/* A thread holds a weight in several forms while it folds. So the larger the constants, the fewer threads share them:
 * 2, 4, 8 and so on, as many as keep a third of all bytes in hand. */
static bz_status fill_constants(copier *c) {
    enum { TEAMS = 5, SHARE = 3, SHARED_FROM = 1 << 20 };
    const int64_t total = (int64_t)c->plan->constants.size;
    char *block = BZ_NEW(c->arena, char, total + BZ_BUFFER_ALIGNMENT);
    char *data = block + (-(uintptr_t)block & (BZ_BUFFER_ALIGNMENT - 1));
    c->plan->constants.data = data;
    bz_ints teams[TEAMS] = {0};
    for (int i = 0; i < c->constants.count; i++) {
        int team = 0;
        while (team + 1 < TEAMS && copy_of(c, c->constants.at[i])->bytes * (4 << team) <= total / SHARE) team++;
        BZ_PUSH(c->p->arena, teams[team], c->constants.at[i]);
    }
    for (int team = 0; team < TEAMS; team++)
        BZ_TRY(bz_parallel_on(total < SHARED_FROM ? 1 : 2 << team, teams[team].count, fill_constant,
                              &(filling){c, data, teams[team]}, c->p->options.monitor, "packing weights"));
    return BZ_OK;
}

static bz_guard guard_of(copier *c, bz_guard guard) {
    guard.value = dim_of(c, guard.value), guard.failure = text_of(c, guard.failure);
    return guard;
}

static bz_call call_of(copier *c, const bz_call *from) {
    const bz_bytes recipe = {bz_arena_copy(c->arena, from->recipe.data, from->recipe.size), from->recipe.size};
    bz_call call = {recipe, from->layer, from->input_count, .step = from->step};
    for (int i = 0; i < from->operands.count; i++) {
        bz_call_operand operand = from->operands.at[i];
        for (int axis = 0; axis < operand.shape.rank; axis++)
            operand.shape.dims[axis] = dim_of(c, operand.shape.dims[axis]);
        BZ_PUSH(c->arena, call.operands, operand);
    }
    return call;
}

static bz_script script_of(copier *c, const bz_script *from) {
    bz_script script = {.variable_count = from->variable_count};
    for (int i = 0; i < from->statements.count; i++) {
        bz_statement statement = from->statements.at[i];
        statement.x = dim_of(c, statement.x), statement.y = dim_of(c, statement.y);
        BZ_PUSH(c->arena, script.statements, statement);
    }
    for (int i = 0; i < from->checks.count; i++) BZ_PUSH(c->arena, script.checks, guard_of(c, from->checks.at[i]));
    for (int i = 0; i < from->symbols.count; i++) BZ_PUSH(c->arena, script.symbols, dim_of(c, from->symbols.at[i]));
    for (int i = 0; i < from->calls.count; i++) BZ_PUSH(c->arena, script.calls, call_of(c, &from->calls.at[i]));
    return script;
}

/* A value whose group was fused into another's step never reaches its place. */
static void copy_tensors(copier *c) {
    const bz_plan_tensors tensors = c->p->private_state->tensors;
    const int *writers = bz_last_writers(c->p);
    for (int i = 0; i < tensors.count; i++) {
        bz_plan_tensor t = tensors.at[i];
        t.step = writers[t.place.buffer];
        if (t.step < 0 && c->p->buffers.at[t.place.buffer].kind != BZ_BUFFER_INPUT) continue;
        t.name = text_of(c, t.name);
        t.place.buffer = buffer_of(c, t.place.buffer);
        t.place.offset = dim_of(c, t.place.offset);
        for (int axis = 0; axis < t.place.shape.rank; axis++) {
            t.place.shape.dims[axis] = dim_of(c, t.place.shape.dims[axis]);
            t.place.strides[axis] = dim_of(c, t.place.strides[axis]);
        }
        BZ_PUSH(c->arena, c->plan->tensors, t);
    }
    for (const bz_label *label = c->p->g->labels.at; label < c->p->g->labels.at + c->p->g->labels.count; label++)
        if (label->layer >= 0 && label->value->constant) BZ_PUSH(c->arena, c->plan->folded, label->layer);
}

bz_status bz_plan_finish(bz_planner *p, bz_ints arena_order, bz_arena *arena, bz_plan *out) {
    copier c = {p, arena, out, BZ_NEW(p->arena, int, p->buffers.count), BZ_NEW(p->arena, int, p->kernels.count)};
    out->target = text_of(&c, p->device->target);
    for (int i = 0; i < p->g->inputs.count; i++) BZ_PUSH(arena, out->inputs, port_of(&c, p->g->inputs.at[i]));
    for (int i = 0; i < p->g->outputs.count; i++) BZ_PUSH(arena, out->outputs, port_of(&c, p->g->outputs.at[i]));
    for (int i = 0; i < p->g->guards.count; i++) BZ_PUSH(arena, out->guards, guard_of(&c, p->g->guards.at[i]));
    if (p->g->flow) out->script = script_of(&c, &p->g->flow->script);
    for (int i = 0; i < p->steps.count; i++) BZ_PUSH(arena, out->steps, step_of(&c, &p->steps.at[i]));
    for (int i = 0; i < arena_order.count; i++) {
        const int number = buffer_of(&c, arena_order.at[i]);
        const bz_ints below = p->buffers.at[arena_order.at[i]].below;
        BZ_PUSH(arena, out->arena_order, number);
        for (int k = 0; k < below.count; k++) BZ_PUSH(arena, out->buffers.at[number].below, c.buffers[below.at[k]] - 1);
    }
    copy_tensors(&c);
    return fill_constants(&c);
}
