/* Writes docs/operators.md from the operator tables when given an argument; otherwise checks that it is current. */
#include "lower/catalogue.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static const char introduction[] =
    "# Operators\n\n"
    "This page is generated from the tables in `src/lower/`: `build/test_operator_page --print > "
    "docs/operators.md`.\n\n"
    "Every operator runs on both back ends, with fixed or symbolic sizes, from the opset shown up to opset %d. "
    "Tensors\n"
    "have at most %d axes, and hold any of ONNX's element types but strings, complex numbers and 6-bit floats.\n\n"
    "- Operands that decide a rank or an axis may come at run time; each new value builds a variant of the engine.\n"
    "- An operator of several steps on f16 or bf16 computes in f32 and rounds once.\n"
    "- From opset 19, Resize with `align_corners` and scales aligns with the length before it is rounded down, as\n"
    "  ONNX's reference does. At earlier opsets it aligns with the output's size, as PyTorch and ONNX Runtime do.\n"
    "- Resize's `floor` and `ceil` round a position that is computed in f32, as in ONNX Runtime. A region of interest\n"
    "  does not change the output's size. Unlike there, an axis is resampled even if its size stays the same.\n"
    "- Attention means what onnx 1.23 says, at every opset: `softcap` comes before the mask, a query that sees no key\n"
    "  gives zeros, and with `nonpad_kv_seqlen` the last query is at its batch entry's last valid key.\n"
    "- A recurrent layer gives a sample of length 0 its initial state, where ONNX Runtime gives zeros.\n"
    "- LinearAttention takes one position at a time, whatever its `chunk_size`.\n"
    "- Random operators, and Dropout in training mode, draw new numbers in each run, from a series that a seed fixes.\n"
    "- Dropout's ratio in training mode, and NonMaxSuppression's `iou_threshold`, are checked only if they are "
    "constants.\n"
    "- A negative index counts from the end only where ONNX says so. A negative class, position or image is an error.\n"
    "- MatMulInteger and ConvInteger are exact. QLinearMatMul and QLinearConv sum in f32, and saturate.\n";

static const char *domain_of(const bz_layer_type *row) { return row->domain ? row->domain : ""; }

static int by_name(const bz_layer_type *a, const bz_layer_type *b) {
    int order = strcmp(domain_of(a), domain_of(b));
    return order ? order : strcmp(a->name, b->name);
}

static int by_name_and_opset(const void *a, const void *b) {
    int order = by_name(a, b);
    return order ? order : ((const bz_layer_type *)a)->since - ((const bz_layer_type *)b)->since;
}

static const char *page(bz_arena *arena) {
    BZ_LIST(bz_layer_type) rows = {0};
    for (const bz_layer_type *const *family = bz_layer_families; *family; family++)
        for (const bz_layer_type *row = *family; row->name; row++) BZ_PUSH(arena, rows, *row);
    if (rows.count) qsort(rows.at, rows.count, sizeof *rows.at, by_name_and_opset);
    bz_text text = {arena};
    bz_append(&text, introduction, BZ_NEWEST_OPSET, BZ_MAX_RANK);
    for (int i = 0; i < rows.count; i++) {
        const bz_layer_type *row = &rows.at[i];
        if (!i || strcmp(domain_of(row), domain_of(row - 1)))
            bz_append(&text, "\n## %s\n\n| Operator | From opset | Refused |\n|---|---|---|\n",
                      row->domain ? row->domain : "ai.onnx");
        if (!i || by_name(row, row - 1) || row->limits)
            bz_append(&text, "| %s | %d | %s |\n", row->name, row->since, row->limits ? row->limits : "");
    }
    return text.chars;
}

static void page_is_current(void **state) {
    (void)state;
    bz_arena arena = {0};
    const char *expected = page(&arena);
    int root_length = (int)(strlen(__FILE__) - strlen("tests/unit/test_operator_page.c"));
    FILE *file = fopen(bz_format(&arena, "%.*sdocs/operators.md", root_length, __FILE__), "r");
    if (!file) file = fopen("docs/operators.md", "r");
    assert_non_null(file);
    char *found = BZ_NEW(&arena, char, strlen(expected) + 2);
    assert_true(fread(found, 1, strlen(expected) + 1, file) > 0);
    fclose(file);
    assert_string_equal(found, expected);
    bz_arena_release(&arena);
}

int main(int count, char **arguments) {
    if (count == 2 && !strcmp(arguments[1], "--print")) {
        bz_arena arena = {0};
        fputs(page(&arena), stdout);
        bz_arena_release(&arena);
        return 0;
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(page_is_current)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
