/* The inputs of a run: from files, or generated. */
#include "cli/cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void destroy_tensor(void *tensor) { bz_tensor_destroy(tensor); }

cli_status cli_load_tensor(const char *path, const bz_tensor **out) {
    bz_tensor *tensor;
    CLI_CALL(bz_tensor_load(path, &tensor));
    *out = cli_own(tensor, destroy_tensor);
    return CLI_OK;
}

int *cli_match(const char *const *names, int count, const bz_tensor_info *ports, int port_count) {
    int *matches = CLI_NEW(int, count);
    bool *taken = CLI_NEW(bool, port_count);
    for (int i = 0; i < count; i++) matches[i] = -1;
    for (int by_name = 1; by_name >= 0; by_name--) {
        for (int i = 0; i < count; i++) {
            for (int p = 0; p < port_count && matches[i] < 0; p++) {
                if (taken[p] || (by_name && strcmp(names[i], ports[p].name) != 0)) continue;
                matches[i] = p;
                taken[p] = true;
            }
        }
    }
    return matches;
}

const bz_shape_range *cli_find_range(const bz_options *options, const char *input) {
    for (int i = 0; i < options->shape_count; i++)
        if (!strcmp(options->shapes[i].input, input)) return &options->shapes[i];
    return NULL;
}

/* The input as the user asked for it, or else as the engine is tuned for it, or else as it is declared. */
static bz_tensor_info wanted(const cli_arguments *a, const cli_session *s, int input) {
    bz_tensor_info port = s->ports[input];
    const bz_shape_range *range = cli_find_range(&a->options, port.name);
    if (!range && s->engine) range = cli_find_range(bz_engine_options(s->engine), port.name);
    if (range) port.shape = range->opt;
    else if (s->engine && !a->inputs.count) bz_engine_tuned_shape(s->engine, input, &port.shape);
    return port;
}

static cli_status convert(const bz_array *from, bz_type type, bz_array *to) {
    *to = (bz_array){type, from->shape};
    to->data = cli_allocate((size_t)bz_array_bytes(to), 1);
    CLI_CALL(bz_array_convert(from, to));
    return CLI_OK;
}

static bool overflowed(const bz_array *from, const bz_array *to) {
    for (int64_t i = 0, count = bz_array_count(from); i < count; i++)
        if (!isfinite(bz_array_element(to, i)) && isfinite(bz_array_element(from, i))) return true;
    return false;
}

/* A change of sign survives the round trip to `back`, and so does the greatest 64-bit integer, by saturating. */
static bool values_kept(const bz_array *from, const bz_array *to, const bz_array *back) {
    const bool real = bz_type_is_real(from->type);
    const bz_type other = real ? to->type : bz_type_is_real(to->type) ? from->type : BZ_NO_TYPE;
    const double limit = other == BZ_I64 ? 0x1p63 : other == BZ_U64 ? 0x1p64 : NAN;
    for (int64_t i = 0, count = bz_array_count(from); i < count; i++) {
        const double x = bz_array_element(from, i), y = bz_array_element(to, i);
        if (x == limit || (x != y && !(isnan(x) && isnan(y)))) return false;
    }
    return real || !memcmp(back->data, from->data, (size_t)bz_array_bytes(from));
}

/* Another type is converted if no value changes, or if it is NumPy's default for real numbers. */
static cli_status adopt(const bz_array *file, const bz_tensor_info *port, bz_array *out) {
    *out = *file;
    if (file->type == port->type) return CLI_OK;
    bz_array back;
    const bool fits = !convert(file, port->type, out) && !convert(out, file->type, &back);
    if (fits && file->type == BZ_F64 && bz_type_is_real(port->type) && !overflowed(file, out)) return CLI_OK;
    if (fits && values_kept(file, out, &back)) {
        cli_log(BZ_LOG_INFO, "input '%s': converted %s to %s", port->name, bz_type_name(file->type),
                bz_type_name(port->type));
        return CLI_OK;
    }
    return cli_fail(CLI_FAILED, "input '%s' has the type %s, but the model takes %s, which cannot hold its values",
                    port->name, bz_type_name(file->type), bz_type_name(port->type));
}

static cli_status generate(bz_tensor_info port, bz_array *out) {
    if (port.shape.rank < 0)
        return cli_fail(CLI_FAILED, "input '%s' has no declared shape; give --shape or --input", port.name);
    for (int axis = 0; axis < port.shape.rank; axis++)
        if (port.shape.dims[axis] < 0) port.shape.dims[axis] = 1;
    bz_array values = {BZ_F32, port.shape};
    const int64_t count = bz_array_count(&values);
    if (count < 0) return cli_fail(CLI_FAILED, "input '%s' has too many elements", port.name);
    float *numbers = values.data = CLI_NEW(float, count);
    static unsigned short state[3];
    const bool real = bz_type_is_real(port.type);
    for (int64_t i = 0; i < count; i++) numbers[i] = real ? (float)erand48(state) : (float)(erand48(state) < 0.5);
    cli_log(BZ_LOG_INFO, "input '%s': generated %s values, shape %s", port.name, bz_type_name(port.type),
            bz_shape_format(&port.shape).chars);
    return convert(&values, port.type, out);
}

/* Takes off the longest "NAME=" that names an input. */
static const char *take_name(const cli_session *s, const char **argument) {
    const char *name = "";
    for (int i = 0; i < s->input_count; i++) {
        const size_t length = strlen(s->ports[i].name);
        if (length > strlen(name) && !strncmp(*argument, s->ports[i].name, length) && (*argument)[length] == '=')
            name = s->ports[i].name;
    }
    if (*name) *argument += strlen(name) + 1;
    return name;
}

static const char *input_names(const cli_session *s) {
    const char *names = "";
    for (int i = 0; i < s->input_count; i++) names = cli_format("%s%s'%s'", names, i ? ", " : "", s->ports[i].name);
    return *names ? names : "none";
}

static cli_status read_files(const cli_arguments *a, cli_session *s) {
    const int count = a->inputs.count;
    const char **paths = CLI_NEW(const char *, count), **names = CLI_NEW(const char *, count);
    const bz_tensor **tensors = CLI_NEW(const bz_tensor *, count); /* NULL for an image */
    for (int i = 0; i < count; i++) {
        paths[i] = a->inputs.at[i];
        names[i] = take_name(s, &paths[i]);
        for (int j = 0; j < i && *names[i]; j++)
            if (names[j] == names[i]) return cli_fail(CLI_FAILED, "input '%s' is given twice", names[i]);
        if (cli_is_image(paths[i])) continue;
        if (cli_load_tensor(paths[i], &tensors[i]))
            return strchr(paths[i], '=') ? cli_fail(CLI_FAILED, "%s (the inputs are: %s)", cli_error(), input_names(s))
                                         : CLI_FAILED;
        if (!*names[i]) names[i] = tensors[i]->name;
    }
    if (count != s->input_count)
        return cli_fail(CLI_FAILED, "%d input file%s given, but the inputs are: %s", count,
                        count == 1 ? " is" : "s are", input_names(s));
    const int *matches = cli_match(names, count, s->ports, s->input_count);
    for (int i = 0; i < count; i++) {
        const bz_tensor_info port = wanted(a, s, matches[i]);
        bz_array *input = &s->inputs[matches[i]];
        s->has_image |= !tensors[i];
        CLI_TRY(tensors[i] ? adopt(&tensors[i]->array, &port, input)
                           : cli_load_image(paths[i], &a->image, &port, input));
    }
    return CLI_OK;
}

cli_status cli_read_inputs(const cli_arguments *a, cli_session *s) {
    for (int i = 0; s->engine && i < a->options.shape_count; i++)
        if (bz_engine_find_input(s->engine, a->options.shapes[i].input) < 0)
            return cli_fail(CLI_FAILED, "--shape names '%s', but the inputs are: %s", a->options.shapes[i].input,
                            input_names(s));
    if (a->inputs.count) return read_files(a, s);
    for (int i = 0; i < s->input_count; i++) CLI_TRY(generate(wanted(a, s, i), &s->inputs[i]));
    return CLI_OK;
}
