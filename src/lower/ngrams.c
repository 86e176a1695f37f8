/* TfIdfVectorizer over integer tokens: every n-gram of the pool is compared with every window of the input. */
#include "lower/formula.h"

enum { WIDEST_WINDOW = 256 };

static bz_value i64_vector(bz_graph *g, const int64_t *numbers, int64_t count) {
    return bz_constant(g, &(bz_array){BZ_I64, {1, {count}}, (void *)numbers});
}

/* [rows, n-grams]: how often each of pool[n-grams, length] occurs in a row, with its tokens `step` apart. */
static bz_value occurrences(bz_graph *g, bz_value rows, bz_value pool, int64_t step) {
    int64_t length = pool->shape.dims[1];
    bz_dim windows = bz_dim_max(g->dims, bz_dim_sub(g->dims, rows->shape.dims[1], (length - 1) * step), 0);
    bz_value at = bz_add(g, bz_along(g, bz_iota(g, windows), 3, 0), bz_times(g, bz_iota(g, length), step));
    bz_value matches = bz_reduce(g, BZ_FN_MINIMUM, bz_equal(g, bz_take(g, rows, at, 1), pool), 1 << 3);
    return bz_drop_axes(g, bz_reduce(g, BZ_FN_ADD, bz_cast(g, matches, BZ_F32), 1 << 1), 1 << 1 | 1 << 3);
}

/* The counts of all the pool's n-grams, in its order. */
static bz_value count_pool(bz_graph *g, const bz_lowering *n, bz_value rows) {
    bz_numbers pool = bz_attribute_ints(g, n, "pool_int64s"), starts = bz_attribute_ints(g, n, "ngram_counts");
    int64_t shortest = bz_attribute_positive(g, n, "min_gram_length", 0),
            longest = bz_attribute_positive(g, n, "max_gram_length", 0);
    int64_t skips = bz_attribute_int(g, n, "max_skip_count", 0);
    if (!pool.at) return bz_fail(g, BZ_UNSUPPORTED, "only a pool of integers is supported");
    bz_expect(g, skips >= 0 && skips <= WIDEST_WINDOW && starts.count <= WIDEST_WINDOW, "the n-grams are too wide");
    bz_expect(g, shortest <= longest, "'min_gram_length' is over 'max_gram_length'");
    bz_value *parts = BZ_NEW(g->arena, bz_value, starts.count);
    for (int length = 1; length <= starts.count; length++) {
        int64_t start = starts.at[length - 1], end = length < starts.count ? starts.at[length] : pool.count;
        if (!bz_expect(g, start >= 0 && start <= end && end <= pool.count, "'ngram_counts' does not fit the pool"))
            return rows;
        int64_t count = (end - start) / length;
        bz_value grams = bz_reshape(g, i64_vector(g, pool.at + start, end - start), BZ_SHAPE(count, length));
        bz_value sum = bz_broadcast(g, bz_real(g, BZ_F32, 0), BZ_SHAPE(rows->shape.dims[0], count));
        int64_t steps = length < shortest || length > longest ? 0 : length == 1 ? 1 : skips + 1;
        for (int step = 1; step <= steps && !g->status; step++) sum = bz_add(g, sum, occurrences(g, rows, grams, step));
        parts[length - 1] = sum;
    }
    return bz_expect(g, starts.count, "'ngram_counts' is missing") ? bz_concat(g, parts, starts.count, 1) : rows;
}

static void tf_idf_vectorizer(bz_graph *g, bz_lowering *n) {
    enum { TF, IDF, TFIDF };
    bz_value x = bz_cast(g, n->in[0], BZ_I64);
    if (!bz_expect_rank(g, x, 1, 2, "the input")) return;
    bz_value counts = count_pool(g, n, x->shape.rank == 1 ? bz_unsqueeze(g, x, 0) : x);
    bz_numbers places = bz_attribute_ints(g, n, "ngram_indexes");
    int64_t width = 0;
    for (int i = 0; i < places.count; i++)
        if (bz_expect(g, places.at[i] >= 0 && places.at[i] < INT32_MAX, "'ngram_indexes' is out of range"))
            width = BZ_MAX(width, places.at[i] + 1);
    if (!bz_expect_count(g, places, (int)counts->shape.dims[1], "'ngram_indexes'")) return;
    bz_value y = bz_broadcast(g, bz_real(g, BZ_F32, 0), BZ_SHAPE(counts->shape.dims[0], width));
    y = bz_put_along(g, BZ_FN_ADD, y, counts, i64_vector(g, places.at, places.count), 1);
    int mode = bz_attribute_choice(g, n, "mode", BZ_CHOICES("TF", "IDF", "TFIDF"));
    if (mode == IDF) y = bz_with(g, BZ_FN_MINIMUM, y, 1);
    const bz_attribute *weights = bz_attribute_find(n, "weights");
    if (mode != TF && weights &&
        bz_expect(g, weights->kind == BZ_ATTRIBUTE_FLOATS && weights->count == places.count,
                  "'weights' must have a float for each n-gram"))
        y = bz_mul(g, y, bz_constant(g, &(bz_array){BZ_F32, {1, {weights->count}}, (void *)weights->floats}));
    n->out[0] = x->shape.rank == 1 ? bz_flatten(g, y) : y;
}

const bz_layer_type bz_ngram_layers[] = {
    {"TfIdfVectorizer", 9, {1, 1}, tf_idf_vectorizer, .limits = "strings"},
    {0},
};
