#include "cuda/order.h"

#include <stdlib.h>

enum { WINDOW = 128 };

/* Calls known to come before some position: all below `all_below`, and the one k + 1 places back for each bit k of
 * `near`. Forgetting the others keeps the work linear, and costs only an edge that was not needed. */
typedef struct {
    int all_below;
    unsigned __int128 near;
} ancestry;

static bool includes(const ancestry *a, int position, int call) {
    const int back = position - 1 - call;
    return call < a->all_below || (back < WINDOW && (a->near >> back & 1));
}

static void add_parent(ancestry *a, int position, int parent, const ancestry *of_parent) {
    const int back = position - 1 - parent;
    if (back < WINDOW) a->near |= (of_parent->near << 1 | 1) << back;
    a->all_below = BZ_MAX(a->all_below, of_parent->all_below);
    while (a->all_below < position && includes(a, position, a->all_below)) a->all_below++;
}

static int descending(const void *a, const void *b) { return *(const int *)b - *(const int *)a; }

/* Drops the parents that others imply, and returns the ancestry of a call at `position` that has them. */
static ancestry reduce(bz_ints *parents, int position, const ancestry *ancestries) {
    ancestry a = {0};
    int kept = 0;
    if (parents->count > 1) qsort(parents->at, (size_t)parents->count, sizeof *parents->at, descending);
    for (int i = 0; i < parents->count; i++) {
        const int parent = parents->at[i];
        if (includes(&a, position, parent) || (kept && parents->at[kept - 1] == parent)) continue;
        add_parent(&a, position, parent, &ancestries[parent]);
        parents->at[kept++] = parent;
    }
    parents->count = kept;
    return a;
}

void bz_cuda_order(bz_arena *arena, const bz_step *steps, int first, int count, const int *ends, bz_cuda_call *calls) {
    ancestry *ancestries = BZ_NEW(arena, ancestry, count ? ends[count - 1] : 0);
    bz_ints *lasts = BZ_NEW(arena, bz_ints, count); /* the calls whose end is the end of each step */
    for (int i = 0, call = 0; i < count; i++) {
        const bz_ints after = steps[first + i].after;
        bz_ints parents = {0};
        for (int k = 0; k < after.count; k++) {
            const bz_ints last = after.at[k] >= first ? lasts[after.at[k] - first] : (bz_ints){0};
            for (int j = 0; j < last.count; j++) BZ_PUSH(arena, parents, last.at[j]);
        }
        if (call == ends[i]) reduce(&parents, call, ancestries);
        for (; call < ends[i]; call++) {
            ancestries[call] = reduce(&parents, call, ancestries);
            calls[call].after = parents;
            parents = (bz_ints){0};
            BZ_PUSH(arena, parents, call);
        }
        lasts[i] = parents;
    }
}
