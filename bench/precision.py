"""Compares the error of calibrated 8-bit engines with that of ONNX Runtime's static INT8.

    python bench/precision.py [--device cuda] [--method entropy] [NAME...]

Pretrained ResNet-50 runs in INT8 on crops of scikit-image's photographs, and all-MiniLM-L6-v2 in FP8 on sentences of
Python's documentation. Both are calibrated on some and judged on others, by the relative L2 error against ONNX Runtime
in FP32. ONNX Runtime quantises convolutions and products from the same samples, with a scale for each channel of the
weights. It fails unless braze, with no layer raised to meet a budget, errs no more.
"""

import argparse
import json
import pydoc_data.topics
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import skimage.data
import timm
import tokenizers
import torch
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from PIL import Image

Feed = dict[str, np.ndarray]
Task = tuple[Path, list[Feed], list[Feed]]  # a model, samples to calibrate on, and samples to judge on
MINILM = "Xenova/all-MiniLM-L6-v2"


def crops(photographs: list[np.ndarray], count: int) -> list[Feed]:
    rng = np.random.default_rng(0)
    feeds = []
    for i in range(count):
        whole = Image.fromarray(photographs[i % len(photographs)]).convert("RGB")
        side = int(min(whole.size) * rng.uniform(0.5, 1))
        left, top = (int(rng.integers(size - side + 1)) for size in whole.size)
        crop = np.asarray(whole.crop((left, top, left + side, top + side)).resize((224, 224))) / 255
        crop = (crop - timm.data.IMAGENET_DEFAULT_MEAN) / timm.data.IMAGENET_DEFAULT_STD
        feeds.append({"x": crop.transpose(2, 0, 1)[None].astype(np.float32, order="C")})
    return feeds


def resnet50(work: Path) -> Task:
    model, data = work / "model.onnx", skimage.data
    if not model.exists():
        network = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
        example = (torch.zeros(1, 3, 224, 224),)
        torch.onnx.export(network, example, str(model), input_names=["x"], opset_version=17, dynamo=False)
    known = [data.astronaut(), data.rocket(), data.immunohistochemistry(), data.camera(), data.grass(), data.retina()]
    others = [data.chelsea(), data.coffee(), data.stereo_motorcycle()[0], data.coins()]
    return model, crops(known, 48), crops(others, 24)


def minilm(work: Path) -> Task:
    """A feed has 8 sentences, padded to 48 tokens."""
    model = work / "model.onnx"
    published = onnx.load(hf_hub_download(MINILM, "onnx/model.onnx"))
    onnx.save(onnx.version_converter.convert_version(published, 13), model)  # the first with scales for each channel
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_truncation(48)
    tokenizer.enable_padding(length=48)
    text = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][A-Za-z ,]{40,200}\.", text)))
    chosen = tokenizer.encode_batch([sentences[i] for i in np.random.default_rng(0).permutation(len(sentences))[:256]])
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feeds = [
        {name: np.array([getattr(sentence, field) for sentence in chosen[i : i + 8]]) for name, field in fields.items()}
        for i in range(0, len(chosen), 8)
    ]
    return model, feeds[:16], feeds[16:]


TASKS: dict[str, tuple[Callable[[Path], Task], str]] = {"resnet50": (resnet50, "int8"), "minilm": (minilm, "fp8")}


def runtime_outputs(model: Path, feeds: list[Feed]) -> np.ndarray:
    """Without optimisation, as its fused 8-bit kernels saturate on CPUs that lack VNNI."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    return np.concatenate([session.run(None, feed)[0] for feed in feeds])


def runtime_quantised(model: Path, samples: list[Feed]) -> Path:
    class Reader:
        feeds = iter(samples)

        def get_next(self) -> Feed | None:
            return next(self.feeds, None)

    target = model.with_name("qdq.onnx")
    kinds = ["Conv", "Relu", "MaxPool", "Add"] if "x" in samples[0] else ["MatMul"]
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        model, target, Reader(), op_types_to_quantize=kinds, per_channel=True, activation_type=unsigned
    )
    return target


def save(feeds: list[Feed], folder: Path) -> list[list[Path]]:
    files = [[folder / f"{i}/input_{k}.npy" for k in range(len(feed))] for i, feed in enumerate(feeds)]
    for feed, paths in zip(feeds, files, strict=True):
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path, array in zip(paths, feed.values(), strict=True):
            np.save(path, array)
    return files


def compare(name: str, options: argparse.Namespace) -> bool:
    def braze(*words: object) -> str:
        return subprocess.run([options.braze, *map(str, words)], check=True, capture_output=True, text=True).stdout

    def error(got: np.ndarray) -> float:
        return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))

    def judge(*budget: str) -> float:
        braze("build", model, "-o", engine, *flags, *budget)
        outputs = []
        for paths in judged_files:
            braze("run", engine, *(f"--input={path}" for path in paths), "--save", work)
            outputs.append(np.load(work / "output_0.npy"))
        return error(np.concatenate(outputs))

    (work := options.work / name).mkdir(parents=True, exist_ok=True)
    make, precision = TASKS[name]
    model, samples, judged = make(work)
    save(samples, work / "samples")
    judged_files, expected, engine = save(judged, work / "judged"), runtime_outputs(model, judged), work / "engine"
    flags = [f"--shape={port}={'x'.join(map(str, array.shape))}" for port, array in samples[0].items()]
    flags += [f"--device={options.device}", f"--precision={precision}", f"--calibrate={work}/samples"]
    flags += [f"--method={options.method}", "--effort=0"]  # no race against FP16, which FP8 on a CPU would lose
    peer, ours = error(runtime_outputs(runtime_quantised(model, samples), judged)), judge("--max-error=none")
    print(f"{name}: ONNX Runtime int8 {peer:.3f}; braze {precision} {ours:.3f}", flush=True)
    within, report = judge(), json.loads(braze("inspect", engine, "--json"))
    print(f"{name}: with the default budget {within:.3f}, {len(report['pins'])} layers raised", flush=True)
    return ours <= peer


def main() -> int:
    root = Path(__file__).resolve().parents[1]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(TASKS)}; by default, all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--method", default="percentile")
    parser.add_argument("--braze", type=Path, default=root / "build/braze")
    parser.add_argument("--work", type=Path, default=root / "build/precision", help="where models and samples are kept")
    options = parser.parse_args()
    return sum(not compare(name, options) for name in options.names or TASKS)


if __name__ == "__main__":
    sys.exit(main())
