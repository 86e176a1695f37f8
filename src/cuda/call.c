#include "cuda/call.h"

#include "cuda/launch.h"
#include "cuda/profile.h"

#include <inttypes.h>
#include <string.h>

static bz_status load_function(const bz_cuda_device *device, bz_bytes cubin, void **module, void **out) {
    int fixed = 0;
    BZ_TRY(BZ_CU(cuModuleLoadData, module, cubin.data));
    BZ_TRY(BZ_CU(cuModuleGetFunction, out, *module, "kernel"));
    BZ_TRY(BZ_CU(cuFuncGetAttribute, &fixed, BZ_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, *out));
    return BZ_CU(cuFuncSetAttribute, *out, BZ_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 device->shared_bytes - fixed);
}

bz_status bz_cuda_function(bz_arena *owner, bz_device *device, bz_bytes cubin, void **out) {
    void **module = bz_cuda_owned(owner, device, bz_cu.cuModuleUnload);
    return BZ_CUDA_INSIDE(device, load_function((bz_cuda_device *)device, cubin, module, out));
}

static bz_status encode_map(const bz_cuda_map *map, bz_cu_tensor_map *out) {
    const int type = map->element_bytes == 1   ? BZ_CU_TENSOR_MAP_DATA_TYPE_UINT8
                     : map->element_bytes == 2 ? BZ_CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                     : map->element_bytes == 4 ? BZ_CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                               : BZ_CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
    const int swizzle = map->swizzle == 128  ? BZ_CU_TENSOR_MAP_SWIZZLE_128B
                        : map->swizzle == 64 ? BZ_CU_TENSOR_MAP_SWIZZLE_64B
                        : map->swizzle == 32 ? BZ_CU_TENSOR_MAP_SWIZZLE_32B
                                             : BZ_CU_TENSOR_MAP_SWIZZLE_NONE;
    const int promotion = map->sizes[0] * map->element_bytes >= 256 ? BZ_CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                                                                    : BZ_CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
    uint64_t sizes[BZ_CUDA_MAP_RANK], strides[BZ_CUDA_MAP_RANK];
    uint32_t box[BZ_CUDA_MAP_RANK], steps[BZ_CUDA_MAP_RANK];
    int lower[BZ_COUNT(map->lower)], upper[BZ_COUNT(map->upper)];
    for (int i = 0; i < BZ_CUDA_MAP_RANK; i++) {
        /* The driver allows 2^32, but a kernel's coordinates are signed. */
        if (map->sizes[i] > INT32_MAX) return bz_error(BZ_UNSUPPORTED, "TMA cannot reach 2^31 elements along one axis");
        sizes[i] =
            (uint64_t)BZ_MAX(map->sizes[i], 1); /* the driver refuses an empty tensor, even if nothing reads it */
        strides[i] = (uint64_t)map->strides[i];
        box[i] = (uint32_t)map->box[i];
        steps[i] = (uint32_t)BZ_MAX(map->steps[i], 1);
    }
    for (int i = 0; i < BZ_COUNT(lower); i++) lower[i] = (int)map->lower[i], upper[i] = (int)map->upper[i];
    void *address = (void *)(intptr_t)map->address;
    if (map->im2col)
        return BZ_CU(cuTensorMapEncodeIm2col, out, type, (uint32_t)map->rank, address, sizes, strides + 1, lower, upper,
                     box[0], box[1], steps, BZ_CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion,
                     BZ_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return BZ_CU(cuTensorMapEncodeTiled, out, type, (uint32_t)map->rank, address, sizes, strides + 1, box, steps,
                 BZ_CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion, BZ_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

bz_status bz_cuda_add_call(bz_arena *arena, bz_device *device, void *function, const char *tactic, const int64_t *words,
                           int count, bz_cuda_calls *calls) {
    static const int64_t grid_limits[] = {INT32_MAX, UINT16_MAX, UINT16_MAX};
    enum { HEAD = BZ_CUDA_WORDS(bz_cuda_geometry), MAP = BZ_CUDA_WORDS(bz_cuda_map) };
    const bz_cuda_geometry *geometry = (const bz_cuda_geometry *)words;
    if (count <= HEAD || geometry->map_count < 0 || geometry->map_count > (count - HEAD - 1) / MAP)
        return bz_error(BZ_INVALID_ENGINE, "%s: a launch has too few words", tactic);
    if (geometry->grid[0] <= 0 || geometry->grid[1] <= 0 || geometry->grid[2] <= 0) return BZ_OK;

    bz_cuda_call call = {function, .tactic = tactic};
    call.extent = (bz_cu_extent){.block = {(unsigned)geometry->threads, 1, 1}, (unsigned)geometry->shared_bytes};
    for (int i = 0; i < 3; i++) {
        if (geometry->grid[i] > grid_limits[i])
            return bz_error(BZ_UNSUPPORTED, "%s: a grid of %" PRId64 " blocks along axis %d is too large", tactic,
                            geometry->grid[i], i);
        call.extent.grid[i] = (unsigned)geometry->grid[i];
    }
    const int map_count = (int)geometry->map_count, first_plain = HEAD + map_count * MAP;
    const size_t plain_bytes = (size_t)(count - first_plain) * sizeof *words;
    /* At least 256 bytes, for an arena's wide alignment; the excess also covers the padding that ends Args. */
    bz_cu_tensor_map *maps = BZ_NEW(arena, bz_cu_tensor_map, (size_t)map_count + plain_bytes / sizeof *maps + 2);
    for (int i = 0; i < map_count; i++)
        BZ_TRY_IN(BZ_CUDA_INSIDE(device, encode_map((const bz_cuda_map *)(words + HEAD) + i, &maps[i])),
                  "%s: tensor map %d", tactic, i);
    memcpy(maps + map_count, words + first_plain, plain_bytes);
    call.arguments = maps;
    BZ_PUSH(arena, *calls, call);
    return BZ_OK;
}

static bz_status launch_in_order(const bz_cuda_device *device, void *stream, const bz_cuda_call *calls, int count) {
    bz_cu_launch_attribute overlap;
    memset(&overlap, 0, sizeof overlap);
    overlap.id = BZ_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    overlap.value.flag = 1;
    for (int i = 0; i < count; i++) {
        const bz_cu_launch_config config = {calls[i].extent, stream, &overlap, device->programmatic && i > 0};
        bz_cuda_range_begin(calls[i].name);
        const bz_status status =
            BZ_CU(cuLaunchKernelEx, &config, calls[i].function, (void *[]){calls[i].arguments}, NULL);
        bz_cuda_range_end(calls[i].name);
        BZ_TRY_IN(status, "%s", calls[i].tactic);
    }
    return BZ_OK;
}

bz_status bz_cuda_launch(bz_device *device, void *stream, const bz_cuda_call *calls, int count) {
    return BZ_CUDA_INSIDE(device, launch_in_order((bz_cuda_device *)device, stream, calls, count));
}

static bz_status fill_graph(const bz_cuda_device *device, const bz_cuda_call *calls, int count, bool chained,
                            void **nodes, void *graph) {
    static const bz_cu_edge programmatic = {.from_port = BZ_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                            .type = BZ_CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    for (int i = 0; i < count; i++) {
        const bz_cu_kernel_node node = {calls[i].function, calls[i].extent, (void *[]){calls[i].arguments}};
        bz_cuda_range_begin(calls[i].name);
        const bz_status status = BZ_CU(cuGraphAddKernelNode, &nodes[i], graph, NULL, 0, &node);
        bz_cuda_range_end(calls[i].name);
        BZ_TRY_IN(status, "%s", calls[i].tactic);
        const bz_ints after = chained ? (bz_ints){&(int){i - 1}, i > 0} : calls[i].after;
        for (int k = 0; k < after.count; k++)
            BZ_TRY(BZ_CU(cuGraphAddDependencies, graph, &nodes[after.at[k]], &nodes[i],
                         device->programmatic ? &programmatic : NULL, 1));
    }
    return BZ_OK;
}

bz_status bz_cuda_instantiate(bz_arena *owner, const bz_cuda_call *calls, int count, bool chained,
                              bz_cuda_replay *replay) {
    void **nodes = BZ_NEW(owner, void *, count), *graph = NULL;
    void **executable = bz_cuda_owned(owner, replay->device, bz_cu.cuGraphExecDestroy);
    BZ_TRY(bz_cuda_enter(replay->device));
    bz_status status = BZ_CU(cuGraphCreate, &graph, 0);
    if (!status) status = fill_graph((bz_cuda_device *)replay->device, calls, count, chained, nodes, graph);
    if (!status) status = BZ_CU(cuGraphInstantiateWithFlags, executable, graph, 0);
    if (graph) bz_cu.cuGraphDestroy(graph);
    replay->executable = *executable;
    return bz_cuda_leave(status);
}

bz_status bz_cuda_run_replay(void *replay) {
    const bz_cuda_replay *r = replay;
    return BZ_CUDA_INSIDE(r->device, BZ_CU(cuGraphLaunch, r->executable, r->stream));
}
