/* A Caffe net: its inputs, the layers of the test phase, and the blobs between them. */
#include "formats/caffe/caffe.h"

#include <math.h>
#include <string.h>

typedef struct {
    bz_composer *c;
    bz_caffe_weights weights;
    const bz_entry *state;
    bz_terms written;
    bz_table read; /* of terms */
} reader;

/* Fields that mean nothing for inference. */
static const char net_extras[] = " name force_backward debug_info ";
static const char layer_extras[] = " param blobs_lr weight_decay loss_weight propagate_down phase blob_share_mode "
                                   "loss_param transform_param quantization_param ";
static const char param_extras[] = " weight_filler bias_filler filler scale_filler engine force_nd_im2col "
                                   "stable_prod_grad moving_average_fraction save_output_param "
                                   "visualize visualize_threshold save_file ";
static const char data_types[] = " data imagedata memorydata hdf5data windowdata annotateddata videodata dummydata ";
static const char sink_types[] = " silence accuracy hdf5output detectionevaluate ";

/* The old form's INNER_PRODUCT and the new one's InnerProduct are both "innerproduct". */
static const char *plain_type(bz_composer *c, const char *type) {
    bz_text text = {c->scratch};
    bz_append(&text, " ");
    for (; *type; type++)
        if (*type != '_') bz_append(&text, "%c", *type >= 'A' && *type <= 'Z' ? *type - 'A' + 'a' : *type);
    bz_append(&text, " ");
    return text.chars;
}

static const bz_caffe_type *const tables[] = {bz_caffe_weighted_layers, bz_caffe_plain_layers,
                                              bz_caffe_detection_layers};

static const bz_caffe_type *find_type(const char *plain) {
    const size_t length = strlen(plain) - 2;
    for (int i = 0; i < BZ_COUNT(tables); i++)
        for (const bz_caffe_type *row = tables[i]; row->name; row++)
            if (strlen(row->name) == length && !strncasecmp(row->name, plain + 1, length)) return row;
    return NULL;
}

int bz_caffe_axis(const bz_caffe_layer *l, const char *name, int otherwise) {
    const int axis = bz_entry_int(l->param, name, otherwise), rank = l->shape.rank;
    if (!bz_entry_check(l->param, axis >= -rank && axis < rank, "'%s' is %d, but the bottom has %d axes", name, axis,
                        rank))
        return 0;
    return axis < 0 ? axis + rank : axis;
}

int64_t bz_caffe_count(const bz_caffe_layer *l, int first, int end) {
    bz_shape part = {0};
    for (int i = first; i < end; i++) part.dims[part.rank++] = l->shape.dims[i];
    return bz_shape_count(&part);
}

bool bz_caffe_expect_rank(const bz_caffe_layer *l, int least, int most) {
    return bz_entry_check(l->field, l->shape.rank >= least && l->shape.rank <= most,
                          "it cannot take a bottom of the shape %s", bz_shape_format(&l->shape).chars);
}

bz_shape bz_caffe_shape(const bz_entry *message, const char *name) {
    const bz_ints sizes = bz_entry_ints(message, name);
    bz_shape shape = {0};
    if (!bz_entry_check(message, sizes.count <= BZ_MAX_RANK, "there are more than %d axes", BZ_MAX_RANK)) return shape;
    for (; shape.rank < sizes.count; shape.rank++) shape.dims[shape.rank] = sizes.at[shape.rank];
    return shape;
}

/* Inputs. */

static void add_input(reader *r, const char *name, bz_shape shape) {
    for (int i = 0; i < shape.rank; i++)
        if (shape.dims[i] <= 0) shape.dims[i] = -1;
    bz_variable_input(r->c, name, BZ_F32, bz_source_shape(r->weights.source, name, shape));
}

/* There is a shape for each input, one for all, or none; or four `input_dim` for each. */
static void add_inputs(reader *r, const bz_entry *message, bz_names names, const char *shape_field,
                       const char *extras) {
    const bz_entries shapes = bz_entry_messages(message, shape_field);
    const bz_ints dims = bz_entry_ints(message, "input_dim");
    bz_entry_check(message, shapes.count <= 1 || shapes.count == names.count, "there are %d shapes for %d inputs",
                   shapes.count, names.count);
    bz_entry_check(message, !dims.count || dims.count == 4 * names.count, "each input needs four 'input_dim'");
    bz_entry_check_read(message, extras);
    for (int i = 0; i < names.count && !r->c->status; i++) {
        bz_shape shape = {4};
        for (int axis = 0; dims.count && axis < 4; axis++) shape.dims[axis] = dims.at[4 * i + axis];
        if (shapes.count) shape = bz_caffe_shape(shapes.at[i % shapes.count], "dim");
        if (shapes.count) bz_entry_check_read(shapes.at[i % shapes.count], "");
        add_input(r, names.at[i], shape);
    }
}

/* A training net's data layer is an input. Its labels are left out, as are the losses that read them. */
static void add_data_input(reader *r, const bz_entry *layer, const char *name) {
    const bz_entry *memory = bz_entry_message(layer, "memory_data_param");
    const int crop = bz_entry_int(bz_entry_message(layer, "transform_param"), "crop_size", 0);
    add_input(r, name,
              (bz_shape){4,
                         {bz_entry_int(memory, "batch_size", 0), bz_entry_int(memory, "channels", 0),
                          bz_entry_int(memory, "height", crop), bz_entry_int(memory, "width", crop)}});
}

/* Phases. */

static bool has_stage(const bz_names *stages, const char *stage) {
    for (int i = 0; i < stages->count; i++)
        if (!strcmp(stages->at[i], stage)) return true;
    return false;
}

static bool any_rule_matches(const reader *r, bz_entries rules) {
    enum { TEST = 1 };
    for (int i = 0; i < rules.count; i++) {
        const bz_entry *rule = rules.at[i];
        bz_entry_check_read(rule, " phase min_level max_level stage not_stage ");
        const int level = bz_entry_int(r->state, "level", 0);
        const bz_names stages = bz_entry_texts(r->state, "stage"), wanted = bz_entry_texts(rule, "stage"),
                       unwanted = bz_entry_texts(rule, "not_stage");
        bool matches = bz_entry_choice(rule, "phase", "TRAIN TEST", TEST) == TEST &&
                       bz_entry_int(rule, "min_level", level) <= level &&
                       bz_entry_int(rule, "max_level", level) >= level;
        for (int k = 0; k < wanted.count; k++) matches &= has_stage(&stages, wanted.at[k]);
        for (int k = 0; k < unwanted.count; k++) matches &= !has_stage(&stages, unwanted.at[k]);
        if (matches) return true;
    }
    return false;
}

static bool is_included(const reader *r, const bz_entry *layer) {
    const bz_entries include = bz_entry_messages(layer, "include"), exclude = bz_entry_messages(layer, "exclude");
    bz_entry_check(layer, !include.count || !exclude.count, "it has both 'include' and 'exclude' rules");
    return include.count ? any_rule_matches(r, include) : !any_rule_matches(r, exclude);
}

/* Layers that are not known. */

/* Integers if all the values are, else reals if all are numbers, else strings. */
static bz_terms attribute_value(bz_composer *c, bz_entries values) {
    double *numbers = BZ_NEW(c->scratch, double, values.count);
    bool all_numbers = true, whole = true;
    bz_terms terms = {0};
    for (int i = 0; i < values.count; i++) {
        const char *text = values.at[i]->text;
        const bool is_bool = !values.at[i]->quoted && (!strcasecmp(text, "true") || !strcasecmp(text, "false"));
        if (is_bool) numbers[i] = !strcasecmp(text, "true");
        else all_numbers &= bz_entry_is_number(values.at[i], &numbers[i]);
        whole &= is_bool || !text[strspn(text, "-0123456789")];
        BZ_PUSH(c->scratch, terms, bz_term_text(c, text));
    }
    if (!all_numbers) return terms;
    bz_term *t = bz_term_reals(c, numbers, values.count > 1 ? values.count : -1);
    terms.at[0] = whole ? bz_term_cast(c, t, BZ_I64) : t;
    terms.count = 1;
    return terms;
}

typedef struct {
    bz_table values; /* of bz_entries */
    bz_names order;
} parameters;

/* A nested message's fields are called "outer.inner". */
static void gather(bz_composer *c, const bz_entry *message, const char *prefix, parameters *out) {
    for (int i = 0; i < message->fields.count; i++) {
        bz_entry *f = message->fields.at[i];
        const char *name = bz_format(c->scratch, "%s%s%s", prefix, f->name, f->text ? "" : ".");
        if (!f->text) {
            gather(c, f, name, out);
            continue;
        }
        bz_entries *values = bz_table_find(&out->values, name, strlen(name));
        if (!values) {
            bz_table_put(c->scratch, &out->values, name, strlen(name), values = BZ_NEW(c->scratch, bz_entries, 1));
            BZ_PUSH(c->scratch, out->order, name);
        }
        BZ_PUSH(c->scratch, *values, f);
    }
}

static bool is_parameter_message(const bz_entry *f) {
    const char *suffix = strrchr(f->name, '_');
    return !f->text && suffix && !strcmp(suffix, "_param");
}

/* Its blobs follow its bottoms as inputs. Its tops are taken to have as many axes as its first bottom. */
static void translate_unknown(bz_caffe_layer *l, const char *type) {
    bz_composer *c = l->c;
    bz_terms inputs = l->bottoms;
    bz_caffe_take_blobs(l, &inputs);
    const bz_term *y = bz_term_layer(c, "caffe", type, inputs);
    parameters found = {0};
    for (int i = 0; i < l->field->fields.count; i++)
        if (is_parameter_message(l->field->fields.at[i])) gather(c, l->field->fields.at[i], "", &found);
    for (int i = 0; i < found.order.count; i++) {
        const char *name = found.order.at[i];
        bz_term_attribute(c, y, name,
                          attribute_value(c, *(bz_entries *)bz_table_find(&found.values, name, strlen(name))));
    }
    bz_bind_list(c, "y", bz_term_outputs(c, y, l->top_count));
    for (int i = 0; i < l->shape.rank; i++) l->shape.dims[i] = -1;
}

/* Layers. */

/* Caffe passes over the messages of other types of layer, but not one that no type has. */
static void pass_over_messages(bz_composer *c, const bz_entry *layer) {
    for (int k = 0; k < layer->fields.count; k++) {
        bz_entry *f = layer->fields.at[k];
        for (int i = 0; i < BZ_COUNT(tables) && !f->was_read && is_parameter_message(f); i++)
            for (const bz_caffe_type *row = tables[i]; row->name; row++)
                f->was_read |= row->param && !strcmp(f->name, bz_format(c->scratch, "%s_param", row->param));
    }
}

static void translate_known(bz_caffe_layer *l) {
    static const char *const names[] = {"x", "x1", "x2"};
    bz_composer *c = l->c;
    const bz_caffe_type *type = l->type;
    const int count = l->bottoms.count;
    if (!bz_entry_check(l->field, count >= type->bottoms[0] && (type->bottoms[1] < 0 || count <= type->bottoms[1]),
                        "it cannot take %d bottoms", count))
        return;
    l->param = bz_entry_message(l->field, bz_format(c->scratch, "%s_param", type->param ? type->param : ""));
    bz_bind_list(c, "bottoms", l->bottoms);
    for (int i = 0; i < BZ_MIN(count, BZ_COUNT(names)); i++) bz_bind(c, names[i], l->bottoms.at[i]);
    if (type->translate) type->translate(c, l);
    else bz_compose(c, "%s", type->recipe);
    bz_caffe_check_blobs(l);
    bz_entry_check_read(l->param, param_extras);
    pass_over_messages(c, l->field);
    bz_entry_check_read(l->field, layer_extras);
}

static bz_terms read_bottoms(reader *r, const bz_entry *layer, bool first_only, bool may_lack) {
    const bz_names names = bz_entry_texts(layer, "bottom");
    const bz_entries fields = bz_entry_all(layer, "bottom");
    bz_terms terms = {0};
    for (int i = 0; i < (first_only ? BZ_MIN(names.count, 1) : names.count); i++) {
        bz_term *t = bz_variable_get(r->c, names.at[i]);
        bz_entry_check(fields.at[i], t || may_lack, "no earlier layer writes its bottom '%s'", names.at[i]);
        if (!t) continue;
        BZ_PUSH(r->c->scratch, terms, t);
        bz_table_put(r->c->scratch, &r->read, &t, sizeof(bz_term *), t);
    }
    return terms;
}

static void write_tops(reader *r, const bz_caffe_layer *l, bz_names names) {
    bz_composer *c = r->c;
    const bz_terms tops = bz_named(c, "y");
    bz_entry_check(l->field, tops.count == names.count, "it has %d tops instead of %d", names.count, tops.count);
    for (int i = 0; i < names.count && !c->status; i++) {
        const bz_term *earlier = bz_variable_get(c, names.at[i]);
        bool in_place = false;
        for (int k = 0; earlier && k < l->bottoms.count; k++) in_place |= l->bottoms.at[k] == earlier;
        bz_entry_check(l->field, !earlier || in_place, "the name of its top '%s' is repeated", names.at[i]);
        bz_term *t = bz_variable_set(c, names.at[i], tops.at[i]);
        t->type = BZ_F32;
        if (t->shape.rank < 0) t->shape = l->shape;
        for (int axis = 0; axis < t->shape.rank; axis++)
            if (t->shape.dims[axis] <= 0) t->shape.dims[axis] = -1;
        BZ_PUSH(c->scratch, r->written, t);
    }
}

static void read_layer(reader *r, const bz_entry *field, const char *type) {
    bz_composer *c = r->c;
    const char *plain = plain_type(c, type);
    const bool is_softmax_loss = strstr(" softmaxloss softmaxwithloss ", plain);
    const bz_names tops = bz_entry_texts(field, "top");
    bz_compose_check(c, !bz_entry_has(field, "layer"), BZ_UNSUPPORTED,
                     "it has Caffe's oldest form (V0); upgrade the net with Caffe's tools");
    if (!bz_entry_check(field, *type, "it has no type")) return;
    if (!strcmp(plain, " input ")) add_inputs(r, bz_entry_message(field, "input_param"), tops, "shape", "");
    else if (strstr(data_types, plain) && tops.count) add_data_input(r, field, tops.at[0]);
    else if (!strcmp(plain, " silence ")) read_bottoms(r, field, false, true);
    else if (strstr(sink_types, plain) || (is_softmax_loss && !tops.count)) bz_entry_all(field, "bottom");
    else {
        bz_caffe_layer l = {c,
                            find_type(is_softmax_loss ? " softmax " : plain),
                            field,
                            .top_count = tops.count,
                            .bottoms = read_bottoms(r, field, is_softmax_loss, false),
                            .weights = &r->weights};
        l.shape = l.bottoms.count ? l.bottoms.at[0]->shape : (bz_shape){4};
        if (l.type) translate_known(&l);
        else translate_unknown(&l, type);
        write_tops(r, &l, tops);
    }
    for (int i = 0; i < field->fields.count; i++)
        field->fields.at[i]->was_read |= is_parameter_message(field->fields.at[i]);
    bz_entry_check_read(field, layer_extras);
}

void bz_caffe_read(bz_composer *c, const bz_source *source, bz_terms *outputs) {
    const bz_entry *net = bz_prototxt_parse(c, source->model);
    if (c->status) bz_error_wrap(c->status, "read as a Caffe prototxt");
    reader r = {c, {source}, bz_entry_message(net, "state")};
    bz_entries layers = bz_entry_messages(net, "layer");
    const bz_entries old_layers = bz_entry_messages(net, "layers");
    if (old_layers.count) bz_entry_check(old_layers.at[0], !layers.count, "'layer' and 'layers' cannot be mixed");
    if (old_layers.count) layers = old_layers;
    add_inputs(&r, net, bz_entry_texts(net, "input"), "input_shape", net_extras);
    bz_entry_check_read(r.state, " phase level stage ");
    for (int i = 0; i < layers.count && !c->status; i++) {
        const bz_entry *layer = layers.at[i];
        const char *type = bz_entry_text(layer, "type", "");
        bz_compose_layer(c, bz_entry_text(layer, "name", ""), BZ_F32);
        if (is_included(&r, layer)) read_layer(&r, layer, type);
        if (c->status) bz_error_wrap(c->status, "layer '%s' (%s)", c->source, type);
    }
    for (int i = 0; i < r.written.count; i++)
        if (!bz_table_find(&r.read, &r.written.at[i], sizeof(bz_term *)))
            BZ_PUSH(c->scratch, *outputs, r.written.at[i]);
}
