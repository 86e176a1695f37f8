"""How the CPU time and peak memory of a build, and of a load and run, grow when a model is ten times as large.

python bench/growth.py [MODEL...] [-- OPTIONS OF braze build]. The models of weights need 10 GB of memory and of disk.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

PROGRAM = Path(os.environ.get("BRAZE_BUILD", Path(__file__).parents[1] / "build")) / "braze"
LAYERS, MEGABYTES = (2_000, 20_000), (300, 3_000)


class Model:
    """Its weights go to a file as they are made."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.graph, self.random = folder, onnx.GraphProto(name="g"), np.random.default_rng(0)
        self.weights = (folder / "weights").open("wb")

    def input(self, *shape: int | str) -> str:
        self.graph.input.append(helper.make_tensor_value_info(f"x{len(self.graph.input)}", TensorProto.FLOAT, shape))
        return str(self.graph.input[-1].name)

    def weight(self, *shape: int) -> str:
        tensor = self.graph.initializer.add(name=f"w{len(self.graph.initializer)}", dims=shape)
        tensor.data_type, tensor.data_location = TensorProto.FLOAT, TensorProto.EXTERNAL
        values = (self.random.random(shape, np.float32) - 0.5) / shape[0]
        for key, value in ("location", "weights"), ("offset", self.weights.tell()), ("length", values.nbytes):
            tensor.external_data.add(key=key, value=str(value))
        self.weights.write(values.data)
        return str(tensor.name)

    def ints(self, *values: int) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def repeat(self, layers: int, x: str, block: Callable[[str], str]) -> list[str]:
        """The result of each block, as one follows another until there are that many layers."""
        results = [x]
        while len(self.graph.node) < layers:
            results.append(block(results[-1]))
        return results[1:]

    def save(self, outputs: list[str]) -> Path:
        self.weights.close()
        self.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        onnx.save(helper.make_model(self.graph, opset_imports=[helper.make_opsetid("", 17)]), self.folder / "m.onnx")
        return self.folder / "m.onnx"


def residual(m: Model, layers: int) -> list[str]:
    def block(x: str) -> str:
        convolved = m.add("Conv", x, m.weight(8, 8, 3, 3), m.weight(8), pads=[1] * 4)
        return m.add("Relu", m.add("Add", x, convolved))

    return m.repeat(layers, m.input(1, 8, 8, 8), block)[-1:]


def transformer(m: Model, layers: int) -> list[str]:
    def block(x: str) -> str:
        normed = m.add("LayerNormalization", x, m.weight(16), m.weight(16))
        heads = (m.add("Reshape", m.add("MatMul", normed, m.weight(16, 16)), m.ints(0, 0, 2, 8)) for _ in "qkv")
        q, k, v = (m.add("Transpose", h, perm=[0, 2, 3, 1] if i == 1 else [0, 2, 1, 3]) for i, h in enumerate(heads))
        mixed = m.add("MatMul", m.add("Softmax", m.add("MatMul", q, k)), v)
        return m.add("Add", x, m.add("Reshape", m.add("Transpose", mixed, perm=[0, 2, 1, 3]), m.add("Shape", x)))

    return m.repeat(layers, m.input("batch", "length", 16), block)[-1:]


def maps(m: Model, layers: int) -> list[str]:
    return m.repeat(layers, m.input(4, 16), lambda x: m.add("Tanh", m.add("Add", x, m.weight(16))))[-1:]


def views(m: Model, layers: int) -> list[str]:
    def block(x: str) -> str:
        return m.add("Reshape", m.add("Transpose", m.add("Sin", x)), m.ints(4, 6))

    return m.repeat(layers, m.input(4, 6), block)[-1:]


def siblings(m: Model, layers: int) -> list[str]:
    x = m.input(4, 16)
    return [m.add("Concat", *m.repeat(layers, x, lambda _: m.add("Relu", m.add("MatMul", x, m.weight(16, 8)))), axis=1)]


def skips(m: Model, layers: int) -> list[str]:
    """Every result lives until the end."""
    return [m.add("Sum", *m.repeat(layers, m.input(4, 16), lambda x: m.add("MatMul", x, m.weight(16, 16))))]


def ports(m: Model, layers: int) -> list[str]:
    return m.repeat(layers, m.input("n", 16), lambda x: m.add("Softmax", m.add("Add", x, m.input("n", 16))))


def branches(m: Model, layers: int) -> list[str]:
    def block(x: str) -> str:
        def body(kind: str) -> onnx.GraphProto:
            node = helper.make_node(kind, [x], [x + kind])
            return helper.make_graph([node], kind, [], [helper.make_empty_tensor_value_info(x + kind)])

        condition = m.add("Less", m.add("ReduceSum", m.add("Softmax", x), keepdims=0), m.add("ReduceMax", x))
        return m.add("If", condition, then_branch=body("Sin"), else_branch=body("Cos"))

    return m.repeat(layers, m.input(4, 16), block)[-1:]


def weights(m: Model, megabytes: int) -> list[str]:
    return m.repeat(megabytes // 10, m.input(1, 1600), lambda x: m.add("MatMul", x, m.weight(1600, 1600)))[-1:]


MODELS = {f.__name__: f for f in (residual, transformer, maps, views, siblings, skips, ports, branches, weights)}


def cost(*arguments: str | Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes. GNU time starts the program, since a child of ours would inherit our peak."""
    done = subprocess.run(["time", "-f", "%U %S %M", PROGRAM, *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    user, system, kibibytes = map(float, done.stderr.split()[-3:])
    return user + system, kibibytes * 1024e-6


def measure(name: str, size: int, options: list[str]) -> tuple[float, ...]:
    with tempfile.TemporaryDirectory() as folder:
        model, engine = Model(Path(folder)), Path(folder, "engine")
        built = cost("build", model.save(MODELS[name](model, size)), "-o", engine, *options)
        return built if "--arch" in options else built + cost("run", engine, "--threads", "1")


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    print("| Model | Build, s | Build, MB | Load and run, s | Load and run, MB |\n|---|---|---|---|---|")
    for name in sys.argv[1:split] or MODELS:
        sizes = MEGABYTES if name == "weights" else LAYERS
        small, large = (measure(name, size, sys.argv[split + 1 :]) for size in sizes)
        cells = [f"{a:.{digits}f}, {b:.{digits}f}" for a, b, digits in zip(small, large, (2, 0, 2, 0))]
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
