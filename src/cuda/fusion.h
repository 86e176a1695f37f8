/* Fusions: ways that do the work of several groups at once. Each races against its groups' own ways. */
#ifndef BZ_CUDA_FUSION_H
#define BZ_CUDA_FUSION_H

#include "cuda/tactic.h"

/* Who reads a value from memory, by the numbers of their groups. */
typedef struct {
    int last, first_by_map; /* the latter is 0 if no map does */
    int others;             /* how many readers are not maps */
} bz_cuda_readers;

typedef struct {
    const bz_group **writers; /* by buffer: the group that writes it, unless a fusion has claimed that */
    bz_cuda_readers *readers; /* by value */
    int *operand_uses;        /* by buffer: how many operands of anchors lie in it */
    int buffer_count;
    const bz_cuda_search *searches; /* by group */
} bz_cuda_links;

/* The groups ahead of the search's own that a fusion takes over, the nearest first. */
typedef BZ_LIST(const bz_group *) bz_cuda_members;

/* The unclaimed group that computes the first operand of this group's anchor, or NULL; and the same, if nothing else
 * reads its result. */
const bz_group *bz_cuda_producer(bz_planner *p, const bz_cuda_links *links, const bz_group *group);
const bz_group *bz_cuda_sole_producer(bz_planner *p, const bz_cuda_links *links, const bz_group *group);

/* Each offers ways that end with the search's group and lists the members, or offers none. */
void bz_cuda_fuse_stack(bz_cuda_search *s, const bz_cuda_links *links, bz_cuda_members *members);
void bz_cuda_fuse_norm(bz_cuda_search *s, const bz_cuda_links *links, bz_cuda_members *members);
void bz_cuda_fuse_followers(bz_cuda_search *s, const bz_cuda_links *links, bz_cuda_members *members);

/* A norm between products needs no kernel: the one before takes the moments, and those after apply them. A thin product
 * does both, so `before` may be NULL. That is not raced. If it can be done, sets up the searches and returns true. */
typedef BZ_LIST(bz_cuda_search *) bz_cuda_searches;
bool bz_cuda_bridge_norm(const bz_cuda_links *links, bz_cuda_search *before, const bz_group *norm,
                         bz_cuda_searches after);

#endif
