"""Compares braze with OpenCV's dnn module on Caffe topologies, with generated weights.

It needs opencv-python-headless 4 beside the test packages.

    python bench/caffe_peer.py [--device cuda] PROTOTXT...
"""

import argparse
import importlib
import re
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
Braze, caffemodel = importlib.import_module("conftest").Braze, importlib.import_module("foreign").caffemodel
TOLERANCE = 1e-4
random = np.random.default_rng(0)


def blobs_of(model: onnx.ModelProto) -> dict[str, list[np.ndarray]]:
    """Random weights are converted under the names LAYER.N, but for those of batch norms."""
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    blobs: dict[str, list[np.ndarray]] = {}
    for name, array in sorted(weights.items()):
        layer, _, number = name.rpartition(".")
        if number.isdigit():
            blobs.setdefault(layer, []).append(array.squeeze() if array.ndim == 3 else array)
    for node in model.graph.node:
        if node.op_type == "BatchNormalization":
            blobs[node.name] = [weights[node.input[3]] * 2, weights[node.input[4]] * 2, np.array([2])]
    return blobs


def relative_error(source: Path, folder: Path, device: str) -> float:
    braze, weights = Braze(folder), folder / "net.caffemodel"
    prototxt = folder / "net.prototxt"  # in which random weights give detections
    prototxt.write_text(re.sub(r"confidence_threshold: *\S+", "confidence_threshold: 0.01", source.read_text()))
    braze("convert", prototxt, "--random-weights", "-o", folder / "net.onnx")
    weights.write_bytes(caffemodel(blobs_of(onnx.load(folder / "net.onnx"))))
    (port,) = braze.json("inspect", prototxt, "--weights", weights)["inputs"]
    x = random.standard_normal([2, *port["shape"][1:]], np.float32) * 16
    got = braze.run(prototxt, {port["name"]: x}, "--weights", weights, "--device", device)[-1]
    net = cv2.dnn.readNetFromCaffe(str(prototxt), str(weights))
    net.setInput(x)
    expected = net.forward()
    if expected.shape[-1] == 7:  # detections, which OpenCV pads and orders in its own way
        got, expected = (np.unique(rows[rows[..., 2] > 0], axis=0) for rows in (got, expected))
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prototxts", nargs="+", type=Path)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    errors = []
    for prototxt in arguments.prototxts:
        with tempfile.TemporaryDirectory() as folder:
            errors.append(relative_error(prototxt, Path(folder), arguments.device))
        print(f"{prototxt}: relative error {errors[-1]:.1g}")
    return not all(error <= TOLERANCE for error in errors)


if __name__ == "__main__":
    sys.exit(main())
