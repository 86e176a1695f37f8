#include "mutate.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VARINT = 0, FIXED64 = 1, SIZED = 2, FIXED32 = 5, MOST_PIECES = 256, POOL_SLOTS = 1 << 14, POOLED_BYTES = 512 };

/* A field of a message, whose head is its tag and length; or a word of a text. */
typedef struct {
    uint64_t tag;
    size_t start, payload, end;
} piece;

typedef struct {
    uint8_t *data;
    size_t size, room;
} buffer;

static size_t below(size_t count) { return (size_t)random() % count; }

static int64_t awkward_number(void) {
    const int64_t power = (int64_t)((uint64_t)1 << (int[]){7, 15, 16, 31, 32, 62, 63}[below(7)]);
    return below(3) ? (int64_t)below(below(2) ? 6 : 30) - 2 : (power - (int64_t)below(2)) * (below(4) ? 1 : -1);
}

static bool read_varint(bz_bytes in, size_t *at, uint64_t *out) {
    *out = 0;
    for (int shift = 0; *at < in.size && shift < 64; shift += 7) {
        const uint8_t byte = ((const uint8_t *)in.data)[(*at)++];
        *out |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

static size_t write_varint(uint64_t value, uint8_t *to) {
    size_t size = 0;
    for (; value >= 0x80; value >>= 7) to[size++] = (uint8_t)(value | 0x80);
    to[size] = (uint8_t)value;
    return size + 1;
}

/* 0 unless the bytes are a whole message. */
static size_t split_fields(bz_bytes in, piece *out) {
    size_t count = 0;
    for (size_t at = 0; at < in.size; count++) {
        piece p = {.start = at};
        uint64_t value = 0;
        if (count == MOST_PIECES || !read_varint(in, &at, &p.tag) || p.tag < 8) return 0;
        const uint64_t kind = p.tag % 8;
        p.payload = at;
        if (kind == FIXED32 || kind == FIXED64) value = kind == FIXED32 ? 4 : 8;
        else if ((kind != VARINT && kind != SIZED) || !read_varint(in, &at, &value)) return 0;
        if (kind == SIZED) p.payload = at;
        if (kind != VARINT && value > in.size - at) return 0;
        p.end = at += kind == VARINT ? 0 : value;
        out[count] = p;
    }
    return count;
}

bz_bytes field_of(bz_bytes message, uint64_t number) {
    piece fields[MOST_PIECES];
    for (const piece *p = fields + split_fields(message, fields); p-- > fields;)
        if (p->tag / 8 == number) return (bz_bytes){(const char *)message.data + p->payload, p->end - p->payload};
    return (bz_bytes){"", 0};
}

/* Does nothing if there is no room. */
static void splice(buffer *b, size_t start, size_t end, const void *with, size_t size) {
    if (b->size - (end - start) + size > b->room) return;
    memmove(b->data + start + size, b->data + end, b->size - end);
    memcpy(b->data + start, with, size);
    b->size += size - (end - start);
}

/* Trades the piece for one that some input had at the same `place`, or puts that one before it. This is how
 * operators, attributes and tensors move between models. */
static void trade(buffer *b, piece p, uint64_t place) {
    static struct pooled {
        size_t size;
        uint8_t data[POOLED_BYTES];
    } pool[POOL_SLOTS];
    struct pooled *slot = &pool[(place * 64 + below(64)) % POOL_SLOTS];
    const struct pooled other = *slot;
    if (p.end - p.start <= POOLED_BYTES) memcpy(slot->data, b->data + p.start, slot->size = p.end - p.start);
    splice(b, p.start, below(3) ? p.end : p.start, other.data, other.size);
}

static bool is_in_word(int c) { return isalnum(c) || c == '_' || c == '.' || c == '-'; }

static void mutate_text(buffer *b) {
    piece p = {.start = below(b->size)};
    while (p.start < b->size && !is_in_word(b->data[p.start])) p.start++;
    while (p.start && is_in_word(b->data[p.start - 1])) p.start--;
    for (p.end = p.start; p.end < b->size && is_in_word(b->data[p.end]);) p.end++;
    char number[24];
    if (p.end > p.start && isdigit(b->data[p.end - 1]) && !isalpha(b->data[p.start]))
        splice(b, p.start, p.end, number, (size_t)sprintf(number, "%lld", (long long)awkward_number()));
    else trade(b, p, p.start < 8 ? 0 : bz_checksum(&(bz_bytes){b->data + p.start - 8, 8}, 1).low);
}

static bool is_text(const buffer *b) {
    for (size_t i = 0; i < b->size; i++)
        if (!isprint(b->data[i]) && !isspace(b->data[i])) return false;
    return b->size > 0;
}

static void mutate_at(buffer *b, uint64_t place);

static void mutate_payload(buffer *b, piece p, uint64_t place) {
    enum { HEAD_BYTES = 20 };
    const size_t size = p.end - p.payload;
    uint8_t head[HEAD_BYTES], *room = malloc(HEAD_BYTES + size + POOLED_BYTES);
    buffer inner = {memcpy(room + HEAD_BYTES, b->data + p.payload, size), size, size + POOLED_BYTES};
    size_t head_size = write_varint(p.tag, head);
    if (p.tag % 8 == VARINT) inner.size = write_varint((uint64_t)awkward_number(), inner.data);
    else if (p.tag % 8 == SIZED) mutate_at(&inner, place), head_size += write_varint(inner.size, head + head_size);
    else LLVMFuzzerMutate(inner.data, size, size);
    splice(b, p.start, p.end, memcpy(inner.data - head_size, head, head_size), head_size + inner.size);
    free(room);
}

static void mutate_at(buffer *b, uint64_t place) {
    piece fields[MOST_PIECES];
    const size_t count = split_fields((bz_bytes){b->data, b->size}, fields);
    const int64_t number = awkward_number();
    if (count && below(32)) {
        /* Long fields hold more that matters, but the weights should not get all the attention. */
        piece p = fields[below(count)];
        const piece other = fields[below(count)];
        if (other.end - other.start > p.end - p.start) p = other;
        place = place * 31 + p.tag;
        if (!below(24)) splice(b, p.start, p.end, "", 0);
        else if (!below(6)) trade(b, p, place);
        else mutate_payload(b, p, place);
    } else if (is_text(b) && below(4)) mutate_text(b);
    else if (b->size && b->size % 8 == 0 && below(2)) memcpy(b->data + below(b->size / 8) * 8, &number, 8);
    else b->size = LLVMFuzzerMutate(b->data, b->size, b->room);
}

size_t mutate_message(uint8_t *data, size_t size, size_t room) {
    buffer b = {data, size, room};
    mutate_at(&b, 0);
    return b.size;
}
