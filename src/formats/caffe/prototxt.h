/* Protobuf's text form, without a schema. Failures go to the composer, with a line and a column. */
#ifndef BZ_FORMATS_CAFFE_PROTOTXT_H
#define BZ_FORMATS_CAFFE_PROTOTXT_H

#include "formats/boxes.h"

typedef struct bz_entry bz_entry;
typedef BZ_LIST(bz_entry *) bz_entries;

struct bz_entry {
    bz_composer *c;
    const char *name;
    const char *text; /* NULL for a message */
    bool quoted, was_read;
    bz_entries fields;
    int line, column;
};

bz_entry *bz_prototxt_parse(bz_composer *c, bz_bytes file);
bool bz_entry_check(const bz_entry *f, bool holds, const char *format, ...) BZ_PRINTF(3);
/* Fails on the first of the message's fields that was not read and is not among `allowed`, which has a space on each
 * side of each name. */
void bz_entry_check_read(const bz_entry *message, const char *allowed);
/* Whether the field is a number, and then that. */
bool bz_entry_is_number(const bz_entry *f, double *out);

/* These look in a message. One that is absent is empty. */
bz_entries bz_entry_all(const bz_entry *message, const char *name);
bz_entries bz_entry_messages(const bz_entry *message, const char *name);
bz_entry *bz_entry_message(const bz_entry *message, const char *name);
bool bz_entry_has(const bz_entry *message, const char *name);
bz_names bz_entry_texts(const bz_entry *message, const char *name);
bz_reals bz_entry_reals(const bz_entry *message, const char *name);
bz_ints bz_entry_ints(const bz_entry *message, const char *name);
const char *bz_entry_text(const bz_entry *message, const char *name, const char *otherwise);
double bz_entry_real(const bz_entry *message, const char *name, double otherwise);
int bz_entry_int(const bz_entry *message, const char *name, int otherwise);
/* At least 1; required if `otherwise` is 0. */
int bz_entry_positive(const bz_entry *message, const char *name, int otherwise);
bool bz_entry_bool(const bz_entry *message, const char *name, bool otherwise);
/* An enum's number. `names` are those of 0, 1 and so on, with spaces between them. */
int bz_entry_choice(const bz_entry *message, const char *name, const char *names, int otherwise);

#endif
