/* Layers with kernels of your own. See docs/plugins.md. A plugin library needs this header, and links to nothing. */
#ifndef BRAZE_PLUGIN_H
#define BRAZE_PLUGIN_H

#include "network.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BZ_PLUGIN_INTERFACE 1

/* ---- What a plugin provides ---- */

#define BZ_PLUGIN_TEXT ((bz_type)8) /* as a field's type: `size` characters, and then a NUL */

/* A setting, which a layer gives as the attribute of that name. */
typedef struct {
    const char *name;
    bz_type type;
    int64_t size;     /* in elements; a creator declares 0 for any number */
    const void *data; /* a creator declares the default, or NULL */
} bz_plugin_field;

typedef enum {
    BZ_SIZE_ADD,
    BZ_SIZE_SUB,
    BZ_SIZE_MUL,
    BZ_SIZE_FLOOR_DIV,
    BZ_SIZE_CEIL_DIV,
    BZ_SIZE_MIN,
    BZ_SIZE_MAX,
    BZ_SIZE_EQUAL, /* 1 or 0 */
    BZ_SIZE_LESS,
} bz_size_operation;

/* Here a size is a number, or stands for one that varies. Either may be copied, or passed to `compute`. */
typedef struct bz_plugin_shapes {
    int input_count, output_count; /* as the layer has them, which the plugin must check */
    const bz_array *inputs;        /* with BZ_NO_TYPE where left out, and `data` for constants of up to 1024 elements */
    bz_array *outputs;             /* to be given their types and shapes */
    int64_t (*compute)(struct bz_plugin_shapes *shapes, bz_size_operation operation, int64_t a, int64_t b);
    bool (*is_number)(int64_t size);
} bz_plugin_shapes;

/* Tensors are dense, aligned to 256 bytes, and in the device's memory. They may be empty. */
typedef struct {
    int input_count, output_count;
    const bz_array *inputs, *outputs;
    void *workspace;
    void *stream; /* on a GPU: the CUstream or cudaStream_t to launch on. Its context is current */
} bz_plugin_call;

/* A function that returns a string returns NULL, or the cause of its failure, which is copied at once. */
typedef struct {
    int interface;                           /* BZ_PLUGIN_INTERFACE */
    const char *name, *version, *name_space; /* the last two are usually "1" and "" */
    const bz_plugin_field *fields;
    int field_count;
    void *user;

    /* Optional. `fields` are the creator's, in its order and types, with `data` NULL where there is no value; they last
     * as long as the instance. Without `create`, they are the instance. A build makes instances only for `infer`; each
     * context makes its own to run, and so an instance serves one thread at a time. */
    const char *(*create)(void *user, const bz_plugin_field *fields, void **instance);
    void (*destroy)(void *instance);

    const char *(*infer)(void *instance, bz_plugin_shapes *shapes);
    /* Optional: the scratch bytes for a call, whose `workspace` is not set yet. */
    size_t (*workspace_size)(void *instance, const bz_plugin_call *call);
    /* Either, or both. */
    const char *(*run_cpu)(void *instance, const bz_plugin_call *call);
    const char *(*run_cuda)(void *instance, const bz_plugin_call *call);

    /* Whether `create` gets values in the types and numbers that the layer has, whatever `fields` declare. */
    bool takes_any_values;
} bz_plugin_creator;

#ifdef __cplusplus
#define BZ_PLUGIN_EXPORT extern "C" BZ_API
#else
#define BZ_PLUGIN_EXPORT BZ_API
#endif

/* Given pointers to creators, makes a shared library register them, whether braze loads it or anything else does. The
 * library then stays loaded. */
#define BZ_PLUGIN_LIBRARY(...)                                                  \
    BZ_PLUGIN_EXPORT const bz_plugin_creator *const *bz_plugin_creators(void) { \
        static const bz_plugin_creator *const creators[] = {__VA_ARGS__, NULL}; \
        return creators;                                                        \
    }

/* ---- The process's registry, which any threads may use ---- */

/* `path` is a file; without a slash it is also looked for as dlopen() does. Loading a library twice does no harm. */
BZ_API bz_status bz_plugin_load(const char *path);
/* The creator is borrowed until it is unregistered and no context uses it. Another creator with the same name, version
 * and namespace is refused; a standard one is replaced. */
BZ_API bz_status bz_plugin_register(const bz_plugin_creator *creator);
BZ_API bz_status bz_plugin_unregister(const bz_plugin_creator *creator);
/* The registered creators, then the standard ones, which have no functions; NULL past the last. */
BZ_API const bz_plugin_creator *bz_plugin_at(int index);
/* NULL if there is none. A NULL version is "1", and a NULL namespace "". */
BZ_API const bz_plugin_creator *bz_plugin_find(const char *name, const char *version, const char *name_space);

/* Adds a layer that is this plugin, even if an operator has its name, and registers the creator if need be. The layer's
 * `type` and `domain` are ignored. */
BZ_API bz_status bz_network_add_plugin(bz_network *network, const bz_plugin_creator *creator,
                                       const bz_layer_info *layer, const bz_field *fields, int field_count);

#ifdef __cplusplus
}
#endif

#endif
