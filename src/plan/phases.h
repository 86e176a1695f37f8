/* The planner's phases, in order, and what they note for each other. */
#ifndef BZ_PLAN_PHASES_H
#define BZ_PLAN_PHASES_H

#include "plan/planner.h"

typedef struct {
    bz_values users; /* an entry for each operand slot that reads it */
    int outputs;     /* how many graph outputs it is */
    bool is_anchor;
    bool assembled;  /* a concat whose parts are written straight into it */
    bool stored;     /* it has a place of its own */
    bz_value anchor; /* for an anchor and the maps of its epilogue */
    bz_type kept_as; /* the narrow type or its levels, if it is not stored in its own type */
    bool wants_rows; /* a reader needs aligned rows of it */
    bool placed;
    bz_place home;
    BZ_LIST(bz_place) copies; /* its other places, in outputs and concats */
    bz_place *operands;       /* an anchor's */
} bz_note;

typedef struct {
    bz_status (*fill)(const void *argument, void *out);
    const void *argument;
} bz_filler;

struct bz_planner_private {
    const bz_backend *backend;
    bz_values order; /* the live nodes, operands first; constants are not entered */
    bz_note *notes;  /* by node id */
    int note_count;
    int first_buffer;           /* of the block */
    bz_table labels;            /* by node id: the numbers of those that it may hold, as bz_ints */
    BZ_LIST(bz_filler) fillers; /* by a constant buffer's `index` */
    bz_table constants, kernels;
    bz_plan_tensors tensors; /* not yet with their steps */
};

enum { BZ_FAULT_BUFFER = 0 };

static inline bz_note *bz_note_of(const bz_planner *p, bz_value v) { return &p->private_state->notes[v->id]; }
static inline bool bz_is_source(bz_value v) { return v->constant || v->op == BZ_OP_INPUT; }
/* What `user` asks of an operand; views and assembled concats are answered for the back end. */
bz_operand_need bz_operand_need_of(const bz_planner *p, bz_value user, int operand);
int bz_add_buffer(bz_planner *p, bz_buffer_kind kind, int64_t index, bz_dim bytes);
/* Fills in the group's origin, flops and bytes. */
void bz_account_for(bz_planner *p, bz_group *group);
/* For each buffer, the last of p->steps that writes it or a part of it; or -1. */
int *bz_last_writers(bz_planner *p);

/* A row-major place whose rows start at multiples of `row_bytes`; *bytes is its size. It has no buffer yet. */
bz_place bz_place_rows(bz_dims *dims, bz_type type, const bz_shape *shape, int row_bytes, bz_dim *bytes);
/* The place of a view given its operand's, and the reverse, which only PERMUTE and RESHAPE have. */
bool bz_place_view(bz_dims *dims, bz_value view, bz_place *place);
bool bz_place_unview(bz_dims *dims, bz_value view, bz_place *place);

/* Refuses a run of views too long to follow. A view cannot be stored to break it. */
bz_status bz_plan_check_views(bz_planner *p);
void bz_plan_group(bz_planner *p);   /* which values are stored, and each anchor's epilogue */
void bz_plan_narrow(bz_planner *p);  /* which of them are stored in fewer bits */
void bz_plan_lay_out(bz_planner *p); /* their places, and p->groups */
void bz_plan_locate(bz_planner *p);  /* which of the model's tensors those places hold */
void bz_plan_order(bz_planner *p);   /* after the back end's emit: each step's `after` */
/* Each arena buffer's `below`; returns those that steps use, lowest first. */
bz_ints bz_plan_allocate(bz_planner *p);
/* All of the above, for the graph's outputs; and for each block of a graph with control flow. */
bz_status bz_plan_steps(bz_planner *p, bz_ints *arena_order);
bz_status bz_plan_blocks(bz_planner *p, bz_ints *arena_order);
bz_status bz_plan_finish(bz_planner *p, bz_ints arena_order, bz_arena *arena, bz_plan *out);

#endif
