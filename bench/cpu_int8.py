"""Times Q/DQ models on the CPU beside ONNX Runtime.

    PYTHONPATH=python python bench/cpu_int8.py --threads 1 2 -- MODEL.onnx...

ONNX Runtime quantises each FP32 model: unsigned activations, and signed weights with a scale for each channel. The
result is kept beside it as MODEL.qdq.onnx. Without VNNI, ONNX Runtime's default kernels saturate sums of two products
at 16 bits, so the peer is its exact setting, and the default is shown beside it. Errors are against the Q/DQ model run
as written, in floats. A level that rounds the other way changes others downstream, so even exact sums have some.
"""

import argparse
import functools
import sys
from pathlib import Path

import onnxruntime
from cpu import Feeds, Runner, best_times, braze_runner, make_feeds, ort_session, relative_error, timing_parser
from onnxruntime import quantization

EXACT = {"session.x64quantprecision": "1"}
AS_WRITTEN = {"session.disable_quant_qdq": "1"}
MOST_ERROR = 1.5  # times the exact peer's


class OneSample:
    def __init__(self, feeds: Feeds) -> None:
        self.get_next = functools.partial(next, iter([feeds]), None)


def quantised(model: Path) -> Path:
    path = model.with_suffix(".qdq.onnx")
    if not path.exists():
        sample, kinds = OneSample(make_feeds(model, ort_session(model, 0))), quantization.QuantType
        quantization.quant_pre_process(model, path, skip_symbolic_shape=True)
        quantization.quantize_static(
            path, path, sample, per_channel=True, activation_type=kinds.QUInt8, weight_type=kinds.QInt8
        )
    return path


def measure(model: Path, threads: int, arguments: argparse.Namespace) -> bool:
    """Prints a row of the table, and returns whether braze's answer is as good as the peer's."""
    exact, default = ort_session(model, threads, EXACT), ort_session(model, threads)
    feeds = make_feeds(model, exact)
    expected = ort_session(model, threads, AS_WRITTEN).run(None, feeds)[0]
    outputs, enqueue = braze_runner(model, feeds, threads)
    runners: dict[str, Runner] = {"braze": enqueue}
    runners |= {"exact": lambda: exact.run(None, feeds), "default": lambda: default.run(None, feeds)}
    errors = [relative_error(got[0], expected) for got in (outputs, runners["exact"](), runners["default"]())]
    best = best_times(runners, arguments)
    right = errors[0] <= MOST_ERROR * errors[1] + 1e-4
    cells = [f"{seconds * 1e3:.2f} ({error:.1e})" for seconds, error in zip(best.values(), errors, strict=True)]
    ratio = f"{best['exact'] / best['braze']:.2f}" if right else "WRONG"
    print(f"| {model.stem} | {threads} | {' | '.join(cells)} | {ratio} |", flush=True)
    return right


def main() -> int:
    parser = timing_parser(__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="FP32 ONNX models")
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    models = [quantised(model) for model in arguments.models]
    print("| model | threads | braze ms (error) | ONNX Runtime, exact | its default | speed-up |\n" + "|---" * 6 + "|")
    results = [measure(model, threads, arguments) for threads in arguments.threads for model in models]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
