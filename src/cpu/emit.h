/* Planning for the CPU: the answers to the planner, and what tactics build their steps with. */
#ifndef BZ_CPU_EMIT_H
#define BZ_CPU_EMIT_H

#include "cpu/launch.h"
#include "cpu/tune.h"
#include "graph/rewrite.h"
#include "plan/planner.h"

/* The planning half of bz_cpu_backend. */
bz_status bz_cpu_prepare(bz_planner *p);
bool bz_cpu_is_light(const bz_planner *p, bz_value node);
bz_operand_need bz_cpu_operand(const bz_planner *p, bz_value node, int operand);
bz_result_form bz_cpu_result(const bz_planner *p, bz_value anchor);
bz_status bz_cpu_emit(bz_planner *p);

/* A node that combines elements, on operands that may differ from its own in type and in the size that is summed. */
bz_value bz_cpu_with_operands(bz_graph *g, bz_value node, const bz_value *in);
/* Whether all elements are known to be whole numbers that f32 holds exactly; and the rule that makes use of it. */
bool bz_cpu_holds_integers(bz_graph *g, bz_value v);
bool bz_cpu_fits_bytes(bz_graph *g, bz_value v,
                       bz_type type); /* they are f32, and the type is i8 or u8 and holds them */
bz_value bz_cpu_integers_as_floats(bz_rewriter *r, bz_value node);
/* Makes depthwise convolutions of those that have several filters for each channel. */
bz_status bz_cpu_prepare_groups(bz_graph *g);

/* The type of a value's levels if they are integers, which is how the CPU stores it; else none. */
static inline bz_type bz_cpu_levels(bz_value v) {
    return v->levels == BZ_I8 || v->levels == BZ_U8 ? v->levels : BZ_NO_TYPE;
}
/* Whether a product has levels for both operands, constant weights, and sums that fit i32. */
bool bz_cpu_multiplies_levels(bz_value product);
double bz_cpu_largest_sum(bz_value product); /* in magnitude, for any such levels */

/* The step that is being made for a group. */
typedef struct {
    bz_planner *p;
    bz_dims *dims;
    const bz_cpu_isa *isa;
    const bz_group *group;
    bz_value anchor;
    bz_step step;
    bz_words pending; /* what the stand-ins stand for */
    bz_table *packed; /* weights, for all steps */
    int way;          /* which to take, in the cost model's order, where a tactic has several */
    bool has_next;    /* it has one after that */
} bz_cpu_emitter;

/* The ways to run a group, which may be an altered copy of one of the planner's. Each is one step. */
bz_cpu_ways bz_cpu_ways_for(bz_planner *p, const bz_group *group, bz_table *packed);
/* The ways to run the planner's group number *next and any that can form a chain with it. Moves *next past them. */
bz_cpu_ways bz_cpu_next_ways(bz_planner *p, int *next, bz_table *packed);

/* The place of a local tensor; see launch.h. */
enum { BZ_CPU_LOCAL = -1 };
bz_place bz_cpu_local_place(bz_dims *dims, const bz_shape *shape);
/* Stand-ins for a launch's pointers: they become addresses when it is bound. */
void *bz_cpu_reads(bz_cpu_emitter *e, const bz_place *place);
void *bz_cpu_writes(bz_cpu_emitter *e, const bz_place *place);
bz_cpu_fault bz_cpu_fault_of(bz_cpu_emitter *e);
bz_cpu_tensor bz_cpu_tensor_at(void *address, const bz_place *place);
bz_cpu_shape bz_cpu_shape_of(const bz_shape *shape);
/* Starts a launch with these arguments, and adds more to the latest one. */
void bz_cpu_launch(bz_cpu_emitter *e, const char *kernel, const void *arguments, size_t size);
void bz_cpu_append(bz_cpu_emitter *e, const void *arguments, size_t size);

/* Sets the field at this offset of a launch's arguments to the offset of what is added to them next. */
void bz_cpu_point_at_end(bz_launch *launch, size_t field);

/* The place of one of the anchor's operands, constant or not, in the form that its tactic asked for. */
bz_place bz_cpu_operand_place(bz_cpu_emitter *e, int operand);
/* The place of a value that the group reads, or false if it computes the value. */
bool bz_cpu_find_place(bz_cpu_emitter *e, bz_value v, bz_place *out);

/* Where the anchor's own result goes: the group's place if that has this type and is `usable`, else a dense scratch. */
bz_place bz_cpu_anchor_place(bz_cpu_emitter *e, bz_type type, bool usable);
/* These compute the group's result into its place, if that remains to be done: as the bz_cpu_map that ends the latest
 * launch, or as a launch. `known`, unless NULL, is a node of the expression that lies at `place` by then. */
void bz_cpu_append_map(bz_cpu_emitter *e, bz_value known, const bz_place *place);
void bz_cpu_launch_map(bz_cpu_emitter *e, bz_value known, const bz_place *place);
void bz_cpu_launch_copy(bz_cpu_emitter *e, const bz_place *to, const bz_place *from);
void bz_cpu_append_copy(bz_cpu_emitter *e, const bz_place *to, const bz_place *from);
/* Starts a launch whose arguments end in a bz_cpu_output, which this fills in. */
typedef struct {
    const char *name;
    size_t size;   /* of its arguments */
    bool scales;   /* it applies the output's `scale` */
    bool in_place; /* it writes no element before it has read that of the addend */
} bz_cpu_producer;
void bz_cpu_launch_with_output(bz_cpu_emitter *e, const bz_cpu_producer *kernel, const void *arguments);
/* The map of the group's expression that alone reads `v`, once; or NULL. */
bz_value bz_cpu_sole_reader(bz_cpu_emitter *e, bz_value v);
/* The place as a matrix whose columns are its last axis, if its rows are evenly spaced. */
bool bz_cpu_as_matrix(bz_cpu_emitter *e, const bz_place *place, bz_place *out);

/* The anchor's windows over its first operand, which lies at `x`. Axes that it lacks are points. */
#define BZ_CPU_POINT_AXIS ((bz_cpu_axis){.in = 1, .out = 1, .size = 1, .stride = 1, .dilation = 1})
bz_cpu_windows bz_cpu_windows_of(bz_cpu_emitter *e, const bz_place *x);
/* Launches the anchor as a bz_cpu_chain. An input that is not rows of floats is copied a line at a time. */
void bz_cpu_launch_chain(bz_cpu_emitter *e, bz_fn fn, const float *weights, int64_t width);
/* The stand-in for a constant buffer that `pack` makes of a constant's folded floats. `how` is copied. */
typedef struct {
    int64_t groups, columns, depth; /* of w[groups, columns, depth] */
    int64_t taps_down, taps_across, points_down, points_across;
    const bz_cpu_isa *isa;
    int64_t packing, x_offset; /* of levels; the kernel adds the latter to those of x */
} bz_cpu_weights;
typedef bool bz_cpu_packer(const bz_cpu_weights *how, const float *w, float *out); /* false if memory ran out */
void *bz_cpu_pack(bz_cpu_emitter *e, bz_value w, bz_cpu_packer *pack, const bz_cpu_weights *how, int64_t floats);
/* Where BZ_CPU_PANELS has the first element of a column; *down is the stride to its next. */
int64_t bz_cpu_panel_offset(const bz_cpu_isa *isa, int64_t columns, int64_t depth, int64_t column, int64_t *down);

/* Whether this is a gather that a map can do as it reads: of long rows of floats, by indices that are known to be in
 * range, as a resizing has them. */
bool bz_cpu_looks_up_rows(bz_graph *g, bz_value node);
/* The place of x with the strides that a gather's result runs along; the indexed axes are left out. */
bz_place bz_cpu_gathered_place(bz_dims *dims, bz_value gather, const bz_place *x);

/* Tactics, each of which adds launches to the step. */
void bz_cpu_emit_gather(bz_cpu_emitter *e);
void bz_cpu_emit_pad(bz_cpu_emitter *e);
void bz_cpu_emit_pool(bz_cpu_emitter *e);
void bz_cpu_emit_depthwise(bz_cpu_emitter *e);
void bz_cpu_emit_conv(bz_cpu_emitter *e);
bool bz_cpu_is_depthwise(bz_value conv); /* or has groups so narrow that the same kernel runs it */
bool bz_cpu_is_stem(bz_value conv);
bool bz_cpu_is_staged(bz_value conv);        /* see bz_cpu_product; then x may have any strides */
bool bz_cpu_try_winograd(bz_cpu_emitter *e); /* false where this way is to be the direct one */
void bz_cpu_emit_matmul(bz_cpu_emitter *e);
void bz_cpu_emit_attention(bz_cpu_emitter *e);
void bz_cpu_emit_sort(bz_cpu_emitter *e);
void bz_cpu_emit_lines(bz_cpu_emitter *e);
/* The first run of a REDUCE, SOFTMAX or NORM's axes that lie next to each other, those of size 1 aside. */
int64_t bz_cpu_first_axes(bz_value node);

#endif
