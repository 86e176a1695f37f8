/* NMS. */
#include "cuda/tactic.h"
#include "graph/build.h"

enum { CHUNK = 256 };

void bz_cuda_offer_nms(bz_cuda_search *s) {
    bz_dims *dims = s->p->g->dims;
    bz_value anchor = s->group->anchor, boxes = anchor->in[0];
    const bz_cuda_space entries = bz_cuda_line_space(anchor, 2, 1), scalar = {.lanes = 1};
    const bz_dim lines = bz_extent(dims, &anchor->shape, entries.axes[0]), length = anchor->shape.dims[2];
    const bz_place kept = bz_scratch_place(s->p, BZ_F32, BZ_SHAPE(lines, length, 4));
    bz_cuda_kernel k = bz_cuda_kernel_begin(s->p, s->group);
    k.threads = bz_dim_hint(dims, lines) > 2 * s->device->multiprocessors ? CHUNK : 4 * CHUNK;
    k.grid[0] = lines;
    bz_cuda_define(&k, "THREADS", k.threads);
    bz_cuda_define(&k, "CHUNK", CHUNK);
    bz_cuda_define(&k, "CLASSES", anchor->shape.dims[1]);
    bz_cuda_define(&k, "LENGTH", length);
    bz_cuda_define(&k, "BOXES", boxes->shape.dims[1]);
    bz_cuda_define_text(&k, "VALUE", bz_cuda_compute_type(boxes->type));
    bz_cuda_define_text(&k, "INDEX_FAULT", bz_cuda_fault_text(&k, BZ_FAULT_INDEX));
    bz_cuda_define_place(&k, "KEPT", &kept, true);
    bz_cuda_define_load(&k, "load_box", 0, &(bz_cuda_space){3, {1, 2, 4}, 2, 4});
    bz_cuda_define_load(&k, "load_order", 1, &entries);
    bz_cuda_define_load(&k, "load_limit", 2, &scalar);
    bz_cuda_define_load(&k, "load_most", 3, &scalar);
    bz_cuda_define_store(&k, &entries, false);
    bz_cuda_offer(s, &k, "nms.cu", "nms/chunks");
}
