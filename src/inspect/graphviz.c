#include "inspect/graphviz.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { SILENT = 2 }; /* AGMAX: no message is severe enough to print */

/* X(result, name, parameters...) */
#define FUNCTIONS(X)                                                                                    \
    X(void *, gvContext, void)                                                                          \
    X(int, agseterr, int level)                                                                         \
    X(void *, agmemread, const char *text)                                                              \
    X(int, gvLayout, void *context, void *graph, const char *engine)                                    \
    X(int, gvRenderData, void *context, void *graph, const char *format, char **result, size_t *length) \
    X(void, gvFreeRenderData, char *result)                                                             \
    X(int, gvFreeLayout, void *context, void *graph)                                                    \
    X(int, agclose, void *graph)

#define POINTER(result, name, ...) result (*name)(__VA_ARGS__);
static struct {
    FUNCTIONS(POINTER)
    void *context; /* NULL unless all is loaded */
} gv;

static void load(void) {
    const char *path = getenv("BRAZE_GRAPHVIZ");
    void *library = dlopen(path ? path : "libgvc.so.6", RTLD_NOW);
    if (!library && !path) library = dlopen("libgvc.so.7", RTLD_NOW);
    if (!library) return;
#define RESOLVE(result, name, ...) \
    if (!(*(void **)&gv.name = dlsym(library, #name))) return;
    FUNCTIONS(RESOLVE)
    gv.agseterr(SILENT);
    gv.context = gv.gvContext();
}

static void release_text(void *text) { gv.gvFreeRenderData(text); }

const char *bz_graphviz_layout(bz_arena *arena, const char *dot) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Graphviz has global state */
    pthread_once(&once, load);
    if (!gv.context) return NULL;
    char *text = NULL;
    pthread_mutex_lock(&lock);
    void *graph = gv.agmemread(dot);
    if (graph && !gv.gvLayout(gv.context, graph, "dot")) {
        if (gv.gvRenderData(gv.context, graph, "plain", &text, &(size_t){0})) text = NULL;
        gv.gvFreeLayout(gv.context, graph);
    }
    if (graph) gv.agclose(graph);
    pthread_mutex_unlock(&lock);
    if (text) bz_arena_defer(arena, release_text, text);
    return text;
}
