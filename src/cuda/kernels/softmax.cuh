// The running softmax of the attention kernels, over blocks of 16 rows by WN keys that a warp holds.
#define KEY_STEPS CEIL_DIV(KEY_SIZE, 16)
#define VALUE_STEPS CEIL_DIV(VALUE_SIZE, 16)
#define LOG2_E 1.44269504f
// Without a bias, scores stay unscaled until the exponential. With one they cannot: a mask may be the least float.
// BINARY biases have been multiplied by LOG2_E.
#define UNSCALED (!BIASED && SCALE > 0)
#define TO_SCORE (BINARY ? SCALE * LOG2_E : SCALE)
#define TO_EXPONENT (UNSCALED ? SCALE * LOG2_E : BINARY ? 1 : LOG2_E)

// A thread holds two rows, and of each 8 columns two.
#define HELD_ROW (8 * half + threadIdx.x % 32 / 4)
#define HELD (4 * j + 2 * half + l)
#define EACH_HELD(columns)      \
    UNROLLED (j, (columns) / 8) \
        UNROLLED (half, 2)      \
            EACH_LANE (2)

typedef struct {
    float greatest[2], total[2]; // each total is of the thread's own columns
} Softmax;

INLINE Softmax empty_softmax(void) { return {{-INFINITE, -INFINITE}, {0, 0}}; }

INLINE void add_biases(const float *biases, float *scores) {
    UNROLLED (i, UNSCALED ? 0 : WN / 2) scores[i] = fmaf(scores[i], TO_SCORE, biases[i]);
}

// Of the keys from `first`, masks those that a row's query does not see.
INLINE void hide_keys(const Args &args, idx query, int half, idx first, float *scores) {
    const idx seen = (CAUSAL ? min(query + SHIFT + 1, (idx)KEYS) : KEYS) - first - (idx)(threadIdx.x % 4 * 2);
    UNROLLED (j, WN / 8)
        EACH_LANE (2) scores[HELD] = 8 * j + l < seen ? scores[HELD] : -INFINITE;
}

// The greatest score is -infinity while all keys are masked.
INLINE float base_of(float greatest) { return greatest == -INFINITE ? 0 : greatest; }
INLINE float weight(float score, float greatest) { return fast_exp2((score - base_of(greatest)) * TO_EXPONENT); }

// Turns scores into weights. What has been summed so far must be multiplied by its row's `fading`.
INLINE void weigh(float *scores, Softmax *s, float *fading) {
    float chains[4], greatest[2];
    UNROLLED (i, WN / 2) chains[i % 4] = i < 4 ? scores[i] : fmaxf(chains[i % 4], scores[i]);
    UNROLLED (half, 2) greatest[half] = fmaxf(fmaxf(chains[2 * half], chains[2 * half + 1]), s->greatest[half]);
    // One multiply-add does for subtracting and scaling, unless the rounding of a scaled base would show.
    const float size = fmaxf(fabsf(base_of(greatest[0])), fabsf(base_of(greatest[1])));
    const bool subtracts = !UNSCALED || __any_sync(~0u, size > 4096 / TO_EXPONENT);
    EACH_LANE (2)
        UNROLLED (half, 2) greatest[half] = fmaxf(greatest[half], __shfl_xor_sync(~0u, greatest[half], 1 + l));
    UNROLLED (half, 2) {
        fading[half] = ONE_STEP ? 0 : weight(s->greatest[half], greatest[half]);
        s->greatest[half] = greatest[half], s->total[half] *= fading[half];
    }
    if (subtracts)
        EACH_HELD (WN) scores[HELD] -= base_of(greatest[half]);
    EACH_HELD (WN) {
        const float offset = subtracts ? -0.0f : -base_of(greatest[half]) * TO_EXPONENT;
        s->total[half] += scores[HELD] = fast_exp2(fmaf(scores[HELD], TO_EXPONENT, offset));
    }
}

INLINE void fade(const float *fading, float *sums) {
    EACH_HELD (ONE_STEP ? 0 : 16 * VALUE_STEPS) sums[HELD] *= fading[half];
}

INLINE float row_total(const Softmax *s, int half) {
    float total = s->total[half];
    EACH_LANE (2) total += __shfl_xor_sync(~0u, total, 1 + l);
    return total;
}

// What a row's sums are multiplied by in the end. Without keys they stay 0, as any empty sum does.
INLINE float share_of(const Args &args, float total) { return KEYS ? fast_reciprocal(total) : 0; }

// The weights of 16 keys, as a left operand.
INLINE void pack_weights(const float *weights, u32 *packed) {
    EACH_LANE (4) packed[l] = PACK(weights[2 * l], weights[2 * l + 1]);
}
