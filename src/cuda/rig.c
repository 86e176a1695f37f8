#include "cuda/rig.h"

#include "base/parallel.h"
#include "cuda/launch.h"

enum {
    MAX_SAMPLES = 1 << 15,
    SAMPLE_THREADS = 256,
    NOISE_BYTES = 1021 * BZ_BUFFER_ALIGNMENT, /* its period is a prime, so that no wrong stride finds equal data */
    STAGING_BYTES = 64 << 20,                 /* of constants on the host at once, unless one alone is larger */
};

struct bz_cuda_rig {
    bz_arena *arena;
    bz_planner *p;
    void *stream, *sampler;
    void **functions;                          /* by kernel; loaded on first use */
    void **addresses;                          /* by buffer */
    char *noise, *offsets, *samples, *scratch; /* on the device */
    bz_type result_type;
    int sample_count;
    bz_cuda_calls sampling;
};

void bz_cuda_way_launches(bz_arena *arena, const bz_cuda_way *way, bz_cuda_launches *launches) {
    for (int i = 0; i < way->count; i++)
        for (int k = 0; k < way->at[i].launches.count; k++) BZ_PUSH(arena, *launches, &way->at[i].launches.at[k]);
}

void bz_cuda_choice_launches(bz_arena *arena, const bz_cuda_choice *choice, bz_cuda_launches *launches) {
    bz_cuda_way_launches(arena, &choice->plain, launches);
    for (int i = 0; i < choice->ways.count; i++) bz_cuda_way_launches(arena, &choice->ways.at[i], launches);
}

static int64_t hint(const bz_planner *p, bz_dim d) { return bz_dim_hint(p->g->dims, d); }

/* The fault word gets device memory like any other buffer: in host memory, the faults that noise causes would slow
 * kernels down. */
static int64_t buffer_bytes(const bz_planner *p, int buffer) {
    return bz_round_up(BZ_MAX(hint(p, p->buffers.at[buffer].bytes), 1), BZ_BUFFER_ALIGNMENT);
}

static int64_t total_bytes(const bz_planner *p, const int *buffers, int count) {
    int64_t bytes = 0;
    for (int i = 0; i < count; i++) bytes += buffer_bytes(p, buffers[i]);
    return bytes;
}

typedef struct {
    bz_table seen;
    bz_ints constants, others;
} buffer_set;

static void note_buffer(bz_arena *arena, const bz_planner *p, int buffer, buffer_set *set) {
    const int whole = bz_whole_buffer(p, buffer);
    if (bz_table_find(&set->seen, &whole, sizeof whole)) return;
    bz_table_put(arena, &set->seen, &whole, sizeof whole, p);
    bz_ints *list = p->buffers.at[whole].kind == BZ_BUFFER_CONSTANT ? &set->constants : &set->others;
    BZ_PUSH(arena, *list, whole);
}

static void note_buffers(bz_arena *arena, const bz_planner *p, const bz_cuda_choice *choice, buffer_set *set) {
    bz_cuda_launches launches = {0};
    bz_cuda_choice_launches(arena, choice, &launches);
    note_buffer(arena, p, choice->result.buffer, set);
    for (int i = 0; i < launches.count; i++) {
        const bz_words words = launches.at[i]->words;
        for (int k = 0; k < words.count; k++)
            if (bz_word_is_address(words.at[k])) note_buffer(arena, p, words.at[k].buffer, set);
    }
}

static void lay_out(bz_cuda_rig *rig, bz_ints buffers, char *memory) {
    for (int i = 0; i < buffers.count; i++) {
        rig->addresses[buffers.at[i]] = memory;
        memory += buffer_bytes(rig->p, buffers.at[i]);
    }
}

static bz_status allocate(bz_cuda_rig *rig, int64_t bytes, char **out) {
    void **memory = bz_cuda_owned(rig->arena, rig->p->device, bz_cu.cuMemFree);
    BZ_TRY_IN(bz_cuda_allocate(rig->p->device, bytes, memory), "timing tactics");
    *out = *memory;
    /* A failure may leave work in flight, which must end before this is released. */
    *bz_cuda_owned(rig->arena, rig->p->device, bz_cu.cuStreamSynchronize) = rig->stream;
    return BZ_OK;
}

static bz_status copy(const bz_cuda_rig *rig, bz_copy_kind kind, void *to, const void *from, int64_t bytes) {
    BZ_TRY(bz_cuda_copy(rig->p->device, rig->stream, kind, to, from, bytes));
    return kind == BZ_ON_DEVICE ? BZ_OK : bz_cuda_synchronise(rig->p->device, rig->stream);
}

/* Constants that are neighbours on the device. */
typedef struct {
    const bz_cuda_rig *rig;
    const int *buffers;
    int count;
    char *staging;
} upload;

static bz_status fill_constant(void *argument, int index) {
    const upload *u = argument;
    const char *first = u->rig->addresses[u->buffers[0]], *own = u->rig->addresses[u->buffers[index]];
    return bz_fill_constant(u->rig->p, u->buffers[index], u->staging + (own - first));
}

static bz_status fill_and_upload(bz_arena *arena, void *argument) {
    upload *u = argument;
    const int64_t bytes = total_bytes(u->rig->p, u->buffers, u->count);
    u->staging = BZ_NEW(arena, char, bytes);
    BZ_TRY(bz_parallel(u->count, fill_constant, u, NULL, NULL));
    return copy(u->rig, BZ_TO_DEVICE, u->rig->addresses[u->buffers[0]], u->staging, bytes);
}

static bz_status upload_constants(bz_cuda_rig *rig, bz_ints constants) {
    char *memory;
    BZ_TRY(allocate(rig, total_bytes(rig->p, constants.at, constants.count), &memory));
    lay_out(rig, constants, memory);
    for (int first = 0, end = 0; first < constants.count; first = end) {
        int64_t bytes = buffer_bytes(rig->p, constants.at[end++]);
        while (end < constants.count && (bytes += buffer_bytes(rig->p, constants.at[end])) <= STAGING_BYTES) end++;
        BZ_TRY(bz_with_arena(fill_and_upload, &(upload){rig, constants.at + first, end - first}));
        BZ_TRY(bz_progress(rig->p->options.monitor, "packing weights to time tactics", end, constants.count));
    }
    return BZ_OK;
}

static uint64_t next_random(uint64_t *state) {
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return *state >> 24;
}

/* Halves of either sign whose size is in [1, 2) as f16, and in [1/128, 2) as bf16 or the top of an f32. No byte is
 * NaN as E4M3. */
static bz_status upload_noise(bz_cuda_rig *rig) {
    uint16_t *noise = BZ_NEW(rig->arena, uint16_t, NOISE_BYTES / 2);
    uint64_t state = 0;
    for (int i = 0; i < NOISE_BYTES / 2; i++) noise[i] = (uint16_t)(0x3c00 | (next_random(&state) >> 16 & 0x83f7));
    BZ_TRY(allocate(rig, NOISE_BYTES, &rig->noise));
    return copy(rig, BZ_TO_DEVICE, rig->noise, noise, NOISE_BYTES);
}

bz_status bz_cuda_rig_create(bz_arena *owner, bz_planner *p, bz_cuda_choice *const *choices, int count,
                             bz_bytes sampler, bz_cuda_rig **out) {
    bz_cuda_rig *rig = *out = BZ_NEW(owner, bz_cuda_rig, 1);
    *rig = (bz_cuda_rig){owner, p, .functions = BZ_NEW(owner, void *, p->kernels.count),
                         .addresses = BZ_NEW(owner, void *, p->buffers.count)};
    void **stream = bz_cuda_owned(owner, p->device, bz_cu.cuStreamDestroy);
    BZ_TRY(bz_cuda_create_stream(p->device, stream));
    rig->stream = *stream;
    BZ_TRY(bz_cuda_function(owner, p->device, sampler, &rig->sampler));

    buffer_set all = {0};
    int64_t largest = 0;
    for (int i = 0; i < count; i++) {
        buffer_set own = {0};
        note_buffers(owner, p, choices[i], &own);
        for (int k = 0; k < own.constants.count; k++) note_buffer(owner, p, own.constants.at[k], &all);
        const int64_t bytes = total_bytes(p, own.others.at, own.others.count);
        largest = BZ_MAX(largest, bytes);
    }
    BZ_TRY(allocate(rig, largest, &rig->scratch));
    BZ_TRY(allocate(rig, MAX_SAMPLES * sizeof(int64_t), &rig->offsets));
    BZ_TRY(allocate(rig, MAX_SAMPLES * sizeof(int64_t), &rig->samples));
    BZ_TRY(upload_noise(rig));
    return upload_constants(rig, all.constants);
}

void *bz_cuda_rig_stream(const bz_cuda_rig *rig) { return rig->stream; }

static bz_status fill_with_noise(const bz_cuda_rig *rig, int64_t bytes) {
    BZ_TRY(copy(rig, BZ_ON_DEVICE, rig->scratch, rig->noise, BZ_MIN(bytes, NOISE_BYTES)));
    for (int64_t done = NOISE_BYTES; done < bytes; done *= 2)
        BZ_TRY(copy(rig, BZ_ON_DEVICE, rig->scratch + done, rig->scratch, BZ_MIN(done, bytes - done)));
    return BZ_OK;
}

/* Ragged tiles lie at the end, so a quarter of the samples are the last elements. The others come one from each of
 * equal stretches, and so no element comes twice. */
static int64_t sampled_element(int sample, int64_t count, uint64_t *state) {
    enum { SPREAD = MAX_SAMPLES / 4 * 3 };
    if (count <= MAX_SAMPLES) return sample;
    if (sample >= SPREAD) return count - (MAX_SAMPLES - sample);
    const int64_t spread = count - (MAX_SAMPLES - SPREAD), start = sample * spread / SPREAD;
    return start + (int64_t)next_random(state) % ((sample + 1) * spread / SPREAD - start);
}

static bz_status pick_samples(bz_cuda_rig *rig, bz_arena *arena, const bz_place *result) {
    const bz_planner *p = rig->p;
    const int64_t start = hint(p, result->offset);
    int64_t sizes[BZ_MAX_RANK], strides[BZ_MAX_RANK], count = 1;
    for (int axis = 0; axis < result->shape.rank; axis++) {
        count *= sizes[axis] = hint(p, result->shape.dims[axis]);
        strides[axis] = hint(p, result->strides[axis]);
    }
    rig->result_type = result->type;
    rig->sample_count = (int)BZ_MIN(count, MAX_SAMPLES);
    int64_t *offsets = BZ_NEW(arena, int64_t, rig->sample_count);
    uint64_t state = 0;
    for (int i = 0; i < rig->sample_count; i++) {
        int64_t rest = sampled_element(i, count, &state);
        offsets[i] = start;
        for (int axis = result->shape.rank - 1; axis >= 0; rest /= sizes[axis--])
            offsets[i] += rest % sizes[axis] * strides[axis];
    }
    const struct {
        bz_cuda_geometry geometry;
        void *result, *samples, *offsets;
        int64_t count, element_bytes;
    } launch = {{{bz_ceil_div(rig->sample_count, SAMPLE_THREADS), 1, 1}, SAMPLE_THREADS},
                rig->addresses[bz_whole_buffer(p, result->buffer)],
                rig->samples,
                rig->offsets,
                rig->sample_count,
                bz_type_size(result->type)};
    rig->sampling = (bz_cuda_calls){0};
    BZ_TRY(bz_cuda_add_call(arena, p->device, rig->sampler, "sample", bz_arena_copy(arena, &launch, sizeof launch),
                            BZ_CUDA_WORDS(launch), &rig->sampling));
    return copy(rig, BZ_TO_DEVICE, rig->offsets, offsets, rig->sample_count * (int64_t)sizeof *offsets);
}

bz_status bz_cuda_rig_mount(bz_cuda_rig *rig, bz_arena *arena, const bz_cuda_choice *choice) {
    buffer_set set = {0};
    note_buffers(arena, rig->p, choice, &set);
    lay_out(rig, set.others, rig->scratch);
    BZ_TRY(fill_with_noise(rig, total_bytes(rig->p, set.others.at, set.others.count)));
    return pick_samples(rig, arena, &choice->result);
}

static bz_status bind_launch(bz_cuda_rig *rig, bz_arena *arena, const bz_launch *launch, const char *tactic,
                             bz_cuda_calls *calls) {
    const bz_planner *p = rig->p;
    void **function = &rig->functions[launch->kernel];
    if (!*function)
        BZ_TRY_IN(bz_cuda_function(rig->arena, p->device, p->kernels.at[launch->kernel], function), "%s", tactic);
    int64_t *words = BZ_NEW(arena, int64_t, launch->words.count);
    for (int i = 0; i < launch->words.count; i++) {
        bz_word word = launch->words.at[i];
        if (word.kind != BZ_WORD_BITS) word.value = hint(p, word.value);
        if (bz_word_is_address(word)) word.buffer = bz_whole_buffer(p, word.buffer);
        words[i] = bz_word_value(word, 0, NULL, rig->addresses);
    }
    return bz_cuda_add_call(arena, p->device, *function, tactic, words, launch->words.count, calls);
}

bz_status bz_cuda_rig_bind(bz_cuda_rig *rig, bz_arena *arena, const bz_cuda_way *way, bz_cuda_calls *out) {
    *out = (bz_cuda_calls){0};
    for (int i = 0; i < way->count; i++)
        for (int k = 0; k < way->at[i].launches.count; k++)
            BZ_TRY(bind_launch(rig, arena, &way->at[i].launches.at[k], way->at[i].tactic, out));
    return BZ_OK;
}

bz_status bz_cuda_rig_run(bz_cuda_rig *rig, bz_arena *arena, const bz_cuda_calls *calls, bz_cuda_sample *out) {
    const bz_cuda_calls *const order[] = {&rig->sampling, calls, &rig->sampling};
    for (int i = 0; i < BZ_COUNT(order); i++)
        BZ_TRY(bz_cuda_launch(rig->p->device, rig->stream, order[i]->at, order[i]->count));
    const int64_t bytes = (int64_t)rig->sample_count * bz_type_size(rig->result_type);
    char *raw = BZ_NEW(arena, char, bytes);
    BZ_TRY(copy(rig, BZ_TO_HOST, raw, rig->samples, bytes));
    *out = (bz_cuda_sample){rig->sample_count, BZ_NEW(arena, double, rig->sample_count)};
    for (int i = 0; i < out->count; i++) out->values[i] = bz_array_real(&(bz_array){rig->result_type, .data = raw}, i);
    return BZ_OK;
}
