/* An Engine: a Network, its build options, and the variants planned from them for one device.
 * Call these functions under bz_protect() unless they say otherwise. */
#ifndef BZ_ENGINE_ENGINE_H
#define BZ_ENGINE_ENGINE_H

#include "braze/precision.h"
#include "network/network.h"
#include "passes/passes.h"
#include "plan/backend.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum { BZ_VARIANTS_PER_PROFILE = 3 }; /* at most, in a build: for the tuned shapes, and for either end */
enum { BZ_MAX_LATE_VARIANTS = 16, BZ_MAX_DETOURS = 8 };

/* A plan, and what it is valid for beyond its own ports and guards. */
typedef struct {
    bz_arena arena; /* holds the variant itself */
    atomic_int sharers;
    bz_plan *plan;
    int profile;
    bz_array *pinned; /* for each input, the elements that the plan depends on; `data` is NULL if there are none */
    bz_names layers, layer_types; /* what the steps' origins stand for */
    bz_origins quantised;         /* the products that ranges made 8-bit; not saved */
    /* Set by bz_variant_load(). */
    const bz_backend *backend;
    bz_program *program;
    void *constants;
} bz_variant;
typedef BZ_LIST(bz_variant *) bz_variants;

/* The variants that one run has given up, because they assumed something else of a size that the data decides. */
typedef struct {
    int tried_count;
    bz_variant *tried[BZ_MAX_DETOURS];
    bz_dim_list observed; /* see bz_lower_observed() */
} bz_detour;

static inline bool bz_was_tried(const bz_detour *detour, const bz_variant *v) {
    for (int i = 0; i < detour->tried_count; i++)
        if (detour->tried[i] == v) return true;
    return false;
}

/* A part of an engine file. Its checksum is compared when it is first used. */
typedef struct {
    bz_bytes bytes;
    bz_hash checksum;
} bz_section;

typedef BZ_LIST(bz_tensor_info) bz_tensor_infos;

/* What calibration found, beside the ranges and pins that it leaves in the options. */
typedef struct {
    bz_hash request; /* of the options and samples that it started from */
    int sample_count;
    double error; /* over the samples */
} bz_findings;

struct bz_engine {
    bz_arena arena; /* holds the engine itself */
    atomic_int sharers;
    bz_options options;
    bz_findings findings;
    bool is_probe;     /* calibration's own: it names every tensor that may need a range */
    bz_device *device; /* NULL if the engine is only inspected */
    const char *target;
    bz_tensor_infos inputs, outputs;
    int profile_count;               /* at least 1 */
    const bz_shape_range **ranges;   /* for each profile, each input's range or NULL */
    bz_variants variants;            /* those of the build, which are the ones saved */
    bz_section model, model_weights; /* the source, if the engine was loaded */
    atomic_ullong draws;             /* the runs that have drawn random numbers */

    pthread_mutex_t lock;     /* guards the rest, and loading variants, once the engine is shared */
    bz_network *network;      /* NULL until it is needed */
    const bz_tensor *weights; /* likewise: those of the network, in its arena */
    bz_variants earlier;      /* during a refit, the variants whose tactics it repeats */
    int refits;
    int late_count;
    bz_variant *late[BZ_MAX_LATE_VARIANTS]; /* built on first sight of some inputs; most recently used first */
};

/* A hash of the library's sources. A plan is used only by the code that made it. */
extern const char bz_build_id[];

static inline const bz_shape_range *bz_engine_range(const bz_engine *e, int profile, int input) {
    return e->ranges[profile * e->inputs.count + input];
}

/* Outputs named in the options replace the model's. */
static inline int bz_outputs_wanted(const bz_engine *e, const bz_body *main) {
    return e->options.output_count ? e->options.output_count : main->outputs.count;
}

static inline bool bz_same_shape(const bz_shape *a, const bz_shape *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, (size_t)BZ_MAX(a->rank, 0) * sizeof *a->dims);
}

/* A plan holds the types that it cannot compute in as bytes; for those the declared type stands. */
static inline bz_type bz_output_type(bz_type declared, const bz_plan_port *port) {
    return port->type == BZ_U8 && bz_type_of(declared) && !bz_type_of(declared)->compute ? declared : port->type;
}

/* engine.c. The caller releases *out even after a failure. Releasing needs no bz_protect(). */
void bz_engine_create(const bz_options *options, bz_engine **out);
void bz_engine_release(bz_engine *e);
const char *bz_device_kind_name(bz_device_kind kind);
/* Opens the device that e->options ask for, and records its kind there. */
bz_status bz_engine_open_device(bz_engine *e);
bz_tensor_infos bz_describe_ports(bz_arena *arena, const bz_port *ports, int count);
/* The tensor's index, or -1. */
int bz_find_tensor(const bz_tensor_infos *tensors, const char *name);
/* The first input whose first size may vary, else 0; and the most that this size may be, or -1 without a bound. */
int bz_engine_batch_input(const bz_engine *e);
int64_t bz_engine_most_batch(const bz_engine *e);
/* The largest of the variants' bz_variant_most_bytes(); -1 if any is, or if there is no variant yet. */
int64_t bz_engine_most_bytes(bz_arena *scratch, const bz_engine *e);

/* replan.c. Takes the network, unless it fails; then nothing has changed. Needs the lock but no bz_protect(). */
bz_status bz_engine_replan(bz_engine *e, bz_network *network);

/* calls.c. Fails unless each plugin that the variant calls is loaded, and runs on the engine's kind of device. */
bz_status bz_variant_check_plugins(bz_arena *scratch, const bz_engine *e, const bz_variant *v);

/* precision.c */
/* What the options ask of the passes. Fails on a pin that matches no layer or that the precision does not allow. */
bz_status bz_engine_quantisation(bz_arena *arena, const bz_engine *e, bz_quantisation *out);
const bool *bz_wide_layers(bz_arena *arena, const bz_engine *e, const bz_quantisation *q);
/* Tells how the passes fared; fails if 8 bits were asked for and there was nothing to take ranges from. */
bz_status bz_engine_check_quantisation(const bz_engine *e, const bz_quantisation *q);
/* What can be checked of pins and ranges without a graph. For bz_with_arena(). */
bz_status bz_engine_check_unplanned(bz_arena *scratch, void *engine);
static inline bool bz_has_8_bits(bz_precision p) { return p == BZ_PRECISION_INT8 || p == BZ_PRECISION_FP8; }
/* The precision of what does not get 8 bits. */
static inline bz_precision bz_float_precision(bz_precision p) { return bz_has_8_bits(p) ? BZ_PRECISION_FP16 : p; }

/* builder.c */
/* Plans e->network for each profile, and fills in the engine's inputs and outputs. */
bz_status bz_engine_plan(bz_engine *e);
/* The layer's name, or one made from its type and index if it has none. */
const char *bz_layer_title(bz_arena *arena, const bz_layer *layer);
/* Fills in e->ranges from the options, which it checks. */
bz_status bz_engine_index_profiles(bz_engine *e);
/* Plans for these inputs, whose `data` is on the host or NULL. With `exact`, for no other shapes. *needs_run says
 * whether it failed for want of data or shapes that a run would bring. Needs no bz_protect(). */
bz_status bz_variant_build(bz_engine *e, const bz_monitor *monitor, int profile, const bz_array *inputs,
                           bz_dim_list observed, bool exact, bool *needs_run, bz_variant **out);

/* variant.c */
/* The inputs of a run. Their elements are fetched only if a variant depends on them. */
typedef struct {
    const bz_array *arrays;
    /* Gives the elements on the host, or NULL if the input has no address yet. */
    bz_status (*fetch)(void *context, int input, void **data);
    void *context;
    const bz_detour *detour;
    bz_monitor monitor; /* of a variant's build */
} bz_run_inputs;

bz_variant *bz_variant_create(void);
void bz_variant_release(bz_variant *v);
/* Puts the variant on the device, once. Call with the engine's lock held. */
bz_status bz_variant_load(bz_engine *e, bz_variant *v);
/* Evaluates the plan's program for these shapes into `values`. Shapes that no variant could take are an error. */
bz_status bz_variant_fits(const bz_variant *v, const bz_array *inputs, int64_t *values, bool *fits);
bz_status bz_variant_data_fits(const bz_variant *v, const bz_run_inputs *inputs, bool *fits);
/* The most arena bytes that the variant can need; -1 if a size has no bound, or none below INT32_MAX. */
int64_t bz_variant_most_bytes(bz_arena *scratch, const bz_variant *v);
/* Finds or builds a loaded variant for the inputs, which the caller releases. Thread-safe; needs no bz_protect(). */
bz_status bz_engine_variant(bz_engine *e, const bz_run_inputs *inputs, bz_variant **out);

#endif
