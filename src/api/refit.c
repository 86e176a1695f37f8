/* New weights in an engine. */
#include "api/edit.h"
#include "braze/runtime.h"
#include "engine/file.h"
#include "network/copy.h"

typedef struct {
    bz_engine *engine;
    bz_network *other;
    const bz_tensor *weights;
    int count;
    bz_network *network; /* with the new weights */
} refit;

static bz_status list_weights(void *argument) {
    refit *r = argument;
    BZ_TRY(bz_engine_need_network(r->engine));
    bz_network *network = r->engine->network;
    r->count = network->main.weights.count;
    if (!r->engine->weights) {
        bz_tensor *weights = BZ_NEW(&network->arena, bz_tensor, r->count);
        for (int i = 0; i < r->count; i++)
            weights[i] = (bz_tensor){network->main.weights.at[i].name, network->main.weights.at[i].array};
        r->engine->weights = weights;
    }
    r->weights = r->engine->weights;
    return BZ_OK;
}

bz_status bz_engine_weights(bz_engine *engine, const bz_tensor **out, int *count) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(engine && count);
    refit r = {engine};
    pthread_mutex_lock(&engine->lock);
    const bz_status status = bz_protect(list_weights, &r);
    pthread_mutex_unlock(&engine->lock);
    *out = r.weights, *count = status ? 0 : r.count;
    return status;
}

/* The network's weight of that name, if the array could take its place. */
static bz_status find_weight(bz_network *network, const char *name, const bz_array *given, bz_array **out) {
    const bz_named *tensor = bz_named_find(network, name);
    if (!tensor || tensor->source != BZ_FROM_WEIGHT)
        return bz_error(BZ_INVALID_ARGUMENT, "the engine has no weight '%s'", name);
    BZ_TRY(bz_check_weight(name, given));
    const bz_array *own = *out = &network->main.weights.at[tensor->index].array;
    if (own->type == given->type && bz_same_shape(&own->shape, &given->shape)) return BZ_OK;
    return bz_error(BZ_INVALID_ARGUMENT, "weight '%s' is %s %s in the engine, not %s %s", name, bz_type_name(own->type),
                    bz_shape_format(&own->shape).chars, bz_type_name(given->type),
                    bz_shape_format(&given->shape).chars);
}

/* The copy owns all its weights, so that refits do not pile up on each other. */
static bz_status replace_weights(refit *r) {
    BZ_TRY(bz_network_copy(r->engine->network, false, &r->network));
    BZ_TRY(bz_editor_open(r->network));
    for (const bz_tensor *weight = r->weights; weight < r->weights + r->count; weight++) {
        bz_array *own = NULL;
        BZ_REQUIRE(weight->name != NULL);
        BZ_TRY(find_weight(r->network, weight->name, &weight->array, &own));
        if (bz_array_bytes(own)) memcpy(own->data, weight->array.data, (size_t)bz_array_bytes(own));
    }
    return BZ_OK;
}

static bool same_ports(const bz_ports *a, const bz_ports *b) {
    bool same = a->count == b->count;
    for (int i = 0; same && i < a->count; i++)
        same = !strcmp(a->at[i].name, b->at[i].name) &&
               (!a->at[i].type || !b->at[i].type || a->at[i].type == b->at[i].type);
    return same;
}

static bz_status adopt_network(refit *r) {
    bz_network *own = r->engine->network;
    const bz_network *other = r->other;
    if (!same_ports(&own->main.inputs, &other->main.inputs) || !same_ports(&own->main.outputs, &other->main.outputs))
        return bz_error(BZ_INVALID_ARGUMENT, "the network's inputs or outputs are not the engine's");
    if (own->layers.count != other->layers.count || own->main.weights.count != other->main.weights.count)
        return bz_error(BZ_INVALID_ARGUMENT, "the network has %d layers and %d weights, but the engine %d and %d",
                        other->layers.count, other->main.weights.count, own->layers.count, own->main.weights.count);
    BZ_TRY(bz_network_copy(r->other, true, &r->network));
    for (int i = 0; i < own->layers.count; i++) {
        const bz_layer *layer = r->network->layers.at[i];
        if (strcmp(layer->type, own->layers.at[i]->type) != 0)
            return bz_error(BZ_INVALID_ARGUMENT, "layer '%s' is a %s, but the engine has a %s there", layer->name,
                            layer->type, own->layers.at[i]->type);
    }
    BZ_TRY(bz_editor_open(own));
    for (int i = 0; i < other->main.weights.count; i++)
        BZ_TRY(find_weight(own, other->main.weights.at[i].name, &other->main.weights.at[i].array, &(bz_array *){NULL}));
    return BZ_OK;
}

static bz_status make_network(void *argument) {
    refit *r = argument;
    BZ_TRY(bz_engine_need_network(r->engine));
    return r->other ? adopt_network(r) : replace_weights(r);
}

static bz_status apply(refit r) {
    if (!r.engine->device) return bz_error(BZ_INVALID_ARGUMENT, "an engine that is only inspected cannot be refitted");
    pthread_mutex_lock(&r.engine->lock);
    bz_status status = bz_protect(make_network, &r);
    if (!status) status = bz_engine_replan(r.engine, r.network);
    pthread_mutex_unlock(&r.engine->lock);
    if (status) bz_network_release(r.network);
    return status;
}

bz_status bz_engine_refit(bz_engine *engine, const bz_tensor *weights, int count) {
    BZ_REQUIRE(engine && weights && count >= 0);
    return apply((refit){engine, NULL, weights, count});
}

bz_status bz_engine_refit_from(bz_engine *engine, bz_network *network) {
    BZ_REQUIRE(engine && network);
    return apply((refit){engine, network});
}
