"""Times 4-bit weights against the same weights as floats, on the feed-forward layers of a language model.

    python bench/packed.py [--device cuda --precision fp16] [--threads 1] [--layers 4]

On the CPU, ONNX Runtime runs the 4-bit model too.
"""

import argparse
import json
import subprocess
import tempfile
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

WIDTH, HIDDEN, BLOCK = 2048, 5632, 32


def feed_forward(layers: int, packed: bool) -> onnx.ModelProto:
    rng = np.random.default_rng(0)
    nodes = []
    weights: dict[str, np.ndarray] = {}
    for i in range(2 * layers):
        depth, columns = (HIDDEN, WIDTH) if i % 2 else (WIDTH, HIDDEN)
        codes = rng.integers(0, 256, (columns, depth // BLOCK, BLOCK // 2), np.uint8)
        scales = rng.standard_normal((columns, depth // BLOCK, 1), np.float32) / np.float32(4 * depth**0.5)
        if packed:
            weights |= {f"w{i}": codes, f"s{i}": scales[:, :, 0]}
            sizes: dict[str, Any] = {"K": depth, "N": columns, "block_size": BLOCK, "domain": "com.microsoft"}
            nodes.append(helper.make_node("MatMulNBits", [f"x{i}", f"w{i}", f"s{i}"], [f"p{i}"], **sizes))
        else:
            levels = np.stack([codes & 15, codes >> 4], -1).reshape(columns, -1, BLOCK).astype(np.float32) - 8
            weights[f"w{i}"] = (levels * scales).reshape(columns, depth).T
            nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]))
        nodes.append(helper.make_node("Relu", [f"p{i}"], [f"x{i + 1}"]))
    x, y = (helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["rows", WIDTH]) for i in (0, 2 * layers))
    graph = helper.make_graph(nodes, "model", [x], [y], [numpy_helper.from_array(w, k) for k, w in weights.items()])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=9, opset_imports=opsets)


def runtime_us(model: Path, rows: int, threads: int) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session, feed = onnxruntime.InferenceSession(model, options), {"x0": np.ones((rows, WIDTH), np.float32)}
    return float(np.median(timeit.repeat(lambda: session.run(None, feed), number=1, repeat=9))) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 128])
    parser.add_argument("--braze", type=Path, default=Path(__file__).resolve().parents[1] / "build/braze")
    options = parser.parse_args()
    flags = [f"--{name}={getattr(options, name)}" for name in ("device", "precision", "threads")]
    with tempfile.TemporaryDirectory() as scratch:
        models = {"4 bits": Path(scratch, "packed.onnx"), "floats": Path(scratch, "floats.onnx")}
        for name, path in models.items():
            onnx.save(feed_forward(options.layers, name == "4 bits"), path)
        for rows in options.rows:
            times = {}
            for name, path in models.items():
                command = [options.braze, "bench", path, f"--shape=x0={rows}x{WIDTH}", "--effort=1", "--json", *flags]
                times[name] = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["median_us"]
            if options.device == "cpu":
                times["ONNX Runtime"] = runtime_us(models["4 bits"], rows, options.threads)
            print(f"{rows} rows:", "; ".join(f"{name} {us:.0f} us" for name, us in times.items()), flush=True)


if __name__ == "__main__":
    main()
