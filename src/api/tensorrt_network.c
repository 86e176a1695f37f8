/* Networks as TensorRT's programs see them. */
#include "api/edit.h"
#include "base/file.h"
#include "braze/tensorrt.h"
#include "engine/engine.h"
#include "lower/catalogue.h"
#include "lower/plugins.h"

#include <string.h>

enum { PLUGIN_TYPE = 21 };

typedef struct {
    const char *path;
    bz_bytes bytes;
} model_file;

static bz_status has_bytes(bz_arena *scratch, void *argument) {
    const model_file *m = argument;
    bz_bytes stored;
    BZ_TRY(bz_file_map(scratch, m->path, &stored));
    return stored.size == m->bytes.size && !memcmp(stored.data, m->bytes.data, stored.size) ? BZ_OK : BZ_IO_ERROR;
}

/* Pins and refits go by a layer's name. */
static bz_status name_layers(void *argument) {
    bz_network *network = argument;
    for (int i = 0; i < network->layers.count; i++)
        network->layers.at[i]->name = bz_layer_title(&network->arena, network->layers.at[i]);
    return BZ_OK;
}

bz_status bz_tensorrt_parse(const void *bytes, size_t size, const char *path, bz_network **out) {
    const bool from_file = path && (!bytes || (size && !bz_with_arena(has_bytes, &(model_file){path, {bytes, size}})));
    BZ_TRY(from_file ? bz_network_parse_file(path, out) : bz_network_parse(bytes, size, out));
    const bz_status status = bz_protect(name_layers, *out);
    if (status) bz_network_release(*out), *out = NULL;
    return status;
}

bz_status bz_tensorrt_parse_caffe(const char *deploy, const char *model, bool implicit_batch, bz_network **out) {
    bz_parse_options options = BZ_PARSE_OPTIONS_INIT;
    options.random_weights = !model || !*model;
    options.weights_path = options.random_weights ? NULL : model;
    BZ_TRY(bz_network_parse_file_with(deploy, &options, out));
    bz_body *main = &(*out)->main;
    main->outputs.count = 0;
    for (int i = 0; implicit_batch && i < main->inputs.count; i++) main->inputs.at[i].shape.dims[0] = -1;
    return BZ_OK;
}

static bz_status check_operators(bz_arena *scratch, void *network) {
    bz_catalogue catalogue = bz_catalogue_of(scratch, network);
    return bz_catalogue_check(&catalogue, &catalogue.network->main.outputs);
}

bz_status bz_tensorrt_check_operators(const bz_network *network) {
    BZ_REQUIRE(network != NULL);
    return bz_with_arena(check_operators, (void *)network);
}

static bz_status find_operator(bz_arena *scratch, void *type) {
    const bz_network empty = {.opsets = {&(bz_opset){"", BZ_NEWEST_OPSET}, 1}};
    const bz_catalogue catalogue = bz_catalogue_of(scratch, &empty);
    return bz_find_operator(&catalogue, NULL, &(bz_layer){"", type, ""}).row ? BZ_OK : BZ_UNSUPPORTED;
}

bool bz_tensorrt_has_operator(const char *type) { return type && !bz_with_arena(find_operator, (void *)type); }

int bz_tensorrt_layer_type(const char *type) {
    static const char *const types[] = {
        "Convolution Conv",
        "Cast",
        "Activation Relu Sigmoid Tanh LeakyRelu Elu Selu Softsign Softplus Clip HardSigmoid HardSwish Gelu Mish",
        "Pooling MaxPool AveragePool GlobalAveragePool GlobalMaxPool",
        "LRN",
        "Scale BatchNormalization",
        "Softmax LogSoftmax",
        "Deconvolution ConvTranspose",
        "Concatenation Concat",
        "ElementWise Add Sub Mul Div Pow Mod Max Min Sum And Or Xor Equal Greater Less GreaterOrEqual LessOrEqual",
        [11] = "Unary Exp Log Sqrt Reciprocal Abs Neg Sin Cos Tan Ceil Floor Erf Not Sign Round IsInf IsNaN",
        "Padding",
        "Shuffle Reshape Transpose Flatten DepthToSpace SpaceToDepth",
        "Reduce ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2",
        "TopK ArgMax ArgMin",
        "Gather GatherElements GatherND",
        "MatrixMultiply MatMul Gemm",
        [19] = "Constant",
        "Identity Dropout",
        [22] = "Slice Split Pad Expand Tile",
        "Shape",
        "ParametricReLU PRelu",
        "Resize Upsample",
        [29] = "Loop Scan LSTM GRU RNN",
        "Select Where",
        "Fill Range ConstantOfShape",
        "Quantize QuantizeLinear",
        "Dequantize DequantizeLinear",
        [36] = "If",
        "Scatter ScatterElements ScatterND",
        "Einsum",
        [40] = "OneHot",
        "NonZero",
        "GridSample",
        "NMS NonMaxSuppression",
        "ReverseSequence",
        "Normalization LayerNormalization InstanceNormalization GroupNormalization",
        [47] = "Squeeze",
        "Unsqueeze",
        "Cumulative CumSum",
        "FullyConnected",
    };
    for (int i = 0; type && i < BZ_COUNT(types); i++)
        if (bz_is_among(type, types[i])) return i;
    return PLUGIN_TYPE;
}

int bz_tensorrt_plugin_outputs(const char *name) {
    return name && bz_is_among(name, "EfficientNMS_TRT BatchedNMS_TRT BatchedNMSDynamic_TRT") ? 4 : 1;
}

/* The tensor that the operand is or becomes; "" if it is left out, which a first one never is. */
static bz_status name_operand(bz_network *network, const bz_tensor *operand, const char *layer, int index,
                              const char **out) {
    *out = operand->name ? operand->name : "";
    if (operand->name || (index && !bz_array_count(&operand->array))) return BZ_OK;
    *out = bz_fresh_name(network, bz_format(&network->arena, "%s.%d", layer, index));
    return bz_network_add_weight(network, *out, &operand->array);
}

typedef struct {
    const bz_tensor *operands;
    int count, plugin_outputs;
} operand_list;

static bz_status add_layer(bz_network *network, const bz_edit *e) {
    const operand_list *given = e->detail;
    bz_arena *arena = &network->arena;
    const char *kind = e->name, *shown = given->plugin_outputs ? "PluginV2" : kind;
    const char *name = bz_format(arena, "(Unnamed Layer* %d) [%s]", network->main.layers.count, shown);
    const int count = given->plugin_outputs ? given->plugin_outputs : bz_is_among(kind, "TopK NMS") ? 2 : 1;
    const char **inputs = BZ_NEW(arena, const char *, given->count), **outputs = BZ_NEW(arena, const char *, count);
    for (int i = 0; i < given->count; i++) BZ_TRY(name_operand(network, &given->operands[i], name, i, &inputs[i]));
    for (int i = 0; i < count; i++)
        outputs[i] = bz_fresh_name(network, count > 1 ? bz_format(arena, "%s_output_%d", name, i + 1)
                                                      : bz_format(arena, "%s_output", name));
    const char *domain = given->plugin_outputs ? BZ_PLUGIN_DOMAIN : BZ_TENSORRT_DOMAIN;
    const bz_layer_info layer = {kind, name, inputs, given->count, outputs, count, domain};
    return bz_network_add_layer(network, &layer, NULL, 0);
}

bz_status bz_tensorrt_add_layer(bz_network *network, const char *kind, const bz_tensor *operands, int count,
                                int plugin_outputs) {
    BZ_REQUIRE(network && kind && count >= 0 && (operands || !count) && plugin_outputs >= 0);
    return bz_apply_edit((bz_edit){network, add_layer, kind, &(operand_list){operands, count, plugin_outputs}});
}

typedef struct {
    const bz_tensor *operand;
    int layer, index;
} placed_operand;

static bz_status set_operand(bz_network *network, const bz_edit *e) {
    const placed_operand *given = e->detail;
    const int index = given->index, layer = given->layer;
    const char *name;
    bz_layer_info info;
    BZ_TRY(bz_network_layer(network, layer, &info));
    BZ_TRY(name_operand(network, given->operand, info.name, index, &name));
    const bz_named *was = index < info.input_count ? bz_named_find(network, info.inputs[index]) : NULL;
    if (!*name && was && was->source != BZ_FROM_WEIGHT) return BZ_OK;
    for (int i = info.input_count; i < index; i++) BZ_TRY(bz_network_set_layer_input(network, layer, i, ""));
    return bz_network_set_layer_input(network, layer, index, name);
}

bz_status bz_tensorrt_set_operand(bz_network *network, int layer, int index, const bz_tensor *operand) {
    BZ_REQUIRE(network && operand && index >= 0 && index <= INT16_MAX);
    return bz_apply_edit((bz_edit){network, set_operand, .detail = &(placed_operand){operand, layer, index}});
}

bz_status bz_tensorrt_set_attribute(bz_network *network, int layer, const bz_field *attribute) {
    static const struct {
        const char *type, *attribute;
        int input;
    } rivals[] = {{"Fill", "shape", 0},           {"Fill", "alpha", 1},  {"Fill", "beta", 2},
                  {"Shuffle", "reshape_dims", 1}, {"Slice", "start", 1}, {"Slice", "shape", 2},
                  {"Slice", "stride", 3},         {"Slice", "axes", 5},  {"TopK", "k", 1}};
    bz_layer_info info;
    BZ_TRY(bz_network_set_attribute(network, layer, attribute));
    BZ_TRY(bz_network_layer(network, layer, &info));
    for (int i = 0; i < BZ_COUNT(rivals) && !strcmp(info.domain, BZ_TENSORRT_DOMAIN); i++)
        if (rivals[i].input < info.input_count && !strcmp(info.type, rivals[i].type) &&
            !strcmp(attribute->name, rivals[i].attribute))
            return bz_network_set_layer_input(network, layer, rivals[i].input, "");
    return BZ_OK;
}

static bz_status add_cast(bz_network *network, const char *from, const char *to, bz_type type) {
    const char *name = bz_format(&network->arena, "%s [Cast]", to);
    const bz_layer_info cast = {"Cast", name, &from, 1, &to, 1, BZ_TENSORRT_DOMAIN};
    return bz_network_add_layer(network, &cast, &(bz_field){"to", BZ_FIELD_INT, &(int64_t){type}}, 1);
}

/* The readers follow the tensor to a new name, and the old name goes to the other side of a cast. */
static bz_status change_type(bz_network *network, const bz_edit *e) {
    const bz_type type = *(const bz_type *)e->detail;
    bz_named *tensor = bz_named_find(network, e->name);
    const bz_named was = *tensor;
    const char *inner = bz_fresh_name(network, bz_format(&network->arena, "%s [uncast]", was.name));
    bz_named_rename(network, tensor, inner);
    for (bz_port *port = network->main.outputs.at; port < network->main.outputs.at + network->main.outputs.count;
         port++)
        if (!strcmp(port->name, inner)) port->name = was.name, port->type = type;
    if (was.source != BZ_FROM_INPUT) return add_cast(network, inner, was.name, type);

    bz_port *port = &network->main.inputs.at[was.index];
    const bz_type earlier = port->type;
    port->name = was.name, port->type = type;
    bz_table_put(&network->arena, &network->editor->tensors, inner, strlen(inner), NULL);
    bz_named_add(network, was);
    bz_forget_sketch(network->editor);
    if (!was.read) return BZ_OK;
    BZ_TRY(add_cast(network, was.name, inner, earlier));
    bz_named_find(network, inner)->read = true;
    return BZ_OK;
}

bz_status bz_tensorrt_set_type(bz_network *network, const char *tensor, bz_type type) {
    bz_tensor_info info;
    BZ_REQUIRE(bz_type_name(type) != NULL);
    BZ_TRY(bz_network_tensor(network, tensor, &info));
    if (info.type == type) return BZ_OK;
    if (type == BZ_I8 || type == BZ_F8E4M3FN)
        return bz_error(BZ_UNSUPPORTED, "tensor '%s' cannot become %s without a scale; add a layer that quantises it",
                        tensor, bz_type_name(type));
    return bz_apply_edit((bz_edit){network, change_type, tensor, &type});
}

bz_status bz_tensorrt_narrow_ports(bz_network *network, int release) {
    BZ_REQUIRE(network != NULL);
    const bz_ports *sides[] = {&network->main.inputs, &network->main.outputs};
    for (int side = 0; side < BZ_COUNT(sides); side++)
        for (int i = 0; i < sides[side]->count; i++) {
            const bz_port port = sides[side]->at[i];
            if (port.type == BZ_F64 || (port.type == BZ_I64 && release < 10))
                BZ_TRY(bz_tensorrt_set_type(network, port.name, port.type == BZ_F64 ? BZ_F32 : BZ_I32));
        }
    return BZ_OK;
}
