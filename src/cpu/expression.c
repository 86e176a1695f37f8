/* Compiling a group's maps into the program of a bz_cpu_map. */
#include "cpu/emit.h"
#include "graph/fold.h"

#include <math.h>
#include <string.h>

/* A node of the expression: a tensor, or the result of an instruction. */
typedef struct term {
    bz_value node;
    int tensor; /* or 0 */
    int visited, readers;
    int64_t reg;
    bz_cpu_instruction does;
    struct term *in[4];
    int in_count;
    int stage; /* how many of a ramp's stages are taken */
} term;
typedef BZ_LIST(term *) terms;

typedef struct {
    bz_cpu_emitter *e;
    bz_arena *arena;
    bz_value known;
    const bz_place *known_place;
    bz_table seen;
    BZ_LIST(bz_cpu_tensor) tensors;
    terms computed; /* operands first */
} compiler;

bool bz_cpu_find_place(bz_cpu_emitter *e, bz_value v, bz_place *out) {
    if (v == e->anchor || ((v->op == BZ_OP_MAP || v->op == BZ_OP_GATHER) && !bz_is_stored(e->p, e->group, v)))
        return false;
    return bz_find_place(e->p, e->group, v, out);
}

static bz_cpu_instruction instruction(int64_t fn, bz_type type, bz_type operand_type) {
    return (bz_cpu_instruction){fn, type, operand_type, .ramp = {1, -0.0, -INFINITY, INFINITY}};
}

/* Adds the two tensors of a gather that the map does itself. */
static term *add_lookup(compiler *c, term *t) {
    bz_cpu_emitter *e = c->e;
    bz_place x, indices;
    bz_find_place(e->p, e->group, t->node->in[0], &x);
    bz_find_place(e->p, e->group, t->node->in[1], &indices);
    const bz_place along = bz_cpu_gathered_place(e->dims, t->node, &x);
    bz_cpu_tensor tensor = bz_cpu_tensor_at(bz_cpu_reads(e, &x), &along);
    for (int axis = 0; axis < x.shape.rank; axis++)
        if (t->node->is.indexing.from[axis] < 0) tensor.indexed = true, tensor.index_stride = x.strides[axis];
    t->reg = t->tensor = c->tensors.count;
    BZ_PUSH(c->arena, c->tensors, tensor);
    BZ_PUSH(c->arena, c->tensors, bz_cpu_tensor_at(bz_cpu_reads(e, &indices), &indices));
    return t;
}

/* A node that is stored as bytes is a cast of them. */
static term *term_of(compiler *c, bz_value v) {
    term *t = bz_table_find(&c->seen, &v->id, sizeof v->id);
    if (t) return t;
    t = BZ_NEW(c->arena, term, 1);
    t->node = v;
    bz_table_put(c->arena, &c->seen, &v->id, sizeof v->id, t);
    bz_place place;
    if (v == c->known) place = *c->known_place;
    else if (!bz_cpu_find_place(c->e, v, &place)) return v->op == BZ_OP_GATHER ? add_lookup(c, t) : t;
    term *stored = t;
    if (place.type != v->type) {
        t->does = instruction(BZ_FN_CAST, v->type, place.type);
        t->in[t->in_count++] = stored = BZ_NEW(c->arena, term, 1);
    }
    stored->reg = stored->tensor = c->tensors.count;
    BZ_PUSH(c->arena, c->tensors, bz_cpu_tensor_at(bz_cpu_reads(c->e, &place), &place));
    return t;
}

/* The stage of a ramp that the map is, with the number in its operand `k`; or -1. */
static int ramp_stage(compiler *c, bz_value v, int k, double *number) {
    if (v->type != BZ_F32 || v->in_count != 2 || !bz_fold_uniform(c->e->p->g, v->in[k], number) || isnan(*number))
        return -1;
    switch (v->is.fn) {
    case BZ_FN_MUL: return BZ_CPU_SCALE;
    case BZ_FN_ADD: return BZ_CPU_SHIFT;
    case BZ_FN_SUB: return *number = -*number, k ? BZ_CPU_SHIFT : -1;
    case BZ_FN_MAXIMUM: return BZ_CPU_LOW;
    case BZ_FN_MINIMUM: return BZ_CPU_HIGH;
    default: return -1;
    }
}

static bool is_damping(compiler *c, bz_value v) {
    double exponent;
    return v->is.fn == BZ_FN_POW && v->type == BZ_F32 && bz_fold_uniform(c->e->p->g, v->in[1], &exponent) &&
           exponent == -0.75;
}

/* Gives a term that is computed its instruction and operands. */
static void open_term(compiler *c, term *t) {
    bz_value v = t->node;
    t->does = instruction(v->is.fn, v->type, v->in[v->in_count - 1]->type);
    const bool stores = v->is.fn == BZ_FN_CAST && bz_cpu_fits_bytes(c->e->p->g, v->in[0], v->type);
    if (stores || v->is.fn == BZ_FN_TO_I8 || v->is.fn == BZ_FN_TO_U8) {
        t->does.fn = BZ_FN_REQUANTISE, t->does.levels = stores ? v->type : v->levels;
        t->does.terms[0] = (bz_cpu_term){BZ_F32, 1, -0.0};
    }
    for (int k = v->in_count - 1; k >= 0; k--) {
        double number;
        int stage = ramp_stage(c, v, k, &number);
        if (stage < 0) continue;
        t->does.fn = BZ_FN_RAMP, t->does.ramp[stage] = number, t->stage = stage + 1;
        t->in[t->in_count++] = term_of(c, v->in[1 - k]);
        return;
    }
    if (is_damping(c, v)) t->does.fn = BZ_FN_DAMPING;
    for (int k = 0; k < (t->does.fn == BZ_FN_DAMPING ? 1 : v->in_count); k++)
        t->in[t->in_count++] = term_of(c, v->in[k]);
}

static void collect(compiler *c, bz_value result) {
    terms path = {0};
    term *root = term_of(c, result);
    if (!root->tensor) BZ_PUSH(c->arena, path, root);
    while (path.count) {
        term *t = path.at[path.count - 1];
        if (!t->in_count) open_term(c, t);
        if (t->visited == t->in_count) {
            BZ_PUSH(c->arena, c->computed, t);
            path.count--;
            continue;
        }
        term *operand = t->in[t->visited++];
        if (!operand->readers++ && !operand->tensor) BZ_PUSH(c->arena, path, operand);
    }
}

/* Takes over the work of operand `k`, if one instruction can do both. */
static bool swallow(term *t, int k) {
    term *operand = t->in[k];
    if (operand->tensor || operand->readers != 1 || operand->does.operand_type != BZ_F32 || t->does.type != BZ_F32)
        return false;
    bool ramp = operand->does.fn == BZ_FN_RAMP;
    if (t->does.fn == BZ_FN_RAMP && ramp && operand->stage < t->stage) {
        memcpy(t->does.ramp, operand->does.ramp, (size_t)operand->stage * sizeof *t->does.ramp);
    } else if (t->does.fn == BZ_FN_MUL && (ramp || operand->does.fn == BZ_FN_SIGMOID)) {
        t->does = operand->does;
        t->does.fn = ramp ? BZ_FN_GATED_RAMP : BZ_FN_GATED_SIGMOID;
        t->in[1] = t->in[1 - k];
    } else if (t->does.fn == BZ_FN_ADD && operand->does.fn == BZ_FN_MUL) {
        t->does.fn = BZ_FN_MULTIPLY_ADD;
        t->in[2] = t->in[1 - k], t->in[1] = operand->in[1], t->in_count = 3;
    } else if (t->does.fn == BZ_FN_WHERE && operand->does.fn == BZ_FN_LESS) {
        t->does.fn = BZ_FN_SELECTION;
        t->in[3] = t->in[2], t->in[2] = t->in[1], t->in[1] = operand->in[1], t->in_count = 4;
    } else return false;
    t->in[0] = operand->in[0];
    operand->in_count = 0;
    return true;
}

/* Operand `k`, if it is this instruction, gives floats, and nothing else reads it; else NULL. */
static term *lone_operand(const term *t, int k, int64_t fn) {
    term *operand = t->in[k];
    return !operand->tensor && operand->readers == 1 && operand->does.fn == fn && operand->does.type == BZ_F32 ? operand
                                                                                                               : NULL;
}

/* The operand's own operands take its place. */
static void bypass(term *t, int k) {
    term *operand = t->in[k];
    t->in_count += operand->in_count - 1;
    while (operand->in_count) operand->in_count--, t->in[k + operand->in_count] = operand->in[operand->in_count];
}

/* Whether the requantisation does no more than put these levels into bytes of either sign. */
static bool only_stores(const bz_cpu_instruction *does, int64_t levels) {
    const double *ramp = does->ramp, shift = levels == does->levels ? 0 : levels == BZ_U8 ? INT8_MIN : -INT8_MIN;
    return does->type != BZ_F32 && ramp[BZ_CPU_SCALE] == 1 && ramp[BZ_CPU_SHIFT] == shift &&
           ramp[BZ_CPU_LOW] == -INFINITY && ramp[BZ_CPU_HIGH] == INFINITY;
}

static void fuse_requantisation(term *t) {
    bz_cpu_instruction *does = &t->does;
    const term *operand = lone_operand(t, 0, BZ_FN_RAMP);
    if (operand) memcpy(does->ramp, operand->does.ramp, sizeof does->ramp), bypass(t, 0);
    if ((operand = lone_operand(t, 0, BZ_FN_REQUANTISE)) && only_stores(does, operand->does.levels)) {
        const int64_t type = does->type;
        *does = operand->does, does->type = type;
        return bypass(t, 0);
    }
    const bool only_shifts = does->ramp[BZ_CPU_SCALE] == 1 && fabs(does->ramp[BZ_CPU_SHIFT]) <= UINT8_MAX;
    if (only_shifts && lone_operand(t, 0, BZ_FN_ROUND)) does->rounds = true, bypass(t, 0);
    if (lone_operand(t, 0, BZ_FN_ADD)) does->terms[1] = does->terms[0], bypass(t, 0);
    for (int k = 0; k < t->in_count; k++) {
        bz_cpu_term *sum = &does->terms[k];
        if ((operand = lone_operand(t, k, BZ_FN_RAMP)) && operand->stage <= BZ_CPU_LOW)
            sum->scale = operand->does.ramp[BZ_CPU_SCALE], sum->shift = operand->does.ramp[BZ_CPU_SHIFT], bypass(t, k);
        if ((operand = lone_operand(t, k, BZ_FN_CAST)) && bz_cpu_levels(operand->node) == operand->does.operand_type)
            sum->type = operand->does.operand_type, bypass(t, k);
    }
}

static void fuse(terms *computed) {
    int kept = 0;
    for (int i = 0; i < computed->count; i++) {
        term *t = computed->at[i];
        if (t->does.fn == BZ_FN_REQUANTISE) fuse_requantisation(t);
        else if (!swallow(t, 0) && t->in_count == 2) swallow(t, 1);
    }
    for (int i = 0; i < computed->count; i++)
        if (computed->at[i]->in_count) computed->at[kept++] = computed->at[i];
    computed->count = kept;
}

/* A temporary is free again after its last reader. That reader does not get it, as its type may be wider. */
static bz_cpu_instruction *assign_registers(compiler *c, int64_t *registers) {
    bz_cpu_instruction *program = BZ_NEW(c->arena, bz_cpu_instruction, c->computed.count);
    bz_ints spare = {0};
    for (int i = 0; i < c->computed.count; i++) {
        term *t = c->computed.at[i];
        if (i + 1 < c->computed.count) t->reg = spare.count ? spare.at[--spare.count] : (*registers)++;
        program[i] = t->does;
        program[i].to = t->reg;
        for (int k = 0; k < BZ_COUNT(program->in); k++) {
            term *operand = t->in[k < t->in_count ? k : 0];
            program[i].in[k] = operand->reg;
            if (k < t->in_count && !--operand->readers && !operand->tensor) BZ_PUSH(c->arena, spare, (int)operand->reg);
        }
    }
    return program;
}

static compiler compile(bz_cpu_emitter *e, bz_value known, const bz_place *place) {
    compiler c = {e, e->p->arena, known, place};
    BZ_PUSH(c.arena, c.tensors, bz_cpu_tensor_at(bz_cpu_writes(e, &e->group->to), &e->group->to));
    const bz_value root = bz_cast(e->p->g, e->group->result, e->group->to.type);
    /* The graph may have the same cast, which a later step stores. */
    if (root != e->group->result && bz_is_map(root, BZ_FN_CAST) && root->in[0] == e->group->result)
        bz_table_put(c.arena, &c.seen, &root->id, sizeof root->id,
                     bz_arena_copy(c.arena, &(term){.node = root}, sizeof(term)));
    collect(&c, root);
    return c;
}

bz_value bz_cpu_sole_reader(bz_cpu_emitter *e, bz_value v) {
    if (v == e->group->result) return NULL;
    const bz_place place = bz_cpu_local_place(e->dims, &v->shape);
    compiler c = compile(e, v, &place);
    for (int i = 0; i < c.computed.count && term_of(&c, v)->readers == 1; i++)
        for (int k = 0; k < c.computed.at[i]->in_count; k++)
            if (c.computed.at[i]->in[k]->node == v) return c.computed.at[i]->node;
    return NULL;
}

static bool is_done(const bz_cpu_emitter *e, bz_value known, const bz_place *place) {
    return known == e->group->result && place->buffer == e->group->to.buffer;
}

void bz_cpu_append_map(bz_cpu_emitter *e, bz_value known, const bz_place *place) {
    if (is_done(e, known, place)) return bz_cpu_append(e, &(bz_cpu_map){0}, sizeof(bz_cpu_map));
    const bz_place *to = &e->group->to;
    if (known == e->group->result && place->type == to->type) return bz_cpu_append_copy(e, to, place);
    compiler c = compile(e, known, place);
    fuse(&c.computed);
    bz_cpu_map map = {c.tensors.count, c.computed.count, c.tensors.count, bz_cpu_shape_of(&to->shape)};
    const bz_cpu_instruction *program = assign_registers(&c, &map.registers);
    bz_cpu_append(e, &map, sizeof map);
    bz_cpu_append(e, c.tensors.at, (size_t)c.tensors.count * sizeof *c.tensors.at);
    bz_cpu_append(e, program, (size_t)c.computed.count * sizeof *program);
}

void bz_cpu_launch_map(bz_cpu_emitter *e, bz_value known, const bz_place *place) {
    if (is_done(e, known, place)) return;
    bz_cpu_launch(e, "map", NULL, 0);
    bz_cpu_append_map(e, known, place);
}

void bz_cpu_append_copy(bz_cpu_emitter *e, const bz_place *to, const bz_place *from) {
    bz_cpu_map map = {2, to->type != from->type, 2, bz_cpu_shape_of(&to->shape)};
    bz_cpu_tensor tensors[2];
    tensors[0] = bz_cpu_tensor_at(bz_cpu_writes(e, to), to);
    tensors[1] = bz_cpu_tensor_at(bz_cpu_reads(e, from), from);
    bz_cpu_instruction cast = {BZ_FN_CAST, to->type, from->type, 0, {1, 1, 1, 1}};
    bz_cpu_append(e, &map, sizeof map);
    bz_cpu_append(e, tensors, sizeof tensors);
    bz_cpu_append(e, &cast, (size_t)map.instructions * sizeof cast);
}

void bz_cpu_launch_copy(bz_cpu_emitter *e, const bz_place *to, const bz_place *from) {
    bz_cpu_launch(e, "map", NULL, 0);
    bz_cpu_append_copy(e, to, from);
}
