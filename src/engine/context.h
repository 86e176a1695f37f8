/* A Context: one execution state. None of these functions needs bz_protect(). */
#ifndef BZ_ENGINE_CONTEXT_H
#define BZ_ENGINE_CONTEXT_H

#include "engine/engine.h"

enum { BZ_MAX_SETUPS = 128, BZ_MAX_BINDINGS = 8 };

/* Device memory that grows, and then loses its contents. */
typedef struct {
    void *memory;
    int64_t capacity;
    bool lent; /* by the caller, so it does not grow */
} bz_block;

/* What a context keeps for an input or output. */
typedef struct {
    int64_t capacity; /* of an output that the caller has bound */
    bz_block own;     /* used if the caller gives no address, or one that launches cannot take */
    bz_arena host_arena;
    bz_block host; /* a copy on the host, in `host_arena` */
} bz_slot;

/* A setup's steps, bound to one set of addresses. */
typedef struct {
    void **addresses; /* as bz_context.addresses */
    bz_bound *bound;  /* NULL if the binding is unused */
} bz_binding;

/* What follows from one set of input shapes. */
typedef struct bz_setup {
    bz_arena arena; /* holds the setup itself */
    struct bz_setup *next;
    bz_variant *variant;
    bz_array *tensors; /* the types and shapes of the inputs, then of the outputs */
    int64_t *values;   /* of the plan's program */
    int64_t *offsets, arena_bytes;
    bz_binding bindings[BZ_MAX_BINDINGS]; /* most recently used first */
    void **buffers;                       /* the address of each */
    /* For a plan with a script. */
    struct bz_block_binding *blocks; /* by statement */
    int64_t *observed, *hints;       /* what the run has set: by instruction, and by the script's symbol */
    int64_t *words;                  /* room for any block's */
    struct bz_call_site *sites;      /* by call; NULL until one is made */
} bz_setup;

struct bz_context {
    bz_arena arena; /* holds the context itself */
    bz_engine *engine;
    bz_device *device;
    const bz_backend *backend;
    void *stream, *own_stream;
    void *marker; /* of the latest work on another stream than its own */
    bool has_stream;
    int refits; /* of the engine, when the setups were made */
    uint32_t *fault;
    void *poison;       /* on the device, if blocks are guarded */
    bz_block workspace; /* the plans' arena */

    /* Each of these has the inputs, then the outputs. */
    int tensor_count;
    bz_array *tensors; /* as the caller has bound them: rank -1 for an input that has no shape yet */
    bz_slot *slots;
    void **addresses; /* what launches are given; then one more, the workspace */

    bz_setup *setups; /* most recently used first */
    bz_setup *ran;    /* that of the latest run, or NULL; it stays among them */

    struct {
        bz_status (*after_step)(void *argument, const bz_setup *setup, int step); /* if set, steps run one by one */
        void *argument;
    } watch;

    /* For scripts. */
    BZ_LIST(bz_block) variables;
    int64_t reading; /* where a READ lands */
    atomic_bool cancelled;
    bz_poll *poll;
    void *poll_user;
    bool has_drawn; /* this run, detours and all, has its number */
    uint64_t run_number;
    bz_detour detour;
    bz_arena plugin_arena;
    bz_table instances; /* of plugins, in that arena */
    bz_block plugin_workspace;
    struct {
        int runs;
        double *us; /* if not NULL, blocks add their steps' times */
    } profile;
};

/* blocks.c */
/* Follows each call that leaves work on `stream`, so that settling can wait for that work and no other. */
void bz_context_mark(bz_context *c, void *stream);
void bz_context_settle(bz_context *c);
/* Before a block moves, this waits for `stream`, on which it may be in use. */
bz_status bz_block_reserve(bz_context *c, bz_block *block, int64_t bytes, void *stream);
/* Releasing settles the context first. For several blocks, settle once and free each. */
void bz_block_release(bz_context *c, bz_block *block);
void bz_block_free(bz_context *c, bz_block *block);
/* The capacity that a block takes on to hold `bytes`. */
int64_t bz_block_grown(const bz_block *block, int64_t bytes);
/* These three do nothing without $BRAZE_POISON. The check needs the context's runs to have ended. */
bz_status bz_guards_open(bz_context *c);
bz_status bz_guards_check(bz_context *c);
bz_status bz_block_poison(bz_context *c, const bz_block *block, void *stream);

/* context.c. The caller releases *out even after a failure. */
bz_status bz_context_open(bz_engine *e, bool with_memory, bz_context **out);
void bz_context_release(bz_context *c);
/* The elements at a device address, on the host once `stream` gets there. They last until the slot's next fetch. */
bz_status bz_context_fetch(bz_context *c, int tensor, const bz_array *array, void *stream, void **host);
/* Puts the setup for the bound inputs first in c->setups. Inputs whose values matter are read in `stream`'s order. */
bz_status bz_context_prepare(bz_context *c, void *stream);

/* Gives the setup's outputs their shapes; -1 for a size that is the result of an instruction that is `late`. */
bz_status bz_setup_shape_outputs(const bz_context *c, bz_setup *setup, const bool *late);

/* script.c. Preparing needs bz_protect(), and returns for each instruction whether it depends on the run. */
const bool *bz_script_prepare(bz_context *c, bz_setup *setup);
void bz_script_forget(bz_context *c, bz_setup *setup);
/* Runs the first setup's script. Unless it is *done, it has added to c->detour, and another variant must start over. */
bz_status bz_script_run(bz_context *c, void *stream, bool *done);

/* calls.c. The setup's values must be current. */
bz_status bz_call_run(bz_context *c, bz_setup *setup, int number, void *stream);
void bz_calls_release(bz_context *c); /* of a context that has settled */

/* execute.c */
/* Gives the inputs, or the outputs, their addresses. */
bz_status bz_execute_place(bz_context *c, const bz_setup *setup, bool inputs, void *stream);
/* Evaluates the words of `count` steps from `first`, and returns how many there are. */
int bz_execute_words(const bz_context *c, const bz_setup *setup, int first, int count, int64_t *words);
void *bz_buffer_address(const bz_context *c, const bz_setup *setup, int number);
/* Enqueues `count` steps from `first`, and calls c->watch after each. */
bz_status bz_execute_watched(bz_context *c, const bz_setup *setup, int first, int count, void *stream);
bz_status bz_execute(bz_context *c, void *stream);
/* Turns a set fault word into an error, and clears it. */
bz_status bz_execute_status(bz_context *c);
/* Runs once, then gives each of c->ran's steps its median time over `runs` more. */
bz_status bz_execute_profile(bz_context *c, bz_arena *arena, int runs, double **us);
void bz_execute_forget(bz_context *c, bz_setup *setup);

#endif
