/* The vocabulary that every part of braze shares. */
#ifndef BRAZE_TYPES_H
#define BRAZE_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BZ_API __attribute__((visibility("default")))
#define BZ_MAX_RANK 12

/* After any status but BZ_OK, bz_last_error() on the same thread gives the cause. */
typedef enum {
    BZ_OK = 0,
    BZ_INVALID_ARGUMENT,
    BZ_INVALID_MODEL,
    BZ_INVALID_ENGINE,
    BZ_UNSUPPORTED,
    BZ_OUT_OF_MEMORY,
    BZ_IO_ERROR,
    BZ_DEVICE_ERROR, /* the device is absent, or its driver failed */
    BZ_RUN_ERROR,    /* the data was at fault: an index out of range, an overflow of a narrow type */
    BZ_CANCELLED,
    BZ_INTERNAL_ERROR,
} bz_status;

/* Element types, numbered as ONNX numbers them. 4-bit types take one byte an element, in its low bits. A bool
 * is a byte that is 0 or 1. */
typedef enum {
    BZ_NO_TYPE = 0,
    BZ_F32 = 1,
    BZ_U8 = 2,
    BZ_I8 = 3,
    BZ_U16 = 4,
    BZ_I16 = 5,
    BZ_I32 = 6,
    BZ_I64 = 7,
    BZ_BOOL = 9,
    BZ_F16 = 10,
    BZ_F64 = 11,
    BZ_U32 = 12,
    BZ_U64 = 13,
    BZ_BF16 = 16,
    BZ_F8E4M3FN = 17,
    BZ_F8E4M3FNUZ = 18,
    BZ_F8E5M2 = 19,
    BZ_F8E5M2FNUZ = 20,
    BZ_U4 = 21,
    BZ_I4 = 22,
    BZ_F4E2M1 = 23,
    BZ_F8E8M0 = 24,
    BZ_U2 = 25,
    BZ_I2 = 26,
} bz_type;

typedef struct {
    int rank;
    int64_t dims[BZ_MAX_RANK];
} bz_shape;

/* Row-major, without gaps, aligned for its type. */
typedef struct {
    bz_type type;
    bz_shape shape;
    void *data;
} bz_array;

/* What a network was read from. One that is made by hand counts as ONNX. */
typedef enum { BZ_FORMAT_ONNX, BZ_FORMAT_CAFFE, BZ_FORMAT_PADDLE } bz_model_format;

/* The lowest precision that the builder may use for convolutions, products and attention. The last two need
 * calibration (precision.h), and allow FP16 for what does not get 8 bits. */
typedef enum {
    BZ_PRECISION_FP32,
    BZ_PRECISION_TF32,
    BZ_PRECISION_FP16,
    BZ_PRECISION_BF16,
    BZ_PRECISION_INT8,
    BZ_PRECISION_FP8,
} bz_precision;

typedef enum { BZ_LOG_ERROR, BZ_LOG_WARNING, BZ_LOG_INFO, BZ_LOG_VERBOSE } bz_severity;

/* Both callbacks run on the thread that called braze. Returning false from `progress` cancels the work. */
typedef struct {
    void (*log)(void *user, bz_severity severity, const char *message);
    bool (*progress)(void *user, const char *phase, int64_t done, int64_t total);
    void *user;
} bz_monitor;

/* Where a GPU's memory comes from. `allocate` gives a multiple of 256 as the address, or NULL. `release` is called once
 * the GPU has finished with the memory. Both run with the engine's CUDA context current, on any thread. */
typedef struct {
    void *(*allocate)(void *user, size_t bytes);
    void (*release)(void *user, void *memory);
    void *user;
} bz_allocator;

#endif
