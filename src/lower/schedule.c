#include "lower/schedule.h"

#include <string.h>

typedef struct {
    const bz_layer *layer; /* NULL for what no layer of the body makes */
    bz_uses uses;
    enum { UNSEEN, OPEN, NEEDED, PLACED } state;
    int next; /* the use to follow next */
} vertex;

typedef struct {
    bz_arena *arena;
    bz_table *known;
    int depth;
    bz_table makers;
    vertex given;
    BZ_LIST(vertex *) stack;
    bz_schedule *out;
} scheduler;

static bz_status schedule(scheduler *s, const bz_body *body, const bz_ports *outputs);

const bz_schedule *bz_schedule_of(const bz_table *known, const bz_body *body) {
    return bz_table_find(known, &body, sizeof(void *));
}

static bz_status define(scheduler *s, const char *name, vertex *maker) {
    if (*name && bz_table_find(&s->makers, name, strlen(name)))
        return bz_error(BZ_INVALID_MODEL, "tensor '%s' is defined twice", name);
    bz_table_put(s->arena, &s->makers, name, strlen(name), maker);
    return BZ_OK;
}

/* A layer uses its inputs, and whatever its bodies capture. */
static bz_status find_uses(scheduler *s, vertex *v) {
    const bz_layer *layer = v->layer;
    for (int i = 0; i < layer->inputs.count; i++)
        if (*layer->inputs.at[i]) BZ_PUSH(s->arena, v->uses, (bz_use){layer->inputs.at[i], layer});
    for (int i = 0; i < layer->attributes.count; i++) {
        const bz_attribute *a = &layer->attributes.at[i];
        for (int k = 0; a->kind == BZ_ATTRIBUTE_BODIES && k < a->count; k++) {
            scheduler inner = {s->arena, s->known, s->depth + 1};
            BZ_TRY(schedule(&inner, &a->bodies[k], &a->bodies[k].outputs));
            for (int c = 0; c < inner.out->captures.count; c++) BZ_PUSH(s->arena, v->uses, inner.out->captures.at[c]);
        }
    }
    return BZ_OK;
}

static vertex *maker_of(scheduler *s, bz_use use) {
    vertex *maker = bz_table_find(&s->makers, use.name, strlen(use.name));
    if (maker) return maker;
    BZ_PUSH(s->arena, s->out->captures, use);
    bz_table_put(s->arena, &s->makers, use.name, strlen(use.name), &s->given);
    return &s->given;
}

/* Takes `root` and all that it depends on to the state `goal`, depth first. */
static bz_status visit(scheduler *s, vertex *root, unsigned goal) {
    for (vertex *v = root; v;) {
        if (v->state == OPEN)
            return bz_error(BZ_INVALID_MODEL, "the graph has a cycle: layer '%s' (%s) depends on its own output",
                            v->layer->name, v->layer->type);
        if (v->state < goal) {
            if (v->state == UNSEEN) BZ_TRY(find_uses(s, v));
            v->state = OPEN;
            v->next = 0;
            BZ_PUSH(s->arena, s->stack, v);
        }
        for (v = NULL; !v && s->stack.count;) {
            vertex *top = s->stack.at[s->stack.count - 1];
            if (top->next < top->uses.count) {
                v = maker_of(s, top->uses.at[top->next++]);
                continue;
            }
            top->state = goal;
            s->stack.count--;
            if (goal == PLACED) BZ_PUSH(s->arena, s->out->layers, top->layer);
        }
    }
    return BZ_OK;
}

static bz_status schedule(scheduler *s, const bz_body *body, const bz_ports *outputs) {
    if (s->depth > BZ_MAX_NESTING)
        return bz_error(BZ_UNSUPPORTED, "subgraphs are nested more than %d deep", BZ_MAX_NESTING);
    s->out = BZ_NEW(s->arena, bz_schedule, 1);
    s->given.state = PLACED;
    bz_table_put(s->arena, s->known, &body, sizeof(void *), s->out);
    for (int i = 0; i < body->inputs.count; i++) BZ_TRY(define(s, body->inputs.at[i].name, &s->given));
    for (int i = 0; i < body->weights.count; i++) BZ_TRY(define(s, body->weights.at[i].name, &s->given));
    vertex *vertices = BZ_NEW(s->arena, vertex, body->layers.count);
    for (int i = 0; i < body->layers.count; i++) {
        const bz_layer *layer = vertices[i].layer = body->layers.at[i];
        for (int k = 0; k < layer->outputs.count; k++) BZ_TRY(define(s, layer->outputs.at[k], &vertices[i]));
    }
    for (int i = 0; i < outputs->count; i++) BZ_TRY(visit(s, maker_of(s, (bz_use){outputs->at[i].name}), NEEDED));
    for (int i = 0; i < body->layers.count; i++)
        if (vertices[i].state == NEEDED) BZ_TRY(visit(s, &vertices[i], PLACED));
    return BZ_OK;
}

bz_status bz_schedule_body(bz_arena *arena, bz_table *known, const bz_body *body, const bz_ports *outputs) {
    return schedule(&(scheduler){arena, known}, body, outputs);
}
