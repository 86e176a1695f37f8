/* Fused maps and copies, a block at a time. A tensor with contiguous rows is used where it lies; any other is copied to
 * or from its register. */
#include "cpu/kernels/kernels.h"

#include <stdlib.h>

enum { BLOCK_ELEMENTS = 1024, SMALLEST_BLOCK = 64, REGISTER_FILE_BYTES = 40 << 10, TRANSPOSED_COLUMNS = 32 };

static bz_cpu_tensor *tensors_of(const bz_cpu_map *map) { return (bz_cpu_tensor *)(map + 1); }
static bz_cpu_instruction *instructions_of(const bz_cpu_map *map) {
    return (bz_cpu_instruction *)(tensors_of(map) + map->tensors);
}

/* What a run knows of a tensor, and what its register holds: a repeated block is copied only once. */
typedef struct {
    char *matrix; /* the start of the last two axes */
    const char *held;
    int64_t held_rows, held_columns;
} cursor;

static int64_t prepare_blocks(bz_cpu_map *map, bool keep_rows) {
    bz_cpu_tensor *tensors = tensors_of(map);
    bz_simplify_axes(&map->shape, tensors, map->tensors, keep_rows);
    int64_t last = map->shape.rank - 1, size = 4, elements = BLOCK_ELEMENTS;
    for (bz_cpu_instruction *i = instructions_of(map); i < instructions_of(map) + map->instructions; i++) {
        i->loop = bz_find_loop(i);
        size = BZ_MAX(size, BZ_MAX(bz_type_size((bz_type)i->type), bz_type_size((bz_type)i->operand_type)));
    }
    while (elements > SMALLEST_BLOCK && elements * size * map->registers > REGISTER_FILE_BYTES) elements /= 2;
    int64_t columns = elements;
    for (int64_t t = 0; t < map->tensors; t++)
        if (llabs(tensors[t].strides[last]) > 1 && tensors[t].strides[last - 1] == 1)
            columns = BZ_MAX(TRANSPOSED_COLUMNS, elements / BZ_MAX(map->shape.dims[last - 1], 1) / LANES * LANES);
    map->block_columns = BZ_MAX(BZ_MIN(columns, map->shape.dims[last]), 1);
    map->block_rows = elements / map->block_columns;
    map->register_bytes = elements * size;
    return map->registers * (map->register_bytes + (int64_t)(sizeof(block) + sizeof(cursor)));
}

int64_t bz_prepare_epilogue(bz_cpu_map *map, int64_t local_down) {
    if (!map->tensors) return 0;
    int64_t scratch = prepare_blocks(map, true);
    for (bz_cpu_tensor *t = tensors_of(map); t < tensors_of(map) + map->tensors; t++)
        for (int64_t i = map->shape.rank - 2, stride = local_down; i >= 0 && !t->at; stride *= map->shape.dims[i--])
            t->strides[i] = stride;
    return scratch;
}

static block block_at(const bz_cpu_map *map, const bz_cpu_tensor *t, const cursor *c, int64_t row, int64_t column) {
    const int64_t *strides = t->strides + map->shape.rank - 2;
    return (block){c->matrix + (row * strides[0] + column * strides[1]) * t->size, strides[0], strides[1]};
}

/* Short rows with gaps between them are worth packing, so that loops run over whole vectors. */
static bool is_usable(block b, int64_t rows, int64_t columns) {
    return b.across == 1 && (b.down == columns || rows == 1 || columns % LANES == 0 || columns > 4 * LANES);
}

static const int64_t *index_at(block indices, int64_t row, int64_t column) {
    return (const int64_t *)indices.at + row * indices.down + column * indices.across;
}

/* The block of a tensor that has indices: where it lies if they are all one, else gathered into `spare`. */
INLINE block look_up(block x, int64_t stride, block indices, int64_t rows, int64_t columns, block spare) {
    if ((!indices.down || rows == 1) && !indices.across)
        return (block){(float *)x.at + *index_at(indices, 0, 0) * stride, x.down, x.across};
    for (int64_t i = 0; i < rows; i++) {
        float *from = (float *)x.at + i * x.down, *to = (float *)spare.at + i * spare.down;
        if (indices.across || x.across != 1 || columns < LANES) {
            for (int64_t j = 0; j < columns; j++) to[j] = from[j * x.across + *index_at(indices, i, j) * stride];
            continue;
        }
        from += *index_at(indices, i, 0) * stride;
        for (int64_t j = 0; j < columns - LANES; j += LANES) store(to + j, load(from + j));
        store(to + columns - LANES, load(from + columns - LANES));
    }
    return spare;
}

/* `spare` is the tensor's register. */
INLINE block operand_at(const bz_cpu_map *map, const bz_cpu_tensor *t, cursor *c, range rows, range columns,
                        block spare) {
    const block b = block_at(map, t, c, rows.first, columns.first);
    if (!t->indexed) return b;
    c->held = NULL;
    return look_up(b, t->index_stride, block_at(map, t + 1, c + 1, rows.first, columns.first), rows.count,
                   columns.count, spare);
}

static void run_block(const bz_cpu_map *map, range rows, range columns, char *memory, block *registers,
                      cursor *cursors) {
    const bz_cpu_tensor *tensors = tensors_of(map);
    block result = block_at(map, tensors, cursors, rows.first, columns.first);
    if (!map->instructions)
        return bz_copy_block(
            result, operand_at(map, tensors + 1, cursors + 1, rows, columns, (block){memory, columns.count, 1}),
            rows.count, columns.count, tensors->size);
    for (int64_t r = 0; r < map->registers; r++) {
        registers[r] = (block){memory + r * map->register_bytes, columns.count, 1};
        if (r >= map->tensors || (r && tensors[r - 1].indexed)) continue;
        cursor *c = &cursors[r];
        block b = operand_at(map, &tensors[r], c, rows, columns, registers[r]);
        if (is_usable(b, rows.count, columns.count)) {
            registers[r] = b;
        } else if (r && (c->held != b.at || c->held_rows < rows.count || c->held_columns != columns.count)) {
            bz_copy_block(registers[r], b, rows.count, columns.count, tensors[r].size);
            *c = (cursor){c->matrix, b.at, rows.count, columns.count};
        }
    }
    for (int64_t i = 0; i < map->instructions; i++)
        bz_run_instruction(instructions_of(map) + i, registers, rows.count, columns.count);
    if (registers[0].at != result.at) bz_copy_block(result, registers[0], rows.count, columns.count, tensors->size);
}

void bz_run_map(const bz_cpu_map *map, range rows, range columns, float *local, void *scratch) {
    if (!map->tensors) return;
    const bz_cpu_tensor *tensors = tensors_of(map);
    block *registers = (block *)((char *)scratch + map->registers * map->register_bytes);
    cursor *cursors = memset(registers + map->registers, 0, (size_t)map->tensors * sizeof(cursor));
    int64_t outer = map->shape.rank - 2, height = map->shape.dims[outer];
    int64_t width = BZ_MIN(map->block_columns, columns.count), step = map->block_rows * (map->block_columns / width);
    for (int64_t row = rows.first, end = row + rows.count; row < end;) {
        int64_t matrix = row / height, top = row % height, count = BZ_MIN(end - row, height - top);
        for (int64_t t = 0; t < map->tensors; t++) {
            int64_t offset = offset_of(matrix, map->shape.dims, tensors[t].strides, outer);
            if (!tensors[t].at) offset -= rows.first * tensors[t].strides[outer] + columns.first;
            cursors[t].matrix = (tensors[t].at ? tensors[t].at : (char *)local) + offset * tensors[t].size;
        }
        for (int64_t i = 0; i < count; i += step)
            for (int64_t j = 0; j < columns.count; j += width)
                run_block(map, (range){top + i, BZ_MIN(step, count - i)},
                          (range){columns.first + j, BZ_MIN(width, columns.count - j)}, scratch, registers, cursors);
        row += count;
    }
}

static int64_t row_count(const bz_cpu_map *map) { return count_of(map->shape.dims, map->shape.rank - 1); }
static int64_t column_count(const bz_cpu_map *map) { return map->shape.dims[map->shape.rank - 1]; }

static bz_cpu_work prepare(void *arguments, int threads) {
    bz_cpu_map *map = arguments;
    int64_t scratch = prepare_blocks(map, false), rows = row_count(map), columns = column_count(map);
    bool by_rows = bz_ceil_div(rows, map->block_rows) >= BZ_MIN(bz_ceil_div(columns, map->block_columns), 4 * threads);
    map->task_rows = share(rows, map->block_rows, by_rows ? threads : 1);
    map->task_columns = share(columns, map->block_columns, by_rows ? 1 : threads);
    return (bz_cpu_work){bz_ceil_div(rows, map->task_rows) * bz_ceil_div(columns, map->task_columns), scratch,
                         (double)(rows * columns) * (double)(2 + map->instructions) / LANES};
}

static void run(const void *arguments, int64_t task, void *scratch) {
    const bz_cpu_map *map = arguments;
    int64_t across = bz_ceil_div(column_count(map), map->task_columns);
    bz_run_map(map, piece(row_count(map), map->task_rows, task / across),
               piece(column_count(map), map->task_columns, task % across), NULL, scratch);
}

KERNEL(map, prepare, run);
