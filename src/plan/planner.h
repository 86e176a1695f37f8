/* The planner as a back end sees it: groups to find tactics for, and the places of their values.
 *
 * A group computes one value into one place. Its expression reaches from that value down to values that are in memory
 * (bz_is_stored). At most one node of it, the anchor, is not light; from the anchor to the result there are only maps,
 * its epilogue. Dims here are the graph's. */
#ifndef BZ_PLAN_PLANNER_H
#define BZ_PLAN_PLANNER_H

#include "plan/backend.h"

typedef struct {
    bz_value result;
    bz_value anchor;     /* or NULL */
    bool copies;         /* `result` is in memory elsewhere, and the group only moves it */
    bz_value recomputed; /* a stored value that the group computes again, so as not to wait for it; or NULL */
    bz_place to;
    /* For each operand of the anchor that is not INLINE and not constant, a place in the form asked for. A tactic lays
     * constants out as it likes, by building views of them and asking for their place. */
    bz_place *operands;
    int readers; /* how many operand slots and graph outputs read `result` */
    bz_origin origin;
    bz_dim flops, bytes; /* the least work that it takes */
} bz_group;

struct bz_planner {
    bz_graph *g;
    bz_arena *arena;  /* the graph's */
    bz_arena *tables; /* see BZ_TABLE() */
    bz_device *device;
    bz_plan_options options;
    bz_type narrow;           /* what operands that ask for it are stored as, or BZ_NO_TYPE */
    BZ_LIST(bz_group) groups; /* each after those it reads */
    /* Growing; buffers and kernels that no step uses are dropped at the end. */
    BZ_LIST(bz_buffer) buffers;
    BZ_LIST(bz_bytes) kernels, sources; /* alike, until a back end replaces a kernel's source by what it compiles to */
    bz_steps steps;
    void *backend_state; /* the back end's own, while it emits */
    struct bz_planner_private *private_state;
};

/* An entry for each node or buffer, until the next block is planned. A block pays only for those that it uses. */
#define BZ_TABLE(p, type, count) ((type *)bz_arena_sparse((p)->tables, (size_t)(count), sizeof(type)))

/* Whether the node comes from a layer that is held at FP32, whatever the precision. */
bool bz_is_wide(const bz_planner *p, bz_value v);
/* Whether the group reads `v` from memory, instead of computing it. Constants are read, except views of constants,
 * which the planner leaves as views where that stores less. */
bool bz_is_stored(const bz_planner *p, const bz_group *group, bz_value v);
/* The nodes that a group computes. */
bz_values bz_members_of(bz_planner *p, const bz_group *group);
/* The place of a stored value or a constant, or of views of one where strides can express them; else false. An operand
 * of a light node that is not INLINE always has one. */
bool bz_find_place(bz_planner *p, const bz_group *group, bz_value v, bz_place *out);
/* A constant expression, folded and stored dense. Asking again for the same node gives the same buffer. */
bz_place bz_constant_place(bz_planner *p, bz_value v);
/* A constant buffer that `fill` writes, once, if a step uses it. It may run on any thread, without bz_protect(). */
int bz_constant_buffer(bz_planner *p, int64_t bytes, bz_status (*fill)(const void *argument, void *out),
                       const void *argument);
/* Writes a constant buffer's bytes to `out`. */
bz_status bz_fill_constant(const bz_planner *p, int buffer, void *out);
/* A new arena buffer, and one holding a dense tensor. */
int bz_scratch_buffer(bz_planner *p, bz_dim bytes);
bz_place bz_scratch_place(bz_planner *p, bz_type type, const bz_shape *shape);
/* The buffer that has the bytes: a part's outermost whole, else `buffer` itself. */
int bz_whole_buffer(const bz_planner *p, int buffer);

/* The same elements in another shape, if strides can express that. */
bool bz_place_reshape(bz_dims *dims, const bz_place *place, const bz_shape *shape, bz_place *out);
bool bz_place_is_dense(bz_dims *dims, const bz_place *place);
/* Whether `axis` is contiguous, and the offset and other strides are multiples of `bytes`. */
bool bz_place_has_rows(bz_dims *dims, const bz_place *place, int axis, int bytes);

bz_word bz_word_dim(bz_dim value);
bz_word bz_word_real(double value);
bz_word bz_word_read(bz_planner *p, const bz_place *place); /* the address of its first element */
bz_word bz_word_write(bz_planner *p, const bz_place *place);
bz_word bz_word_fault(void); /* the fault word's address */

/* The number of the kernel with these bytes, which are copied if they are new. */
int bz_add_kernel(bz_planner *p, const void *bytes, size_t size);
/* A step for the group, without launches. A step may do the work of several groups: unite their origins. Push the
 * chosen ones to p->steps; order and lifetimes follow from the buffers that their words read and write. */
bz_step bz_step_for(bz_planner *p, const bz_group *group, const char *tactic, const char *precision);

#endif
