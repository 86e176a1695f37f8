// SLID_Y x SLID_X taps of a window, slid over SUB_Y x SUB_X outputs of WINDOW_LANES channels, reading each input under
// them once. It sums by weights if WEIGHTED, else by combine(). The includer defines VALUE, and read_pixel() over its
// own type Corner.
#define REACH_X (SUB_X * SLID_X == 1 ? 1 : (SUB_X - 1) * STRIDE_X + (SLID_X - 1) * DILATION_X + 1)
#define REACH_Y ((SUB_Y - 1) * STRIDE_Y + (SLID_Y - 1) * DILATION_Y + 1)

typedef VALUE WindowWeights[SLID_Y * SLID_X][WINDOW_LANES];
typedef VALUE WindowSums[SUB_Y][SUB_X][WINDOW_LANES];

INLINE void load_window_weights(const Args &args, idx first, idx channel, WindowWeights weights) {
#if WEIGHTED
    UNROLLED (tap, SLID_Y * SLID_X) load_weight(args, first + tap, channel, weights[tap]);
#endif
}

INLINE void slide(const Args &args, const Corner corner, const WindowWeights weights, WindowSums sums) {
    UNROLLED (dy, REACH_Y) {
        VALUE line[REACH_X][WINDOW_LANES];
        UNROLLED (dx, REACH_X) read_pixel(args, corner, dy, dx, line[dx]);
        UNROLLED (j, SUB_X)
            EACH_LANE (WINDOW_LANES) {
                VALUE across = line[j * STRIDE_X][l]; // without weights, outputs above one another share it
                UNROLLED (s, WEIGHTED ? 0 : SLID_X - 1)
                    across = combine(across, line[j * STRIDE_X + (s + 1) * DILATION_X][l]);
                UNROLLED (i, SUB_Y) {
                    const int offset = dy - i * STRIDE_Y, r = offset / DILATION_Y;
                    if (offset < 0 || offset % DILATION_Y || r >= SLID_Y) continue;
                    VALUE *sum = &sums[i][j][l];
                    if (!WEIGHTED) *sum = r ? combine(*sum, across) : across;
                    UNROLLED (s, WEIGHTED ? SLID_X : 0) {
                        const VALUE term = weights[r * SLID_X + s][l] * line[j * STRIDE_X + s * DILATION_X][l];
                        *sum = r || s ? *sum + term : term;
                    }
                }
            }
    }
}
