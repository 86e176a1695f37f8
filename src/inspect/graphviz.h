/* Graph layout by Graphviz's library, which is loaded at run time. */
#ifndef BZ_INSPECT_GRAPHVIZ_H
#define BZ_INSPECT_GRAPHVIZ_H

#include "base/arena.h"

/* Lays out a graph in the DOT language, and gives it in Graphviz's "plain" format; NULL if the library is absent or
 * fails. $BRAZE_GRAPHVIZ names the library outright. */
const char *bz_graphviz_layout(bz_arena *arena, const char *dot);

#endif
