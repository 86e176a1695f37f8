/* Planning for the CPU: the answers to the planner, and what tactics build their steps with. */
#ifndef BZ_CPU_EMIT_H
#define BZ_CPU_EMIT_H

#include "cpu/launch.h"
#include "graph/build.h"
#include "plan/planner.h"

/* The planning half of bz_cpu_backend. */
bz_status bz_cpu_prepare(bz_planner *p);
bool bz_cpu_is_light(const bz_planner *p, bz_value node);
bz_operand_need bz_cpu_operand(const bz_planner *p, bz_value node, int operand);
bz_result_form bz_cpu_result(const bz_planner *p, bz_value anchor);
bz_status bz_cpu_emit(bz_planner *p);

/* The step that is being made for a group. */
typedef struct {
    bz_planner *p;
    bz_dims *dims;
    const bz_cpu_isa *isa;
    const bz_group *group;
    bz_value anchor;
    bz_step step;
    bz_words pending; /* what the stand-ins stand for */
} bz_cpu_emitter;

/* Stand-ins for a launch's pointers: they become addresses when it is bound. */
void *bz_cpu_reads(bz_cpu_emitter *e, const bz_place *place);
void *bz_cpu_writes(bz_cpu_emitter *e, const bz_place *place);
bz_cpu_fault bz_cpu_fault_of(bz_cpu_emitter *e);
bz_cpu_tensor bz_cpu_tensor_at(void *address, const bz_place *place);
bz_cpu_shape bz_cpu_shape_of(const bz_shape *shape);
/* Starts a launch with these arguments, and adds more to the latest one. */
void bz_cpu_launch(bz_cpu_emitter *e, const char *kernel, const void *arguments, size_t size);
void bz_cpu_append(bz_cpu_emitter *e, const void *arguments, size_t size);

/* The place of one of the anchor's operands, constant or not, in the form that its tactic asked for. */
bz_place bz_cpu_operand_place(bz_cpu_emitter *e, int operand);
/* The place of a value that the group reads, or false if it computes the value. */
bool bz_cpu_find_place(bz_cpu_emitter *e, bz_value v, bz_place *out);

/* Adds to the latest launch the bz_cpu_map that computes the group's result into its place. `known`, unless NULL, is a
 * node of the expression that has been computed already, and lies at `place`. */
void bz_cpu_append_map(bz_cpu_emitter *e, bz_value known, const bz_place *place);
void bz_cpu_launch_copy(bz_cpu_emitter *e, const bz_place *to, const bz_place *from);

/* Tactics, each of which adds launches to the step. */
void bz_cpu_emit_gather(bz_cpu_emitter *e);
void bz_cpu_emit_pad(bz_cpu_emitter *e);

#endif
