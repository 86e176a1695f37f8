#include "base/message.h"

void *bz_message_create(bz_arena *arena, const ProtobufCMessageDescriptor *kind) {
    void *message = bz_arena_alloc(arena, 1, kind->sizeof_message);
    protobuf_c_message_init(kind, message);
    return message;
}

bz_bytes bz_message_pack(bz_arena *arena, const ProtobufCMessage *message) {
    uint8_t *bytes = bz_arena_alloc(arena, protobuf_c_message_get_packed_size(message), 1);
    return (bz_bytes){bytes, protobuf_c_message_pack(message, bytes)};
}

static void *allocate(void *arena, size_t size) { return bz_arena_alloc(arena, size, 1); }
static void keep(void *arena, void *memory) { (void)arena, (void)memory; }

void *bz_message_unpack(bz_arena *arena, const ProtobufCMessageDescriptor *kind, bz_bytes bytes) {
    return protobuf_c_message_unpack(kind, &(ProtobufCAllocator){allocate, keep, arena}, bytes.size, bytes.data);
}
