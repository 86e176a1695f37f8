/* CUMULATIVE. */
#include "cuda/tactic.h"
#include "graph/build.h"

enum { THREADS = 256, LANES = 4, TILE = THREADS * LANES };

typedef struct {
    bz_dim lines, length;
    bool serial;
    bz_dim segment, segments;
    bz_place totals; /* has no type where a line is one segment */
} scan;

static bz_cuda_kernel write_kernel(bz_cuda_search *s, const scan *c, bool totalling) {
    bz_dims *dims = s->p->g->dims;
    bz_value anchor = s->group->anchor;
    const bz_cuda_space space = bz_cuda_line_space(anchor, anchor->is.axis, c->serial ? 1 : LANES);
    bz_cuda_kernel k = bz_cuda_kernel_begin(s->p, s->group);
    k.threads = c->serial ? THREADS / 4 : THREADS;
    k.grid[0] = c->serial ? bz_dim_ceil_div(dims, c->lines, k.threads) : bz_dim_mul(dims, c->lines, c->segments);
    bz_cuda_define(&k, "THREADS", k.threads);
    bz_cuda_define(&k, "LANES", c->serial ? 2 * LANES : LANES);
    bz_cuda_define(&k, "LINES", c->lines);
    bz_cuda_define(&k, "LENGTH", c->length);
    bz_cuda_define(&k, "SERIAL", c->serial);
    bz_cuda_define(&k, "SEGMENT", c->segment);
    bz_cuda_define(&k, "SEGMENTS", c->segments);
    bz_cuda_define(&k, "SEGMENTED", c->totals.type != BZ_NO_TYPE);
    bz_cuda_define(&k, "TOTALLING", totalling);
    if (c->totals.type) bz_cuda_define_place(&k, "TOTALS", &c->totals, totalling);
    bz_cuda_define_text(&k, "VALUE", bz_cuda_compute_type(anchor->type));
    bz_cuda_define_text(&k, "IDENTITY", bz_cuda_identity_text((bz_fn)anchor->is.fn, anchor->type));
    bz_cuda_define_function(&k, "combine", (bz_fn)anchor->is.fn, anchor->type);
    bz_cuda_define_load(&k, "load", 0, &space);
    if (!totalling) bz_cuda_define_store(&k, &space, false);
    return k;
}

void bz_cuda_offer_cumulative(bz_cuda_search *s) {
    bz_dims *dims = s->p->g->dims;
    bz_value anchor = s->group->anchor;
    const int64_t axis = anchor->is.axis;
    scan c = {bz_extent(dims, &anchor->shape, ~(INT64_C(1) << axis)), anchor->shape.dims[axis], .segments = 1};
    const int64_t lines = bz_dim_hint(dims, c.lines), length = bz_dim_hint(dims, c.length);
    const bool strided = bz_dim_hint(dims, bz_extent(dims, &anchor->shape, ~BZ_AXES_BELOW(axis + 1))) >= 8;
    /* A length that is not fixed may turn out far above its hint, and one thread would then crawl. */
    c.serial = bz_dim_high(dims, c.length) <= 32 || (lines >= 2048 && (strided || length <= 64));
    c.segment = c.length;
    const bool segmented = !c.serial && length > 8 * TILE && lines < s->device->multiprocessors;
    if (segmented) {
        c.segment = bz_dim_mul(dims, bz_dim_ceil_div(dims, c.length, TILE * THREADS), TILE);
        c.segments = bz_dim_ceil_div(dims, c.length, c.segment);
        c.totals = bz_scratch_place(s->p, bz_type_of(anchor->type)->compute, BZ_SHAPE(c.lines, THREADS));
    }
    bz_cuda_kernel k = write_kernel(s, &c, segmented);
    bz_step *step = bz_cuda_offer(s, &k, "cumulative.cu", "cumulative/%s",
                                  c.serial    ? "threads"
                                  : segmented ? "segments"
                                              : "blocks");
    if (!segmented) return;
    k = write_kernel(s, &c, false);
    BZ_PUSH(s->p->arena, step->launches, bz_cuda_kernel_end(&k, "cumulative.cu"));
}
