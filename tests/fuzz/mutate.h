/* Mutations that keep a file's structure, so that they reach beyond its parser. Each changes `size` bytes in place, and
 * returns their new number, which is at most `room`. */
#ifndef BZ_TESTS_MUTATE_H
#define BZ_TESTS_MUTATE_H

#include "base/hash.h"

typedef size_t mutation(uint8_t *data, size_t size, size_t room);

/* The first is libFuzzer's own. The second takes a protobuf message or text, and leaves other bytes to the first. */
mutation LLVMFuzzerMutate, mutate_message;

/* The payload of the message's last field of that number; empty if there is none. */
bz_bytes field_of(bz_bytes message, uint64_t number);

#endif
