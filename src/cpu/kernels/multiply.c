/* The matrix product under every convolution, matmul and attention.
 *
 * A tile of TILE_ROWS rows by one panel is summed in registers. The first operand is read where it lies, one broadcast
 * element at a time. Depth is cut into chunks so that a panel stays in the nearer caches while all rows pass it,
 * and meanwhile the next panel is fetched. Levels go the same way, with several of them in the place of each float. */
#include "cpu/kernels/kernels.h"

enum { LINE = 64, STEPS = BZ_CPU_STEP_GRAIN, FETCHES = PANEL > 16 ? 4 : 2 }; /* lines fetched ahead in STEPS of depth */
enum { DOT_COLUMNS = 4, DOT_SUMS = 12 };

/* How a pass finds its operands. All but the first have one segment, and a panel without gaps. */
typedef enum {
    SEGMENTS,
    SCATTERED, /* through `places` */
    SIMPLE,    /* a depth in whole STEPS; with little of it, the other forms' preparations take as long as the sums */
    PAIRS,     /* as SIMPLE, with sums that are i32 */
    QUADS,
    FORM_COUNT
} form;

/* One chunk of one panel. */
typedef struct {
    const float *const *table;
    int64_t rows, offset, segments, depth;
    const float *b;
    int64_t b_down, columns;
    const char *ahead;
    int64_t ahead_step;
    const char *coming;
    int64_t coming_lines; /* that each tile fetches */
    bool distant;
    const int32_t *places;
    const float *padding;
    sink sink;
    const int32_t *starts; /* of i32 sums, or NULL */
    bool first, last;      /* chunk */
    bool converts;         /* i32 sums to floats */
    vec bias[PANEL_VECTORS];
} pass;

INLINE vec add_term(form how, vec total, vec a, vec b) {
#ifdef QUAD_PREFIX
    if (how == QUADS) return add_quads(total, a, b);
#endif
    return how == PAIRS ? add_pairs(total, a, b) : add_product(total, a, b);
}

INLINE void add_step(vec *sums, const float *const *a, int64_t k, const float *b, int rows, int vectors, form how) {
    vec column[PANEL_VECTORS];
    UNROLL for (int j = 0; j < vectors; j++) column[j] = load(b + j * LANES);
    EACH_SUM sums[ij] = add_term(how, sums[ij], how >= PAIRS ? splat_bits(a[i] + k) : splat(a[i][k]), column[j]);
}

INLINE vec add_integers(vec a, vec b) { return (vec)((ivec)a + (ivec)b); }

/* Until the last chunk, i32 sums are stored as they are. */
INLINE void finish_integers(const pass *p, int64_t row, vec *sums, int rows, int vectors, int64_t lanes) {
    const sink *s = &p->sink;
    if (!p->first)
        EACH_SUM sums[ij] = add_integers(
            sums[ij], load_some(s->to + (row + i) * s->to_down + j * LANES, j + 1 < vectors ? LANES : lanes));
    if (!p->converts) return;
    EACH_SUM sums[ij] = __builtin_convertvector((ivec)sums[ij], vec);
    if (s->bias) EACH_SUM sums[ij] += bias_at(s, j * LANES, j + 1 < vectors ? LANES : lanes);
    scale_sums(s, 0, sums, rows, vectors, lanes);
}

INLINE bool is_padding(const pass *p, const float *const *segments, int rows) {
    UNROLL for (int i = 0; i < rows; i++) if (segments[i] != p->padding) return false;
    return true;
}

/* Waiting for these lines at the end of a tile would show if they are distant, or the tile is wide and so quick. */
INLINE void fetch_tile(const float *from, int64_t down, int64_t row, int vectors) {
    float *line = opaque((float *)from) + row * down;
    UNROLL for (int i = 0; i < TILE_ROWS; i++, line = opaque(line + down))
        UNROLL for (int j = 0; j < vectors * LANES; j += LINE / (int)sizeof(float)) __builtin_prefetch(line + j, 0, 2);
}

/* A tile with few sums keeps two sets of them, for alternate steps, as each would wait for its own last result. */
INLINE void multiply_tile(pass *p, int64_t row, int rows, int vectors, form how) {
    vec sums[TILE_ROWS * PANEL_VECTORS], other[TILE_ROWS * PANEL_VECTORS];
    bool scattered = how == SCATTERED, paired = rows * vectors <= TILE_ROWS && how != PAIRS;
    EACH_SUM sums[ij] = p->bias[j], other[ij] = splat(0);
    if (rows == TILE_ROWS && how < PAIRS && (PANEL > 16 || p->distant)) {
        fetch_tile(p->sink.to, p->sink.to_down, row, vectors);
        if (p->sink.addend && p->sink.addend != p->sink.to)
            fetch_tile(p->sink.addend, p->sink.addend_down, row, vectors);
    }
    if (rows == TILE_ROWS && how == SIMPLE)
        for (int64_t i = 0; i < p->coming_lines; i++, p->coming += LINE) __builtin_prefetch(p->coming, 0, 2);
    const float *b = p->b, *const *table = p->table + row;
    const int32_t *places = scattered ? p->places + p->offset + p->depth : NULL;
    const char *ahead = p->ahead;
    int64_t down = how == SEGMENTS ? p->b_down : vectors * LANES, ahead_step = p->ahead_step;
    for (int64_t segments = how == SEGMENTS ? p->segments : 1; segments--; table += p->rows) {
        if (how == SEGMENTS && is_padding(p, table, rows)) {
            b += p->depth * down;
            continue;
        }
        const float *a[TILE_ROWS];
        UNROLL for (int i = 0; i < rows; i++) a[i] = table[i] + (scattered ? 0 : p->offset + p->depth);
        int64_t k = -p->depth;
        for (; how < SIMPLE && k & (STEPS - 1); k++, b += down)
            add_step(sums, a, scattered ? places[k] : k, b, rows, vectors, how);
        for (; k; k += STEPS) UNROLL for (int step = 0; step < STEPS; step++, b += down) {
                if (!scattered && step % (STEPS / FETCHES) == 0) __builtin_prefetch(ahead, 0, 2), ahead += ahead_step;
                add_step(paired && step % 2 ? other : sums, a, scattered ? places[k + step] : k + step, b, rows,
                         vectors, how);
            }
    }
    p->ahead = ahead;
    const int64_t lanes = p->columns - (vectors - 1) * LANES;
    if (paired) EACH_SUM sums[ij] = how >= PAIRS ? add_integers(sums[ij], other[ij]) : sums[ij] + other[ij];
    if (how >= PAIRS) finish_integers(p, row, sums, rows, vectors, lanes);
    deliver(&p->sink, row, 0, sums, rows, vectors, lanes);
}

INLINE void multiply_rows(pass *p, int vectors, form how) {
    int64_t row = 0, rest = p->rows % TILE_ROWS;
    UNROLL for (int j = 0; j < vectors; j++) p->bias[j] = how < PAIRS
                                                              ? bias_at(&p->sink, j * LANES, p->columns - j * LANES)
                                                          : p->starts ? load(p->starts + j * LANES)
                                                                      : splat(0);
    if (rest && rest <= 2 && p->rows > TILE_ROWS) rest += TILE_ROWS; /* two fair tiles beat a full and a poor one */
    for (int64_t end = p->rows - rest; row < end; row += TILE_ROWS) multiply_tile(p, row, TILE_ROWS, vectors, how);
    while (rest) {
        int64_t rows = rest > TILE_ROWS ? 4 : rest;
        switch (rows) {
        case 1: multiply_tile(p, row, 1, vectors, how); break;
        case 2: multiply_tile(p, row, 2, vectors, how); break;
        case 3: multiply_tile(p, row, 3, vectors, how); break;
        case 4: multiply_tile(p, row, 4, vectors, how); break;
        default: multiply_tile(p, row, 5, vectors, how);
        }
        row += rows, rest -= rows;
    }
}

#if PANEL_VECTORS == 4
#define WIDTHS(X) X(1) X(2) X(3) X(4)
#else
#define WIDTHS(X) X(1) X(2)
#endif
#ifdef QUAD_PREFIX
#define FORMS(X, vectors) \
    X(vectors, SEGMENTS) X(vectors, SCATTERED) X(vectors, SIMPLE) X(vectors, PAIRS) X(vectors, QUADS)
#else
#define FORMS(X, vectors) X(vectors, SEGMENTS) X(vectors, SCATTERED) X(vectors, SIMPLE) X(vectors, PAIRS)
#endif
#define DEFINE_PASS(vectors, how) \
    static void pass_##vectors##_##how(pass *p) { multiply_rows(p, vectors, how); }
#define LIST_PASS(vectors, how) [how] = pass_##vectors##_##how,
#define DEFINE_PASSES(vectors) FORMS(DEFINE_PASS, vectors)
#define LIST_PASSES(vectors) {FORMS(LIST_PASS, vectors)},
WIDTHS(DEFINE_PASSES)
static void (*const passes[][FORM_COUNT])(pass *) = {WIDTHS(LIST_PASSES)};

INLINE void widen_pairs(float *to, const float *from, int64_t count, bool is_signed) {
    for (int64_t i = 0; i < count; i += STEPS * LANES)
        UNROLL for (int j = 0; j < STEPS * LANES; j += LANES)
            store(to + i + j, load_pairs(from + i / 2 + j / 2, is_signed));
}

static int64_t panel_width(int64_t columns) { return BZ_MIN(PANEL, bz_round_up(columns, LANES)); }

/* Points the pass at depth `top` of the panel that starts at `column`. */
static void find_panel(const factors *f, pass *p, int64_t top, int64_t column, range columns, float *scratch) {
    int64_t width = panel_width(p->columns), total = f->segments * f->depth, height = p->segments * p->depth;
    int64_t end = columns.first + columns.count;
    const float *b = f->b.at, *next = NULL;
    p->b_down = width;
    if (f->packing >= BZ_CPU_PANELS) {
        p->b = packed_at(f, column * total + top * width);
        if (column + PANEL < end)
            next = packed_at(f, (column + PANEL) * total + top * panel_width(end - column - PANEL));
        else if (p->last) next = f->next;
        else next = packed_at(f, columns.first * total + (top + height) * panel_width(columns.count));
        if (f->packing == BZ_CPU_PAIRS) {
            if (f->signed_b) widen_pairs(scratch, p->b, height * width, true);
            else widen_pairs(scratch, p->b, height * width, false);
            p->b = scratch;
        }
    } else {
        p->b = b += top * f->b.down + column * f->b.across;
        if (f->b.across == 1 && p->columns == width && f->rows <= 2 * TILE_ROWS && !f->places) {
            p->b_down = f->b.down;
        } else {
            if (p->columns < width) memset(scratch, 0, (size_t)(height * width) * sizeof *scratch);
            bz_copy_block((block){scratch, width, 1}, (block){(float *)b, f->b.down, f->b.across}, height, p->columns,
                          4);
            p->b = scratch;
        }
    }
    int64_t bytes = STEPS * PANEL * (f->packing == BZ_CPU_PAIRS ? 2 : 4) / FETCHES;
    p->ahead = (const char *)(next ? next : p->b);
    p->ahead_step = next ? BZ_MIN(LINE, (uint32_t)(bytes * TILE_ROWS) / (uint32_t)f->rows + 1) : 0;
}

static form form_of(const factors *f, const pass *p) {
    if (f->packing > BZ_CPU_PANELS) return f->packing == BZ_CPU_QUADS ? QUADS : PAIRS;
    if (f->places) return SCATTERED;
    return f->segments == 1 && p->depth % STEPS == 0 && p->b_down == panel_width(p->columns) ? SIMPLE : SEGMENTS;
}

/* Of floats, the first chunk adds the bias and the addend, later ones add what is there, and the last one clamps. Of
 * levels, the last does it all. */
static void multiply_chunk(const factors *f, range segments, range depth, range columns, float *scratch) {
    int64_t top = segments.first * f->depth + depth.first;
    bool levels = f->packing > BZ_CPU_PANELS, last = top + segments.count * depth.count == f->segments * f->depth;
    sink s = f->sink;
    if (top && !levels) s.bias = NULL, s.addend = s.to, s.addend_down = s.to_down;
    if (!last && levels) s.addend = NULL;
    if (!last) s.low = -__builtin_inff(), s.high = __builtin_inff();
    pass p = {f->table + segments.first * f->rows,
              f->rows,
              f->offset + depth.first,
              segments.count,
              depth.count,
              .places = f->places,
              .padding = f->padding,
              .first = !top,
              .last = last,
              .converts = last && f->packing != BZ_CPU_SHORTS,
              .distant = f->distant};
    if (f->coming) {
        p.coming = (const char *)(f->coming + top * f->rows);
        p.coming_lines =
            bz_ceil_div(TILE_ROWS * depth.count * (int64_t)sizeof(float), LINE * bz_ceil_div(columns.count, PANEL));
    }
    for (int64_t j = 0; j < columns.count; j += PANEL) {
        p.columns = BZ_MIN(PANEL, columns.count - j);
        p.sink = sink_from(s, 0, j);
        find_panel(f, &p, top, columns.first + j, columns, scratch);
        if (f->starts && !top) p.starts = f->starts + columns.first + j;
        passes[(p.columns - 1) / LANES][form_of(f, &p)](&p);
    }
}

/* Each of the `vectors` columns, which start at `b`, has a vector of sums along the depth. */
INLINE void dot_tile(const factors *f, int64_t row, int rows, const float *b, int64_t column, int vectors) {
    vec sums[DOT_SUMS];
    EACH_SUM sums[ij] = splat(0);
    const int rest = (int)(f->depth % LANES);
    const int64_t across = f->b.across;
    for (int64_t segment = 0; segment < f->segments; segment++, b += f->depth) {
        const float *const *a = f->table + segment * f->rows + row;
        int64_t k = 0;
        for (; k < f->depth - rest; k += LANES)
            EACH_SUM sums[ij] += load(a[i] + f->offset + k) * load(b + j * across + k);
        if (rest) EACH_SUM sums[ij] += load_part(a[i] + f->offset + k, rest) * load_part(b + j * across + k, rest);
    }
    UNROLL for (int i = 0; i < rows; i++) {
        vec totals = fold_lanes(sums[i * vectors], sum);
        UNROLL for (int j = 1; j < vectors; j++) totals =
            choose(lane_numbers() == j, fold_lanes(sums[i * vectors + j], sum), totals);
        sums[i] = totals + bias_at(&f->sink, column, vectors);
    }
    deliver(&f->sink, row, column, sums, rows, 1, vectors);
}

INLINE void dot_rows(const factors *f, const float *b, int64_t column, int columns) {
    const int rows = columns == 1 ? TILE_ROWS : DOT_SUMS / DOT_COLUMNS + (columns == 2);
    int64_t row = 0;
    for (; row + rows <= f->rows; row += rows) dot_tile(f, row, rows, b, column, columns);
    for (; row < f->rows; row++) dot_tile(f, row, 1, b, column, columns);
}

static void multiply_dots(const factors *f, range columns) {
    for (int64_t j = 0; j < columns.count; j += DOT_COLUMNS) {
        const float *b = (const float *)f->b.at + (columns.first + j) * f->b.across;
        switch (columns.count - j) {
        case 1: dot_rows(f, b, j, 1); break;
        case 2: dot_rows(f, b, j, 2); break;
        case 3: dot_rows(f, b, j, 3); break;
        default: dot_rows(f, b, j, DOT_COLUMNS);
        }
    }
}

void bz_multiply(const factors *f, range columns, float *scratch) {
    if (f->packing == BZ_CPU_COLUMNS || (f->packing == BZ_CPU_STRIDED && f->b.down == 1 && f->rows == 1 && !f->places))
        return multiply_dots(f, columns);
    if (f->segments * f->depth <= CHUNK_DEPTH)
        return multiply_chunk(f, (range){0, f->segments}, (range){0, f->depth}, columns, scratch);
    int64_t depth = even_size(f->depth, CHUNK_DEPTH, STEPS),
            segments = even_size(f->segments, CHUNK_DEPTH / f->depth, 1);
    for (int64_t s = 0; s * segments < f->segments; s++)
        for (int64_t k = 0; k * depth < f->depth; k++)
            multiply_chunk(f, piece(f->segments, segments, s), piece(f->depth, depth, k), columns, scratch);
}
