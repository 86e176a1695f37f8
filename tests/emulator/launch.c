/* The driver's modules, launches and graphs. A "cubin" is a shared object from nvrtc.c. */
#include "api.h"

#include <dlfcn.h>
#include <elf.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { DEFAULT_SHARED_LIMIT = 48 << 10, MAX_ARGUMENT_BYTES = 4096, PORTABLE_CLUSTER = 8 };

/* Also its one function. */
typedef struct {
    void *handles[EMU_MAX_CLUSTER];
    emu_launch launch; /* what all its launches share */
    int dynamic_limit;
    double ms; /* made up, and different for each kernel, so that timing picks any of a group's tactics */
} module;

static int static_bytes(const module *m) {
    return (int)(m->launch.copies[0]->shared_end - m->launch.copies[0]->shared_start);
}

static int load_copy(module *m, int rank, const void *image, size_t size) {
    char path[PATH_MAX];
    const int file = mkstemp(emu_temporary_name(path));
    EMU_CHECK(file >= 0, "cannot create %s", path);
    const bool written = write(file, image, size) == (ssize_t)size;
    close(file);
    m->handles[rank] = written ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    unlink(path);
    m->launch.copies[rank] = m->handles[rank] ? dlsym(m->handles[rank], "emu_kernel") : NULL;
    return m->launch.copies[rank] ? 0 : emu_error(EMU_INVALID_IMAGE, "%s", written ? dlerror() : "the disk is full");
}

static int load_module(module *m, const unsigned char *image) {
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    if (header.e_machine != EM_X86_64) return emu_error(EMU_INVALID_IMAGE, "the kernel is not the emulator's");
    const size_t size = header.e_shoff + (size_t)header.e_shnum * header.e_shentsize;
    unsigned hash = 0;
    for (size_t i = 0; i < size; i++) hash = hash * 31 + image[i];
    m->ms = 10 + hash % 1000 / 100.0; /* so long that the tuner runs it once */
    int code = load_copy(m, 0, image, size);
    if (code) return code;

    const int *sizes = m->launch.copies[0]->cluster_sizes;
    const emu_dim3 cluster =
        sizes ? (emu_dim3){sizes[0], sizes[1] ? sizes[1] : 1, sizes[2] ? sizes[2] : 1} : (emu_dim3){1, 1, 1};
    const int blocks = (int)(cluster.x * cluster.y * cluster.z);
    EMU_CHECK(!sizes || (blocks <= PORTABLE_CLUSTER && emu_sm() >= 90), "a cluster cannot have %d blocks", blocks);
    EMU_CHECK(static_bytes(m) <= DEFAULT_SHARED_LIMIT, "%d bytes of static shared memory", static_bytes(m));
    EMU_CHECK(m->launch.copies[0]->argument_bytes <= MAX_ARGUMENT_BYTES, "the kernel's arguments are too large");
    m->launch.cluster = cluster, m->dynamic_limit = DEFAULT_SHARED_LIMIT - static_bytes(m);
    for (int rank = 1; rank < blocks && !code; rank++) code = load_copy(m, rank, image, size);
    return code;
}

int cuModuleLoadData(void **out, const void *image) {
    EMU_ENTER();
    module *m = calloc(1, sizeof *m);
    const int code = m ? load_module(m, image) : BZ_CUDA_ERROR_OUT_OF_MEMORY;
    if (!code) *out = m;
    else if (m) cuModuleUnload(m);
    return code;
}

int cuModuleUnload(void *handle) {
    module *m = handle;
    for (int rank = 0; rank < EMU_MAX_CLUSTER && m->handles[rank]; rank++) dlclose(m->handles[rank]);
    return free(m), 0;
}

int cuModuleGetFunction(void **function, void *m, const char *name) {
    EMU_CHECK(!strcmp(name, "kernel"), "there is no function %s", name);
    return *function = m, 0;
}

int cuFuncGetAttribute(int *value, int attribute, void *function) {
    EMU_CHECK(attribute == BZ_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, "attribute %d is not emulated", attribute);
    return *value = static_bytes(function), 0;
}

int cuFuncSetAttribute(void *function, int attribute, int value) {
    EMU_CHECK(attribute == BZ_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "attribute %d is not emulated",
              attribute);
    EMU_CHECK(value + static_bytes(function) <= emu_shared_limit(), "%d bytes of shared memory are too many", value);
    return ((module *)function)->dynamic_limit = value, 0;
}

/* A launch, alone or in a graph. */
typedef struct node {
    const module *m;
    emu_launch launch;
    struct node *older;  /* in its graph */
    struct node **after; /* its dependencies */
    int after_count;
    unsigned run; /* the last of the graph's runs that did it */
    _Alignas(64) char arguments[MAX_ARGUMENT_BYTES];
} node;

static int describe_launch(const module *m, const bz_cu_extent *e, void **parameters, node *out) {
    const emu_kernel_info *kernel = m->launch.copies[0];
    const unsigned threads = e->block[0] * e->block[1] * e->block[2];
    const unsigned most = kernel->launch_bounds ? (unsigned)kernel->launch_bounds[0] : EMU_MAX_WARPS * EMU_LANES;
    const emu_dim3 grid = {e->grid[0], e->grid[1], e->grid[2]}, cluster = m->launch.cluster;
    EMU_CHECK(threads >= 1 && threads <= most && most <= EMU_MAX_WARPS * EMU_LANES, "a block of %u threads", threads);
    EMU_CHECK(grid.x - 1 < INT32_MAX && grid.y - 1 < UINT16_MAX && grid.z - 1 < UINT16_MAX && !(grid.x % cluster.x) &&
                  !(grid.y % cluster.y) && !(grid.z % cluster.z),
              "a grid of %ux%ux%u in clusters of %ux%ux%u", grid.x, grid.y, grid.z, cluster.x, cluster.y, cluster.z);
    EMU_CHECK(e->shared_bytes <= (unsigned)m->dynamic_limit &&
                  (int)e->shared_bytes + emu_static_shared_bytes(kernel) <= emu_shared_limit(),
              "%u bytes of dynamic shared memory are too many", e->shared_bytes);
    *out = (node){m, m->launch};
    out->launch.grid = grid, out->launch.block = (emu_dim3){e->block[0], e->block[1], e->block[2]};
    out->launch.shared_bytes = (int)e->shared_bytes;
    out->launch.arguments = memcpy(out->arguments, parameters[0], kernel->argument_bytes);
    return 0;
}

static int run_launch(const node *n) {
    emu_clock += n->m->ms;
    const char *failure = emu_run(&n->launch);
    return failure ? emu_break_device(failure) : 0;
}

int cuLaunchKernelEx(const bz_cu_launch_config *config, void *function, void **parameters, void **extra) {
    EMU_ENTER();
    node n;
    const int code = describe_launch(function, &config->extent, parameters, &n);
    return code ? code : run_launch(&n);
}

/* An executable graph is another reference to its graph. */
typedef struct {
    node *newest;
    int references;
    unsigned runs;
} graph;

int cuGraphCreate(void **out, unsigned flags) {
    graph *g = *out = calloc(1, sizeof *g);
    if (g) g->references = 1;
    return g ? 0 : BZ_CUDA_ERROR_OUT_OF_MEMORY;
}

int cuGraphDestroy(void *handle) {
    graph *g = handle;
    if (--g->references) return 0;
    for (node *n; (n = g->newest); free(n->after), free(n)) g->newest = n->older;
    return free(g), 0;
}

int cuGraphAddDependencies_v2(void *g, void *const *from, void *const *to, const bz_cu_edge *edges, size_t count) {
    for (size_t i = 0; i < count; i++) {
        node *n = to[i];
        EMU_CHECK(!edges || !edges[i].type || emu_sm() >= 90, "sm_%d has no programmatic dependencies", emu_sm());
        for (int k = 0; k < n->after_count; k++) EMU_CHECK(n->after[k] != from[i], "the dependency exists already");
        node **after = realloc(n->after, (n->after_count + 1) * sizeof(node *));
        if (!after) return BZ_CUDA_ERROR_OUT_OF_MEMORY;
        n->after = after, after[n->after_count++] = from[i];
    }
    return 0;
}

int cuGraphAddKernelNode_v2(void **out, void *handle, void *const *after, size_t count, const bz_cu_kernel_node *k) {
    EMU_ENTER();
    graph *g = handle;
    node *n = aligned_alloc(_Alignof(node), sizeof *n);
    int code = n ? describe_launch(k->function, &k->extent, k->parameters, n) : BZ_CUDA_ERROR_OUT_OF_MEMORY;
    if (code) return free(n), code;
    n->older = g->newest, *out = g->newest = n;
    for (size_t i = 0; i < count && !code; i++) code = cuGraphAddDependencies_v2(g, after + i, out, NULL, 1);
    return code;
}

int cuGraphInstantiateWithFlags(void **executable, void *g, unsigned long long flags) {
    return ((graph *)g)->references++, *executable = g, 0;
}

int cuGraphExecDestroy(void *executable) { return cuGraphDestroy(executable); }

static int run_node(node *n, unsigned run) {
    if (n->run == run) return 0;
    n->run = run;
    int code = 0;
    for (int i = n->after_count - 1; i >= 0 && !code; i--) code = run_node(n->after[i], run);
    return code ? code : run_launch(n);
}

/* The newest nodes go first, after only what they depend on, so that a missing dependency shows. */
int cuGraphLaunch(void *executable, void *stream) {
    EMU_ENTER();
    graph *g = executable;
    int code = 0;
    g->runs++;
    for (node *n = g->newest; n && !code; n = n->older) code = run_node(n, g->runs);
    return code;
}
