/* Tensor maps, with the limits that cuda.h gives for them. */
#include "api.h"

#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

_Static_assert(sizeof(emu_map) <= sizeof(bz_cu_tensor_map), "a map must fit the driver's");

static int describe_tensor(emu_map *map, int type, uint32_t rank, void *address, const uint64_t *sizes,
                           const uint64_t *strides, const uint32_t *steps) {
    static const uint8_t element_bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
    EMU_CHECK(emu_sm() >= 90, "sm_%d has no TMA", emu_sm());
    EMU_CHECK((size_t)type < sizeof element_bytes, "element type %d is not emulated", type);
    EMU_CHECK(rank >= 1 && rank <= EMU_MAP_RANK, "the rank is %u", rank);
    EMU_CHECK(address && (uintptr_t)address % 16 == 0, "the tensor at %p is not aligned to 16 bytes", address);
    *map = (emu_map){address, .element_bytes = element_bytes[type], .rank = rank, .tag = EMU_MAP_TAG};
    map->rounds = type == BZ_CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    for (uint32_t i = 0; i < rank; i++) {
        EMU_CHECK(sizes[i] >= 1 && sizes[i] <= 1ull << 32, "the size of axis %u is %lu", i, sizes[i]);
        EMU_CHECK(steps[i] >= 1 && steps[i] <= 8, "the step of axis %u is %u", i, steps[i]);
        map->sizes[i] = sizes[i], map->steps[i] = steps[i];
        if (!i) continue;
        EMU_CHECK(strides[i - 1] % 16 == 0 && strides[i - 1] < 1ull << 40, "the stride of axis %u is %lu bytes", i,
                  strides[i - 1]);
        map->strides[i - 1] = strides[i - 1];
    }
    return 0;
}

static int finish_map(emu_map *map, int interleave, int swizzle, int fill, bz_cu_tensor_map *out) {
    EMU_ENTER();
    EMU_CHECK((uintptr_t)out % 64 == 0, "the map at %p is not aligned to 64 bytes", (void *)out);
    EMU_CHECK(!interleave && !fill && swizzle <= BZ_CU_TENSOR_MAP_SWIZZLE_128B, "this mode is not emulated");
    map->swizzle = swizzle ? 16 << swizzle : 0;
    const int width = map->box[0] * map->element_bytes;
    EMU_CHECK(width % 16 == 0 && (!swizzle || width <= map->swizzle),
              "the box's rows of %d bytes are not a multiple of 16 within the swizzle of %d", width, map->swizzle);
    return memcpy(out, map, sizeof *map), 0;
}

int cuTensorMapEncodeTiled(bz_cu_tensor_map *out, int type, uint32_t rank, void *address, const uint64_t *sizes,
                           const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave,
                           int swizzle, int promotion, int fill) {
    emu_map map;
    if (describe_tensor(&map, type, rank, address, sizes, strides, steps)) return EMU_INVALID_VALUE;
    for (uint32_t i = 0; i < rank; i++) {
        EMU_CHECK(box[i] >= 1 && box[i] <= 256, "the box has %u elements on axis %u", box[i], i);
        map.box[i] = box[i];
    }
    return finish_map(&map, interleave, swizzle, fill, out);
}

int cuTensorMapEncodeIm2col(bz_cu_tensor_map *out, int type, uint32_t rank, void *address, const uint64_t *sizes,
                            const uint64_t *strides, const int *lower, const int *upper, uint32_t channels,
                            uint32_t pixels, const uint32_t *steps, int interleave, int swizzle, int promotion,
                            int fill) {
    static const int corner_limits[] = {[3] = 1 << 15, [4] = 1 << 7, [5] = 1 << 4};
    emu_map map;
    if (describe_tensor(&map, type, rank, address, sizes, strides, steps)) return EMU_INVALID_VALUE;
    EMU_CHECK(rank >= 3, "the rank is %u", rank);
    EMU_CHECK(channels >= 1 && channels <= 256 && pixels >= 1 && pixels <= 1024, "the box has %u pixels of %u channels",
              pixels, channels);
    map.im2col = true, map.box[0] = channels, map.box[1] = pixels;
    for (uint32_t i = 0; i < rank - 2; i++) {
        const int limit = corner_limits[rank];
        EMU_CHECK(lower[i] >= -limit && lower[i] < limit && upper[i] >= -limit && upper[i] < limit &&
                      lower[i] < (int64_t)sizes[i + 1] + upper[i],
                  "the corners of axis %u are %d and %d", i + 1, lower[i], upper[i]);
        map.lower[i] = (int16_t)lower[i], map.upper[i] = (int16_t)upper[i];
    }
    return finish_map(&map, interleave, swizzle, fill, out);
}
