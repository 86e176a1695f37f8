/* What the files of this folder share. */
#ifndef BZ_CALIBRATE_CALIBRATOR_H
#define BZ_CALIBRATE_CALIBRATOR_H

#include "calibrate/calibrate.h"
#include "engine/context.h"

typedef BZ_LIST(bz_tensor_range) bz_ranges;
typedef BZ_LIST(bz_pin) bz_pins;

typedef struct {
    bz_engine *e;
    bz_arena *arena;
    bz_samples batches;  /* the samples, in shapes that the engine takes */
    bz_array **expected; /* for each batch, the outputs in FP32 */
    bz_table peaks;      /* floats, by tensor name: the greatest finite magnitude */
} bz_calibrator;

/* samples.c */
/* Cuts or joins samples along their first axis, where the engine does not take them as they are. */
bz_samples bz_batch_samples(bz_arena *arena, const bz_engine *e, const bz_samples *samples);

/* cache.c */
bz_status bz_calibration_cache_read(bz_arena *arena, bz_bytes cache, bz_ranges *out);
/* Gives the engine those of the ranges whose tensors have none yet; of equal names, the last. */
void bz_add_ranges(bz_engine *e, bz_ranges ranges);

/* calibrate.c */
/* The engine's options, for a quiet and quick build. On the CPU if the engine's own device is absent. */
bz_options bz_trial_options(const bz_engine *e);
/* A context of another engine from the same network. It lasts as long as `owner`. */
bz_status bz_trial_open(bz_arena *owner, const bz_engine *e, const bz_options *options, bool is_probe,
                        bz_context **out);

/* ranges.c. Runs the samples in FP32, which fills in the calibrator and gives an 8-bit engine its ranges. */
bz_status bz_measure_ranges(bz_calibrator *c, const bz_samples *samples);

/* histogram.c */
enum { BZ_BINS = 4096 };
/* Of finite magnitudes other than zero. All zero is empty. */
typedef struct {
    float peak;
    double end; /* of the last bin; a power of two */
    bool has_negatives;
    int64_t bins[BZ_BINS];
} bz_histogram;
void bz_histogram_add(bz_histogram *h, const float *values, int64_t count);
float bz_histogram_limit(const bz_histogram *h, bz_calibration_method method, double percentile);

/* budget.c. Pins layers to a higher precision until the error is within the budget, and records it; or fails. */
bz_status bz_meet_budget(const bz_calibrator *c);

#endif
