/* braze check: runs the data sets of a case folder through one engine, and judges the results. */
#include "cli/cli.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

/* A refused model is one that could not be built or run; a failed one gave a wrong answer. */
typedef enum { PASSED, FAILED, REFUSED, SKIPPED, VERDICT_COUNT } verdict;
static const char *const verdict_names[] = {"passed", "failed", "refused", "skipped"};

typedef struct {
    double norm;               /* the relative L2 error allowed; negative to go by elements instead */
    double relative, absolute; /* of each element */
} tolerance;

typedef struct {
    const char *folder;
    bz_array *inputs;
} data_set;

typedef struct {
    const char *folder;
    cli_session session;
    tolerance allowed;
    data_set *sets;
    int set_count;
    verdict verdict; /* if there is a failure */
    double worst;    /* relative L2 error */
} test_case;

static bool exists(const char *path) { return !access(path, F_OK); }

/* An absent file reads as an empty object. */
static cli_status read_json(const char *path, const json_t **out) {
    json_error_t error;
    json_t *object = exists(path) ? json_load_file(path, 0, &error) : json_object();
    if (!object) return cli_fail(CLI_FAILED, "'%s', line %d: %s", path, error.line, error.text);
    *out = cli_own_json(object);
    return CLI_OK;
}

static double number_or(const json_t *object, const char *key, double otherwise) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : otherwise;
}

static cli_status read_rules(test_case *t, bz_precision precision) {
    const json_t *rules, *onnx_rules;
    CLI_TRY(read_json(cli_format("%s/case.json", t->folder), &rules));
    CLI_TRY(read_json(cli_format("%s/data.json", t->folder), &onnx_rules));
    const bool exact = precision == BZ_PRECISION_FP32;
    const char *reason = json_is_false(json_object_get(rules, "weights"))          ? "it has no weights"
                         : !exact && json_is_false(json_object_get(rules, "fp16")) ? "it is for fp32 only"
                                                                                   : NULL;
    if (reason) {
        t->verdict = SKIPPED;
        return cli_fail(CLI_FAILED, "%s", reason);
    }
    /* Without case.json, the bounds are those of ONNX's own tests. bf16 has three bits fewer than fp16 and tf32. */
    const double reduced = number_or(rules, "tolerance_fp16", 1e-2) * (precision == BZ_PRECISION_BF16 ? 8 : 1);
    t->allowed = (tolerance){exact ? number_or(rules, "tolerance", -1) : reduced, number_or(onnx_rules, "rtol", 1e-3),
                             number_or(onnx_rules, "atol", 1e-7)};
    return CLI_OK;
}

/* Reads FOLDER/KIND_N.pb into an array for each port. */
static cli_status read_tensors(const char *folder, const char *kind, const bz_tensor_info *ports, int count,
                               bz_array *out) {
    const bz_tensor **tensors = CLI_NEW(const bz_tensor *, count);
    const char **names = CLI_NEW(const char *, count);
    for (int i = 0; i < count; i++) {
        CLI_TRY(cli_load_tensor(cli_format("%s/%s_%d.pb", folder, kind, i), &tensors[i]));
        names[i] = tensors[i]->name;
    }
    if (exists(cli_format("%s/%s_%d.pb", folder, kind, count)))
        return cli_fail(CLI_FAILED, "'%s' has more %ss than the model's %d", folder, kind, count);
    const int *matches = cli_match(names, count, ports, count);
    for (int i = 0; i < count; i++) out[matches[i]] = tensors[i]->array;
    return CLI_OK;
}

static const char *set_folder(const test_case *t, int number) {
    return cli_format("%s/test_data_set_%d", t->folder, number);
}

static cli_status read_sets(test_case *t) {
    const cli_session *s = &t->session;
    while (exists(set_folder(t, t->set_count))) t->set_count++;
    if (!t->set_count) return cli_fail(CLI_FAILED, "there is no '%s'", set_folder(t, 0));
    t->sets = CLI_NEW(data_set, t->set_count);
    for (int k = 0; k < t->set_count; k++) {
        t->sets[k] = (data_set){set_folder(t, k), CLI_NEW(bz_array, s->input_count)};
        CLI_TRY(read_tensors(t->sets[k].folder, "input", s->ports, s->input_count, t->sets[k].inputs));
    }
    return CLI_OK;
}

/* The range that covers an input in all sets, tuned for the largest. False if its rank varies. */
static bool cover(const test_case *t, int input, bz_shape_range *range) {
    const bz_array *largest = &t->sets[0].inputs[input];
    *range = (bz_shape_range){t->session.ports[input].name, .min = largest->shape, .max = largest->shape};
    for (int k = 1; k < t->set_count; k++) {
        const bz_array *array = &t->sets[k].inputs[input];
        if (array->shape.rank != largest->shape.rank) return false;
        if (bz_array_count(array) > bz_array_count(largest)) largest = array;
        for (int axis = 0; axis < array->shape.rank; axis++) {
            const int64_t size = array->shape.dims[axis];
            if (size < range->min.dims[axis]) range->min.dims[axis] = size;
            if (size > range->max.dims[axis]) range->max.dims[axis] = size;
        }
    }
    range->opt = largest->shape;
    return true;
}

static bool is_close(double got, double expected, const tolerance *allowed) {
    if (!isfinite(expected)) return got == expected || (isnan(got) && isnan(expected));
    return allowed->norm >= 0 ? isfinite(got)
                              : fabs(got - expected) <= allowed->absolute + allowed->relative * fabs(expected);
}

static cli_status compare(test_case *t, const bz_array *got, const bz_array *expected) {
    const bz_shape_string got_shape = bz_shape_format(&got->shape), expected_shape = bz_shape_format(&expected->shape);
    if (got->type != expected->type || strcmp(got_shape.chars, expected_shape.chars) != 0)
        return cli_fail(CLI_FAILED, "it is %s %s instead of %s %s", bz_type_name(got->type), got_shape.chars,
                        bz_type_name(expected->type), expected_shape.chars);
    const int64_t count = bz_array_count(got), size = count ? bz_array_bytes(got) / count : 0;
    const bool real = bz_type_is_real(got->type);
    double error = 0, norm = 0;
    for (int64_t i = 0; i < count; i++) {
        const double x = bz_array_element(got, i), y = bz_array_element(expected, i);
        /* A double cannot tell all 64-bit integers apart. */
        const bool same =
            x == y && (size < 8 || !memcmp((char *)got->data + i * size, (char *)expected->data + i * size, 8));
        if (!same && !(real && is_close(x, y, &t->allowed)))
            return cli_fail(CLI_FAILED, "element %" PRId64 " is %.9g instead of %.9g", i, x, y);
        if (isfinite(y)) error += (x - y) * (x - y), norm += y * y;
    }
    const double relative = error > 0 ? fmin(sqrt(error / norm), 1e30) : 0;
    t->worst = fmax(t->worst, relative);
    if (t->allowed.norm < 0 || relative <= t->allowed.norm) return CLI_OK;
    return cli_fail(CLI_FAILED, "the relative error is %.3g, above %g", relative, t->allowed.norm);
}

static cli_status run_set(test_case *t, int number) {
    const cli_session *s = &t->session;
    bz_tensor_info *ports = CLI_NEW(bz_tensor_info, s->output_count);
    bz_array *expected = CLI_NEW(bz_array, s->output_count);
    for (int i = 0; i < s->output_count; i++) CLI_CALL(bz_engine_output(s->engine, i, &ports[i]));
    CLI_CALL(bz_context_run(s->context, t->sets[number].inputs, s->outputs));
    CLI_TRY(read_tensors(t->sets[number].folder, "output", ports, s->output_count, expected));
    for (int i = 0; i < s->output_count; i++) {
        if (!compare(t, &s->outputs[i], &expected[i])) continue;
        t->verdict = FAILED;
        return cli_fail(CLI_FAILED, "output '%s': %s", ports[i].name, cli_error());
    }
    return CLI_OK;
}

static const char *model_path(const char *folder) {
    static const char *const extensions[] = {"onnx", "prototxt", "pdmodel", "json"};
    for (int i = 0; i < CLI_COUNT(extensions); i++) {
        const char *path = cli_format("%s/model.%s", folder, extensions[i]);
        if (exists(path)) return path;
    }
    return cli_format("%s/model.onnx", folder);
}

static cli_status run_case(test_case *t, const cli_arguments *a) {
    bz_options options = a->options;
    cli_session *s = &t->session;
    CLI_TRY(read_rules(t, options.precision));
    CLI_TRY(cli_open_model(model_path(t->folder), NULL, s));
    CLI_TRY(read_sets(t));
    bz_shape_range *ranges = CLI_NEW(bz_shape_range, s->input_count);
    options.shapes = ranges;
    for (int i = 0; i < s->input_count; i++) options.shape_count += cover(t, i, &ranges[options.shape_count]);
    CLI_TRY(cli_build_calibrated(a, options, s));
    CLI_TRY(cli_create_context(s));
    for (int k = 0; k < t->set_count; k++)
        if (run_set(t, k)) return cli_fail(CLI_FAILED, "set %d: %s", k, cli_error());
    return CLI_OK;
}

static verdict check_case(const cli_arguments *a, const char *folder, json_t *result) {
    test_case t = {folder, .verdict = REFUSED};
    if (!run_case(&t, a)) t.verdict = PASSED;
    if (t.session.engine && !json_object_get(result, "device")) {
        cli_add_device(t.session.engine, result);
        cli_print("device: %s (%s)", json_string_value(json_object_get(result, "device")),
                  bz_engine_device_name(t.session.engine));
    }
    const char *message = t.verdict == PASSED ? cli_format("relative error %.2g", t.worst) : cli_error();
    cli_print("%-7s %s: %s", verdict_names[t.verdict], folder, message);
    json_array_append_new(json_object_get(result, "cases"),
                          json_pack("{ss ss ss sf}", "name", cli_utf8(folder), "status", verdict_names[t.verdict],
                                    "message", cli_utf8(message), "relative_error", t.worst));
    return t.verdict;
}

cli_status cli_check(const cli_arguments *a, json_t *result) {
    int counts[VERDICT_COUNT] = {0};
    const char *first_failure = NULL;
    json_object_set_new(result, "cases", json_array());
    for (int i = 0; i < a->operands.count; i++) {
        const void *mark = cli_mark();
        const verdict v = check_case(a, a->operands.at[i], result);
        cli_release_to(mark);
        if (cli_interrupted()) return cli_fail(CLI_FAILED, "cancelled");
        counts[v]++;
        if (!first_failure && (v == FAILED || v == REFUSED))
            first_failure = cli_format("%s: %s", a->operands.at[i], cli_error());
    }
    for (int v = 0; v < VERDICT_COUNT; v++) json_object_set_new(result, verdict_names[v], json_integer(counts[v]));
    cli_print("%d passed, %d failed, %d refused, %d skipped", counts[PASSED], counts[FAILED], counts[REFUSED],
              counts[SKIPPED]);
    if (!first_failure) return CLI_OK;
    return cli_fail(CLI_FAILED, "%d of %d cases did not pass, first %s", counts[FAILED] + counts[REFUSED],
                    a->operands.count, first_failure);
}
