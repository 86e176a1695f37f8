/* The library's reports, as the program reads and prints them. */
#ifndef BZ_CLI_REPORT_H
#define BZ_CLI_REPORT_H

#include "cli/cli.h"

/* Takes the report into `result`, and writes the page and the trace that the arguments ask for. */
cli_status cli_take_report(const cli_arguments *a, char *report, json_t *result);

/* Text is on one line, and "?" if it is absent. */
const char *cli_text(const json_t *string);
const char *cli_text_at(const json_t *object, const char *key);
double cli_number_at(const json_t *object, const char *key);
const char *cli_shape_at(const json_t *object, const char *key);
/* With a prefix such as M or G; "?" for -1. */
const char *cli_count_text(double count);
/* The first few of an array of strings. */
const char *cli_names_text(const json_t *names);

/* A column shows `key` of each row, through `text` if that is given, else as a string, or as a number times `scale`
 * with `decimals`. Without a key it shows the row's position. Numbers are right-aligned. */
typedef struct {
    const char *heading, *key;
    double scale;
    int decimals;
    const char *(*text)(const json_t *value, const json_t *row);
} cli_column;
/* The columns end with zeros. */
void cli_print_table(const json_t *rows, const cli_column *columns);
/* Columns' texts. A row without names shows its own. */
const char *cli_shape_cell(const json_t *shape, const json_t *row);
const char *cli_names_cell(const json_t *names, const json_t *row);

#endif
