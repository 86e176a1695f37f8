/* braze bench and profile. */
#include "cli/report.h"

static void print_runs(const json_t *r) {
    cli_print(
        "%.0f runs: median %.1f us, least %.1f, mean %.1f, most %.1f; percentiles: 90th %.1f, 95th %.1f, 99th %.1f",
        cli_number_at(r, "iterations"), cli_number_at(r, "median_us"), cli_number_at(r, "min_us"),
        cli_number_at(r, "mean_us"), cli_number_at(r, "max_us"), cli_number_at(r, "p90_us"), cli_number_at(r, "p95_us"),
        cli_number_at(r, "p99_us"));
    cli_print("throughput: %.1f runs a second, at batch %.0f", cli_number_at(r, "runs_per_s"),
              cli_number_at(r, "batch"));
}

cli_status cli_bench(const cli_arguments *a, json_t *result) {
    cli_session s = {0};
    CLI_TRY(cli_prepare_session(a, &s));
    char *report;
    CLI_CALL(bz_engine_bench(s.engine, s.inputs, &a->timing, &report));
    CLI_TRY(cli_take_report(a, report, result));
    print_runs(result);
    return CLI_OK;
}

cli_status cli_profile(const cli_arguments *a, json_t *result) {
    static const cli_column columns[] = {{"step"},
                                         {"us", "us", 1, 1},
                                         {"share %", "share", 100, 1},
                                         {"TFLOP/s", "gflop_per_s", 1e-3, 3},
                                         {"% peak", "of_peak_flops", 100},
                                         {"GB/s", "gb_per_s", 1, 1},
                                         {"% peak", "of_peak_bandwidth", 100},
                                         {"tactic", "tactic"},
                                         {"precision", "precision"},
                                         {"layers", "layers", .text = cli_names_cell},
                                         {0}};
    cli_session s = {0};
    CLI_TRY(cli_start_session(a, &s));
    CLI_CALL(bz_context_run(s.context, s.inputs, s.outputs));
    char *report;
    CLI_CALL(bz_context_profile(s.context, a->timing.iterations, &report));
    CLI_TRY(cli_take_report(a, report, result));
    cli_print_table(json_object_get(result, "steps"), columns);
    cli_print("\nthe peaks of %s: %.3f TFLOP/s in %s, %.1f GB/s", cli_text_at(result, "device_name"),
              cli_number_at(result, "peak_gflop_per_s") / 1e3, cli_text_at(result, "precision"),
              cli_number_at(result, "peak_gb_per_s"));
    cli_print("the steps add up to %.1f us; end to end, a run takes %.1f us", cli_number_at(result, "total_us"),
              cli_number_at(result, "median_us"));
    print_runs(result);
    return CLI_OK;
}
