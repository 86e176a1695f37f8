/* Finds stacks of layers, and writes their kernel for a tiling. */
#include "cuda/stack.h"

#include "cuda/padded.h"

/* An entry is computed again for the halo of each tile, which pays only while it is shallow. */
enum { MOST_ENTRY_DEPTH = 320, MOST_INPUT_CHANNELS = 16, USUAL_WAYS = 8 };

static bz_dim channels_of(bz_value v) { return v->shape.dims[v->shape.rank - 1]; }

static bool state_dense_conv(bz_cuda_search *s, const bz_group *group, bz_cuda_product *problem) {
    return group && group->anchor && group->anchor->op == BZ_OP_CONV && group->anchor->is.groups == 1 &&
           group->anchor->is.window.rank < 3 && !bz_is_channelwise(group->anchor) &&
           bz_cuda_state_product(s, group, problem) && bz_type_size(problem->pixels.type) == 2;
}

static bool is_window(bz_planner *p, const bz_group *group) {
    bz_value anchor = group ? group->anchor : NULL;
    if (!anchor || !(anchor->op == BZ_OP_POOL ||
                     (anchor->op == BZ_OP_CONV && bz_is_channelwise(anchor) && anchor->in[1]->constant)))
        return false;
    const bz_cuda_window w = bz_cuda_window_of(anchor);
    return bz_cuda_can_slide(&w) && bz_dim_is_fixed(channels_of(anchor)) && channels_of(anchor) % 8 == 0 &&
           bz_cuda_is_by_channel(p, group);
}

static bool take_entry(bz_cuda_search *s, const bz_cuda_links *links, const bz_group *group, bz_stack *stack) {
    bz_cuda_product *product = &stack->entry_product;
    if (!state_dense_conv(s, group, product) || product->columns % 8 || group->anchor->is.padding.all_zeros)
        return false;
    const bz_group *before = bz_cuda_sole_producer(s->p, links, group);
    const int depth = (int)bz_round_up(product->group_depth, 16);
    const bool absorbs = before && !before->anchor && depth <= MOST_INPUT_CHANNELS;
    if (depth * product->taps > MOST_ENTRY_DEPTH || product->window.stride[1] > 2 || product->window.stride[2] > 2)
        return false;
    if (stack->window && (!bz_cuda_is_by_channel(s->p, group) || group->to.type != product->pixels.type)) return false;
    /* A 1x1 convolution after another window is more use as that one's exit. */
    if (product->taps == 1 && is_window(s->p, before)) return false;
    if (!absorbs &&
        (!stack->window || product->group_depth % 8 || !bz_cuda_find_pixels(s->p, group, 8, &stack->pixels)))
        return false;
    stack->entry = group, stack->input = absorbs ? before : NULL;
    stack->depth = depth, stack->entry_row_bytes = bz_wgmma_row_bytes(2 * depth);
    return true;
}

static bool find_stack(bz_cuda_search *s, const bz_cuda_links *links, bz_stack *stack) {
    const bz_group *group = s->group, *before = bz_cuda_sole_producer(s->p, links, group);
    if (is_window(s->p, before) && state_dense_conv(s, group, &stack->exit_product) && stack->exit_product.is_matrix) {
        stack->exit = group, group = before;
        before = bz_cuda_sole_producer(s->p, links, group);
    }
    if (is_window(s->p, group)) {
        stack->window = group, stack->geometry = bz_cuda_window_of(group->anchor);
        if (!take_entry(s, links, before, stack) &&
            !(stack->exit && bz_cuda_find_pixels(s->p, group, 8, &stack->pixels) &&
              stack->pixels.type == stack->exit_product.pixels.type))
            return false;
    } else {
        if (!take_entry(s, links, group, stack)) return false;
        const bz_dim *out = stack->entry_product.window.out;
        stack->geometry = bz_cuda_pointwise_window(out[1], out[2]);
    }
    stack->batch = group->anchor->shape.dims[0], stack->channels = (int)channels_of(group->anchor);
    return !stack->entry || !stack->exit || stack->entry_product.pixels.type == stack->exit_product.pixels.type;
}

static void define_entry(bz_cuda_search *s, bz_cuda_kernel *k, const bz_stack *stack, const bz_stack_tiling *t) {
    const bz_cuda_product *product = &stack->entry_product;
    const int lanes = t->chunk == 16 ? 4 : 8;
    const bz_place weights = bz_wgmma_pack(s, product, stack->entry_row_bytes, lanes);
    BZ_CUDA_DEFINE(k, {"DEPTH", stack->depth}, {"ENTRY_CHANNELS", product->group_depth},
                   {"ENTRY_ROW_BYTES", stack->entry_row_bytes},
                   {"ENTRY_PACKED", bz_wgmma_packed_columns(product, lanes)});
    bz_cuda_define_window(k, "ENTRY_", &product->window);
    bz_cuda_define_padding(k, stack->entry->anchor);
    bz_cuda_define_place(k, "ENTRY_WEIGHTS", &weights, false);
    bz_wgmma_define_product(k, "entry_product", t->chunk, product->pixels.type, product->weight_type,
                            BZ_WGMMA_FROM_REGISTERS);
    if (stack->window) bz_cuda_define_epilogue(k, "entry", stack->entry, lanes);
    if (!stack->input) return;
    const bz_cuda_space pixels = bz_cuda_window_space(stack->entry->anchor, MOST_INPUT_CHANNELS);
    k->group = stack->input;
    bz_cuda_define_value(k, "load_input", stack->input->result, &pixels);
    k->group = s->group, k->guards_overflow |= product->pixels.type == BZ_F16 && stack->input->result->type != BZ_F16;
}

static void define_exit(bz_cuda_search *s, bz_cuda_kernel *k, const bz_stack *stack, const bz_stack_tiling *t) {
    const bz_cuda_product *product = &stack->exit_product;
    const bz_place weights = bz_wgmma_pack(s, product, 2 * t->chunk, t->lanes);
    BZ_CUDA_DEFINE(k, {"WARPGROUPS", t->exit_warpgroups}, {"BLOCKS", t->exit_blocks}, {"LANES", t->lanes},
                   {"EXIT_PACKED", bz_wgmma_packed_columns(product, t->lanes)});
    bz_cuda_define_place(k, "EXIT_WEIGHTS", &weights, false);
    bz_wgmma_define_product(k, "exit_product", t->columns, product->pixels.type, product->weight_type,
                            BZ_WGMMA_FROM_REGISTERS);
    bz_cuda_define_epilogue(k, "window", stack->window, 2);
    const int sums = t->exit_blocks * t->columns / 2;
    bz_wgmma_define_epilogue(k, product, sums, t->lanes, sums <= 32 ? 2 * sums : sums / 2, true);
}

static void offer_tiling(bz_cuda_search *s, const bz_stack *stack, const bz_stack_tiling *t) {
    const bz_type type = (stack->entry ? &stack->entry_product : &stack->exit_product)->pixels.type;
    bz_cuda_kernel k = bz_cuda_kernel_begin(s->p, s->group);
    k.threads = 128 * t->warpgroups, k.shared_bytes = t->barriers_at + 8 * t->stages + 8;
    k.grid[0] = bz_stack_block_count(s->p->g->dims, stack, t);
    BZ_CUDA_DEFINE(&k, {"ENTRY", !!stack->entry}, {"WINDOW", !!stack->window}, {"EXIT", !!stack->exit},
                   {"THREADS", k.threads}, {"BLOCKS_PER_SM", t->per_sm}, {"TILE_Y", t->tile_y}, {"TILE_X", t->tile_x},
                   {"SUB_Y", t->sub_y}, {"SUB_X", t->sub_x}, {"CHANNELS", stack->channels}, {"CH", t->chunk},
                   {"CHUNKS", bz_ceil_div(stack->channels, t->chunk)}, {"PARTS", t->parts},
                   {"SPLIT", stack->exit ? t->parts : 1}, {"COLUMNS", stack->exit ? stack->exit_product.columns : 1},
                   {"BN", stack->exit ? t->columns : 1}, {"STAGES", t->stages}, {"STAGE_BYTES", t->stage_bytes},
                   {"PLANE_BYTES", t->plane_bytes}, {"PATCH_AT", t->patch_at}, {"MID_AT", t->mid_at},
                   {"EXIT_AT", t->exit_at}, {"SUMS_AT", t->sums_at}, {"BARRIERS_AT", t->barriers_at});
    bz_cuda_define_window(&k, "", &stack->geometry);
    bz_cuda_define_operand_type(&k, type, type);
    if (!stack->input) bz_cuda_define_rows(&k, "X", stack->pixels);
    if (stack->entry) define_entry(s, &k, stack, t);
    if (stack->window) bz_cuda_define_combining(&k, stack->window->anchor, type, 2);
    if (stack->exit) define_exit(s, &k, stack, t);
    else {
        const bz_cuda_space space = bz_cuda_result_space(s->group->anchor, stack->window ? 2 : t->chunk == 16 ? 4 : 8);
        bz_cuda_define_store(&k, &space, stack->window);
    }
    bz_cuda_offer(s, &k, "stack.cu",
                  "stack/%s%s%s%s %dx%d by %dx%d, %d channels, %d warpgroups, %d parts, %d columns, occupancy %d",
                  stack->input ? "input+" : "", stack->entry ? "conv" : "",
                  !stack->window                            ? ""
                  : stack->window->anchor->op == BZ_OP_POOL ? "+pool"
                                                            : "+depthwise",
                  stack->exit ? "+conv" : "", t->tile_y, t->tile_x, t->sub_y, t->sub_x, t->chunk, t->warpgroups,
                  t->parts, t->columns, t->per_sm);
}

void bz_cuda_fuse_stack(bz_cuda_search *s, const bz_cuda_links *links, bz_cuda_members *members) {
    bz_stack stack = {0};
    if (!s->group->anchor || !bz_wgmma_is_available(s) || !find_stack(s, links, &stack)) return;
    const bz_group *const layers[] = {stack.exit, stack.window, stack.entry, stack.input};
    for (int i = 0; i < BZ_COUNT(layers); i++)
        if (layers[i] && layers[i] != s->group) BZ_PUSH(s->p->arena, *members, layers[i]);
    int count;
    const bz_stack_tiling *tilings = bz_stack_tilings(s, &stack, bz_cuda_ways_wanted(s, USUAL_WAYS), &count);
    for (int i = 0; i < count; i++) offer_tiling(s, &stack, &tilings[i]);
}
