/* Decisions and requirements on symbolic sizes. */
#include "graph/node.h"

static bool has_guard(const bz_graph *g, bz_guard guard) {
    const int64_t key[] = {guard.value, guard.low, guard.high, guard.outside};
    return bz_table_find(&g->private_state->guards, key, sizeof key);
}

static void record(bz_graph *g, bz_guard guard, const void *held) {
    const int64_t key[] = {guard.value, guard.low, guard.high, guard.outside};
    bz_table_put(g->arena, &g->private_state->guards, key, sizeof key, held);
}

void bz_guard_add(bz_graph *g, bz_guard guard) {
    record(g, guard, g);
    BZ_PUSH(g->arena, g->guards, guard);
}

void bz_guard_forget(bz_graph *g, bz_guard guard) { record(g, guard, NULL); }

bool bz_hints_are_valid(const bz_graph *g) {
    for (int i = 0; i < g->guards.count; i++)
        if (!bz_guard_holds(&g->guards.at[i], bz_dim_hint(g->dims, g->guards.at[i].value))) return false;
    return true;
}

static bz_guard equality(bz_graph *g, bz_dim a, bz_dim b) {
    if (bz_dim_is_fixed(a) || bz_dim_is_fixed(b)) {
        const bz_dim number = bz_dim_is_fixed(b) ? b : a;
        return (bz_guard){number == b ? a : b, number, number};
    }
    return (bz_guard){bz_dim_sub(g->dims, BZ_MAX(a, b), BZ_MIN(a, b)), 0, 0};
}

static bz_guard at_most(bz_graph *g, bz_dim a, bz_dim b) {
    if (bz_dim_is_fixed(b)) return (bz_guard){a, INT64_MIN, b};
    if (bz_dim_is_fixed(a)) return (bz_guard){b, a, INT64_MAX};
    return (bz_guard){bz_dim_sub(g->dims, b, a), 0, INT64_MAX};
}

static bool always(const bz_graph *g, bz_guard c) {
    return (bz_dim_low(g->dims, c.value) >= c.low && bz_dim_high(g->dims, c.value) <= c.high) || has_guard(g, c);
}

static bool never(const bz_graph *g, bz_guard c) {
    return bz_dim_high(g->dims, c.value) < c.low || bz_dim_low(g->dims, c.value) > c.high;
}

static bool decide(bz_graph *g, bz_guard condition) {
    if (never(g, condition)) return false;
    if (always(g, condition)) return true;
    const int64_t hint = bz_dim_hint(g->dims, condition.value);
    condition.outside = hint < condition.low || hint > condition.high;
    if (!has_guard(g, condition)) bz_guard_add(g, condition);
    return !condition.outside;
}

bool bz_known_equal(bz_graph *g, bz_dim a, bz_dim b) { return a == b || always(g, equality(g, a, b)); }
bool bz_decide_equal(bz_graph *g, bz_dim a, bz_dim b) { return decide(g, equality(g, a, b)); }
bool bz_decide_less(bz_graph *g, bz_dim a, bz_dim b) { return !decide(g, at_most(g, b, a)); }

static void require(bz_graph *g, bz_guard condition, const char *format, va_list arguments) {
    if (g->status || always(g, condition)) return;
    const char *text = bz_vformat(g->arena, format, arguments);
    condition.failure = g->place ? bz_format(g->arena, "%s: %s", g->place, text) : text;
    if (never(g, condition)) bz_fail(g, BZ_INVALID_MODEL, "%s", text);
    else bz_guard_add(g, condition);
}

bz_dim bz_require_equal(bz_graph *g, bz_dim a, bz_dim b, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    require(g, equality(g, a, b), format, arguments);
    va_end(arguments);
    return BZ_MIN(a, b); /* sizes lie below handles, and an expression above its parts */
}

void bz_require_at_most(bz_graph *g, bz_dim a, bz_dim b, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    require(g, at_most(g, a, b), format, arguments);
    va_end(arguments);
}
