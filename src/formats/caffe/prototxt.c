#include "formats/caffe/prototxt.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool bz_entry_check(const bz_entry *f, bool holds, const char *format, ...) {
    if (holds || f->c->status) return !f->c->status;
    va_list arguments;
    va_start(arguments, format);
    const char *text = bz_vformat(f->c->scratch, format, arguments);
    va_end(arguments);
    return bz_compose_check(f->c, false, BZ_INVALID_MODEL, "line %d, column %d: %s", f->line, f->column, text);
}

/* Parsing. */

typedef struct {
    bz_composer *c;
    const char *at, *end, *line_start;
    int line, depth;
} parser;

/* The next character that is neither blank nor in a comment; -1 at the end and after a failure. */
static int peek(parser *p) {
    for (bool comment = false; p->at < p->end && !p->c->status; p->at++) {
        const bool ends_line = *p->at == '\n' || (*p->at == '\r' && (p->at + 1 == p->end || p->at[1] != '\n'));
        comment = *p->at == '#' || (comment && !ends_line);
        if (ends_line) p->line++, p->line_start = p->at + 1;
        if (!comment && !isspace((unsigned char)*p->at)) return (unsigned char)*p->at;
    }
    return -1;
}

static bool take(parser *p, char mark) { return peek(p) == mark && p->at++; }

static bz_entry here(parser *p) {
    peek(p);
    return (bz_entry){p->c, "", .line = p->line, .column = (int)(p->at - p->line_start) + 1};
}

static void expected(parser *p, const char *what) {
    const bz_entry place = here(p);
    const int next = peek(p);
    bz_entry_check(&place, false, "expected %s, but found %s", what,
                   next < 0 ? "the end of the file"
                            : bz_format(p->c->scratch, isprint(next) ? "'%c'" : "byte %d", next));
}

static const char *word(parser *p, const char *marks, const char *what) {
    peek(p);
    const char *start = p->at;
    while (p->at < p->end && *p->at && (isalnum((unsigned char)*p->at) || strchr(marks, *p->at))) p->at++;
    if (p->at == start) expected(p, what);
    return bz_format(p->c->scratch, "%.*s", (int)(p->at - start), start);
}

/* The character that the escape sequence after a backslash stands for. */
static char escaped(parser *p) {
    static const char letters[] = "abfnrtv", meanings[] = "\a\b\f\n\r\t\v";
    const bool hex = *p->at == 'x';
    char digits[4] = {0}, *end;
    memcpy(digits, p->at + hex, (size_t)BZ_MIN(p->end - p->at - hex, 3 - hex));
    const long code = isxdigit((unsigned char)*digits) ? strtol(digits, &end, hex ? 16 : 8) : 0;
    if (code) {
        p->at += hex + (end - digits);
        return (char)code;
    }
    const char *letter = memchr(letters, *p->at++, sizeof letters - 1);
    return letter ? meanings[letter - letters] : p->at[-1];
}

/* Strings that follow each other are one. */
static const char *quoted(parser *p) {
    BZ_LIST(char) text = {0};
    while (peek(p) == '"' || peek(p) == '\'') {
        const bz_entry start = here(p);
        const char quote = *p->at++;
        while (p->at < p->end && *p->at != quote && *p->at != '\n') {
            const char next = *p->at++;
            BZ_PUSH(p->c->scratch, text, next == '\\' && p->at < p->end ? escaped(p) : next);
        }
        if (bz_entry_check(&start, p->at < p->end && *p->at == quote, "the string does not end on its line")) p->at++;
    }
    BZ_PUSH(p->c->scratch, text, 0);
    return text.at;
}

static void parse_fields(parser *p, bz_entry *message, int end);

static void parse_value(parser *p, bz_entry *message, bz_entry f) {
    const int next = peek(p);
    if (take(p, '{') || take(p, '<')) {
        bz_entry_check(&f, ++p->depth <= BZ_MAX_NESTING, "messages are nested more than %d deep", BZ_MAX_NESTING);
        parse_fields(p, &f, next == '{' ? '}' : '>');
        p->depth--;
    } else {
        f.quoted = next == '"' || next == '\'';
        f.text = f.quoted ? quoted(p) : word(p, "_.+-", "a value");
    }
    BZ_PUSH(p->c->scratch, message->fields, bz_arena_copy(p->c->scratch, &f, sizeof f));
}

static void parse_fields(parser *p, bz_entry *message, int end) {
    while (peek(p) != end && peek(p) >= 0) {
        bz_entry f = here(p);
        f.name = word(p, "_", "a field's name");
        if (!take(p, ':') && peek(p) != '{' && peek(p) != '<') expected(p, "':' or '{'");
        if (!take(p, '[')) parse_value(p, message, f);
        else if (!take(p, ']')) {
            do parse_value(p, message, f);
            while (take(p, ','));
            if (!take(p, ']')) expected(p, "',' or ']'");
        }
        if (!take(p, ',')) take(p, ';');
    }
    if (end >= 0) bz_entry_check(message, take(p, (char)end), "'%s' is not closed when the file ends", message->name);
}

bz_entry *bz_prototxt_parse(bz_composer *c, bz_bytes file) {
    const char *text = file.data, *start = text + (file.size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0);
    parser p = {c, start, text + file.size, start, 1};
    bz_entry root = here(&p);
    parse_fields(&p, &root, -1);
    return bz_arena_copy(c->scratch, &root, sizeof root);
}

/* Reading. */

void bz_entry_check_read(const bz_entry *message, const char *allowed) {
    for (int i = 0; i < message->fields.count; i++) {
        const bz_entry *f = message->fields.at[i];
        if (!f->was_read && !strstr(allowed, bz_format(f->c->scratch, " %s ", f->name)))
            bz_entry_check(f, false, "the field '%s' is not known here", f->name);
    }
}

bz_entries bz_entry_all(const bz_entry *message, const char *name) {
    bz_entries found = {0};
    for (int i = 0; i < message->fields.count; i++) {
        bz_entry *f = message->fields.at[i];
        if (strcmp(f->name, name) != 0) continue;
        f->was_read = true;
        BZ_PUSH(message->c->scratch, found, f);
    }
    return found;
}

bool bz_entry_has(const bz_entry *message, const char *name) { return bz_entry_all(message, name).count; }

static bz_entries all_of_kind(const bz_entry *message, const char *name, bool messages) {
    const bz_entries found = bz_entry_all(message, name);
    for (int i = 0; i < found.count; i++)
        if (!bz_entry_check(found.at[i], !found.at[i]->text == messages, "'%s' must be %s", name,
                            messages ? "a message in braces" : "a value, not a message"))
            return (bz_entries){0};
    return found;
}

static bz_entry *only(bz_entries found) {
    if (found.count > 1) bz_entry_check(found.at[1], false, "'%s' is given more than once", found.at[1]->name);
    return found.count ? found.at[0] : NULL;
}

static const bz_entry *value_of(const bz_entry *message, const char *name) {
    return only(all_of_kind(message, name, false));
}

bz_entries bz_entry_messages(const bz_entry *message, const char *name) { return all_of_kind(message, name, true); }

bz_entry *bz_entry_message(const bz_entry *message, const char *name) {
    bz_entry *found = only(bz_entry_messages(message, name));
    const bz_entry empty = {message->c, name, .line = message->line, .column = message->column};
    return found ? found : bz_arena_copy(message->c->scratch, &empty, sizeof empty);
}

/* Whether a leading 0 or 0x gives the number another base than ten, which only an integer may have. */
static bool has_base(const char *text) {
    text += *text == '-' || *text == '+';
    return *text == '0' && (isdigit((unsigned char)text[1]) || tolower((unsigned char)text[1]) == 'x');
}

bool bz_entry_is_number(const bz_entry *f, double *out) {
    char *end;
    *out = has_base(f->text) ? (double)strtoll(f->text, &end, 0) : strtod(f->text, &end);
    return !f->quoted && end != f->text && (!*end || (!has_base(f->text) && !strcasecmp(end, "f")));
}

/* Caffe holds them as floats. */
static double real_of(const bz_entry *f) {
    double value;
    bz_entry_check(f, bz_entry_is_number(f, &value) && !has_base(f->text), "'%s' must be a %snumber, not '%s'", f->name,
                   has_base(f->text) ? "decimal " : "", f->text);
    return (float)value;
}

static int int_of(const bz_entry *f) {
    double value;
    const bool whole = bz_entry_is_number(f, &value) && value == floor(value) && fabs(value) <= INT32_MAX;
    return bz_entry_check(f, whole, "'%s' must be a 32-bit integer, not '%s'", f->name, f->text) ? (int)value : 0;
}

bz_names bz_entry_texts(const bz_entry *message, const char *name) {
    const bz_entries found = all_of_kind(message, name, false);
    bz_names texts = {0};
    for (int i = 0; i < found.count; i++) BZ_PUSH(message->c->scratch, texts, found.at[i]->text);
    return texts;
}

bz_reals bz_entry_reals(const bz_entry *message, const char *name) {
    const bz_entries found = all_of_kind(message, name, false);
    double *values = BZ_NEW(message->c->scratch, double, found.count);
    for (int i = 0; i < found.count; i++) values[i] = real_of(found.at[i]);
    return (bz_reals){found.count, values};
}

bz_ints bz_entry_ints(const bz_entry *message, const char *name) {
    const bz_entries found = all_of_kind(message, name, false);
    bz_ints values = {0};
    for (int i = 0; i < found.count; i++) BZ_PUSH(message->c->scratch, values, int_of(found.at[i]));
    return values;
}

const char *bz_entry_text(const bz_entry *message, const char *name, const char *otherwise) {
    const bz_entry *f = value_of(message, name);
    return f ? f->text : otherwise;
}

double bz_entry_real(const bz_entry *message, const char *name, double otherwise) {
    const bz_entry *f = value_of(message, name);
    return f ? real_of(f) : otherwise;
}

int bz_entry_int(const bz_entry *message, const char *name, int otherwise) {
    const bz_entry *f = value_of(message, name);
    return f ? int_of(f) : otherwise;
}

int bz_entry_positive(const bz_entry *message, const char *name, int otherwise) {
    const bz_entry *f = value_of(message, name);
    const int value = f ? int_of(f) : otherwise;
    return bz_entry_check(f ? f : message, value > 0, "'%s' %s", name, f ? "must be positive" : "is missing") ? value
                                                                                                              : 1;
}

int bz_entry_choice(const bz_entry *message, const char *name, const char *names, int otherwise) {
    const bz_entry *f = value_of(message, name);
    if (!f) return otherwise;
    int number = 0;
    for (const char *at = names; *at; at += strspn(at, " "), number++) {
        const size_t length = strcspn(at, " ");
        const bool named = strlen(f->text) == length && !strncasecmp(f->text, at, length);
        if (*at != '-' && (named || (*f->text == '0' + number && !f->text[1]))) return number;
        at += length;
    }
    bz_entry_check(f, false, "'%s' must be one of %s, not '%s'", name, names + strspn(names, "- "), f->text);
    return otherwise;
}

bool bz_entry_bool(const bz_entry *message, const char *name, bool otherwise) {
    const char *text = bz_entry_text(message, name, "");
    if (!strcmp(text, "t") || !strcmp(text, "f")) return *text == 't';
    return bz_entry_choice(message, name, "false true", otherwise);
}
