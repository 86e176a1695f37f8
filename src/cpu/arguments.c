/* Turning a kernel's argument struct into a launch's words. */
#include "cpu/emit.h"

#include <string.h>

/* A stand-in has this in its high half, as a symbolic dim has BZ_DIM_TAG, and its word's number in the low half. */
#define STAND_IN_TAG (BZ_DIM_TAG + 1)

static int64_t stand_in(bz_cpu_emitter *e, bz_word word) {
    BZ_PUSH(e->p->arena, e->pending, word);
    return STAND_IN_TAG << 32 | (e->pending.count - 1);
}

static void *pointer_stand_in(bz_cpu_emitter *e, bz_word word) {
    int64_t bits = stand_in(e, word);
    void *pointer;
    _Static_assert(sizeof pointer == sizeof bits, "a pointer is one word");
    memcpy(&pointer, &bits, sizeof pointer);
    return pointer;
}

bz_place bz_cpu_local_place(bz_dims *dims, const bz_shape *shape) {
    bz_place place = {BZ_CPU_LOCAL, BZ_F32, *shape};
    for (int i = 0; i < shape->rank; i++)
        place.strides[i] = bz_dim_product(dims, shape->dims + i + 1, shape->rank - i - 1);
    return place;
}

void *bz_cpu_reads(bz_cpu_emitter *e, const bz_place *place) {
    return place->buffer == BZ_CPU_LOCAL ? NULL : pointer_stand_in(e, bz_word_read(e->p, place));
}

void *bz_cpu_writes(bz_cpu_emitter *e, const bz_place *place) {
    return place->buffer == BZ_CPU_LOCAL ? NULL : pointer_stand_in(e, bz_word_write(e->p, place));
}

bz_cpu_fault bz_cpu_fault_of(bz_cpu_emitter *e) {
    uint32_t *word = pointer_stand_in(e, bz_word_fault());
    return (bz_cpu_fault){word, stand_in(e, (bz_word){BZ_WORD_STEP})};
}

bz_cpu_tensor bz_cpu_tensor_at(void *address, const bz_place *place) {
    bz_cpu_tensor tensor = {address, bz_type_size(place->type)};
    memcpy(tensor.strides, place->strides, (size_t)place->shape.rank * sizeof(bz_dim));
    return tensor;
}

bz_cpu_shape bz_cpu_shape_of(const bz_shape *shape) {
    bz_cpu_shape result = {shape->rank};
    memcpy(result.dims, shape->dims, (size_t)shape->rank * sizeof(bz_dim));
    return result;
}

void bz_cpu_append(bz_cpu_emitter *e, const void *arguments, size_t size) {
    bz_words *words = &e->step.launches.at[e->step.launches.count - 1].words;
    for (size_t at = 0; at < size; at += sizeof(int64_t)) {
        int64_t field;
        memcpy(&field, (const char *)arguments + at, sizeof field);
        bool pending = field >> 32 == STAND_IN_TAG && (uint32_t)field < (uint32_t)e->pending.count;
        BZ_PUSH(e->p->arena, *words, pending ? e->pending.at[(uint32_t)field] : bz_word_dim(field));
    }
}

void bz_cpu_point_at_end(bz_launch *launch, size_t field) {
    launch->words.at[field / sizeof(int64_t)] = bz_word_dim(launch->words.count * (int64_t)sizeof(int64_t));
}

void bz_cpu_launch(bz_cpu_emitter *e, const char *kernel, const void *arguments, size_t size) {
    BZ_PUSH(e->p->arena, e->step.launches, (bz_launch){bz_add_kernel(e->p, kernel, strlen(kernel))});
    bz_cpu_append(e, arguments, size);
}
