/* The distribution of a tensor's magnitudes, and the ranges that follow from it. */
#include "calibrate/calibrator.h"

#include <float.h>
#include <math.h>

/* Doubles the bins' width until they reach past the peak. */
static void stretch(bz_histogram *h) {
    if (!h->end) h->end = exp2(floor(log2((double)h->peak)) + 1);
    for (; h->end <= h->peak; h->end *= 2)
        for (int i = 0; i < BZ_BINS; i++) h->bins[i] = 2 * i < BZ_BINS ? h->bins[2 * i] + h->bins[2 * i + 1] : 0;
}

void bz_histogram_add(bz_histogram *h, const float *values, int64_t count) {
    float peak = h->peak;
    bool negatives = false;
    for (int64_t i = 0; i < count; i++) {
        const float size = fabsf(values[i]);
        peak = size > peak && size <= FLT_MAX ? size : peak;
        negatives |= values[i] < 0;
    }
    h->has_negatives |= negatives;
    if (!(h->peak = peak)) return;
    stretch(h);
    const double bins_a_unit = BZ_BINS / h->end;
    for (int64_t i = 0; i < count; i++) {
        const float size = fabsf(values[i]);
        if (size <= peak) h->bins[(int)(size * bins_a_unit)] += size > 0;
    }
}

static int64_t total(const int64_t *bins, int first, int end) {
    int64_t sum = 0;
    for (int i = first; i < end; i++) sum += bins[i];
    return sum;
}

static int percentile_bins(const bz_histogram *h, double percentile) {
    double spare = (double)total(h->bins, 0, BZ_BINS) * (1 - percentile / 100);
    int end = BZ_BINS;
    while (end > 1 && (spare -= (double)h->bins[end - 1]) >= 0) end--;
    return end;
}

/* The Kullback-Leibler divergence between the first bins, with all the others clipped into the last of them, and what
 * `levels` levels can tell of those first bins. */
static double divergence(const bz_histogram *h, int end, int levels) {
    const double kept = (double)total(h->bins, 0, end), clipped = (double)total(h->bins, end, BZ_BINS);
    double sum = 0;
    for (int level = 0; level < levels; level++) {
        const int first = level * end / levels, last = (level + 1) * end / levels;
        int occupied = 0;
        for (int i = first; i < last; i++) occupied += h->bins[i] || (i == end - 1 && clipped);
        const double q = fmax((double)total(h->bins, first, last), 0.5) / BZ_MAX(occupied, 1) / fmax(kept, 1);
        for (int i = first; i < last; i++) {
            const double p = ((double)h->bins[i] + (i == end - 1 ? clipped : 0)) / (kept + clipped);
            if (p) sum += p * log(p / q);
        }
    }
    return sum;
}

/* A few values that recur, as over a plain background, would pull the range far down; so it keeps 99% at least. */
static int entropy_bins(const bz_histogram *h) {
    enum { STEP = 16 };
    const int levels = h->has_negatives ? 128 : 256, least = BZ_MAX(percentile_bins(h, 99), levels);
    int best = percentile_bins(h, 100);
    double lowest = INFINITY;
    for (int end = best; end >= least; end -= STEP) {
        const double loss = divergence(h, end, levels);
        if (loss < lowest) lowest = loss, best = end;
    }
    return best;
}

float bz_histogram_limit(const bz_histogram *h, bz_calibration_method method, double percentile) {
    if (method == BZ_CALIBRATION_MINMAX || !h->peak) return h->peak;
    const int bins = method == BZ_CALIBRATION_ENTROPY ? entropy_bins(h) : percentile_bins(h, percentile);
    return (float)fmin(h->peak, h->end * bins / BZ_BINS);
}
