/* The generated functions through which a kernel reads its operands and writes its result. */
#include "cuda/expression.h"
#include "passes/rules.h"

enum { MOST_BY_CHANNEL_VISITS = 256 };

typedef struct {
    bz_writer w;
    const bz_cuda_space *space;
    bz_type type; /* of the value */
    bz_index index;
    const char *parameters, *arguments; /* "const Args &args, idx c0, idx c1" and "args, c0, c1" */
    const char *locals;                 /* the statements that `index` needs */
    const char *end;                    /* the vector coordinate's extent, if lanes can pass it; else NULL */
} function;

static function begin_function(bz_cuda_kernel *k, bz_value v, const bz_cuda_space *space) {
    bz_arena *arena = k->p->arena;
    bz_dims *dims = k->p->g->dims;
    const bz_shape *shape = &v->shape;
    function f = {{.k = k, .dims = dims, .body = {.arena = arena}, .lanes = space->lanes}, space, v->type};
    f.w.lane = space->lanes > 1 ? bz_dim_index(dims, "l", space->lanes) : 0;
    f.parameters = "const Args &args", f.arguments = "args";
    bz_append(&f.w.body, "%s", "");
    bz_cuda_count_to(k, bz_dim_product(dims, shape->dims, shape->rank));
    for (int c = 0; c < space->count; c++) {
        const bz_dim extent = bz_extent(dims, shape, space->axes[c]);
        const int lanes = c == space->vector ? space->lanes : 1;
        f.parameters = bz_format(arena, "%s, idx c%d", f.parameters, c);
        f.arguments = bz_format(arena, "%s, c%d", f.arguments, c);
        bz_dim flat = bz_write_index(&f.w, bz_format(arena, "c%d >> %d", c, __builtin_ctz((unsigned)lanes)),
                                     bz_dim_ceil_div(dims, extent, lanes));
        if (lanes > 1) flat = bz_dim_add(dims, bz_dim_mul(dims, flat, lanes), f.w.lane);
        if (!bz_dim_divisible(dims, extent, lanes)) f.end = bz_cuda_dim_text(k, extent);
        for (int axis = shape->rank - 1; axis >= 0; axis--) {
            if (!(space->axes[c] >> axis & 1) || shape->dims[axis] == 1) continue;
            const bool outermost = bz_extent(dims, shape, space->axes[c] & BZ_AXES_BELOW(axis)) == 1;
            f.index.at[axis] = outermost ? flat : bz_dim_mod(dims, flat, shape->dims[axis]);
            flat = bz_dim_div(dims, flat, shape->dims[axis]);
        }
    }
    f.locals = f.w.body.chars;
    f.w.body = (bz_text){.arena = arena};
    return f;
}

static const char *whole_vector_test(const function *f) {
    if (!f->end) return "true";
    return bz_format(f->w.k->p->arena, "c%d + %d <= %s", f->space->vector, f->space->lanes, f->end);
}

/* Writes the body once for a whole vector and, if the last one can be short, again lane by lane. */
static void write_body(function *f, void (*write)(function *, const void *), const void *what, const char *past_end) {
    bz_writer *w = &f->w;
    bz_append(&w->body, "if (%s) {\n", whole_vector_test(f));
    write(f, what);
    if (f->end) {
        bz_append(&w->body, "} else EACH_LANE(%d) if (c%d + l >= %s) { %s } else {\n", w->lanes, f->space->vector,
                  f->end, past_end);
        w->known.count = 0, w->in_lane_loop = true;
        write(f, what);
    }
    bz_append(&w->body, "}\n");
}

static void write_out(function *f, bz_term term) {
    bz_write_each_lane(&f->w, bz_format(f->w.k->p->arena, "out[l] = %s;", term.text));
}
static void write_value(function *f, const void *value) { write_out(f, bz_write_value(&f->w, value, &f->index)); }
static void write_place(function *f, const void *place) {
    write_out(f, bz_write_load(&f->w, f->type, place, &f->index));
}

static void define_reader(bz_cuda_kernel *k, const char *name, bz_value v, const bz_place *place,
                          const bz_cuda_space *space) {
    function f = begin_function(k, v, space);
    write_body(&f, place ? write_place : write_value, place ? (const void *)place : v, "out[l] = 0;");
    bz_append(&k->text, "INLINE void %s(%s, %s *out) {\n%s%s}\n", name, f.parameters, bz_cuda_compute_type(v->type),
              f.locals, f.w.body.chars);
}

void bz_cuda_define_value(bz_cuda_kernel *k, const char *name, bz_value v, const bz_cuda_space *space) {
    define_reader(k, name, v, NULL, space);
}

void bz_cuda_define_load(bz_cuda_kernel *k, const char *name, int operand, const bz_cuda_space *space) {
    const bz_place *place = &k->group->operands[operand];
    define_reader(k, name, k->group->anchor->in[operand], place->type ? place : NULL, space);
}

bool bz_cuda_varies_along(bz_planner *p, const bz_group *group, int operand, int axis) {
    bz_value v = group->anchor->in[operand];
    if (v->shape.dims[axis] == 1) return false;
    bz_cuda_kernel k = bz_cuda_kernel_begin(p, group);
    const bz_cuda_space space = {1, {INT64_C(1) << axis}, 0, 1};
    function f = begin_function(&k, v, &space);
    for (int i = 0; i < v->shape.rank; i++)
        if (i != axis) f.index.at[i] = bz_write_index(&f.w, "0", v->shape.dims[i]);
    if (group->operands[operand].type) bz_write_load(&f.w, v->type, &group->operands[operand], &f.index);
    else bz_write_value(&f.w, v, &f.index);
    return f.w.symbols.at[0].used;
}

/* What a group's store is given: its result, or what that rounds if the store does the same. */
static bz_value before_rounding(const bz_group *group) {
    bz_value v = group->result;
    return bz_quantises(v) && !group->copies && group->to.type == v->levels ? v->in[0] : v;
}

/* Takes the anchor's elements at `index` from the argument, starting at number `first`. */
static void take_anchor(bz_writer *w, bz_value anchor, const bz_index *index, int first) {
    if (!anchor) return;
    const bz_term sum = {bz_format(w->k->p->arena, w->lanes > 1 ? "anchor[%d + l]" : "anchor[%d]", first),
                         w->lanes > 1};
    BZ_PUSH(w->k->p->arena, w->known, (bz_known_term){anchor, *index, bz_write_rounded(w, anchor->type, sum)});
}

static void write_back(function *f, bz_term term) {
    bz_write_each_lane(&f->w, bz_format(f->w.k->p->arena, "anchor[l] = %s;", term.text));
}

static void write_in_place(function *f, const void *what) {
    const bz_group *group = what;
    take_anchor(&f->w, group->anchor, &f->index, 0);
    write_back(f, bz_write_value(&f->w, group->result, &f->index));
}

/* The kernel's group, which is `number` after its own, at one index. */
static void write_group(function *f, int number, const bz_index *index) {
    bz_writer *w = &f->w;
    const bz_group *group = w->k->group;
    if (number < w->k->followers.count) bz_write_value(w, group->result, index);
    if (w->k->followers.unread >> number & 1) return;
    const bz_term term = bz_write_value(w, before_rounding(group), index);
    bz_write_store(w, group->result, &group->to, index, term);
    if (w->k->returns_result) write_back(f, term);
}

static void write_results(function *f, const void *what) {
    bz_writer *w = &f->w;
    const bz_group *leader = what;
    const bz_cuda_followers followers = w->k->followers;
    const int last = leader->result->shape.rank - 1;
    for (int part = 0; part < followers.parts; part++) {
        bz_index index = f->index;
        if (part) index.at[last] = bz_dim_add(w->dims, index.at[last], part * leader[1].result->shape.dims[last]);
        take_anchor(w, leader->anchor, &index, part * w->lanes);
        write_group(f, 0, &index);
    }
    w->leader = leader;
    for (int i = 1; i <= followers.count; i++) {
        w->k->group = leader + i;
        write_group(f, i, &f->index);
    }
    w->leader = NULL, w->k->group = leader;
}

/* Whether the last store hides small errors, and no layer on the way there is pinned. */
static bool may_be_rough(const bz_planner *p, const bz_group *first, const bz_group *last) {
    for (const bz_group *group = first; group < last; group++)
        if (bz_is_wide(p, group->result)) return false;
    return p->narrow && last->to.type != last->result->type;
}

/* Writes the body of the kernel's group's epilogue, and defines the function that fetches for it. */
static function define_fetch(bz_cuda_kernel *k, const char *prefix, const bz_cuda_space *space, bool fetch_constants,
                             void (*write)(function *, const void *)) {
    const bz_group *group = k->group, *last = group + k->followers.count;
    function f = begin_function(k, last->result, space);
    if (k->followers.parts > 1)
        f.locals = bz_format(k->p->arena, "c%d /= %d;\n%s", space->vector, k->followers.parts + k->followers.idle_parts,
                             f.locals);
    bz_text *fetches = BZ_NEW(k->p->arena, bz_text, 2);
    fetches[0].arena = fetches[1].arena = k->p->arena;
    f.w.fetches = fetches, f.w.fetch_constants = fetch_constants;
    f.w.rough = may_be_rough(k->p, group, last);
    k->fetched_words = 0;
    write_body(&f, write, group, "");
    bz_append(&k->text, "typedef struct { u32 word[%d]; } %sFetched;\n", BZ_MAX(k->fetched_words, 1), prefix);
    for (int i = 0; i < 2; i++)
        bz_append(&k->text, "INLINE void %sfetch_%s(%s, %sFetched *f) {\n%sif (%s) {\n%s}\n}\n", prefix,
                  i ? "constants" : "tensors", f.parameters, prefix, fetches[i].chars ? f.locals : "",
                  whole_vector_test(&f), fetches[i].chars ? fetches[i].chars : "");
    bz_append(&k->text, "INLINE void %sfetch(%s, %sFetched *f) { %sfetch_tensors(%s, f), %sfetch_constants(%s, f); }\n",
              prefix, f.parameters, prefix, prefix, f.arguments, prefix, f.arguments);
    return f;
}

void bz_cuda_define_store(bz_cuda_kernel *k, const bz_cuda_space *space, bool fetch_constants) {
    const function f = define_fetch(k, "", space, fetch_constants, write_results);
    const char *type = k->group->anchor ? bz_cuda_compute_type(k->group->anchor->type) : "void";
    if (!k->returns_result) type = bz_format(k->p->arena, "const %s", type);
    bz_append(&k->text, "INLINE void finish(%s, const Fetched *f, %s *anchor, u32 *peak) {\n%s%s}\n", f.parameters,
              type, f.locals, f.w.body.chars);
    bz_append(&k->text,
              "INLINE void store(%s, %s *anchor, u32 *peak) { Fetched f; fetch(%s, &f); finish(%s, &f, anchor, "
              "peak); }\n",
              f.parameters, type, f.arguments, f.arguments);
    bz_append(&k->text,
              "INLINE void report_overflow(const Args &args, u32 peak) { if (holds_infinity(peak)) { %s } }\n",
              k->guards_overflow ? bz_cuda_fault_text(k, BZ_FAULT_OVERFLOW) : "");
}

void bz_cuda_define_epilogue(bz_cuda_kernel *k, const char *prefix, const bz_group *group, int lanes) {
    const bz_group *own = k->group;
    const bz_cuda_space channels = {1, {INT64_C(1) << (group->result->shape.rank - 1)}, 0, lanes};
    const bool guarded = bz_can_overflow(k->p->g, group->result, group->to.type);
    k->group = group, k->guards_overflow |= guarded;
    bz_append(&k->text, "#define %s_watch(pair, peak) %s\n", prefix, guarded ? "WATCH(pair, peak)" : "(pair)");
    const function f = define_fetch(k, bz_format(k->p->arena, "%s_", prefix), &channels, true, write_in_place);
    bz_append(&k->text, "INLINE void %s_apply(%s, const %s_Fetched *f, %s *anchor) {\n%s%s}\n", prefix, f.parameters,
              prefix, bz_cuda_compute_type(group->anchor->type), f.locals, f.w.body.chars);
    k->group = own;
}

bool bz_cuda_is_by_channel(bz_planner *p, const bz_group *group) {
    bz_values pending = {0};
    BZ_PUSH(p->arena, pending, group->result);
    for (int i = 0; i < pending.count; i++) {
        bz_value v = pending.at[i];
        if (v == group->anchor) continue;
        if (v->op == BZ_OP_BROADCAST && v->in[0]->constant) v = v->in[0];
        if (v->constant && bz_dim_product(p->g->dims, v->shape.dims, v->shape.rank - 1) == 1) continue;
        if (v->constant || v->op != BZ_OP_MAP || bz_is_stored(p, group, v) || pending.count > MOST_BY_CHANNEL_VISITS)
            return false;
        for (int k = 0; k < v->in_count; k++) BZ_PUSH(p->arena, pending, v->in[k]);
    }
    return true;
}
