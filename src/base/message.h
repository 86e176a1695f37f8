/* protobuf-c's messages in an arena. */
#ifndef BZ_BASE_MESSAGE_H
#define BZ_BASE_MESSAGE_H

#include "base/hash.h"

#include <protobuf-c/protobuf-c.h>

/* A message with its defaults. */
void *bz_message_create(bz_arena *arena, const ProtobufCMessageDescriptor *kind);
bz_bytes bz_message_pack(bz_arena *arena, const ProtobufCMessage *message);
/* NULL if the bytes are malformed. */
void *bz_message_unpack(bz_arena *arena, const ProtobufCMessageDescriptor *kind, bz_bytes bytes);

#endif
