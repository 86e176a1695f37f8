/* A report as a page, or as a trace. The page draws itself from the report: see web/page.js. */
#include "inspect/graphviz.h"
#include "inspect/json.h"
#include "inspect/report.h"

#include <stdlib.h>

/* Graphviz recurses along paths, and gives an edge a node in each rank that it crosses. */
enum { MOST_NODES = 5000, MOST_CROSSED_RANKS = 12000 };

extern const bz_embedded_file bz_page_files[];

typedef struct {
    const char *report, *title;
    char **out;
} rendering;

static bool is_drawn(const json_t *item) { return item && !json_is_true(json_object_get(item, "constant")); }

/* Nodes go by their numbers, so no name from a model reaches Graphviz. NULL if the graph is too large. */
static const char *dot_of(bz_arena *arena, const json_t *items) {
    const size_t count = json_array_size(items);
    if (count > MOST_NODES) return NULL;
    int *ranks = BZ_NEW(arena, int, count), crossed = 0;
    bz_text dot = {arena};
    bz_append(&dot, "digraph{nslimit=2;mclimit=0.3;ranksep=0.3;nodesep=0.3;edge[arrowhead=none];"
                    "node[shape=box,fixedsize=true,width=2.75,height=0.8,label=\"\"];");
    for (size_t i = 0; i < count; i++) {
        if (!is_drawn(json_array_get(items, i))) continue;
        const json_t *sources = json_object_get(json_array_get(items, i), "sources");
        bz_ints parents = {0};
        bz_append(&dot, "%zu;", i);
        for (size_t k = 0; k < json_array_size(sources); k++) {
            const size_t source = (size_t)json_integer_value(json_array_get(sources, k));
            if (!is_drawn(json_array_get(items, source))) continue;
            BZ_PUSH(arena, parents, (int)source);
            ranks[i] = BZ_MAX(ranks[i], ranks[source] + 1);
            bz_append(&dot, "%zu->%zu;", source, i);
        }
        for (int k = 0; k < parents.count; k++)
            if ((crossed += ranks[i] - ranks[parents.at[k]]) > MOST_CROSSED_RANKS) return NULL;
    }
    bz_append(&dot, "}");
    return dot.chars;
}

static bz_status describe_page(bz_json *j, const void *argument) {
    const rendering *r = argument;
    json_t *report;
    BZ_TRY(bz_json_read(j->arena, r->report, &report));
    const json_t *steps = json_object_get(report, "steps"), *layers = json_object_get(report, "layers");
    if (!json_is_array(layers)) return bz_error(BZ_INVALID_ARGUMENT, "the report is not from inspecting or profiling");
    json_object_del(report, "variants");
    const char *dot = dot_of(j->arena, steps ? steps : layers);
    bz_json_merge(j, j->root, "{ss sO ss?}", "title", bz_json_text(j, r->title), "report", report, "layout",
                  dot ? bz_graphviz_layout(j->arena, dot) : NULL);
    return BZ_OK;
}

static bz_status assemble_page(bz_arena *arena, void *argument) {
    const rendering *r = argument;
    char *data;
    BZ_TRY(bz_json_write(describe_page, r, &data));
    bz_arena_defer(arena, free, data);
    bz_text page = {arena};
    bz_append(&page, "%s<style>\n%s</style>\n<script id=\"data\" type=\"application/json\">",
              bz_embedded_text(bz_page_files, "page.html"), bz_embedded_text(bz_page_files, "page.css"));
    /* Without a '<', nothing in the data can end its element. */
    for (const char *rest = data; *rest;) {
        const size_t length = strcspn(rest, "<");
        bz_append(&page, "%.*s%s", (int)length, rest, rest[length] ? "\\u003c" : "");
        rest += length + (rest[length] != 0);
    }
    bz_append(&page, "</script>\n<script>\n%s</script>\n", bz_embedded_text(bz_page_files, "page.js"));
    return (*r->out = strdup(page.chars)) ? BZ_OK
                                          : bz_error(BZ_OUT_OF_MEMORY, "out of host memory while writing a page");
}

bz_status bz_render_page(const char *report, const char *title, char **out) {
    return bz_with_arena(assemble_page, &(rendering){report, title, out});
}

/* Chrome's trace event format. */
static bz_status describe_trace(bz_json *j, const void *text) {
    json_t *report, *steps, *step;
    const char *device;
    size_t i;
    double start = 0;
    BZ_TRY(bz_json_read(j->arena, text, &report));
    if (json_unpack(report, "{ss so sF}", "device_name", &device, "steps", &steps, "total_us", &(double){0}))
        return bz_error(BZ_INVALID_ARGUMENT, "the report is not a profile");
    json_t *events = bz_json_set(j, j->root, "traceEvents", "[{ss ss si s{ss}}]", "name", "process_name", "ph", "M",
                                 "pid", 1, "args", "name", device);
    json_array_foreach(steps, i, step) {
        const double us = json_number_value(json_object_get(step, "us"));
        bz_json_add(j, events, "{sO? sO? ss si si sf sf sO}", "name", json_object_get(step, "name"), "cat",
                    json_object_get(step, "tactic"), "ph", "X", "pid", 1, "tid", 1, "ts", start, "dur", us, "args",
                    step);
        start += us;
    }
    return BZ_OK;
}

bz_status bz_render_trace(const char *report, char **out) { return bz_json_write(describe_trace, report, out); }
