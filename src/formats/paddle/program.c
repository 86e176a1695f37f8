/* A .pdmodel: Paddle's ProgramDesc, up to 2.x. */
#include "base/message.h"
#include "formats/diagnose.h"
#include "formats/paddle/paddle.h"
#include "paddle.pb-c.h"

#include <string.h>

typedef struct {
    bz_composer *c;
    const BzPaddle__Program *program;
    bz_table variables;
    bz_paddle_variables parameters;
    bool *entered; /* for each block */
    int depth;
} reader;

static void read_variable(reader *r, const BzPaddle__Variable *from) {
    enum { DENSE_TENSOR = 7 };
    bz_composer *c = r->c;
    if (bz_table_find(&r->variables, from->name, strlen(from->name))) return;
    bz_paddle_variable *v = BZ_NEW(c->scratch, bz_paddle_variable, 1);
    *v = (bz_paddle_variable){from->name, .shape.rank = -1};
    bz_table_put(c->scratch, &r->variables, v->name, strlen(v->name), v);
    if (from->type && from->type->array && from->type->array->tensor) {
        v->type = bz_paddle_element_type(from->type->array->tensor->element, "");
        v->is_array = true;
    }
    const BzPaddle__Tensor *tensor = from->type && from->type->dense ? from->type->dense->tensor : NULL;
    if (!tensor || from->type->kind != DENSE_TENSOR) return;
    v->type = bz_paddle_element_type(tensor->element, "");
    if (tensor->n_dims <= BZ_MAX_RANK) v->shape.rank = (int)tensor->n_dims;
    for (int i = 0; i < v->shape.rank; i++) v->shape.dims[i] = BZ_MAX(tensor->dims[i], -1);
    if (from->persistable) BZ_PUSH(c->scratch, r->parameters, v);
}

static bz_paddle_slot read_slot(reader *r, const char *name, char *const *variables, size_t count) {
    bz_paddle_slot slot = {name};
    for (size_t i = 0; i < count; i++) {
        const bz_paddle_variable *v = bz_table_find(&r->variables, variables[i], strlen(variables[i]));
        const bz_paddle_variable undeclared = {variables[i], .shape.rank = -1};
        BZ_PUSH(r->c->scratch, slot.variables, v ? v : bz_arena_copy(r->c->scratch, &undeclared, sizeof undeclared));
    }
    return slot;
}

/* `count` is -1 for a scalar. */
static bz_term *numbers(bz_composer *c, bz_type type, const void *values, int64_t count) {
    bz_term *t = bz_term_zeros(c, bz_type_is_float(type) ? BZ_F64 : BZ_I64, (bz_shape){count >= 0, {count}});
    if (count) bz_convert(type, values, t->type, (void *)t->data, bz_shape_count(&t->shape));
    t->adapts = t->type == BZ_F64;
    return t;
}

static bz_term *scalars(bz_composer *c, BzPaddle__Scalar *const *from, int64_t count) {
    double *values = BZ_NEW(c->scratch, double, BZ_MAX(count, 1));
    for (int64_t i = 0; i < (count < 0 ? 1 : count); i++)
        if (from[i]) values[i] = from[i]->real + (double)from[i]->integer + from[i]->truth;
    return numbers(c, BZ_F64, values, count);
}

static bz_paddle_block read_block(reader *r, int index);

static void read_attribute(reader *r, const BzPaddle__Attribute *a, bz_paddle_op *op) {
    enum { INT, FLOAT, STRING, INTS, FLOATS, STRINGS, BOOLEAN, BOOLEANS, BLOCK, LONG, BLOCKS, LONGS };
    enum { FLOAT64S = LONGS + 1, VAR, VARS, FLOAT64, SCALAR, SCALARS };
    bz_composer *c = r->c;
    bz_terms value = {0};
    bz_term *t = NULL;
    switch (a->kind) {
    case INT: t = numbers(c, BZ_I32, &a->int32, -1); break;
    case INTS: t = numbers(c, BZ_I32, a->int32s, (int64_t)a->n_int32s); break;
    case LONG: t = numbers(c, BZ_I64, &a->int64, -1); break;
    case LONGS: t = numbers(c, BZ_I64, a->int64s, (int64_t)a->n_int64s); break;
    case BOOLEAN: t = numbers(c, BZ_I32, &a->truth, -1); break;
    case BOOLEANS: t = numbers(c, BZ_I32, a->truths, (int64_t)a->n_truths); break;
    case FLOAT: t = numbers(c, BZ_F32, &a->real32, -1); break;
    case FLOATS: t = numbers(c, BZ_F32, a->real32s, (int64_t)a->n_real32s); break;
    case FLOAT64: t = numbers(c, BZ_F64, &a->real64, -1); break;
    case FLOAT64S: t = numbers(c, BZ_F64, a->real64s, (int64_t)a->n_real64s); break;
    case SCALAR: t = scalars(c, &a->scalar, -1); break;
    case SCALARS: t = scalars(c, a->scalars, (int64_t)a->n_scalars); break;
    case STRING: t = bz_term_text(c, a->text); break;
    case STRINGS:
        for (size_t i = 0; i < a->n_texts; i++) BZ_PUSH(c->scratch, value, bz_term_text(c, a->texts[i]));
        break;
    case VAR: BZ_PUSH(c->scratch, op->inputs, read_slot(r, a->name, &a->variable, 1)); break;
    case VARS: BZ_PUSH(c->scratch, op->inputs, read_slot(r, a->name, a->variables, a->n_variables)); break;
    case BLOCK: op->blocks[0] = read_block(r, a->block); break;
    default: break;
    }
    if (t) BZ_PUSH(c->scratch, value, t);
    bz_paddle_add_attribute(c, op, a->name, value);
}

/* An operator is named after its result, which is the output that `usual` picks if there are several. */
static bz_paddle_op *read_op(reader *r, const BzPaddle__Op *from) {
    static const char usual[] = " Out Output Y ";
    bz_arena *scratch = r->c->scratch;
    bz_paddle_op *op = BZ_NEW(scratch, bz_paddle_op, 1);
    *op = (bz_paddle_op){from->type, from->type};
    for (size_t i = 0; i < from->n_inputs + from->n_outputs; i++) {
        const bool is_input = i < from->n_inputs;
        const BzPaddle__Slot *slot = is_input ? from->inputs[i] : from->outputs[i - from->n_inputs];
        bz_paddle_slots *slots = is_input ? &op->inputs : &op->outputs;
        BZ_PUSH(scratch, *slots, read_slot(r, slot->name, slot->variables, slot->n_variables));
        if (!is_input && slot->n_variables &&
            (op->name == op->type || strstr(usual, bz_format(scratch, " %s ", slot->name))))
            op->name = slot->variables[0];
    }
    for (size_t i = 0; i < from->n_attributes; i++) read_attribute(r, from->attributes[i], op);
    return op;
}

/* An array starts empty in the block that declares it. */
static void create_array(reader *r, const BzPaddle__Variable *declared, bz_paddle_block *out) {
    const bz_paddle_slot slot = read_slot(r, "Out", &declared->name, 1);
    if (!slot.variables.at[0]->is_array) return;
    bz_paddle_op *op = BZ_NEW(r->c->scratch, bz_paddle_op, 1);
    *op = (bz_paddle_op){declared->name, "create_array"};
    BZ_PUSH(r->c->scratch, op->outputs, slot);
    BZ_PUSH(r->c->scratch, *out, op);
}

static bz_paddle_block read_block(reader *r, int index) {
    bz_paddle_block block = {0};
    bz_compose_check(r->c, r->depth <= BZ_MAX_NESTING, BZ_UNSUPPORTED, "blocks are nested more than %d deep",
                     BZ_MAX_NESTING);
    if (!bz_compose_check(r->c, index >= 0 && (size_t)index < r->program->n_blocks && !r->entered[index],
                          BZ_INVALID_MODEL, "block %d is missing, or is used twice", index))
        return block;
    r->entered[index] = true;
    r->depth++;
    const BzPaddle__Block *from = r->program->blocks[index];
    for (size_t i = 0; i < from->n_variables; i++) create_array(r, from->variables[i], &block);
    for (size_t i = 0; i < from->n_ops; i++) BZ_PUSH(r->c->scratch, block, read_op(r, from->ops[i]));
    r->depth--;
    return block;
}

void bz_paddle_read_program(bz_composer *c, const bz_source *source, bz_terms *outputs) {
    reader r = {c, bz_message_unpack(c->scratch, &bz_paddle__program__descriptor, source->model)};
    if (!r.program) {
        c->status = bz_diagnose(BZ_INVALID_MODEL, source->model, "a Paddle model");
        return;
    }
    r.entered = BZ_NEW(c->scratch, bool, r.program->n_blocks);
    for (size_t i = 0; i < r.program->n_blocks; i++)
        for (size_t k = 0; k < r.program->blocks[i]->n_variables; k++)
            read_variable(&r, r.program->blocks[i]->variables[k]);
    const bz_paddle_block main = read_block(&r, 0);
    bz_paddle_translate(c, source, r.parameters, main, outputs);
}
