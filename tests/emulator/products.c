/* Tensor-core instructions: ldmatrix, mma.sync and wgmma, with the PTX ISA's register and memory layouts. */
#include "emulator.h"

#include <immintrin.h>
#include <string.h>

enum { ROWS = 16, MAX_DEPTH = 32, DEPTH_BYTES = 32, CHUNK = 16, MAX_COLUMNS = 256, WARPGROUP = 4 };

static void require_whole_warp(uint32_t lanes) { EMU_REQUIRE(lanes == ~0u, "some lanes of the warp have ended"); }

typedef struct {
    uint16_t *registers;
    unsigned row;
    int count;
    bool transposed;
} matrix_move;

/* Lane 8 * i + r gives the address of row r of matrix i, of which lane 4 * r + c holds elements 2 * c and 2 * c + 1. */
static bool move_matrices(emu_warp *warp, uint32_t lanes) {
    require_whole_warp(lanes);
    matrix_move moves[EMU_LANES];
    for (int lane = 0; lane < EMU_LANES; lane++) moves[lane] = *(matrix_move *)warp->threads[lane].operands;
    for (int i = 0; i < moves->count; i++) {
        for (int r = 0; r < 8; r++) {
            uint16_t *row = (uint16_t *)emu_shared(moves[8 * i + r].row, CHUNK, CHUNK);
            for (int c = 0; c < 8; c++) {
                const int element = moves->transposed ? 8 * c + r : 8 * r + c;
                uint16_t *held = moves[element / 2].registers + 2 * i + element % 2;
                *held = row[c];
            }
        }
    }
    return true;
}

void emu_load_matrices(unsigned *registers, unsigned row, int count, bool transposed) {
    emu_together("ldmatrix", ~0u, move_matrices, &(matrix_move){(uint16_t *)registers, row, count, transposed});
}

static int depth_of(emu_type type) { return type == EMU_tf32 ? 8 : type < EMU_tf32 ? 16 : 32; }

static float widen_byte(emu_type type, uint8_t bits) {
    if (type != EMU_e4m3) return type == EMU_i8 ? (float)(int8_t)bits : (float)bits;
    const int exponent = bits >> 3 & 15;
    const float size = (float)((exponent ? 8 + bits % 8 : 2 * (bits % 8)) << exponent) / 1024;
    return bits % 128 == 127 ? __builtin_nanf("") : bits >> 7 ? -size : size;
}

/* One chunk's elements as floats. A tf32 operand loses its low 13 bits. */
static void widen(emu_type type, const void *chunk, float *out) {
    const __m128i bits = _mm_loadu_si128(chunk);
    if (type >= EMU_e4m3)
        for (int i = 0; i < CHUNK; i++) out[i] = widen_byte(type, ((const uint8_t *)chunk)[i]);
    else if (type == EMU_f16) _mm256_storeu_ps(out, _mm256_cvtph_ps(bits));
    else if (type == EMU_bf16) _mm256_storeu_si256((void *)out, _mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
    else _mm_storeu_si128((void *)out, _mm_and_si128(bits, _mm_set1_epi32(~0x1fff)));
}

/* Registers spread over a warp: four lanes hold one chunk of a row, and `count` registers cover the 32 bytes of depth
 * of 8 rows (2) or 16 rows (4). */
static void gather(emu_type type, const unsigned *const *registers, int count, float (*out)[MAX_DEPTH]) {
    for (int r = 0; r < 8; r++) {
        for (int i = 0; i < count; i++) {
            const unsigned *const *four = registers + 4 * r;
            const unsigned chunk[] = {four[0][i], four[1][i], four[2][i], four[3][i]};
            widen(type, chunk, &out[r + i % (count / 2) * 8][i / (count / 2) * depth_of(type) / 2]);
        }
    }
}

/* A warp's 16 rows of sums; b is [column][depth]. One instruction's integer sums are exact as floats. */
static void multiply(emu_type type, float (*a)[MAX_DEPTH], float (*b)[MAX_DEPTH], int columns, float *const *d) {
    float by_depth[MAX_DEPTH][ROWS], sums[8][ROWS];
    const int depth = depth_of(type);
    for (int k = 0; k < depth; k++)
        for (int r = 0; r < ROWS; r++) by_depth[k][r] = a[r][k];
    for (int first = 0; first < columns; first += 8) {
        for (int half = 0; half < ROWS; half += 8) {
            __m256 sum[8] = {0};
            for (int k = 0; k < depth; k++)
                for (int c = 0; c < 8; c++) sum[c] += _mm256_loadu_ps(&by_depth[k][half]) * b[first + c][k];
            for (int c = 0; c < 8; c++) _mm256_storeu_ps(&sums[c][half], sum[c]);
        }
        for (int lane = 0; lane < EMU_LANES; lane++)
            for (int i = 0; i < 4; i++) {
                const float sum = sums[lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8];
                if (type >= EMU_i8) ((int *)d[lane])[first / 2 + i] += (int)sum;
                else d[lane][first / 2 + i] += sum;
            }
    }
}

typedef struct {
    emu_types types;
    float *d;
    const unsigned *a, *b;
} warp_product;

static bool mma(emu_warp *warp, uint32_t lanes) {
    require_whole_warp(lanes);
    const unsigned *a_registers[EMU_LANES], *b_registers[EMU_LANES];
    float *d[EMU_LANES], a[ROWS][MAX_DEPTH], b[8][MAX_DEPTH];
    const emu_types types = ((warp_product *)warp->threads->operands)->types;
    for (int lane = 0; lane < EMU_LANES; lane++) {
        const warp_product *own = warp->threads[lane].operands;
        a_registers[lane] = own->a, b_registers[lane] = own->b, d[lane] = own->d;
    }
    gather(types.a, a_registers, 4, a), gather(types.b, b_registers, 2, b);
    multiply(types.a, a, b, 8, d);
    return true;
}

void emu_mma(emu_types types, void *d, const unsigned *a, const unsigned *b) {
    emu_together("mma.sync", ~0u, mma, &(warp_product){types, d, a, b});
}

typedef struct {
    unsigned start, leading, stride;
    int swizzle;
} descriptor;

static descriptor decode(uint64_t bits) {
    static const int spans[] = {0, 128, 64, 32};
    EMU_REQUIRE(!(bits & ~0xc0003fff3fff3fffull), "descriptor %016llx has a base offset or stray bits",
                (unsigned long long)bits);
    return (descriptor){emu_in_block((bits & 0x3fff) << 4, emu_here->rank), (bits >> 16 & 0x3fff) << 4,
                        (bits >> 32 & 0x3fff) << 4, spans[bits >> 62]};
}

static const char *chunk_at(descriptor d, unsigned offset) {
    return emu_shared(emu_swizzle(d.start + offset, d.swizzle), CHUNK, CHUNK);
}

/* Rows whose depth is contiguous, in groups of 8. */
static void read_rows(emu_type type, descriptor d, int first, int count, float (*out)[MAX_DEPTH]) {
    const unsigned pitch = d.swizzle ? d.swizzle : CHUNK, next_chunk = d.swizzle ? CHUNK : d.leading;
    for (int r = first; r < first + count; r++)
        for (int i = 0; i < DEPTH_BYTES / CHUNK; i++)
            widen(type, chunk_at(d, r / 8 * d.stride + r % 8 * pitch + i * next_chunk),
                  &out[r - first][i * depth_of(type) / 2]);
}

/* Columns contiguous over one swizzle span, and depth in groups of 8. Without a swizzle the two offsets swap roles. */
static void read_transposed(emu_type type, descriptor d, int columns, float (*out)[MAX_DEPTH]) {
    const unsigned span = d.swizzle ? d.swizzle : CHUNK;
    const unsigned next_span = d.swizzle ? d.leading : d.stride, next_group = d.swizzle ? d.stride : d.leading;
    for (int k = 0; k < depth_of(type); k++) {
        for (int c = 0; c < columns; c += 8) {
            float values[8];
            widen(type, chunk_at(d, 2 * c / span * next_span + 2 * c % span + k / 8 * next_group + k % 8 * span),
                  values);
            for (int i = 0; i < 8; i++) out[c + i][k] = values[i];
        }
    }
}

/* Does the oldest wgmma of a warpgroup, if it is due. */
static bool finish_wgmma(emu_warp *warps, int pending) {
    const emu_task *tasks[WARPGROUP * EMU_LANES];
    for (int i = 0; i < WARPGROUP * EMU_LANES; i++) {
        const emu_task *own = emu_pop(&warps[i / EMU_LANES].threads[i % EMU_LANES].queues[EMU_PRODUCTS], pending);
        tasks[i] = own;
        EMU_REQUIRE(!own == !tasks[0] && (!own || (own->product.a_descriptor == tasks[0]->product.a_descriptor &&
                                                   own->product.b_descriptor == tasks[0]->product.b_descriptor)),
                    "threads 0 and %d of the warpgroup issued different wgmmas", i);
    }
    if (!tasks[0]) return false;
    const __typeof__(tasks[0]->product) *op = &tasks[0]->product;
    float a[ROWS][MAX_DEPTH], b[MAX_COLUMNS][MAX_DEPTH];
    if (op->transposed) read_transposed(op->types.b, decode(op->b_descriptor), op->columns, b);
    else read_rows(op->types.b, decode(op->b_descriptor), 0, op->columns, b);
    for (int w = 0; w < WARPGROUP; w++) {
        const unsigned *registers[EMU_LANES];
        float *d[EMU_LANES];
        for (int lane = 0; lane < EMU_LANES; lane++) {
            registers[lane] = tasks[w * EMU_LANES + lane]->product.a, d[lane] = tasks[w * EMU_LANES + lane]->product.d;
            if (!op->accumulate) memset(d[lane], 0, op->columns / 2 * sizeof(float));
        }
        if (op->from_registers) gather(op->types.a, registers, 4, a);
        else read_rows(op->types.a, decode(op->a_descriptor), w * ROWS, ROWS, a);
        multiply(op->types.a, a, b, op->columns, d);
    }
    return true;
}

/* Only notes the product: shared memory is read, and the sums change, when it is waited for. */
void emu_wgmma(emu_types types, int columns, bool transposed, void *d, const unsigned *a,
               unsigned long long a_descriptor, unsigned long long b_descriptor, bool accumulate) {
    EMU_REQUIRE(columns % 8 == 0 && columns <= MAX_COLUMNS && !(transposed && types.b >= EMU_tf32), "no such wgmma");
    emu_task *task = emu_push(&emu_self()->queues[EMU_PRODUCTS], NULL);
    task->product =
        (__typeof__(task->product)){types, columns, transposed, a, accumulate, d, {0}, a_descriptor, b_descriptor};
    if (a) memcpy(task->product.a, a, sizeof task->product.a);
}

static bool wait_for_warpgroup(emu_warp *warp, uint32_t lanes) {
    require_whole_warp(lanes);
    emu_block *block = warp->block;
    const ptrdiff_t group = (warp - block->warps) / WARPGROUP;
    if (!emu_gate_pass(&block->warpgroups[group], warp, WARPGROUP)) return false;
    while (finish_wgmma(&block->warps[group * WARPGROUP], *(int *)warp->threads->operands)) continue;
    return true;
}

void emu_wgmma_wait(int pending) { emu_together("its warpgroup at wgmma_wait", ~0u, wait_for_warpgroup, &pending); }
