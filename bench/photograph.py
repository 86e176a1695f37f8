"""Checks pretrained ResNet-50 against ONNX Runtime on a photograph, and times loading its engine.

    python bench/photograph.py WEIGHTS [--device cuda]

WEIGHTS is downloaded if it is absent: those of timm/resnet50.a1_in1k, rounded to FP16 so that they are small enough to
take to a machine without a network. Both runtimes use them. The photograph is scikit-image's "chelsea" (CC0).
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import skimage.data
import timm
import torch
from PIL import Image

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


def export(weights: Path, model: Path) -> np.ndarray:
    """Writes the model, and returns the photograph as its input."""
    if not weights.exists():
        state = timm.create_model("resnet50.a1_in1k", pretrained=True).state_dict()
        torch.save({name: x.half() if x.ndim > 1 else x for name, x in state.items()}, weights)
    network = timm.create_model("resnet50.a1_in1k").eval()
    network.load_state_dict(torch.load(weights))
    prepare = timm.data.create_transform(**timm.data.resolve_data_config(network.pretrained_cfg))
    picture = prepare(Image.fromarray(skimage.data.chelsea()))[None]
    torch.onnx.export(network, (picture,), str(model), input_names=["x"], opset_version=17, dynamo=False)
    return np.asarray(picture)


def seconds(*command: object) -> float:
    start = time.perf_counter()
    subprocess.run([str(word) for word in command], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> int:
    root = Path(__file__).resolve().parents[1]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--braze", type=Path, default=root / "build/braze")
    parser.add_argument("--work", type=Path, help="keep the model and the engines here")
    options = parser.parse_args()
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        work = options.work or Path(scratch)
        os.makedirs(work, exist_ok=True)
        model, picture = work / "resnet50.onnx", work / "picture.npy"
        np.save(picture, export(options.weights, model))
        (expected,) = onnxruntime.InferenceSession(model).run(None, {"x": np.load(picture)})
        for precision, tolerance in TOLERANCES.items():
            engine = work / f"{precision}.engine"
            flags = ["--device", options.device, "--precision", precision]
            built = seconds(options.braze, "build", model, "-o", engine, *flags)
            answered = min(seconds(options.braze, "run", engine, "--input", picture, "--save", work) for _ in range(3))
            got = np.load(work / "output_0.npy")
            error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
            failures += not (error < tolerance and got.argmax() == expected.argmax())
            print(f"{precision}: relative error {error:.1e}; class {got.argmax()}, expected {expected.argmax()}")
            print(f"      built in {built:.1f} s; a new process answers in {answered:.2f} s")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
