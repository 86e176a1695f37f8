#include "cuda/kernel.h"

#include <string.h>

bz_cuda_kernel bz_cuda_kernel_begin(bz_planner *p, const bz_group *group) {
    bz_cuda_kernel k = {.p = p, .group = group, .followers.parts = 1, .text = {.arena = p->arena}, .grid = {1, 1, 1}};
    bz_append(&k.text, "\n");
    return k;
}

bz_launch bz_cuda_kernel_end(bz_cuda_kernel *k, const char *file) {
    bz_arena *arena = k->p->arena;
    const int map_count = k->maps.count / BZ_CUDA_WORDS(bz_cuda_map);
    bz_cuda_define_text(k, "BACKWARDS", bz_cuda_word_text(k, (bz_word){.kind = BZ_WORD_BITS, .value = k->backwards}));
    const char *source =
        bz_format(arena,
                  "#include \"types.cuh\"\n#include \"ptx.cuh\"\ntypedef %s idx;\n"
                  "typedef struct { %s i64 word[%d]; } Args;\n#include \"common.cuh\"\n%s#include \"%s\"\n",
                  k->wide ? "i64" : "i32", map_count ? bz_format(arena, "TensorMap map[%d];", map_count) : "",
                  k->words.count, k->text.chars, file);
    bz_launch launch = {.kernel = bz_add_kernel(k->p, source, strlen(source) + 1)};
    const bz_dim geometry[] = {k->grid[0], k->grid[1], k->grid[2], k->threads, k->shared_bytes, map_count};
    _Static_assert(sizeof geometry == sizeof(bz_cuda_geometry), "a word for each field");
    for (int i = 0; i < BZ_COUNT(geometry); i++) BZ_PUSH(arena, launch.words, bz_word_dim(geometry[i]));
    for (int i = 0; i < k->maps.count; i++) BZ_PUSH(arena, launch.words, k->maps.at[i]);
    for (int i = 0; i < k->words.count; i++) BZ_PUSH(arena, launch.words, k->words.at[i]);
    return launch;
}

static const struct {
    const char *tag, *least, *greatest;
} types[] = {
    [BZ_BOOL] = {"bool", "false", "true"},
    [BZ_I8] = {"i8", "-128", "127"},
    [BZ_U8] = {"u8", "0", "255"},
    [BZ_I16] = {"i16", "-32768", "32767"},
    [BZ_U16] = {"u16", "0", "65535"},
    [BZ_I32] = {"i32", "(-2147483647 - 1)", "2147483647"},
    [BZ_U32] = {"u32", "0", "~0u"},
    [BZ_I64] = {"i64", "(-9223372036854775807ll - 1)", "9223372036854775807ll"},
    [BZ_U64] = {"u64", "0", "~0ull"},
    [BZ_F16] = {"f16"},
    [BZ_BF16] = {"bf16"},
    [BZ_F8E4M3FN] = {"e4m3"},
    [BZ_F32] = {"f32", "-INFINITE", "INFINITE"},
    [BZ_F64] = {"f64", "-INFINITE", "INFINITE"},
};

const char *bz_cuda_type_tag(bz_type type) { return types[type].tag; }
const char *bz_cuda_compute_type(bz_type type) { return types[bz_type_of(type)->compute].tag; }
const char *bz_cuda_stored_type(bz_type type) {
    return bz_type_of(type)->compute == type ? types[type].tag : bz_type_size(type) == 1 ? "u8" : "u16";
}

const char *bz_cuda_identity_text(bz_fn fn, bz_type type) {
    if (fn == BZ_FN_MAXIMUM) return types[bz_type_of(type)->compute].least;
    if (fn == BZ_FN_MINIMUM) return types[bz_type_of(type)->compute].greatest;
    return fn == BZ_FN_MUL ? "1" : "0";
}

const char *bz_cuda_function_text(bz_fn fn, bz_type type, bool rough) {
    static const char *const single[BZ_FN_COUNT] = {[BZ_FN_MAXIMUM] = "max_nan(a, b)",
                                                    [BZ_FN_MINIMUM] = "min_nan(a, b)",
                                                    [BZ_FN_TO_I8] = "(i8)pack_i8(a, 0, 0, 0)",
                                                    [BZ_FN_TO_U8] = "pack_u8(a, 0, 0, 0)",
                                                    [BZ_FN_TO_E4M3] = "e4m3_to_float(pack_e4m3(a, 0, 0, 0))",
                                                    [BZ_FN_E4M3_BITS] = "pack_e4m3(a, 0, 0, 0)",
                                                    [BZ_FN_FROM_E4M3] = "e4m3_to_float((u8)a)"};
    static const char *const quick[BZ_FN_COUNT] = {[BZ_FN_SIGMOID] = "rough_sigmoid(a)",
                                                   [BZ_FN_TANH] = "fast_tanh(a)",
                                                   [BZ_FN_GELU] = "rough_gelu(a)",
                                                   [BZ_FN_DIV] = "a * fast_reciprocal(b)"};
    if (!bz_type_is_float(type)) return bz_fns[fn].integer;
    if (type != BZ_F64 && rough && quick[fn]) return quick[fn];
    return type != BZ_F64 && single[fn] ? single[fn] : bz_fns[fn].real;
}

void bz_cuda_define_function(bz_cuda_kernel *k, const char *name, bz_fn fn, bz_type type) {
    const char *t = bz_cuda_compute_type(type);
    bz_append(&k->text, "INLINE %s %s(%s a, %s b) { typedef %s T; return (T)(%s); }\n", t, name, t, t, t,
              bz_cuda_function_text(fn, type, false));
}

const char *bz_cuda_word_text(bz_cuda_kernel *k, bz_word word) {
    int at = 0;
    while (at < k->words.count && memcmp(&k->words.at[at], &word, sizeof word) != 0) at++;
    if (at == k->words.count) BZ_PUSH(k->p->arena, k->words, word);
    return bz_format(k->p->arena, "args.word[%d]", at);
}

void bz_cuda_count_to(bz_cuda_kernel *k, bz_dim extent) {
    /* Half the range, as kernels overshoot their last index by a tile before they test it. */
    k->wide = k->wide || !bz_decide_less(k->p->g, extent, INT32_MAX / 2);
}

const char *bz_cuda_dim_text(bz_cuda_kernel *k, bz_dim dim) {
    if (bz_dim_is_fixed(dim)) return bz_format(k->p->arena, dim < 0 ? "(%lld)" : "%lld", (long long)dim);
    return bz_format(k->p->arena, "((idx)%s)", bz_cuda_word_text(k, bz_word_dim(dim)));
}

static void count_to_end_of(bz_cuda_kernel *k, const bz_place *place) {
    const bz_dim bytes = k->p->buffers.at[bz_whole_buffer(k->p, place->buffer)].bytes;
    bz_cuda_count_to(k, bz_dim_div(k->p->g->dims, bytes, bz_type_size(place->type)));
}

const char *bz_cuda_address_text(bz_cuda_kernel *k, const bz_place *place, bool writes) {
    count_to_end_of(k, place);
    return bz_format(k->p->arena, "((%s%s *)%s)", writes ? "" : "const ", bz_cuda_stored_type(place->type),
                     bz_cuda_word_text(k, writes ? bz_word_write(k->p, place) : bz_word_read(k->p, place)));
}

const char *bz_cuda_fault_text(bz_cuda_kernel *k, bz_fault_kind kind) {
    const char *word = bz_cuda_word_text(k, bz_word_fault());
    const char *step = bz_cuda_word_text(k, (bz_word){.kind = BZ_WORD_STEP});
    return bz_format(k->p->arena, "report_fault((u32 *)%s, (u32)%s | %d);", word, step, kind);
}

void bz_cuda_define_text(bz_cuda_kernel *k, const char *name, const char *text) {
    bz_append(&k->text, "#define %s %s\n", name, text);
}

void bz_cuda_define(bz_cuda_kernel *k, const char *name, bz_dim value) {
    bz_cuda_define_text(k, name, bz_cuda_dim_text(k, value));
}

void bz_cuda_define_each(bz_cuda_kernel *k, const bz_cuda_constant *constants) {
    for (; constants->name; constants++) bz_cuda_define(k, constants->name, constants->value);
}

void bz_cuda_define_place(bz_cuda_kernel *k, const char *name, const bz_place *place, bool writes) {
    bz_cuda_define_text(k, name, bz_cuda_address_text(k, place, writes));
    for (int i = 0; i < place->shape.rank; i++)
        bz_append(&k->text, "#define %s_STRIDE_%d ((idx)%s)\n", name, i, bz_cuda_dim_text(k, place->strides[i]));
}

void bz_cuda_define_next_weights(bz_cuda_kernel *k) {
    bz_cuda_define_text(k, "NEXT_WEIGHTS", bz_cuda_word_text(k, (bz_word){BZ_WORD_BITS, 0, BZ_CUDA_NEXT_WEIGHTS}));
    bz_cuda_define_text(k, "NEXT_WEIGHT_BYTES",
                        bz_cuda_word_text(k, (bz_word){BZ_WORD_BITS, 0, BZ_CUDA_NEXT_WEIGHT_BYTES}));
}

bool bz_cuda_can_map(bz_dims *dims, const bz_place *place) {
    for (int axis = 0; axis < place->shape.rank; axis++)
        if (place->shape.dims[axis] != 1 && bz_dim_hint(dims, place->strides[axis]) <= 0) return false;
    return true;
}

bz_cuda_map bz_cuda_map_of(bz_dims *dims, const bz_place *place, int rank, int row_bytes) {
    const int size = bz_type_size(place->type), last = place->shape.rank - 1;
    bz_cuda_map map = {.rank = rank, .swizzle = row_bytes};
    bz_dim spanned = bz_round_up(place->shape.dims[last] * size, 16); /* a valid stride for an axis of size 1 */
    for (int i = 0; i < rank; i++) {
        map.sizes[i] = place->shape.dims[last - i], map.steps[i] = 1, map.box[i] = i ? 1 : row_bytes / size;
        if (!i) continue;
        map.strides[i] = map.sizes[i] == 1 ? spanned : bz_dim_mul(dims, place->strides[last - i], size);
        spanned = bz_dim_mul(dims, map.strides[i], map.sizes[i]);
    }
    return map;
}

void bz_cuda_define_map(bz_cuda_kernel *k, const char *name, const bz_place *place, const bz_cuda_map *map) {
    bz_dim fields[BZ_CUDA_WORDS(bz_cuda_map)];
    memcpy(fields, map, sizeof fields);
    bz_append(&k->text, "#define %s (&args.map[%d])\n", name, k->maps.count / BZ_COUNT(fields));
    BZ_PUSH(k->p->arena, k->maps, bz_word_read(k->p, place));
    BZ_PUSH(k->p->arena, k->maps, bz_word_dim(bz_type_size(place->type)));
    for (int i = 2; i < BZ_COUNT(fields); i++) BZ_PUSH(k->p->arena, k->maps, bz_word_dim(fields[i]));
}
