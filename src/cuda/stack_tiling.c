/* Lists the tilings of the stack kernel that fit the chip, and ranks them by a cost model. Costs are in cycles. */
#include "cuda/stack.h"

#include <math.h>

enum { SM_SHARED_BYTES = 228 << 10, BLOCK_RESERVE = 1024 };

typedef struct {
    const bz_cuda_search *s;
    const bz_stack *stack;
    BZ_LIST(bz_stack_tiling) found;
} survey;

bz_dim bz_stack_block_count(bz_dims *dims, const bz_stack *stack, const bz_stack_tiling *t) {
    const bz_dim counts[] = {stack->batch, bz_dim_ceil_div(dims, stack->geometry.out[1], t->tile_y),
                             bz_dim_ceil_div(dims, stack->geometry.out[2], t->tile_x), t->parts,
                             stack->exit ? bz_ceil_div(stack->exit_product.columns, t->columns) : 1};
    return bz_dim_product(dims, counts, BZ_COUNT(counts));
}

static int middle_pixels(const bz_stack *stack, const bz_stack_tiling *t) {
    return bz_cuda_reach(&stack->geometry, 1, t->tile_y) * bz_cuda_reach(&stack->geometry, 2, t->tile_x);
}

static int patch_pixels(const bz_stack *stack, const bz_stack_tiling *t) {
    const bz_cuda_window *entry = &stack->entry_product.window;
    return stack->entry ? bz_cuda_reach(entry, 1, bz_cuda_reach(&stack->geometry, 1, t->tile_y)) *
                              bz_cuda_reach(entry, 2, bz_cuda_reach(&stack->geometry, 2, t->tile_x))
                        : 0;
}

static int chunks_each(const bz_stack *stack, const bz_stack_tiling *t) {
    return (int)bz_ceil_div(bz_ceil_div(stack->channels, t->chunk), t->parts);
}

static int window_weights(const bz_stack *stack) {
    return stack->window && stack->window->anchor->op == BZ_OP_CONV
               ? (int)(stack->geometry.size[1] * stack->geometry.size[2])
               : 0;
}

/* Instructions for a thread's outputs of the window, in one chunk. */
static double window_work(const bz_stack *stack, const bz_stack_tiling *t) {
    const bz_cuda_window *w = &stack->geometry;
    const int rows = bz_cuda_reach(w, 1, t->sub_y), outputs = t->sub_y * t->sub_x;
    const double combining = window_weights(stack)
                                 ? 2.0 * outputs * window_weights(stack)
                                 : 4.0 * t->sub_x * (double)(rows * (w->size[2] - 1) + t->sub_y * (w->size[1] - 1));
    const int items = t->tile_y * t->tile_x / outputs * t->chunk / 2;
    return (double)bz_ceil_div(items, 128 * (int64_t)t->warpgroups) *
           (3.0 * rows * bz_cuda_reach(w, 2, t->sub_x) + combining + 10.0 * outputs + 20);
}

static void choose_sub_tile(const bz_stack *stack, bz_stack_tiling *t) {
    bz_stack_tiling trial = *t;
    t->sub_y = t->sub_x = 1;
    for (trial.sub_y = 1; trial.sub_y <= 2 && stack->window; trial.sub_y++)
        for (trial.sub_x = 1; trial.sub_x <= 8; trial.sub_x++)
            if (t->tile_y % trial.sub_y == 0 && t->tile_x % trial.sub_x == 0 &&
                window_work(stack, &trial) < window_work(stack, t))
                *t = trial;
}

static int registers_needed(const bz_stack *stack, const bz_stack_tiling *t) {
    const int entry =
        stack->entry ? t->chunk * 3 / 4 + 4 * BZ_MIN(stack->entry_product.taps * stack->depth / 16, 8) : 0;
    const int window = 2 * t->sub_y * t->sub_x + 3 * bz_cuda_reach(&stack->geometry, 2, t->sub_x);
    const int input = stack->input ? 12 * (int)bz_ceil_div(patch_pixels(stack, t), 128 * (int64_t)t->warpgroups) : 0;
    return t->exit_blocks * t->columns * 3 / 4 + 2 * window_weights(stack) + BZ_MAX(BZ_MAX(entry, window), input) + 28;
}

static bool lay_out(const bz_stack *stack, bz_stack_tiling *t, int most_stages) {
    const int entry_tiles =
        stack->entry ? (int)bz_ceil_div(2 * (int64_t)stack->depth, stack->entry_row_bytes) * stack->entry_product.taps
                     : 0;
    const int split = stack->exit ? t->parts : 1;
    t->stage_bytes =
        (int)bz_round_up(t->chunk * (entry_tiles * (int64_t)stack->entry_row_bytes + 2 * (int64_t)t->columns), 1024);
    t->stages = BZ_MIN(chunks_each(stack, t), most_stages);
    t->plane_bytes =
        stack->window ? (middle_pixels(stack, t) | 1) * 64 : 0; /* an odd count puts two planes in different banks */
    t->patch_at = t->stages * t->stage_bytes;
    t->mid_at = t->patch_at + patch_pixels(stack, t) * (2 * stack->depth + 16);
    t->exit_at = t->mid_at + t->plane_bytes * t->chunk / 32 * (stack->entry || chunks_each(stack, t) == 1 ? 1 : 2);
    t->sums_at = t->exit_at + (stack->exit ? t->tile_y * t->tile_x * (2 * t->chunk + 16) : 0);
    t->barriers_at =
        t->sums_at +
        (stack->exit ? bz_wgmma_share_bytes(t->exit_warpgroups * t->exit_blocks, t->columns, t->lanes, split) : 0);
    const int by_registers = 512 / (t->warpgroups * (int)bz_round_up(registers_needed(stack, t), 8));
    t->per_sm = BZ_MIN(BZ_MIN(SM_SHARED_BYTES / (t->barriers_at + 256 + BLOCK_RESERVE), by_registers), 8);
    return t->per_sm >= 1 && registers_needed(stack, t) < 256;
}

static double cost_of(const survey *v, const bz_stack_tiling *t, double blocks) {
    const bz_stack *stack = v->stack;
    const double sms = v->s->device->multiprocessors, chunks = chunks_each(stack, t);
    const double entry_blocks = stack->entry ? ceil(middle_pixels(stack, t) / 64.0) : 0,
                 rounds = ceil(entry_blocks / t->warpgroups);
    const double steps = stack->entry ? stack->entry_product.taps * stack->depth / 16.0 : 0;
    const double entry_work = 50 + 2.5 * t->chunk + 4 * steps,
                 entry_product = steps * fmax(t->chunk / 2.0, 16 + t->chunk / 4.0);
    const double window = stack->window ? window_work(stack, t) + 2.0 * window_weights(stack) + 30 : 0;
    const double exit_product = t->exit_blocks * t->chunk / 16.0 * fmax(t->columns / 2.0, 20);
    const double filled = stack->entry ? patch_pixels(stack, t) * (stack->input ? 120 : 2.5 * stack->depth)
                                       : chunks * middle_pixels(stack, t) * 2.5 * t->chunk;
    const double ends = filled / 128 + t->exit_warpgroups * t->exit_blocks * t->columns * (t->parts > 1 ? 4 : 2.5) +
                        80.0 * t->warpgroups;
    /* What a block takes of its SM's issue slots and tensor cores, and how long it would last alone. */
    const double load = ends + chunks * (entry_blocks * fmax(entry_work, entry_product) + t->warpgroups * window +
                                         0.5 * t->exit_warpgroups * exit_product + t->stage_bytes / 200.0);
    const double alone = 1500 + 2 * ends / t->warpgroups + (stack->exit && t->parts > 1 ? 700 : 0) +
                         chunks * (rounds * (150 + entry_product + 2 * entry_work) + fmax(2, t->warpgroups) * window +
                                   (stack->exit ? 200 + exit_product : 60) + (stack->entry ? 0 : 300));
    const double on_sm = ceil(blocks / sms), crowded = 1.2 * on_sm * load,
                 waiting = on_sm / fmin(on_sm, t->per_sm) * alone;
    return fmax(crowded, waiting) + 0.3 * fmin(crowded, waiting) + (t->per_sm == 1 && blocks > sms / 2 ? 700 : 0);
}

static void consider(survey *v, bz_stack_tiling t) {
    const bz_stack *stack = v->stack;
    const int rows = (int)bz_ceil_div((int64_t)t.tile_y * t.tile_x, 64),
              chunks = (int)bz_ceil_div(stack->channels, t.chunk);
    if (stack->exit) {
        t.exit_blocks = (int)bz_ceil_div(rows, t.warpgroups), t.exit_warpgroups = (int)bz_ceil_div(rows, t.exit_blocks);
        t.lanes = bz_wgmma_lanes(t.columns, stack->exit->to.type);
    }
    const int64_t blocks = bz_dim_hint(v->s->p->g->dims, bz_stack_block_count(v->s->p->g->dims, stack, &t));
    if (t.parts > chunks || (stack->exit && t.parts > 8)) return;
    if (t.parts > 1 && bz_ceil_div(chunks, t.parts) == bz_ceil_div(chunks, t.parts - 1)) return;
    choose_sub_tile(stack, &t);
    if (!lay_out(stack, &t, blocks > v->s->device->multiprocessors ? 2 : 4) && !lay_out(stack, &t, 2)) return;
    t.rank =
        (bz_cuda_rank){cost_of(v, &t, (double)blocks), {t.tile_y, t.tile_x, t.warpgroups, t.chunk, t.parts, t.columns}};
    BZ_PUSH(v->s->p->arena, v->found, t);
}

static void vary_work(survey *v, bz_stack_tiling t) {
    const bz_stack *stack = v->stack;
    for (t.warpgroups = 1; t.warpgroups <= 4; t.warpgroups *= 2)
        for (t.chunk = stack->window || stack->channels > 16 ? 32 : 16;
             t.chunk <= 64 && (t.chunk <= 32 || stack->channels > 32); t.chunk *= 2)
            for (t.parts = 1; t.parts <= 32; t.parts++) consider(v, t);
}

const bz_stack_tiling *bz_stack_tilings(const bz_cuda_search *s, const bz_stack *stack, int most, int *count) {
    static const int tiles[][2] = {{2, 7},  {4, 4},  {4, 7},  {4, 8},  {7, 7},   {8, 8},   {4, 14},
                                   {4, 16}, {7, 14}, {8, 14}, {8, 16}, {14, 14}, {16, 16}, {8, 32}};
    survey v = {s, stack};
    for (int i = 0; i < BZ_COUNT(tiles); i++) {
        bz_stack_tiling t = {.tile_y = tiles[i][0], .tile_x = tiles[i][1]};
        if (!stack->exit) vary_work(&v, t);
        for (int across = 1; stack->exit && across <= 8; across += across < 4 ? 1 : 2) {
            const int last = t.columns, share = (int)bz_ceil_div(stack->exit_product.columns, across);
            t.columns = (int)bz_round_up(share, share <= 8 ? 8 : share <= 16 ? 16 : 32);
            if (t.columns <= 256 && t.columns != last && (across == 1 || t.columns >= 32)) vary_work(&v, t);
        }
    }
    *count = bz_cuda_shortlist(v.found.at, v.found.count, sizeof *v.found.at, most);
    return v.found.at;
}
