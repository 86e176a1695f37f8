"""Times braze on the CPU beside ONNX Runtime and, if it is installed, OpenVINO; all in FP32.

    PYTHONPATH=python python bench/cpu.py --threads 1 2 MODEL.onnx CASE_FOLDER...

A case folder brings its own inputs and tolerance; a model alone gets seeded inputs. The runtimes take turns, in short
bursts, and each keeps its best time. A time counts only if braze's outputs agree with ONNX Runtime's.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import braze

Feeds = dict[str, np.ndarray]
Runner = Callable[[], Any]

BURST_SECONDS = 0.05
PAUSE_SECONDS = 0.02
MOST_PAUSES = 50


def ort_session(model: Path, threads: int, settings: dict[str, str] | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    for name, value in (settings or {}).items():
        options.add_session_config_entry(name, value)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def braze_runner(model: Path, feeds: Feeds, threads: int) -> tuple[Sequence[np.ndarray], Runner]:
    """The outputs of a first run, and what makes that run again."""
    engine = braze.build(model, device="cpu", threads=threads, progress=False)
    enqueue = braze._c.lib.context_enqueue
    return engine.run(feeds), lambda: enqueue(engine.context._handle, None)


def openvino_runner(model: Path, feeds: Feeds, threads: int) -> Runner | None:
    """None if OpenVINO is not installed or cannot run the model."""
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    try:
        import openvino

        core = openvino.Core()
        network = core.read_model(model)
        network.reshape({name: list(array.shape) for name, array in feeds.items()})
        request = core.compile_model(network, "CPU", settings).create_infer_request()
        request.infer(feeds)
    except (ImportError, RuntimeError):
        return None
    return lambda: request.infer(share_outputs=True)


def make_feeds(path: Path, session: onnxruntime.InferenceSession) -> Feeds:
    random, feeds = np.random.default_rng(0), {}
    for index, port in enumerate(session.get_inputs()):
        if path.is_dir():
            tensor = onnx.load_tensor(path / "test_data_set_0" / f"input_{index}.pb")
            feeds[tensor.name or port.name] = onnx.numpy_helper.to_array(tensor).copy()
            continue
        shape = [size if isinstance(size, int) else 1 for size in port.shape]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, port.type[7:-1].upper()))
        values = random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, 2, shape)
        feeds[port.name] = np.asarray(values, dtype)
    return feeds


def relative_error(got: np.ndarray, expected: np.ndarray) -> float:
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(got - expected) / max(float(np.linalg.norm(expected)), 1e-30))


def timing_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", nargs="+", type=int, default=[1])
    parser.add_argument("--rounds", type=int, default=15, help="turns that each runtime gets")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time: steadier on a busy machine")
    return parser


def await_idleness() -> None:
    """Lets the previous runtime's threads stop spinning, which takes some of them tenths of a second."""
    for _ in range(MOST_PAUSES):
        start = time.process_time()
        time.sleep(PAUSE_SECONDS)
        if time.process_time() - start < PAUSE_SECONDS / 10:
            return


def best_times(runners: dict[str, Runner], arguments: argparse.Namespace) -> dict[str, float]:
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    best = dict.fromkeys(runners, float("inf"))
    for _ in range(arguments.rounds):
        for name, run in runners.items():
            await_idleness()
            end = time.perf_counter() + BURST_SECONDS
            while time.perf_counter() < end:
                start = clock()
                run()
                best[name] = min(best[name], clock() - start)
    return best


def measure(path: Path, threads: int, arguments: argparse.Namespace) -> float | None:
    """Prints a row of the table and returns braze's speed-up over the faster peer, or None if its answer is wrong."""
    model = path / "model.onnx" if path.is_dir() else path
    tolerance = json.loads((path / "case.json").read_text())["tolerance"] if path.is_dir() else 1e-4
    session = ort_session(model, threads)
    feeds = make_feeds(path, session)
    outputs, enqueue = braze_runner(model, feeds, threads)
    pairs = zip(outputs, session.run(None, feeds), strict=True)
    error = float(np.max([relative_error(got, expected) for got, expected in pairs]))
    runners: dict[str, Runner] = {"braze": enqueue, "ort": lambda: session.run(None, feeds)}
    if not arguments.no_openvino and (runner := openvino_runner(model, feeds, threads)):
        runners["openvino"] = runner
    best = best_times(runners, arguments)
    ratio = min(seconds for name, seconds in best.items() if name != "braze") / best["braze"]
    cells = " | ".join(f"{best[name] * 1e3:.3f}" if name in best else "-" for name in ("braze", "ort", "openvino"))
    right = error <= tolerance
    print(f"| {path.stem} | {threads} | {cells} | {f'{ratio:.2f}' if right else 'WRONG'} | {error:.1e} |", flush=True)
    return ratio if right else None


def main() -> int:
    parser = timing_parser(__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="ONNX models or case folders")
    parser.add_argument("--no-openvino", action="store_true")
    arguments = parser.parse_args()
    print("| model | threads | braze ms | ONNX Runtime ms | OpenVINO ms | speed-up | error |\n" + "|---" * 7 + "|")
    wrong = False
    for threads in arguments.threads:
        results = [measure(path, threads, arguments) for path in arguments.paths]
        ratios = [ratio for ratio in results if ratio]
        wrong |= len(ratios) < len(results)
        if len(ratios) > 1:
            print(f"| geometric mean | {threads} | | | | {statistics.geometric_mean(ratios):.2f} | |")
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
