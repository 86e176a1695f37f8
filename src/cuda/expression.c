#include "cuda/expression.h"

#include "graph/fold.h"

#include <math.h>
#include <string.h>

#define FORMAT(w, ...) bz_format((w)->k->p->arena, __VA_ARGS__)

static const char *new_name(bz_writer *w) { return FORMAT(w, "t%d", w->names++); }

static const char *symbol_name(void *context, bz_dim symbol) {
    bz_writer *w = context;
    if (symbol == w->lane) return "(idx)l";
    for (int i = 0; i < w->symbols.count; i++) {
        if (w->symbols.at[i].symbol != symbol) continue;
        w->symbols.at[i].used = true;
        return w->symbols.at[i].name;
    }
    return bz_cuda_dim_text(w->k, symbol);
}

const char *bz_index_text(bz_writer *w, bz_dim index) { return bz_dim_text(w->dims, index, symbol_name, w); }

bz_dim bz_write_index(bz_writer *w, const char *value, bz_dim extent) {
    if (extent == 1) return 0;
    const bz_local_symbol local = {bz_dim_index(w->dims, "i", extent), new_name(w)};
    bz_append(&w->body, "const idx %s = %s; __builtin_assume(%s >= 0);\n", local.name, value, local.name);
    BZ_PUSH(w->k->p->arena, w->symbols, local);
    return local.symbol;
}

static bool varies(const bz_writer *w, bz_dim index) {
    return w->lanes > 1 && !w->in_lane_loop && bz_dim_uses(w->dims, index, w->lane);
}

void bz_write_each_lane(bz_writer *w, const char *statement) {
    if (w->in_lane_loop) bz_append(&w->body, "%s\n", statement);
    else bz_append(&w->body, "EACH_LANE(%d) %s\n", w->lanes, statement);
}

/* A variable, or an array of one for each lane. */
static bz_term declare(bz_writer *w, const char *type, bool by_lane) {
    const char *name = new_name(w);
    if (!by_lane || w->in_lane_loop) {
        bz_append(&w->body, "%s %s;\n", type, name);
        return (bz_term){name, false};
    }
    bz_append(&w->body, "%s %s[%d];\n", type, name, w->lanes);
    return (bz_term){FORMAT(w, "%s[l]", name), true};
}

static void write_for(bz_writer *w, bz_term target, const char *statement) {
    if (target.varies) bz_write_each_lane(w, statement);
    else bz_append(&w->body, "%s\n", statement);
}

static void assign(bz_writer *w, bz_term target, const char *value) {
    write_for(w, target, FORMAT(w, "%s = %s;", target.text, value));
}

static bz_term let(bz_writer *w, const char *type, bool by_lane, const char *value) {
    const bz_term term = declare(w, type, by_lane);
    assign(w, term, value);
    return term;
}

/* What a block computes is forgotten when it closes. */
typedef struct {
    int known;
    bool in_lane_loop;
} scope;

static scope open_block(bz_writer *w, const char *head, bool lane_loop) {
    const scope outer = {w->known.count, w->in_lane_loop};
    bz_append(&w->body, "%s {\n", lane_loop ? FORMAT(w, "EACH_LANE(%d)", w->lanes) : head);
    w->in_lane_loop |= lane_loop, w->depth++;
    return outer;
}

static void close_block(bz_writer *w, scope outer) {
    bz_append(&w->body, "}\n");
    w->known.count = outer.known, w->in_lane_loop = outer.in_lane_loop, w->depth--;
}

/* ---- Memory. */

/* Whether memory holds its bits, which need converting even one by one. */
static bool is_encoded(bz_type type) { return bz_type_is_half(type) || type == BZ_F8E4M3FN; }
/* Whether common.cuh moves vectors of it through floats. */
static bool has_vectors(bz_type type) { return is_encoded(type) || type == BZ_F32 || type == BZ_I8 || type == BZ_U8; }

static bz_dim offset_in(bz_writer *w, const bz_place *place, const bz_index *index) {
    bz_dim offset = 0;
    for (int i = 0; i < place->shape.rank; i++)
        offset = bz_dim_add(w->dims, offset, bz_dim_mul(w->dims, index->at[i], place->strides[i]));
    return offset;
}

/* How many bytes one access to the lanes at `offset` can move; 0 if they go one by one. */
static int access_bytes(bz_writer *w, const bz_place *place, bz_dim offset) {
    if (!varies(w, offset)) return 0;
    const int size = bz_type_size(place->type);
    const bz_dim first = bz_dim_add(w->dims, bz_dim_sub(w->dims, offset, w->lane), place->offset);
    int bytes = has_vectors(place->type) && !varies(w, first) ? BZ_MIN(w->lanes * size, 16) : 0;
    while (bytes >= 4 && !bz_dim_divisible(w->dims, first, bytes / size)) bytes /= 2;
    if (bytes >= 4) w->k->vector_accesses++;
    else w->k->scattered_accesses++;
    return bytes >= 4 ? bytes : 0;
}

/* Loads that waited their turn behind the stores before them would each take the whole latency of memory. */
static const char *fetch_elements(bz_writer *w, bz_type type, const char *element, bool by_lane) {
    const char *word = FORMAT(w, "f->word[%d%s]", w->k->fetched_words, by_lane ? " + l" : "");
    bz_append(w->fetches, "EACH_LANE(%d) %s = %s(%s);\n", by_lane ? w->lanes : 1, word,
              type == BZ_F32 ? "f32_to_bits" : "", element);
    w->k->fetched_words += by_lane ? w->lanes : 1;
    return FORMAT(w, "%s(%s)", type == BZ_F32 ? "f32_from_bits" : FORMAT(w, "(%s)", bz_cuda_stored_type(type)), word);
}

bz_term bz_write_load(bz_writer *w, bz_type of, const bz_place *place, const bz_index *index) {
    const char *address = bz_cuda_address_text(w->k, place, false), *tag = bz_cuda_type_tag(place->type);
    const char *type = bz_cuda_compute_type(of);
    const bz_dim offset = offset_in(w, place, index);
    const int bytes = access_bytes(w, place, offset), words = w->lanes * bz_type_size(place->type) / 4;
    const bool constant = w->k->p->buffers.at[place->buffer].kind == BZ_BUFFER_CONSTANT;
    const bool fetched = w->fetches && !w->depth && !w->in_lane_loop && (!constant || w->fetch_constants);
    if (!bytes) {
        const char *element = FORMAT(w, "%s[%s]", address, bz_index_text(w, offset));
        if (fetched && !constant && has_vectors(place->type))
            element = fetch_elements(w, place->type, element, varies(w, offset));
        return let(w, type, varies(w, offset),
                   is_encoded(place->type) ? FORMAT(w, "%s_to_float(%s)", tag, element) : element);
    }
    const char *bits = fetched ? FORMAT(w, "(f->word + %d)", w->k->fetched_words) : new_name(w);
    if (fetched) w->k->fetched_words += words;
    else bz_append(&w->body, "u32 %s[%d];\n", bits, words);
    bz_append(fetched ? &w->fetches[constant] : &w->body, "load_words(%s, %s + %s, %d, %d, %d);\n", bits, address,
              bz_index_text(w, bz_dim_sub(w->dims, offset, w->lane)), words, bytes, constant && !fetched);
    return let(w, type, true, FORMAT(w, "%s_in(%s, l)", tag, bits));
}

/* Word number `word` of the floats `from`, as `type`. With no `word`, `from` is one float, and zeros follow it. */
static const char *packed_text(bz_writer *w, bz_type type, const char *from, const char *word) {
    bz_text text = {.arena = w->k->p->arena};
    bz_append(&text, type == BZ_F32 ? "%s_to_bits" : "pack_%s", bz_cuda_type_tag(type));
    for (int i = 0, count = 4 / bz_type_size(type); i < count; i++) {
        bz_append(&text, i ? ", " : "(");
        if (word) bz_append(&text, "%s[%d * %s + %d]", from, count, word, i);
        else bz_append(&text, "%s", i ? "0" : from);
    }
    return FORMAT(w, "%s)", text.chars);
}

/* Whether f16 holds the greatest (MINIMUM) or least (MAXIMUM) value that `v` can have, as after ReLU6. */
static bool is_capped(bz_graph *g, bz_value v, bz_fn cap) {
    double limit;
    for (; bz_is_map(v, BZ_FN_MINIMUM) || bz_is_map(v, BZ_FN_MAXIMUM); v = v->in[0]) {
        if (!bz_fold_uniform(g, v->in[1], &limit) || !(fabs(limit) <= BZ_LARGEST_F16)) return false;
        if (v->is.fn == cap) return true;
    }
    return bz_is_map(v, BZ_FN_SIGMOID) || bz_is_map(v, BZ_FN_TANH);
}

bool bz_can_overflow(bz_graph *g, bz_value v, bz_type stored) {
    return stored == BZ_F16 && v->type != BZ_F16 && !(is_capped(g, v, BZ_FN_MINIMUM) && is_capped(g, v, BZ_FN_MAXIMUM));
}

void bz_write_store(bz_writer *w, bz_value v, const bz_place *place, const bz_index *index, bz_term term) {
    const char *address = bz_cuda_address_text(w->k, place, true);
    const bz_dim offset = offset_in(w, place, index);
    const int bytes = access_bytes(w, place, offset), words = w->lanes * bz_type_size(place->type) / 4;
    const bool guarded = bz_can_overflow(w->k->p->g, v, place->type);
    const char *value = bytes ? packed_text(w, place->type, "result", "l")
                        : is_encoded(place->type) || place->type != v->type
                            ? packed_text(w, place->type, term.text, NULL)
                            : term.text;
    if (guarded) value = FORMAT(w, "watch(%s, peak)", value), w->k->guards_overflow = true;
    if (!bytes) {
        bz_write_each_lane(w, FORMAT(w, "%s[%s] = (%s)%s;", address, bz_index_text(w, offset),
                                     bz_cuda_stored_type(place->type), value));
        return;
    }
    bz_append(&w->body, "{\nf32 result[%d];\nu32 bits[%d];\n", w->lanes, words);
    bz_write_each_lane(w, FORMAT(w, "result[l] = %s;", term.text));
    bz_append(&w->body, "EACH_LANE(%d) bits[l] = %s;\nstore_words(%s + %s, bits, %d, %d);\n}\n", words, value, address,
              bz_index_text(w, bz_dim_sub(w->dims, offset, w->lane)), words, bytes);
}

/* ---- Maps. */

bz_term bz_write_rounded(bz_writer *w, bz_type type, bz_term term) {
    if (!bz_type_is_half(type)) return term;
    const char *tag = bz_cuda_type_tag(type);
    return let(w, "f32", term.varies, FORMAT(w, "%s_to_float((u16)pack_%s(%s, 0))", tag, tag, term.text));
}

/* A half is rounded from f32, which must not have rounded to a tie. Integers that f32 would round overflow f16 anyway.
 * For those that even f64 would, the low bits become one sticky bit. */
static const char *cast_text(bz_type from, bz_type to) {
    if (to == BZ_BOOL) return "a != 0";
    if ((from == BZ_F64 && bz_type_is_half(to)) || ((from == BZ_I32 || from == BZ_U32) && to == BZ_BF16))
        return "round_to_odd(a)";
    if ((from == BZ_I64 || from == BZ_U64) && to == BZ_BF16)
        return "round_to_odd(fabs((f64)a) < 0x1p53 ? a : (a | ((a & 2047) + 2047)) & ~(T)2047)";
    if (!bz_type_is_float(from) || bz_type_is_float(to)) return "a";
    return to == BZ_U64 ? "a < 0 ? (u64)truncate(a) : truncate_unsigned(a)" : "truncate(a)";
}

static const char *bitcast_text(bz_writer *w, bz_type from, bz_type to) {
    const char *bits = bz_type_is_float(from) ? FORMAT(w, "%s_to_bits(a)", bz_cuda_type_tag(from)) : "a";
    return bz_type_is_float(to) ? FORMAT(w, "%s_from_bits(%s)", bz_cuda_type_tag(to), bits) : bits;
}

static bz_term write_map(bz_writer *w, bz_value v, const bz_index *index) {
    const bz_type type = v->in[v->in_count - 1]->type;
    bz_text operands = {.arena = w->k->p->arena};
    bool by_lane = false;
    for (int i = 0; i < v->in_count; i++) {
        const bz_term operand = bz_write_value(w, v->in[i], index);
        bz_append(&operands, "const %s %c = %s; ", bz_cuda_compute_type(v->in[i]->type), 'a' + i, operand.text);
        by_lane |= operand.varies;
    }
    const char *value = v->is.fn == BZ_FN_CAST      ? cast_text(type, v->type)
                        : v->is.fn == BZ_FN_BITCAST ? bitcast_text(w, type, v->type)
                                                    : bz_cuda_function_text((bz_fn)v->is.fn, type, w->rough);
    const bz_term term = declare(w, bz_cuda_compute_type(v->type), by_lane);
    write_for(w, term,
              FORMAT(w, "{ typedef %s T; %s%s = (%s)(%s); }", bz_cuda_compute_type(type), operands.chars, term.text,
                     bz_cuda_compute_type(v->type), value));
    return v->is.fn == BZ_FN_BITCAST ? term : bz_write_rounded(w, v->type, term);
}

static bz_term literal(bz_writer *w, bz_value v) {
    const bz_array *array = bz_fold(w->k->p->g, v);
    if (!array) return (bz_term){"0"};
    const char *type = bz_cuda_compute_type(v->type);
    if (!bz_type_is_float(v->type))
        return (bz_term){FORMAT(w, "(%s)%lluull", type, (unsigned long long)bz_array_integer(array, 0))};
    const union {
        double real;
        unsigned long long bits;
    } number = {bz_array_real(array, 0)};
    return (bz_term){FORMAT(w, "(%s)f64_from_bits(0x%llxull)", type, number.bits)};
}

/* ---- Moves. */

static bz_index view_index(bz_writer *w, bz_value v, const bz_index *index) {
    const bz_shape *from = &v->in[0]->shape;
    bz_index inner = {0};
    bz_dim flat = 0;
    for (int i = 0; i < v->shape.rank; i++) {
        if (v->op == BZ_OP_PERMUTE) inner.at[v->is.permute[i]] = index->at[i];
        else if (v->op == BZ_OP_BROADCAST) inner.at[i] = from->dims[i] == 1 ? 0 : index->at[i];
        else if (v->op == BZ_OP_SLICE)
            inner.at[i] =
                bz_dim_add(w->dims, v->is.slice.start[i], bz_dim_mul(w->dims, index->at[i], v->is.slice.step[i]));
        else flat = bz_dim_add(w->dims, bz_dim_mul(w->dims, flat, v->shape.dims[i]), index->at[i]);
    }
    for (int i = from->rank - 1; i >= 0 && v->op == BZ_OP_RESHAPE; i--) {
        inner.at[i] = i ? bz_dim_mod(w->dims, flat, from->dims[i]) : flat;
        flat = bz_dim_div(w->dims, flat, from->dims[i]);
    }
    return inner;
}

/* Each reshape may double the text of an index, so a long one gets a variable. */
static bz_term write_view(bz_writer *w, bz_value v, const bz_index *index) {
    const int longest = w->has_long_index ? 32 : 256; /* NVRTC chokes on a chain of long ones */
    const bz_shape *from = &v->in[0]->shape;
    bz_index inner = view_index(w, v, index);
    bool is_long = false, by_lane = false;
    for (int i = 0; i < from->rank; i++) is_long |= bz_dim_length(w->dims, inner.at[i]) > longest;
    if (!is_long) return bz_write_value(w, v->in[0], &inner);
    w->has_long_index = true;
    for (int i = 0; i < from->rank; i++) by_lane |= varies(w, inner.at[i]);
    const bz_term term = declare(w, bz_cuda_compute_type(v->type), by_lane);
    const scope outer = open_block(w, "", by_lane);
    for (int i = 0; i < from->rank; i++) inner.at[i] = bz_write_index(w, bz_index_text(w, inner.at[i]), from->dims[i]);
    assign(w, term, bz_write_value(w, v->in[0], &inner).text);
    close_block(w, outer);
    return term;
}

/* A box of the result that one operand fills, from `corner` on. */
typedef struct {
    bz_value value;
    bz_index corner;
} piece;

/* The test that the index lies in the piece; sets *splits if lanes may disagree. */
static const char *inside_text(bz_writer *w, const piece *part, const bz_index *index, bool *splits) {
    bz_text test = {.arena = w->k->p->arena};
    bz_append(&test, "true");
    for (int i = 0; i < part->value->shape.rank; i++) {
        const bz_dim at = bz_dim_sub(w->dims, index->at[i], part->corner.at[i]);
        const bz_dim margins[] = {at, bz_dim_sub(w->dims, bz_dim_sub(w->dims, part->value->shape.dims[i], 1), at)};
        for (int side = 0; side < 2; side++) {
            if (bz_dim_low(w->dims, margins[side]) >= 0) continue;
            const bz_dim coarse = bz_dim_div(w->dims, margins[side], w->lanes); /* has the same sign */
            *splits |= varies(w, coarse);
            bz_append(&test, " && %s >= 0",
                      bz_index_text(w, varies(w, margins[side]) && !varies(w, coarse) ? coarse : margins[side]));
        }
    }
    return test.chars;
}

/* The first piece that holds the index gives the value. The last one takes what is left, and may be a scalar. */
static bz_term write_pieces(bz_writer *w, bz_value v, const piece *pieces, int count, const bz_index *index) {
    bool splits = false, by_lane = false;
    const char **tests = BZ_NEW(w->k->p->arena, const char *, count);
    for (int i = 0; i < count - 1; i++) tests[i] = inside_text(w, &pieces[i], index, &splits);
    for (int i = 0; i < v->shape.rank; i++) by_lane |= varies(w, index->at[i]);
    const bz_term term = declare(w, bz_cuda_compute_type(v->type), by_lane);
    const scope outer = open_block(w, "", splits);
    for (int i = 0; i < count; i++) {
        const scope before =
            open_block(w, i == count - 1 ? i ? "else" : "" : FORMAT(w, "%sif (%s)", i ? "else " : "", tests[i]), false);
        bz_index inner = {0};
        for (int axis = 0; axis < pieces[i].value->shape.rank; axis++)
            inner.at[axis] = bz_dim_sub(w->dims, index->at[axis], pieces[i].corner.at[axis]);
        assign(w, term, bz_write_value(w, pieces[i].value, &inner).text);
        close_block(w, before);
    }
    close_block(w, outer);
    return term;
}

static bz_term write_pad(bz_writer *w, bz_value v, const bz_index *index) {
    piece pieces[2] = {{v->in[0]}, {v->in[1]}};
    memcpy(pieces[0].corner.at, v->is.before, sizeof v->is.before);
    return write_pieces(w, v, pieces, 2, index);
}

static bz_term write_concat(bz_writer *w, bz_value v, const bz_index *index) {
    piece *pieces = BZ_NEW(w->k->p->arena, piece, v->in_count);
    bz_dim start = 0;
    for (int i = 0; i < v->in_count; i++) {
        pieces[i].value = v->in[i], pieces[i].corner.at[v->is.axis] = start;
        start = bz_dim_add(w->dims, start, v->in[i]->shape.dims[v->is.axis]);
    }
    return write_pieces(w, v, pieces, v->in_count, index);
}

static bz_term write_gather(bz_writer *w, bz_value v, const bz_index *index) {
    const bz_shape *from = &v->in[0]->shape;
    const int64_t *sources = v->is.indexing.from;
    bz_term positions[BZ_MAX_RANK];
    bool splits = false, by_lane = false;
    for (int i = 0; i < from->rank; i++) {
        if (sources[i] >= 0) by_lane |= varies(w, index->at[sources[i]]);
        else splits |= (positions[i] = bz_write_value(w, v->in[-sources[i]], index)).varies && !w->in_lane_loop;
    }
    const bz_term term = declare(w, bz_cuda_compute_type(v->type), by_lane || splits);
    const scope outer = open_block(w, "", splits);
    bz_index inner = {0};
    bz_text test = {.arena = w->k->p->arena};
    bz_append(&test, "if (true");
    for (int i = 0; i < from->rank; i++) {
        if (sources[i] >= 0) continue;
        const char *size = bz_index_text(w, from->dims[i]);
        bz_append(&test, " && %s >= -%s && %s < %s", positions[i].text, size, positions[i].text, size);
    }
    const scope checked = open_block(w, FORMAT(w, "%s)", test.chars), false);
    for (int i = 0; i < from->rank; i++) {
        const char *at = sources[i] >= 0 ? NULL : positions[i].text;
        inner.at[i] =
            at ? bz_write_index(w, FORMAT(w, "(idx)%s + (%s < 0 ? %s : 0)", at, at, bz_index_text(w, from->dims[i])),
                                from->dims[i])
               : index->at[sources[i]];
    }
    assign(w, term, bz_write_value(w, v->in[0], &inner).text);
    close_block(w, checked);
    open_block(w, "else", false);
    bz_append(&w->body, "%s\n", bz_cuda_fault_text(w->k, BZ_FAULT_INDEX));
    assign(w, term, "0");
    close_block(w, checked);
    close_block(w, outer);
    return term;
}

/* Whether the kernel itself writes to the place's buffer. */
static bool is_pending(const bz_writer *w, const bz_place *place) {
    const bz_planner *p = w->k->p;
    for (const bz_group *group = w->leader; group && group < w->k->group; group++)
        if (bz_whole_buffer(p, group->to.buffer) == bz_whole_buffer(p, place->buffer)) return true;
    return false;
}

static bz_term write_unstored_norm(bz_writer *w, const bz_cuda_unstored_norm *norm, const bz_index *index) {
    const bz_term x = bz_write_load(w, BZ_F32, &norm->x, index), scale = bz_write_load(w, BZ_F32, &norm->scale, index);
    const bz_term shift = bz_write_load(w, BZ_F32, &norm->shift, index);
    return let(w, "f32", x.varies || scale.varies, FORMAT(w, "%s * %s + %s", x.text, scale.text, shift.text));
}

static bz_term write_new_value(bz_writer *w, bz_value v, const bz_index *index) {
    bz_planner *p = w->k->p;
    const bz_dim count = bz_element_count(p->g, v);
    if (v->constant && count == 1) return literal(w, v);
    bz_cuda_count_to(w->k, count);
    const bz_cuda_unstored_norm *norm =
        v->op == BZ_OP_NORM ? bz_table_find(p->backend_state, &v->id, sizeof v->id) : NULL;
    if (norm) return write_unstored_norm(w, norm, index);
    bz_place place;
    /* A broadcast is followed to its source, which may be a literal; an iota is its index. */
    const bool computed = v->op == BZ_OP_IOTA || (v->op == BZ_OP_BROADCAST && !bz_is_stored(p, w->k->group, v));
    if (!computed && bz_find_place(p, w->k->group, v, &place)) {
        const bool pending = is_pending(w, &place);
        w->k->strays |= pending && !bz_op_is_view(v->op);
        if (!pending || !bz_op_is_view(v->op)) return bz_write_load(w, v->type, &place, index);
    }
    switch (v->op) {
    case BZ_OP_DIM: return (bz_term){bz_cuda_word_text(w->k, bz_word_dim(v->is.dim))};
    case BZ_OP_IOTA: return let(w, "i64", varies(w, index->at[0]), bz_index_text(w, index->at[0]));
    case BZ_OP_MAP: return write_map(w, v, index);
    case BZ_OP_PAD: return write_pad(w, v, index);
    case BZ_OP_CONCAT: return write_concat(w, v, index);
    case BZ_OP_GATHER: return write_gather(w, v, index);
    default:
        if (bz_op_is_view(v->op)) return write_view(w, v, index);
    }
    bz_fail(p->g, BZ_INTERNAL_ERROR, "a kernel reads a %s that is neither stored nor light", bz_op_name(v->op));
    return (bz_term){"0"};
}

bz_term bz_write_value(bz_writer *w, bz_value v, const bz_index *index) {
    for (int i = w->known.count - 1; i >= 0; i--)
        if (w->known.at[i].value == v && !memcmp(&w->known.at[i].index, index, sizeof *index))
            return w->known.at[i].term;
    const bz_term term = write_new_value(w, v, index);
    BZ_PUSH(w->k->p->arena, w->known, (bz_known_term){v, *index, term});
    return term;
}
