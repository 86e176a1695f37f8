/* Pointwise groups that run in the store of the product or norm before them: a second form of its result, a gated
 * activation, a recurrent cell. */
#include "cuda/fusion.h"
#include "cuda/padded.h"
#include "graph/build.h"

enum { MOST_FOLLOWERS = 3, MOST_PARTS = 4 };

static bool is_pointwise(const bz_cuda_links *links, const bz_group *group) {
    return !group->anchor && links->writers[group->to.buffer];
}

/* How many times as long the leader's last axis is, if that is all the difference between them; else 0. */
static int parts_of(const bz_group *leader, const bz_group *follower) {
    bz_shape shape = follower->result->shape;
    if (bz_shape_equal(&shape, &leader->result->shape)) return 1;
    const bz_dim length = shape.rank ? shape.dims[shape.rank - 1] : 0;
    for (int parts = 2; parts <= MOST_PARTS && length && bz_dim_is_fixed(length); parts++) {
        shape.dims[shape.rank - 1] = parts * length;
        if (bz_shape_equal(&shape, &leader->result->shape)) return parts;
    }
    return 0;
}

/* Whether nothing after the group number `last` needs its result. */
static bool is_spent(const bz_planner *p, const bz_cuda_links *links, const bz_group *group, int last) {
    return p->buffers.at[group->to.buffer].kind == BZ_BUFFER_ARENA && links->readers[group->result->id].last <= last;
}

static bool state_followers(bz_cuda_search *s, const bz_cuda_links *links, int count) {
    const bz_group *leader = s->group;
    const int first = (int)(leader - s->p->groups.at), parts = parts_of(leader, leader + 1);
    s->followers = (bz_cuda_followers){.count = count, .parts = parts};
    for (int i = 0; i < count; i++) {
        if (!parts || parts_of(leader, leader + i + 1) != parts) return false;
        s->followers.unread |= (unsigned)is_spent(s->p, links, leader + i, first + count) << i;
    }
    return links->readers[leader->result->id].last > first;
}

bool bz_cuda_interleave(bz_cuda_search *s, int slots, bz_value *weights) {
    bz_graph *g = s->p->g;
    const int64_t parts = s->followers.parts, run = bz_cuda_part_lanes(s);
    const bz_dim *n = (*weights)->shape.dims;
    if (n[0] % (parts * run) || bz_cuda_is_padded(s->group->anchor)) return false; /* mending takes columns in order */
    bz_value runs = bz_reshape(g, *weights, BZ_SHAPE(parts, n[0] / parts / run, run * n[1] * n[2]));
    runs = bz_move_axis(g, bz_pad_axis(g, runs, 0, 0, slots - parts), 0, 1);
    *weights = bz_reshape(g, runs, BZ_SHAPE(n[0] / parts * slots, n[1], n[2]));
    return true;
}

void bz_cuda_fuse_followers(bz_cuda_search *s, const bz_cuda_links *links, bz_cuda_members *members) {
    const bz_group *last = s->group, *leader = last, *groups = s->p->groups.at;
    while (leader > groups && last - leader < MOST_FOLLOWERS && is_pointwise(links, leader)) leader--;
    bz_cuda_search joint = links->searches[leader - groups];
    if (leader == last || !leader->anchor || !joint.group || joint.moments_out.type || joint.factors.type) return;
    if (!links->writers[leader->to.buffer] && !joint.norm) return; /* a later fusion has claimed it */
    if (!state_followers(&joint, links, (int)(last - leader))) return;
    const bz_op op = leader->anchor->op;
    joint.choice = s->choice;
    if (op == BZ_OP_MATMUL || (op == BZ_OP_CONV && !bz_is_channelwise(leader->anchor))) bz_cuda_offer_product(&joint);
    else if ((op == BZ_OP_NORM || op == BZ_OP_SOFTMAX) && joint.followers.parts == 1) bz_cuda_offer_rows(&joint);
    if (joint.strays) s->choice->ways.count = 0;
    for (const bz_group *member = last - 1; member >= leader; member--) BZ_PUSH(s->p->arena, *members, member);
    for (int i = 0; i < s->choice->ways.count; i++) {
        bz_step *step = s->choice->ways.at[i].at;
        step->origin = last->origin, step->flops = last->flops, step->bytes = last->bytes;
    }
}
