/* A classifier's answer. */
#include "cli/cli.h"

#include <math.h>
#include <string.h>

enum { TOP_CLASSES = 5 };

static cli_status read_labels(const char *path, int64_t count, const char **labels) {
    char *line;
    size_t size;
    CLI_TRY(cli_read_file(path, &line, &size));
    if (!size || strlen(line) < size)
        return cli_fail(CLI_FAILED, "'%s' is %s", path, size ? "not UTF-8 text" : "empty");
    if (!strncmp(line, "\uFEFF", 3)) line += 3; /* a byte-order mark */
    int64_t found = 0;
    for (size_t length; line[strspn(line, "\r\n")]; found++, line += length + (line[length] != 0)) {
        length = strcspn(line, "\r\n");
        if (found < count) labels[found] = cli_utf8(cli_format("%.*s", (int)length, line));
        length += !strncmp(line + length, "\r\n", 2);
    }
    if (found != count)
        cli_log(BZ_LOG_WARNING, "'%s' has %lld labels for %lld classes", path, (long long)found, (long long)count);
    return CLI_OK;
}

/* The first item's scores, through a softmax unless they are probabilities already. NULL unless all are finite. */
static double *probabilities(const bz_array *output, int64_t classes) {
    double *p = CLI_NEW(double, classes), sum = 0, least = INFINITY, most = -INFINITY;
    for (int64_t i = 0; i < classes; i++) {
        sum += p[i] = bz_array_element(output, i);
        least = fmin(least, p[i]);
        most = fmax(most, p[i]);
    }
    if (!isfinite(sum)) return NULL;
    if (least >= 0 && fabs(sum - 1) < 1e-2) return p;
    sum = 0;
    for (int64_t i = 0; i < classes; i++) sum += p[i] = exp(p[i] - most);
    for (int64_t i = 0; i < classes; i++) p[i] /= sum;
    return p;
}

cli_status cli_report_classes(const bz_array *output, const char *labels_path, json_t *result) {
    const bz_shape *shape = &output->shape;
    if (!bz_type_is_real(output->type) || !shape->rank || !bz_array_count(output)) return CLI_OK;
    const int64_t classes = shape->dims[shape->rank > 1];
    if (classes < 2 || bz_array_count(output) != classes * (shape->rank > 1 ? shape->dims[0] : 1)) return CLI_OK;
    const char **labels = CLI_NEW(const char *, classes);
    if (labels_path) CLI_TRY(read_labels(labels_path, classes, labels));
    double *p = probabilities(output, classes);
    if (!p) return CLI_OK;
    json_t *top = json_array();
    for (int place = 0; place < TOP_CLASSES && place < classes; place++) {
        json_int_t best = 0;
        for (int64_t i = 1; i < classes; i++) best = p[i] > p[best] ? i : best;
        cli_print("  %6.2f%%  class %lld%s%s", 100 * p[best], best, labels[best] ? "  " : "",
                  labels[best] ? labels[best] : "");
        json_array_append_new(top,
                              json_pack("{sI sf ss*}", "class", best, "probability", p[best], "label", labels[best]));
        p[best] = -1;
    }
    json_object_set_new(result, "top", top);
    return CLI_OK;
}
