/* A plan's numbers, once its symbols have values. */
#include "plan/plan.h"

#define TOO_LARGE (INT64_C(1) << 60) /* sizes stop here, so that the allocation fails and no sum wraps */

static int64_t extent(const bz_buffer *buffer, const int64_t *values) {
    const int64_t bytes = bz_dim_value(values, buffer->bytes);
    return bz_round_up(BZ_MIN(BZ_MAX(bytes, 0), TOO_LARGE), BZ_BUFFER_ALIGNMENT);
}

int64_t bz_plan_offsets(const bz_plan *plan, const int64_t *values, int64_t *offsets) {
    return bz_block_offsets(plan, 0, plan->arena_order.count, values, offsets);
}

int64_t bz_block_offsets(const bz_plan *plan, int first, int count, const int64_t *values, int64_t *offsets) {
    int64_t size = 0;
    for (int i = first; i < first + count; i++) {
        const int number = plan->arena_order.at[i];
        const bz_buffer *buffer = &plan->buffers.at[number];
        int64_t start = 0;
        for (int j = 0; j < buffer->below.count; j++) {
            const int below = buffer->below.at[j];
            start = BZ_MAX(start, offsets[below] + extent(&plan->buffers.at[below], values));
        }
        offsets[number] = BZ_MIN(start, TOO_LARGE);
        size = BZ_MAX(size, offsets[number] + extent(buffer, values));
    }
    return size;
}

int bz_word_count(const bz_plan *plan, int first, int count) {
    int words = 0;
    for (int s = first; s < first + count; s++)
        for (int i = 0; i < plan->steps.at[s].launches.count; i++)
            words += plan->steps.at[s].launches.at[i].words.count;
    return words;
}

bz_words bz_step_addresses(bz_arena *arena, const bz_step *step) {
    bz_words addresses = {0};
    for (int i = 0; i < step->launches.count; i++)
        for (int k = 0; k < step->launches.at[i].words.count; k++) {
            const bz_word word = step->launches.at[i].words.at[k];
            if (bz_word_is_address(word)) BZ_PUSH(arena, addresses, word);
        }
    return addresses;
}

int64_t bz_word_value(bz_word word, int step, const int64_t *values, void *const *addresses) {
    switch ((bz_word_kind)word.kind) {
    case BZ_WORD_DIM: return bz_dim_value(values, word.value);
    case BZ_WORD_READ:
    case BZ_WORD_WRITE: return (int64_t)(intptr_t)addresses[word.buffer] + bz_dim_value(values, word.value);
    case BZ_WORD_STEP: return BZ_FAULT(step, 0);
    case BZ_WORD_BITS: break;
    }
    return word.value;
}
