// Greedy suppression, a block for each class of each image. The LENGTH candidates go CHUNK at a time: those that the
// boxes kept so far (in KEPT) spare are then settled among themselves. PARTS threads share a candidate's comparisons.
#define WORDS (CHUNK / 32)
#define PARTS (THREADS / CHUNK)

struct __align__(16) Box {
    f32 low_y, low_x, high_y, high_x;
};

// Products are not fused into sums, so that ties with the limit fall as on the CPU.
INLINE f32 area(Box b) { return __fmul_rn(b.high_y - b.low_y, b.high_x - b.low_x); }

INLINE bool overlap(Box a, Box b, f32 limit) {
    const f32 height = fminf(a.high_y, b.high_y) - fmaxf(a.low_y, b.low_y);
    const f32 width = fminf(a.high_x, b.high_x) - fmaxf(a.low_x, b.low_x);
    if (!(height > 0 && width > 0)) return false;
    const f32 common = __fmul_rn(height, width), either = area(a) + area(b) - common;
    return either > 0 && common / either > limit;
}

__shared__ Box boxes[CHUNK];
__shared__ bool spared[CHUNK];        // a candidate that no box of an earlier chunk suppresses
__shared__ u32 threats[WORDS][CHUNK]; // the earlier spared candidates that would suppress this one
__shared__ u32 verdicts[2][WORDS];

// A candidate stays if none of its threats does. Starting from all, each round settles at least one more, and usually
// a few rounds settle all. Leaves a bit for each that stays in both rows of `verdicts`.
INLINE void settle(void) {
    for (int round = 0;; round++) {
        const u32 *old = verdicts[~round & 1];
        if (threadIdx.x < CHUNK) {
            u32 harm = 0;
            if (round)
                UNROLLED (w, WORDS) harm |= threats[w][threadIdx.x] & old[w];
            const u32 stay = __ballot_sync(~0u, spared[threadIdx.x] && !harm);
            if (threadIdx.x % 32 == 0) verdicts[round & 1][threadIdx.x / 32] = stay;
        }
        __syncthreads();
        bool settled = round > 0;
        UNROLLED (w, WORDS) settled = settled && verdicts[0][w] == verdicts[1][w];
        __syncthreads();
        if (settled) return;
    }
}

INLINE void find_threats(int own, int part, f32 limit) {
    for (int w = part; w < WORDS; w += PARTS) {
        u32 bits = 0;
        if (spared[own])
            for (int other = 32 * w; other < 32 * w + 32 && other < own; other++)
                bits |= (u32)(spared[other] && overlap(boxes[other], boxes[own], limit)) << other % 32;
        threats[w][own] = bits;
    }
}

KERNEL(THREADS, 1) kernel(const __grid_constant__ Args args) {
    release_next_kernel();
    const idx line = blockIdx.x;
    const int own = threadIdx.x % CHUNK, part = threadIdx.x / CHUNK;
    Box *kept = (Box *)KEPT + line * LENGTH;
    idx kept_count = 0, first = 0;
    f32 limit;
    i64 most;
    u32 peak = 0;
    wait_for_inputs();
    load_limit(args, &limit);
    load_most(args, &most);
    for (; first < LENGTH && kept_count < most; first += CHUNK) {
        i64 number;
        load_order(args, line, first, &number);
        if (number < 0) break;
        __syncthreads();
        if (part == 0) {
            number = -1;
            if (first + own < LENGTH) load_order(args, line, first + own, &number);
            if (number >= BOXES) INDEX_FAULT;
            spared[own] = number >= 0 && number < BOXES;
            VALUE c[4] = {0, 0, 0, 0};
            if (spared[own]) load_box(args, line / CLASSES, (idx)number, 0, c);
            boxes[own] = Box{(f32)c[0], (f32)c[1], (f32)c[2], (f32)c[3]};
        }
        __syncthreads();
        const Box box = boxes[own];
        bool suppressed = false;
        FOR_IN_FOURS (idx i = part; i < kept_count; i += PARTS) suppressed |= overlap(kept[i], box, limit);
        if (suppressed) spared[own] = false;
        __syncthreads();
        find_threats(own, part, limit);
        __syncthreads();
        settle();
        idx rank = kept_count;
        UNROLLED (w, WORDS) {
            rank += __popc(verdicts[0][w] & (w < own / 32 ? ~0u : w == own / 32 ? (1u << own % 32) - 1 : 0));
            kept_count += __popc(verdicts[0][w]);
        }
        if (part == 0 && first + own < LENGTH) {
            const bool keep = (verdicts[0][own / 32] >> own % 32 & 1) && rank < most;
            if (keep) kept[rank] = box;
            store(args, line, first + own, &keep, &peak);
        }
    }
    const bool no = false;
    for (idx at = first + threadIdx.x; at < LENGTH; at += THREADS) store(args, line, at, &no, &peak);
    report_overflow(args, peak);
}
