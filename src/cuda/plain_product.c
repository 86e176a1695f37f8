/* The plain convolution and matrix product. */
#include "cuda/padded.h"

static void define_conv(bz_cuda_kernel *k, int most_lanes) {
    bz_value conv = k->group->anchor;
    const int last = conv->shape.rank - 1;
    const bz_dim depth = conv->in[1]->shape.dims[last];
    const int lanes = bz_dim_divisible(k->p->g->dims, depth, most_lanes) ? most_lanes : 1;
    const bz_cuda_window window = bz_cuda_window_of(conv);
    const bz_cuda_space pixels = bz_cuda_window_space(conv, lanes);
    const bz_cuda_space filters = {3, {1, (INT64_C(1) << last) - 2, INT64_C(1) << last}, 2, lanes};
    bz_cuda_define_window(k, "PLAIN_", &window);
    bz_cuda_define_padding(k, conv);
    BZ_CUDA_DEFINE(k, {"PLAIN_LANES", lanes}, {"PLAIN_GROUPS", conv->is.groups}, {"PLAIN_DEPTH", depth},
                   {"PLAIN_COLUMNS", conv->shape.dims[last]});
    bz_cuda_define_text(k, "PLAIN_VALUE", bz_cuda_compute_type(conv->type));
    bz_cuda_define_load(k, "load_pixel", 0, &pixels);
    bz_cuda_define_load(k, "load_filter", 1, &filters);
}

void bz_cuda_define_mending(bz_cuda_kernel *k) {
    if (!bz_type_is_float(bz_cuda_operand_type(k->p, k->group->anchor, 0))) return;
    define_conv(k, 1);
    bz_append(&k->text, "#define MENDING\n#include \"plain_conv.cuh\"\n");
}

static void define_matmul(bz_cuda_kernel *k, bz_value matmul) {
    const int a_rank = matmul->in[0]->shape.rank, b_rank = matmul->in[1]->shape.rank;
    const int64_t a_last = INT64_C(1) << (a_rank - 1), b_last = INT64_C(1) << (b_rank - 1);
    bz_cuda_define(k, "LANES", 4);
    bz_cuda_define(k, "DEPTH", matmul->in[0]->shape.dims[a_rank - 1]);
    bz_cuda_define(k, "BATCHED", b_rank > 2);
    bz_cuda_define(k, "ROWS", b_rank > 2 ? matmul->shape.dims[a_rank - 2] : 1);
    bz_cuda_define_load(k, "load_a", 0, &(bz_cuda_space){2, {a_last - 1, a_last}, 1, 4});
    bz_cuda_define_load(k, "load_b", 1, &(bz_cuda_space){3, {b_last / 2 - 1, b_last / 2, b_last}, 1, 4});
}

void bz_cuda_offer_plain_product(bz_cuda_search *s) {
    bz_value anchor = s->group->anchor;
    const bool conv = anchor->op == BZ_OP_CONV;
    const bz_dim count = bz_element_count(s->p->g, anchor);
    bz_cuda_kernel k = bz_cuda_kernel_begin(s->p, s->group);
    k.threads = 128;
    k.grid[0] = bz_dim_ceil_div(s->p->g->dims, count, k.threads);
    bz_cuda_define(&k, "THREADS", k.threads);
    bz_cuda_define(&k, "CONV", conv);
    bz_cuda_define(&k, "COUNT", count);
    bz_cuda_define(&k, "COLUMNS", anchor->shape.dims[anchor->shape.rank - 1]);
    bz_cuda_define_text(&k, "VALUE", bz_cuda_compute_type(anchor->type));
    if (conv) define_conv(&k, 8);
    else define_matmul(&k, anchor);
    bz_cuda_define_store(&k, &(bz_cuda_space){1, {BZ_AXES_BELOW(anchor->shape.rank)}, 0, 1}, false);
    bz_cuda_offer(s, &k, "plain_product.cu", "%s/plain", bz_op_name(anchor->op));
}
