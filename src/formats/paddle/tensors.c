/* Paddle's operators that make, move and pick elements. */
#include "formats/paddle/paddle.h"

#include <math.h>
#include <stdlib.h>

/* Small ones stay constants, as they often are other operators' settings. */
static void full(bz_composer *c, const bz_paddle_op *op) {
    enum { SMALL = 64 };
    const bz_terms exact = bz_named(c, "str_value");
    if (exact.count && exact.at[0]->text && *exact.at[0]->text && bz_paddle_term(c, "value")->adapts)
        bz_compose(c, "value = %a", strtod(exact.at[0]->text, NULL));
    const bz_term *value = bz_compose(c, "value = real(value)"), *sizes = bz_compose(c, "shape = [shape]");
    const bz_shape *shape = &op->results.at[0]->shape;
    const int64_t count = shape->rank < 0 ? -1 : bz_shape_count(shape);
    if (!value->data || !sizes->data || count < 0 || count > SMALL) {
        bz_compose(c, "Expand(value, shape)");
        return;
    }
    char *data = (char *)bz_bind(c, "y", bz_term_zeros(c, c->type, *shape))->data;
    for (int64_t i = 0; i < count && !c->status; i++)
        bz_convert(value->type, value->data, c->type, data + i * bz_type_size(c->type), 1);
}

/* Binds `values` as a constant of the working type and of `shape`. */
static bz_term *listed_values(bz_composer *c) {
    const bz_reals sizes = bz_paddle_reals(c, "shape");
    bz_shape shape = {BZ_MIN(sizes.count, BZ_MAX_RANK)};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = (int64_t)fmin(fmax(sizes.at[i], -1), INT32_MAX);
    return bz_bind(c, "values", bz_term_reshape(c, bz_term_cast(c, bz_paddle_term(c, "values"), c->type), shape));
}

static void assign_value(bz_composer *c, BZ_ANY_OP) { bz_bind(c, "y", listed_values(c)); }

static void full_like_batch(bz_composer *c, BZ_ANY_OP) {
    const int to = bz_paddle_int(c, "output_dim_idx");
    bz_compose(c, "Expand(real(value), [Slice(shape, [0], [%d]), size(x, %d), Slice(shape, [%d], [%d])])", to,
               bz_paddle_axis(c, "input_dim_idx"), to + 1, BZ_MAX_RANK);
}

/* Works in a type that ONNX Runtime has the operators for, and converts to the result's. */
static void converted(bz_composer *c, const bz_paddle_op *op) {
    const bz_type type = c->type;
    if (type != BZ_F32 && type != BZ_F64) c->type = bz_type_is_float(type) ? BZ_F32 : BZ_I64;
    bz_bind(c, "y", bz_term_cast(c, bz_compose(c, "%s", op->row->recipe), type));
}

/* In doubles, and each half from its own end, so that both ends are exact. */
static void linspace(bz_composer *c, BZ_ANY_OP) {
    const bz_type type = c->type;
    bz_compose(c, "start = real(start); stop = real(stop)");
    c->type = BZ_F64;
    bz_compose(c, "start = real(start); stop = real(stop); last = Max(real(number) - 1.0, 1.0);"
                  "step = (stop - start) / last; i = CastLike(Range(0, int(number), 1), step);"
                  "Where(Less(i * 2.0, last), start + i * step, stop - (last - i) * step)");
    bz_bind(c, "y", bz_term_cast(c, bz_paddle_term(c, "y"), type));
}

static void flatten(bz_composer *c, BZ_ANY_OP) {
    const int first = bz_paddle_axis(c, "start_axis"), end = bz_paddle_axis(c, "stop_axis") + 1;
    bz_compose(
        c, "Reshape(x, [Shape(x, end=%d), ReduceProd(Shape(x, start=%d, end=%d)), Shape(x, start=%d)], allowzero=1)",
        first, first, end, end);
}

/* ONNX has no negative axes here. */
static void transpose(bz_composer *c, BZ_ANY_OP) {
    const bz_reals given = bz_paddle_reals(c, "perm");
    double *order = BZ_NEW(c->scratch, double, given.count);
    for (int i = 0; i < given.count; i++) order[i] = given.at[i] < 0 ? given.at[i] + given.count : given.at[i];
    bz_bind(c, "perm", bz_term_cast(c, bz_term_reals(c, order, given.count), BZ_I64));
    bz_compose(c, "Transpose(x, perm=perm)");
}

/* Makes it an error for one of these axes of `x` to have size 1, once sizes are known. ONNX has no assertion, so a
 * Reshape gets a size that is not valid, and its name gives the reason. */
static void forbid_ones(bz_composer *c, const int64_t *mask, int rank) {
    const char *source = c->source;
    c->source = bz_format(c->scratch, "%s would drop an axis of size 1 that the model declares to stay", source);
    bz_bind(c, "stays", bz_term_cast(c, bz_term_ints(c, mask, rank), BZ_BOOL));
    bz_compose(c, "n = Shape(x); x = Reshape(x, Where(And(stays, Equal(n, 1)), -2, n), allowzero=1)");
    c->source = source;
}

/* Paddle drops the listed axes, or with none listed any, that have size 1 when it runs. What follows relies on the
 * declared rank, so sizes that would give another are refused. Old programs declare a vector of one for a scalar. */
static void squeeze(bz_composer *c, const bz_paddle_op *op) {
    const bz_reals listed = bz_paddle_reals(c, "axis");
    const bz_shape *shape = &bz_paddle_term(c, "x")->shape, *result = &op->results.at[0]->shape;
    const int rank = bz_paddle_rank(c, "x"), wanted = rank - result->rank;
    int64_t axes[BZ_MAX_RANK], left[BZ_MAX_RANK];
    int count = 0, candidates = 0;
    for (int axis = 0; axis < rank; axis++) {
        left[axis] = !listed.count;
        for (int i = 0; i < listed.count; i++) left[axis] |= listed.at[i] == axis || listed.at[i] == axis - rank;
        candidates += (int)left[axis];
    }
    for (int size = 1; size >= -1; size -= 2)
        for (int axis = 0; axis < rank && count < wanted; axis++)
            if (left[axis] && shape->dims[axis] == size) axes[count++] = axis, left[axis] = 0;
    bz_compose_check(c, count == wanted, BZ_UNSUPPORTED, "these sizes do not give the %d axes that are declared",
                     result->rank);
    if (count < candidates && !(result->rank == 1 && result->dims[0] == 1)) forbid_ones(c, left, rank);
    bz_bind(c, "axes", bz_term_ints(c, axes, count));
    bz_compose(c, count ? "Squeeze(x, axes)" : "Identity(x)");
}

/* Each axis counts in the result of those before it. */
static void unsqueeze(bz_composer *c, BZ_ANY_OP) {
    const bz_reals axes = bz_paddle_reals(c, "axis");
    bz_compose(c, "x");
    for (int i = 0; i < axes.count; i++) bz_compose(c, "Unsqueeze(y, [%a])", axes.at[i]);
}

static void expand_as(bz_composer *c, BZ_ANY_OP) {
    bz_compose(c, bz_paddle_has(c, "like") ? "Expand(x, Shape(like))" : "Expand(x, Max(target_shape, [1]))");
}

static void tile(bz_composer *c, const bz_paddle_op *op) {
    const int rank = op->results.at[0]->shape.rank;
    bz_compose(c, "ones = Expand(1, [%d]); Tile(Expand(x, ones), Slice([ones, repeats], [%d], [%d]))", rank, -rank,
               2 * BZ_MAX_RANK);
}

static void repeat_interleave(bz_composer *c, BZ_ANY_OP) {
    bz_compose_check(c, !bz_paddle_has(c, "each"), BZ_UNSUPPORTED, "its repeats must be one number, not a tensor");
    bz_compose(c, "Gather(x, Range(0, int(Gather(Shape(x), axis) * repeats), 1) / repeats, axis=axis)");
}

/* Runs the row's recipe on each term of `x` as `part`, with its position as `i`. */
static void for_each_part(bz_composer *c, const bz_paddle_op *op, bz_terms parts) {
    bz_terms results = {0};
    for (int i = 0; i < parts.count && !c->status; i++) {
        bz_bind(c, "part", parts.at[i]);
        BZ_PUSH(c->scratch, results, bz_compose(c, "i = %d; %s", i, op->row->recipe));
    }
    bz_bind_list(c, "y", results);
}

static void stack(bz_composer *c, const bz_paddle_op *op) {
    for_each_part(c, op, bz_named(c, "x"));
    bz_compose(c, "Concat(y, axis=axis)");
}

static void unbind(bz_composer *c, const bz_paddle_op *op) {
    bz_terms parts = {0};
    while (parts.count < op->results.count) BZ_PUSH(c->scratch, parts, bz_paddle_term(c, "x"));
    for_each_part(c, op, parts);
}

static void meshgrid(bz_composer *c, const bz_paddle_op *op) {
    const bz_terms vectors = bz_named(c, "x");
    bz_compose(c, "shape = []");
    for (int i = 0; i < vectors.count; i++) {
        bz_bind(c, "part", vectors.at[i]);
        bz_compose(c, "shape = [shape, Size(part)]");
    }
    bz_bind(c, "axes", bz_paddle_count(c, 0, vectors.count));
    for_each_part(c, op, vectors);
}

static void split(bz_composer *c, const bz_paddle_op *op) {
    const int axis = bz_paddle_axis(c, "axis"), count = op->results.count;
    if (!bz_paddle_has(c, "sections")) bz_compose(c, "Expand(size(x, %d) / %d, [%d])", axis, count, count);
    else bz_compose(c, "y = [sections]; Where(Equal(y, -1), size(x, %d) - ReduceSum(y) - 1, y)", axis);
    bz_bind_list(c, "y", bz_term_outputs(c, bz_compose(c, "Split(x, y, axis=%d)", axis), count));
}

static bool may_go_backwards(bz_composer *c) {
    const bz_term *steps = bz_compose(c, "steps = [steps]");
    const bz_array array = bz_term_array(steps);
    for (int64_t i = 0; steps->data && i < bz_shape_count(&steps->shape); i++)
        if (bz_array_integer(&array, i) < 0) return true;
    return !steps->data;
}

/* A slice that goes backwards from before the first element is empty, where ONNX would start at that element. In a
 * .pdmodel, one that ends at -1 runs through the first element. */
static void compose_slice(bz_composer *c, const bz_paddle_op *op, const char *of) {
    if (bz_paddle_has(c, "steps") && may_go_backwards(c)) {
        bz_compose(c,
                   "given = [ends]; back = Less(steps, 0);"
                   "ends = Where(And(back, Less([starts], Neg(Gather(Shape(%s), axes)))), 0, given)",
                   of);
        if (!op->from_json) bz_compose(c, "ends = Where(And(back, Equal(given, -1)), %d, ends)", INT32_MIN);
    }
    bz_compose(c, "Slice(%s, [starts], [ends], axes%s)", of, bz_paddle_has(c, "steps") ? ", [steps]" : "");
    if (bz_paddle_has(c, "dropped")) bz_compose(c, "Squeeze(y, dropped)");
}

static void slice(bz_composer *c, const bz_paddle_op *op) {
    if (bz_paddle_has(c, "axes")) compose_slice(c, op, "x");
    else bz_compose(c, "x");
}

/* Slices the elements' positions, and scatters to those. */
static void set_value(bz_composer *c, const bz_paddle_op *op) {
    if (!bz_paddle_has(c, "tensor")) bz_bind(c, "tensor", listed_values(c));
    bz_compose(c, "Reshape(Range(0, Size(x), 1), Shape(x))");
    if (bz_paddle_has(c, "axes")) compose_slice(c, op, "y");
    if (bz_paddle_has(c, "none_axes")) bz_compose(c, "Unsqueeze(y, none_axes)");
    bz_compose(c, "flat = ScatterElements(Reshape(x, [-1]), Reshape(y, [-1]), Reshape(Expand(tensor, Shape(y)), [-1]));"
                  "Reshape(flat, Shape(x))");
}

static void gather(bz_composer *c, const bz_paddle_op *op) {
    if (bz_paddle_rank(c, "index") == 2) bz_compose(c, "index = [index]");
    bz_compose(c, "%s", op->row->recipe);
}

static void scatter(bz_composer *c, BZ_ANY_OP) {
    bz_compose(c, "index = Unsqueeze([index], [1])");
    if (bz_paddle_int(c, "overwrite")) bz_compose(c, "ScatterND(x, index, updates)");
    else bz_compose(c, "ScatterND(ScatterND(x, index, Expand(0.0, Shape(updates))), index, updates, reduction='add')");
}

static void put_along_axis(bz_composer *c, BZ_ANY_OP) {
    const bool adds = bz_paddle_is(c, "reduce", "add") && bz_paddle_int(c, "include_self");
    bz_compose_check(c, adds || bz_paddle_is(c, "reduce", "assign"), BZ_UNSUPPORTED, "it can only assign or add");
    bz_compose(c, "ScatterElements(x, index, Expand(values, Shape(index)), axis=axis, reduction='%s')",
               adds ? "add" : "none");
}

static void embedding(bz_composer *c, const bz_paddle_op *op) {
    bz_compose(c, "%s; Gather(w, ids)", op->row->recipe);
    if (bz_paddle_int(c, "padding_idx") >= 0)
        bz_compose(c, "Where(Unsqueeze(Equal(Cast(ids, to=7), padding_idx), [-1]), 0.0, y)");
}

static void sort(bz_composer *c, const bz_paddle_op *op) {
    bz_compose(c, "k = size(x, %d); %s", bz_paddle_axis(c, "axis"), op->row->recipe);
}

static void flip(bz_composer *c, BZ_ANY_OP) {
    const bz_reals axes = bz_paddle_reals(c, "axis");
    bz_compose(c, "x");
    for (int i = 0; i < axes.count; i++)
        bz_compose(c, "Slice(y, [-1], [-9223372036854775807], [%a], [-1])", axes.at[i]);
}

static void roll(bz_composer *c, BZ_ANY_OP) {
    const bz_reals given = bz_paddle_reals(c, "axis");
    bz_compose(c, given.count ? "x" : "Reshape(x, [-1])");
    for (int i = 0; i < BZ_MAX(given.count, 1); i++)
        bz_compose(c,
                   "at = [%a]; n = Gather(Shape(y), at); cut = n - Mod(Gather([shifts], [%d]), n);"
                   "Concat(Slice(y, cut, n, at), Slice(y, [0], cut, at), axis=int(at))",
                   given.count ? given.at[i] : 0, i);
    if (!given.count) bz_compose(c, "Reshape(y, Shape(x))");
}

static void pad(bz_composer *c, const bz_paddle_op *op) {
    const char *mode = bz_paddle_is(c, "mode", "reflect")                                        ? "reflect"
                       : bz_paddle_is(c, "mode", "replicate") || bz_paddle_is(c, "mode", "edge") ? "edge"
                       : bz_paddle_is(c, "mode", "circular")                                     ? "wrap"
                                                                                                 : "constant";
    bz_paddle_check_choice(c, "mode", "constant reflect replicate edge circular");
    bz_compose(c, "Pad(x, Reshape(Transpose(Reshape([paddings], [-1, 2])), [-1]), real(value), %s, mode='%s')",
               op->row->recipe, mode);
}

static void triangle(bz_composer *c, BZ_ANY_OP) {
    bz_compose(c, "Trilu(x, int(diagonal), upper=%d)", !bz_paddle_int(c, "lower"));
}

#define BOUNDS "starts|StartsTensor|StartsTensorList ends|EndsTensor|EndsTensorList"
#define VALUES "values|fp32_values|fp64_values|int32_values|int64_values|bool_values"
#define SET_BOUNDS BOUNDS " steps|StepsTensorList / dropped|decrease_axes " VALUES

const bz_paddle_type bz_paddle_tensors[] = {
    {"full fill_constant", "/ shape|ShapeTensor|ShapeTensorList value|ValueTensor", .translate = full, .makes = true},
    {"full_with_tensor", "value shape", .translate = full, .makes = true},
    {"full_int_array", "", "[value]"},
    {"full_like fill_any_like fill_zeros_like", "x value=0.0", "Expand(real(value), Shape(x))", .makes = true},
    {"full_batch_size_like fill_constant_batch_size_like", "x|Input", .translate = full_like_batch, .makes = true},
    {"assign_value", "/ " VALUES, .translate = assign_value, .makes = true},
    {"arange range", "start end step", "Range(real(start), real(end), real(step))", converted, .makes = true},
    {"linspace", "start stop number|Num", .translate = linspace, .makes = true},
    {"eye", "num_rows num_columns", "EyeLike(Expand(0.0, [num_rows, num_columns]))", .makes = true},
    {"one_hot one_hot_v2", "x depth|depth_tensor", "OneHot(Cast(x, to=7), int(depth), floats(0, 1))"},
    {"-one_hot", "x depth|depth_tensor", "OneHot(Cast(Squeeze(x, [-1]), to=7), int(depth), floats(0, 1))"},
    {"shape shape64", "x|Input", "Shape(x)", converted, .makes = true},
    {"is_empty", "x", "Equal(Size(x), 0)", .reduces = true},
    {"numel size", "x|Input", "Size(x)", .makes = true, .reduces = true},

    {"reshape reshape2", "x shape|ShapeTensor", "Reshape(x, [shape])"},
    {"flatten flatten_contiguous_range", "x", .translate = flatten},
    {"-flatten flatten2", "x", "Flatten(x, axis=axis)"},
    {"squeeze squeeze2", "x axis|axes", .translate = squeeze},
    {"unsqueeze unsqueeze2", "x axis|axes|AxesTensor|AxesTensorList", .translate = unsqueeze},
    {"transpose transpose2", "x / perm|axis", .translate = transpose},
    {"expand expand_v2", "x shape|expand_shapes_tensor",
     "shape = [shape]; Expand(x, Where(Equal(shape, -1), 1, shape))"},
    {"expand_as expand_as_v2", "x like|Y|target_tensor", .translate = expand_as},
    {"tile -expand",
     "x repeats|RepeatTimes|repeat_times_tensor|repeat_times|ExpandTimes|expand_times_tensor|expand_times",
     .translate = tile},
    {"repeat_interleave", "x / axis|dim repeats|Repeats each|RepeatsTensor", .translate = repeat_interleave},
    {"concat", "x axis|AxisTensor", "Concat(x, axis=int(axis))"},
    {"stack", "x", "Unsqueeze(part, [axis])", stack, "Y"},
    {"split", "x sections|SectionsTensorList axis|AxisTensor", .translate = split},
    {"split_with_num", "x axis", .translate = split},
    {"unbind", "x", "Gather(part, i, axis=axis)", unbind, .reduces = true},
    {"unstack", "x", "Gather(part, i, axis=axis)", unbind, "Y", .reduces = true},
    {"meshgrid", "x", "Expand(Reshape(part, Where(Equal(axes, i), -1, 1)), shape)", meshgrid},
    {"flip reverse", "x", .translate = flip},
    {"roll", "x shifts|ShiftsTensor", .translate = roll},
    {"pad", "x value|pad_value", "_", pad},
    {"pad2d", "x paddings / value|pad_value", "[2, 3]", pad, .spatial = true},
    {"pad3d", "x paddings / value|pad_value", "[4, 3, 2]", pad, .spatial = true},
    {"tril tril_triu", "x / lower=1", .translate = triangle},
    {"triu", "x / lower=0", .translate = triangle},

    {"slice", "x|Input " BOUNDS " / dropped|decrease_axis", .translate = slice, .reduces = true},
    {"strided_slice", "x|Input " BOUNDS " steps|strides|StridesTensor|StridesTensorList / dropped|decrease_axis",
     .translate = slice, .reduces = true},
    {"set_value", "x|Input " SET_BOUNDS " tensor|ValueTensor", .translate = set_value},
    {"set_value_with_tensor", "x tensor " SET_BOUNDS, .translate = set_value},
    {"gather index_select", "x index axis|dim=0", "Gather(x, index, axis=int(axis))", gather},
    {"gather_nd", "x index", "GatherND(x, Cast(index, to=7))", .reduces = true},
    {"take_along_axis", "x|Input index / axis|Axis", "GatherElements(x, index, axis=axis)", .outputs = "Result"},
    {"index_sample", "x index", "GatherElements(x, index, axis=1)"},
    {"put_along_axis", "x|Input index values|Value / axis|Axis reduce|Reduce include_self|Include_self=1",
     .translate = put_along_axis, .outputs = "Result"},
    {"scatter", "x index|Ids updates / overwrite=1", .translate = scatter},
    {"scatter_nd_add", "x index updates", "ScatterND(x, Cast(index, to=7), updates, reduction='add')"},
    {"embedding lookup_table_v2", "ids w / padding_idx=-1", "ids", embedding, .makes = true},
    {"lookup_table", "ids w / padding_idx=-1", "ids = Squeeze(ids, [-1])", embedding, .makes = true},
    {"nonzero where_index", "condition", "Transpose(NonZero(condition))"},
    {"masked_select", "x mask", "x = Expand(x, Shape(mask)); Compress(x, Reshape(Expand(mask, Shape(x)), [-1]))",
     .outputs = "Y"},
    {"topk top_k top_k_v2", "x k / axis=-1 largest=1", "a, b = TopK(x, [k], axis=axis, largest=largest); a, b",
     .outputs = "Out Indices"},
    {"argsort", "x / descending=0", "a, b = TopK(x, k, axis=axis, largest=descending); a, b", sort, "Out Indices"},
    {0},
};
