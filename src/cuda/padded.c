/* Rewrites that pad a convolution's weights with zeros, which cost the tensor cores less than a narrow product does. */
#include "cuda/padded.h"

#include "graph/build.h"

#include <string.h>

static bz_value with_padding(bz_graph *g, bz_value conv, const bz_padded_weights *padding) {
    bz_node draft = *conv;
    if (conv->op != BZ_OP_CONV) return conv;
    draft.is.padding = *padding;
    return bz_build(g, &draft);
}

/* [a..., y, x, c] as [a..., y / rows, x / columns, c * rows * columns], padded to a multiple of 8 channels. */
static bz_value fold_patches(bz_graph *g, bz_value v, const bz_dim *before, const bz_dim *counts,
                             const bz_dim *strides) {
    bz_dims *dims = g->dims;
    bz_shape shape = v->shape;
    bz_dim *last = shape.dims + shape.rank - 3;
    v = bz_reshape(g, v, BZ_SHAPE(bz_dim_product(dims, shape.dims, shape.rank - 3), last[0], last[1], last[2]));
    for (int i = 0; i < 2; i++) {
        const bz_dim wanted = bz_dim_mul(dims, counts[i], strides[i]);
        const bz_dim missing = bz_dim_sub(dims, bz_dim_sub(dims, wanted, before[i]), v->shape.dims[1 + i]);
        v = bz_slice_axis(g, bz_pad_axis(g, v, 1 + i, before[i], bz_dim_max(dims, missing, 0)), 1 + i, 0, wanted, 1);
    }
    const bz_dim outer = v->shape.dims[0], channels = v->shape.dims[3], folded = channels * strides[0] * strides[1];
    v = bz_reshape(g, v, BZ_SHAPE(outer, counts[0], strides[0], counts[1], strides[1], channels));
    last[0] = counts[0], last[1] = counts[1], last[2] = folded;
    return bz_pad_axis(g, bz_reshape(g, bz_permute(g, v, BZ_AXES(0, 1, 3, 5, 2, 4)), &shape), -1, 0,
                       bz_round_up(folded, 8) - folded);
}

bz_value bz_cuda_fold_stem(bz_rewriter *r, bz_value conv) {
    bz_graph *g = r->g;
    const bz_window *window = &conv->is.window;
    bz_value x = conv->in[0], w = conv->in[1];
    const int first = (int)window->rank - 2; /* of the two axes that are folded */
    if (first < 0 || conv->is.groups != 1 || x->shape.dims[first + 3] > 4 || !w->constant || bz_is_channelwise(conv))
        return NULL;
    bz_window folded = *window;
    bz_padded_weights padding = {0};
    bool has_zeros = false;
    bz_dim counts[BZ_MAX_SPATIAL] = {0}, after[BZ_MAX_SPATIAL];
    bz_window_after(g, conv, after);
    for (int i = first; i < window->rank; i++) {
        const bz_dim stride = window->stride[i];
        if (stride < 2 || stride > window->size[i] || window->dilation[i] != 1 || !bz_dim_is_fixed(window->before[i]) ||
            window->before[i] < 0)
            return NULL;
        folded.stride[i] = 1, folded.before[i] = bz_ceil_div(window->before[i], stride);
        const int64_t lead = padding.lead[i - first] = folded.before[i] * stride - window->before[i];
        padding.patch[i - first] = stride, padding.size[i - first] = window->size[i];
        folded.size[i] = bz_ceil_div(lead + window->size[i], stride);
        has_zeros |= folded.size[i] * stride > window->size[i];
        const bz_dim reached = bz_dim_add(g->dims, conv->shape.dims[1 + i], folded.size[i] - 1 - folded.before[i]);
        counts[i] = bz_dim_min(g->dims, bz_dim_ceil_div(g->dims, x->shape.dims[1 + i], stride), reached);
        after[i] = bz_dim_sub(g->dims, reached, counts[i]);
        if (bz_dim_low(g->dims, counts[i]) < 1 && bz_dim_is_fixed(counts[i])) return NULL;
    }
    x = fold_patches(g, x, (bz_dim[]){0, 0}, counts + first, padding.patch);
    w = fold_patches(g, w, padding.lead, folded.size + first, padding.patch);
    const bz_value y = bz_conv(g, x, w, &folded, after, 1);
    return bz_reshape(g, has_zeros ? with_padding(g, y, &padding) : y, &conv->shape);
}

/* The convolution that an input of the concat is, with at most its channels reshaped and joined within groups. */
static bz_value joined_conv(bz_rewriter *r, bz_value concat, int input) {
    const bz_value part = concat->in[input], conv = part->op == BZ_OP_RESHAPE ? part->in[0] : part;
    if (conv->op != BZ_OP_CONV || !conv->in[1]->constant || !bz_shape_is_fixed(&conv->in[1]->shape)) return NULL;
    const int last = conv->shape.rank - 1;
    if (bz_use_count(r, part) > 1 || bz_use_count(r, conv) > 1 || concat->is.axis < last ||
        memcmp(part->shape.dims, conv->shape.dims, (size_t)last * sizeof(bz_dim)) != 0)
        return NULL;
    return conv->is.groups == 1 || (concat->is.axis > last && part->shape.dims[last] == conv->is.groups) ? conv : NULL;
}

bz_value bz_cuda_join_phases(bz_rewriter *r, bz_value concat) {
    bz_graph *g = r->g;
    if (concat->in_count != 2) return NULL;
    const bz_value longer = joined_conv(r, concat, 0), shorter = joined_conv(r, concat, 1);
    if (!longer || !shorter || longer->in[0] != shorter->in[0] || longer->is.groups != shorter->is.groups) return NULL;
    const bz_window *window = &longer->is.window, *other = &shorter->is.window;
    bz_value weights[] = {longer->in[1], shorter->in[1]};
    for (int i = 0; i < window->rank; i++) {
        const bz_dim lacking = window->size[i] - other->size[i];
        if (lacking < 0 || lacking > 1 || window->stride[i] != 1 || other->stride[i] != 1 ||
            window->dilation[i] != other->dilation[i] ||
            window->before[i] != bz_dim_add(g->dims, other->before[i], lacking * window->dilation[i]))
            return NULL;
        weights[1] = bz_pad_axis(g, weights[1], 1 + i, lacking, 0);
    }
    if (weights[1] == shorter->in[1]) return NULL;
    const int last = longer->shape.rank - 1;
    const bz_dim outer = bz_dim_product(g->dims, concat->shape.dims + last, (int)concat->is.axis - last);
    bz_shape filters = weights[0]->shape;
    filters.dims[0] += weights[1]->shape.dims[0];
    for (int k = 0; k < 2; k++)
        weights[k] = bz_reshape(g, weights[k], BZ_SHAPE(outer, bz_element_count(g, weights[k]) / outer));
    bz_dim after[BZ_MAX_SPATIAL];
    bz_window_after(g, longer, after);
    const bz_value w = bz_reshape(g, bz_concat(g, weights, 2, 1), &filters);
    const bz_value y = bz_conv(g, longer->in[0], w, window, after, longer->is.groups);
    return bz_reshape(g, with_padding(g, y, &(bz_padded_weights){.all_zeros = true}), &concat->shape);
}

void bz_cuda_define_padding(bz_cuda_kernel *k, bz_value conv) {
    const bz_padded_weights *p = &conv->is.padding;
    if (p->all_zeros) bz_append(&k->text, "#define ZEROS_ARE_PADDING\n");
    if (!p->size[0]) return;
    BZ_CUDA_DEFINE(k, {"FOLDED_Y", p->patch[0]}, {"FOLDED_X", p->patch[1]}, {"FOLDED_LEAD_Y", p->lead[0]},
                   {"FOLDED_LEAD_X", p->lead[1]}, {"FOLDED_SIZE_Y", p->size[0]}, {"FOLDED_SIZE_X", p->size[1]});
    bz_append(&k->text, "#include \"folded.cuh\"\n");
}
