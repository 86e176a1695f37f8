/* What a back end provides: how to plan for its devices, and how to run a plan on one. */
#ifndef BZ_PLAN_BACKEND_H
#define BZ_PLAN_BACKEND_H

#include "plan/plan.h"

typedef struct bz_backend bz_backend;
typedef struct bz_planner bz_planner;
/* Each back end completes these in its own way. */
typedef struct bz_program bz_program; /* a plan loaded on a device; shared between threads */
typedef struct bz_bound bz_bound;     /* steps of a program with their words known; one thread's */

/* The first member of a back end's own device type. */
typedef struct {
    const bz_backend *backend;
    const char *name;       /* for people: "NVIDIA H100 80GB HBM3" */
    const char *target;     /* a plan runs where this is the same: "sm_90", "avx2" */
    bool present;           /* false if it only stands for a target to build for */
    bz_allocator allocator; /* the caller's, which the CPU ignores */
} bz_device;

typedef struct {
    int index;
    const char *arch; /* if not NULL, the target; a device is used only if it is of that kind */
    int threads;      /* of the CPU; 0 for all that the process may use */
} bz_device_request;

typedef struct {
    bz_precision precision;
    int64_t workspace; /* the most scratch bytes that one tactic may take */
    int effort;        /* 0 trusts the cost model; 1 to 3 time more and more tactics; 2 is usual */
    const bz_monitor *monitor;
    const bz_plan *earlier; /* if not NULL, of the same layers: its tactics are taken again, and nothing is timed */
    const bool *wide;       /* if not NULL, by layer: it is held at FP32 */
    bool shows_operands;    /* whatever a product reads is to be whole in memory at some time, for calibration */
} bz_plan_options;

/* How the planner may hand an operand to the node that reads it. */
typedef enum {
    BZ_OPERAND_INLINE,  /* as an expression, which the reader computes as it goes */
    BZ_OPERAND_STRIDED, /* in memory, with any strides */
    BZ_OPERAND_ROWS,    /* in memory, with its last axis contiguous and the other strides and the start aligned */
    BZ_OPERAND_MATRIX,  /* like ROWS, but the axis before the last may be the contiguous one instead */
    BZ_OPERAND_DENSE,   /* in memory, row-major without gaps */
} bz_operand_form;

typedef struct {
    bz_operand_form form;
    bz_type type; /* if not none, what an f32 operand is to be stored as: the planner's narrow type, or its levels */
} bz_operand_need;

/* How a group can deliver the result of its anchor. */
typedef enum {
    BZ_RESULT_DENSE,   /* as it is, row-major without gaps */
    BZ_RESULT_ROWS,    /* through fused maps, to memory whose last axis is contiguous */
    BZ_RESULT_STRIDED, /* through fused maps, to memory with any strides */
} bz_result_form;

/* The most that a device can do in a second; 0 where that is unknown. */
typedef struct {
    double bytes;
    double single_flops, half_flops; /* the latter on tensor cores */
} bz_limits;

typedef enum { BZ_TO_DEVICE, BZ_TO_HOST, BZ_ON_DEVICE } bz_copy_kind;

struct bz_backend {
    const char *name; /* "cpu", "cuda" */
    bz_status (*open)(const bz_device_request *request, bz_device **out);
    void (*close)(bz_device *device);

    /* Planning; all under bz_protect(). */
    int row_alignment;  /* in bytes; see BZ_OPERAND_ROWS */
    bool concurrent;    /* independent steps may run at once */
    bool views_inline;  /* an expression may hold views of what it computes, and be written with any strides */
    bool stores_levels; /* expressions read and write 8-bit places as f32, so a value with levels may lie in one */
    bool stores_e4m3;   /* that goes for E4M3 too */
    /* Rewrites the graph for the target, and sets the planner's narrow type. */
    bz_status (*prepare)(bz_planner *p);
    /* Whether the node can be part of an expression: computed an element at a time inside whatever group reads it.
     * Views always are, and are not asked about. Any other node is the anchor of a group. */
    bool (*is_light)(const bz_planner *p, bz_value node);
    /* Asked of anchors and light nodes. For the latter only INLINE and STRIDED make sense. */
    bz_operand_need (*operand)(const bz_planner *p, bz_value node, int operand);
    bz_result_form (*result)(const bz_planner *p, bz_value anchor);
    /* Picks tactics for the planner's groups and adds their steps, in the groups' order. */
    bz_status (*emit)(bz_planner *p);

    /* Running; none of these needs bz_protect(). A stream is the back end's own handle; the CPU ignores it. */
    bz_status (*allocate)(bz_device *device, int64_t bytes, void **out); /* aligned as an arena buffer */
    void (*release)(bz_device *device, void *memory);
    /* A zeroed fault word that launches and the host both reach at this address. */
    bz_status (*allocate_fault)(bz_device *device, uint32_t **out);
    void (*release_fault)(bz_device *device, uint32_t *word);
    bz_status (*create_stream)(bz_device *device, void **out);
    void (*destroy_stream)(bz_device *device, void *stream);
    bz_status (*copy)(bz_device *device, void *stream, bz_copy_kind kind, void *to, const void *from, int64_t bytes);
    bz_status (*synchronise)(bz_device *device, void *stream);
    /* A marker, NULL at first, stands for the work that a stream holds now, and may outlive the stream. Awaiting it
     * makes it NULL again. Memory and programs are released only after their work. NULL where no work is deferred. */
    void (*mark)(bz_device *device, void *stream, void **marker);
    void (*await)(bz_device *device, void **marker);
    /* Calls other people's code with the device current; NULL where that means nothing. */
    bz_status (*inside)(bz_device *device, bz_status (*work)(void *argument), void *argument);
    /* The plan outlives the program. *constants is where the device has the plan's constants. */
    bz_status (*load)(bz_device *device, const bz_plan *plan, bz_program **out, void **constants);
    void (*unload)(bz_program *program);
    /* Binds `count` steps from `first`. `words` holds the values of their launches' words, one after another, and is
     * borrowed for this call. Earlier steps count as ended. */
    bz_status (*bind)(bz_program *program, int first, int count, const int64_t *words, bz_bound **out);
    void (*unbind)(bz_bound *bound); /* its last run may still be under way */
    bz_status (*enqueue)(bz_bound *bound, void *stream);
    /* Calls `run` `count` times back to back, and gives the device time of each in microseconds. */
    bz_status (*time)(bz_device *device, void *stream, bz_status (*run)(void *argument), void *argument, int count,
                      double *us);
    /* Runs the steps `runs` times and gives each one's median share of the run in microseconds. */
    bz_status (*profile)(bz_bound *bound, void *stream, int runs, double *us);
    bz_limits (*limits)(bz_device *device);
};

/* Plans an optimised graph, which it may rewrite further. The plan lives in `arena` and borrows nothing from the graph.
 * Call under bz_protect(). */
bz_status bz_plan_build(bz_arena *arena, bz_graph *g, bz_device *device, const bz_plan_options *options, bz_plan **out);

#endif
