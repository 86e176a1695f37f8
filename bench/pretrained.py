"""Checks pretrained models against ONNX Runtime, each at three shapes from one engine.

    python bench/pretrained.py [--device cuda] [--optimum path/to/optimum-cli] [NAME...]

Models come from Hugging Face. Those without an ONNX file are exported once, with dynamic axes, by Optimum, which needs
transformers 4 and so may live in an environment of its own (`pip install optimum-onnx`).

For a machine without a network, `--hollow DIR` writes the models without their weights, a few MB in all, and
`--from-hollow DIR` checks those with weights generated to have the same means and deviations.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

TOLERANCE = 1e-4  # relative L2 error
GREEDY_TOKENS = 50
PROMPT = [464, 2106, 286, 262, 3644, 6140, 351]

Feed = dict[str, np.ndarray]
rng = np.random.default_rng(0)


def noise(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def tokens(*shape: int) -> np.ndarray:
    return rng.integers(1000, 20000, shape)


def sentences(batch: int, length: int) -> Feed:
    """Each sentence is shorter than the one before, and padded."""
    mask = np.arange(length) < length - 3 * np.arange(batch)[:, None]
    ids = tokens(batch, length)
    return {"input_ids": ids * mask, "attention_mask": mask.astype(np.int64), "token_type_ids": ids % 2}


def pictures(batch: int, height: int = 224, width: int = 224) -> Feed:
    return {"pixel_values": noise(batch, 3, height, width), "pixel_mask": np.ones((batch, 64, 64), np.int64)}


def spectrograms(batch: int) -> Feed:
    return {"input_features": noise(batch, 80, 3000)}


def transcripts(batch: int, length: int) -> Feed:
    return {"input_ids": tokens(batch, length), "encoder_hidden_states": noise(batch, 1500, 384)}


def continuations(batch: int, length: int, past: int) -> Feed:
    cache = {f"past_key_values.{i}.{part}": noise(batch, 12, past, 64) for i in range(6) for part in ("key", "value")}
    return {
        "input_ids": tokens(batch, length),
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
        **cache,
    }


def phonemes(length: int) -> Feed:
    without_noise = np.array([0, 1, 0], np.float32)
    return {"input": rng.integers(1, 60, (1, length)), "input_lengths": np.array([length]), "scales": without_noise}


@dataclass
class Model:
    repository: str
    task: str | None  # for Optimum; None if the repository holds `file`
    file: str
    feed: Callable[..., Feed]
    sizes: list[tuple[int, ...]]


TEXT_SIZES: list[tuple[int, ...]] = [(1, 7), (3, 32), (2, 130)]
BATCHES: list[tuple[int, ...]] = [(1,), (2,), (3,)]
WHISPER = ("openai/whisper-tiny", "automatic-speech-recognition")
MODELS = {
    "minilm": Model("Xenova/all-MiniLM-L6-v2", None, "onnx/model.onnx", sentences, TEXT_SIZES),
    "bert": Model("google-bert/bert-base-uncased", "feature-extraction", "model.onnx", sentences, TEXT_SIZES),
    "vit": Model("google/vit-base-patch16-224", "image-classification", "model.onnx", pictures, BATCHES),
    "detr": Model(
        "facebook/detr-resnet-50",
        "object-detection",
        "model.onnx",
        pictures,
        [(1, 224, 224), (2, 192, 256), (1, 333, 250)],
    ),
    "whisper-encoder": Model(*WHISPER, "encoder_model.onnx", spectrograms, BATCHES),
    "whisper-decoder": Model(*WHISPER, "decoder_model.onnx", transcripts, [(1, 1), (2, 5), (1, 30)]),
    "distilgpt2": Model(
        "distilbert/distilgpt2",
        "text-generation-with-past",
        "model.onnx",
        continuations,
        [(1, 9, 0), (2, 1, 20), (3, 4, 7)],
    ),
    "piper": Model(
        "rhasspy/piper-voices",
        None,
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        phonemes,
        [(9,), (25,), (60,)],
    ),
}


def fetch(model: Model, folder: Path, optimum: str) -> Path:
    if model.task is None:
        return Path(hf_hub_download(model.repository, model.file))
    export = folder / model.repository
    if not (export / model.file).exists():
        command = [optimum, "export", "onnx", "--model", model.repository, "--task", model.task, str(export)]
        subprocess.run(command, check=True)
    return export / model.file


def hollow(source: Path, target: Path) -> None:
    model = onnx.load(source)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.raw_data) > 8192:
            values = onnx.numpy_helper.to_array(tensor)
            tensor.doc_string = f"hollow {values.mean()} {values.std()}"
            tensor.ClearField("raw_data")
    target.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, target)


def refill(source: Path, target: Path) -> Path:
    model = onnx.load(source)
    for tensor in model.graph.initializer:
        if tensor.doc_string.startswith("hollow "):
            mean, deviation = map(float, tensor.doc_string.split()[1:])
            tensor.raw_data = (noise(*tensor.dims) * deviation + mean).tobytes()
    onnx.save(model, target)
    return target


class Runtimes:
    """One model as a braze engine and as a session of ONNX Runtime."""

    def __init__(self, path: Path, program: Path, device: str, scratch: Path) -> None:
        self.program, self.scratch = program, scratch
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        self.command("build", path, "-o", scratch / "engine", "--device", device)

    def command(self, *arguments: str | Path) -> None:
        subprocess.run([self.program, *arguments], check=True, capture_output=True, text=True)

    def used(self, feed: Feed) -> Feed:
        return {port.name: feed[port.name] for port in self.session.get_inputs()}

    def reference(self, feed: Feed) -> list[np.ndarray]:
        return list(self.session.run(None, self.used(feed)))

    def braze(self, feed: Feed) -> list[np.ndarray]:
        inputs: list[str] = []
        for i, (name, x) in enumerate(self.used(feed).items()):
            np.save(self.scratch / f"input_{i}.npy", x)
            inputs += ["--input", f"{name}={self.scratch}/input_{i}.npy"]
        self.command("run", self.scratch / "engine", "--save", self.scratch, *inputs)
        return [np.load(self.scratch / f"output_{i}.npy") for i in range(len(self.session.get_outputs()))]


def relative_error(got: np.ndarray, expected: np.ndarray) -> float:
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return np.inf
    return float(np.linalg.norm(got.astype(float) - expected) / np.linalg.norm(expected.astype(float)))


def greedy(run: Callable[[Feed], list[np.ndarray]]) -> list[int]:
    """Generates from the prompt, feeding the runtime's own cache back to it."""
    text = list(PROMPT)
    feed = continuations(1, len(text), 0) | {"input_ids": np.array([text])}
    for _ in range(GREEDY_TOKENS):
        logits, *cache = run(feed)
        text.append(int(logits[0, -1].argmax()))
        feed = continuations(1, 1, len(text) - 1) | {"input_ids": np.array([text[-1:]])}
        feed |= zip([name for name in feed if name.startswith("past")], cache, strict=True)
    return text


def checks(model: Model, both: Runtimes) -> Iterator[tuple[bool, str]]:
    for sizes in model.sizes:
        feed = model.feed(*sizes)
        error = np.max(list(map(relative_error, both.braze(feed), both.reference(feed))))
        yield bool(error <= TOLERANCE), f"{'x'.join(map(str, sizes))}: relative error {error:.1e}"
    if model.feed is continuations:
        yield greedy(both.braze) == greedy(both.reference), f"the same {GREEDY_TOKENS} greedy tokens"


def main() -> int:
    root = Path(__file__).resolve().parents[1]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(MODELS)}; by default, all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--braze", type=Path, default=root / "build/braze")
    parser.add_argument("--optimum", default="optimum-cli")
    parser.add_argument("--folder", type=Path, default=root / "build/pretrained", help="where exports are kept")
    parser.add_argument("--hollow", type=Path)
    parser.add_argument("--from-hollow", type=Path)
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    failures = 0
    for name in options.names or MODELS:
        if options.hollow:
            hollow(fetch(MODELS[name], options.folder, options.optimum), options.hollow / f"{name}.onnx")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            if options.from_hollow:
                path = refill(options.from_hollow / f"{name}.onnx", Path(scratch) / "model.onnx")
            else:
                path = fetch(MODELS[name], options.folder, options.optimum)
            try:
                results = list(checks(MODELS[name], Runtimes(path, options.braze, options.device, Path(scratch))))
            except subprocess.CalledProcessError as failure:
                results = [(False, failure.stderr.strip())]
        for passed, text in results:
            print(f"{'ok' if passed else 'FAILED':7}{name} {text}", flush=True)
            failures += not passed
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
