#include "cli/report.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { NAMES_WIDTH = 100, WIDEST_COLUMN = 90 };

cli_status cli_take_report(const cli_arguments *a, char *report, json_t *result) {
    json_error_t error;
    if (json_object_update_new(result, json_loads(cli_own(report, bz_free), 0, &error)))
        return cli_fail(CLI_FAILED, "cannot read the report: %s", error.text);
    char *text;
    if (a->html) {
        CLI_CALL(bz_report_html(report, basename(a->operands.at[0]), &text));
        CLI_TRY(cli_write_text(a->html, text));
    }
    if (!a->trace) return CLI_OK;
    CLI_CALL(bz_report_trace(report, &text));
    return cli_write_text(a->trace, text);
}

const char *cli_text(const json_t *string) {
    char *text = cli_format("%s", json_is_string(string) ? json_string_value(string) : "?");
    for (char *end = text; (end = strchr(end, '\n'));) *end = '?';
    return text;
}

const char *cli_text_at(const json_t *object, const char *key) { return cli_text(json_object_get(object, key)); }

double cli_number_at(const json_t *object, const char *key) { return json_number_value(json_object_get(object, key)); }

const char *cli_shape_cell(const json_t *sizes, const json_t *row) {
    (void)row;
    bz_shape shape = {json_is_array(sizes) ? (int)json_array_size(sizes) : -1};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = json_integer_value(json_array_get(sizes, (size_t)axis));
    return cli_format("%s", bz_shape_format(&shape).chars);
}

const char *cli_shape_at(const json_t *object, const char *key) {
    return cli_shape_cell(json_object_get(object, key), object);
}

const char *cli_count_text(double count) {
    if (count < 1000) return count < 0 ? "?" : cli_format("%.0f", count);
    const int thousands = (int)(log10(count) / 3);
    return cli_format("%.2f %c", count / pow(1000, thousands), " kMGTPE"[thousands]);
}

const char *cli_names_text(const json_t *names) {
    const char *text = "";
    for (size_t i = 0; i < json_array_size(names); i++) {
        if (strlen(text) > NAMES_WIDTH) return cli_format("%s and %zu more", text, json_array_size(names) - i);
        text = cli_format("%s%s%s", text, i ? ", " : "", cli_text(json_array_get(names, i)));
    }
    return text;
}

const char *cli_names_cell(const json_t *names, const json_t *row) {
    return json_array_size(names) ? cli_names_text(names) : cli_format("(%s)", cli_text_at(row, "name"));
}

static const char *cell(const json_t *rows, size_t position, const cli_column *column) {
    if (!column->key) return cli_format("%zu", position);
    const json_t *row = json_array_get(rows, position), *value = json_object_get(row, column->key);
    if (column->text) return column->text(value, row);
    return column->scale ? cli_format("%.*f", column->decimals, json_number_value(value) * column->scale)
                         : cli_text(value);
}

void cli_print_table(const json_t *rows, const cli_column *columns) {
    const size_t count = json_array_size(rows);
    const void *mark = cli_mark();
    const char **lines = CLI_NEW(const char *, count + 1), **cells = CLI_NEW(const char *, count + 1);
    for (const cli_column *c = columns; c->heading; c++) {
        int width = 0;
        for (size_t i = 0; i <= count; i++) {
            cells[i] = i ? cell(rows, i - 1, c) : c->heading;
            width = (int)fmin(fmax(width, (double)strlen(cells[i])), WIDEST_COLUMN);
        }
        if (c->key && !c->scale) width = c[1].heading ? -width : 0;
        for (size_t i = 0; i <= count; i++)
            lines[i] =
                c == columns ? cli_format("%*s", width, cells[i]) : cli_format("%s  %*s", lines[i], width, cells[i]);
    }
    for (size_t i = 0; i <= count; i++) cli_print("%s", lines[i]);
    cli_release_to(mark);
}
