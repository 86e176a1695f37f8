"""Times a GPT-2 decoding step, a two-layer LSTM and a detector's NMS on the GPU, in FP16, beside PyTorch.

    python bench/gpu_tasks.py

The decoder's engine takes a cache of any length up to 1,024, and is timed at 256. PyTorch's side is eager, replayed as
a CUDA graph; torchvision's NMS synchronises, and so is timed by the host's clock.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import torchvision
from peers import replay_us
from torch import Tensor, nn

DEVICE = "cuda"
LAYERS, HEADS, WIDTH, WORDS, PAST = 12, 12, 768, 50257, 256


class Decoder(nn.Module):
    """GPT-2's sizes. Takes a token and each layer's keys and values; gives the logits and the longer caches."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(1024, WIDTH)
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS, bias=False)
        self.attend = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)) for _ in range(LAYERS)
        )
        self.project = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))
        self.think = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH)
            )
            for _ in range(LAYERS)
        )

    def forward(self, token: Tensor, place: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        x, caches = self.words(token) + self.places(place), []
        for i in range(LAYERS):
            q, k, v = (y.reshape(1, 1, HEADS, -1).transpose(1, 2) for y in self.attend[i](x).split(WIDTH, 2))
            caches += [torch.cat([past[2 * i], k], 2), torch.cat([past[2 * i + 1], v], 2)]
            mixed = nn.functional.scaled_dot_product_attention(q, caches[-2], caches[-1])
            x = x + self.project[i](mixed.transpose(1, 2).reshape(1, 1, WIDTH))
            x = x + self.think[i](x)
        return self.head(self.norm(x)), *caches


class Suppress(nn.Module):
    """YOLO's last step: the boxes that score over a quarter, less those that overlap a better one of their class."""

    def forward(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor]:
        best, kind = scores.max(1)
        (likely,) = torch.where(best > 0.25)
        apart = boxes[likely] + 1024 * kind[likely, None]
        return (likely[torchvision.ops.nms(apart, best[likely], 0.45)],)


@dataclass
class Task:
    network: nn.Module
    inputs: tuple[Tensor, ...]
    growing: list[int] = field(default_factory=list)  # the inputs whose axis 2 is a cache's length


def tasks() -> dict[str, Task]:
    torch.manual_seed(0)
    caches = [torch.randn(1, HEADS, PAST, WIDTH // HEADS) for _ in range(2 * LAYERS)]
    corners = torch.rand(8400, 2) * 560
    boxes = torch.cat([corners, corners + 20 + torch.rand(8400, 2) * 60], 1)
    scores = torch.rand(8400, 80) * (torch.rand(8400, 1) < 0.1)
    return {
        "decoder": Task(Decoder(), (torch.tensor([[464]]), torch.tensor([[PAST]]), *caches), list(range(2, 26))),
        "lstm, 100 steps, batch 1": Task(nn.LSTM(512, 512, 2), (torch.randn(100, 1, 512),)),
        "lstm, 100 steps, batch 32": Task(nn.LSTM(512, 512, 2), (torch.randn(100, 32, 512),)),
        "nms": Task(Suppress(), (boxes, scores)),
    }


def braze_us(program: Path, task: Task, folder: Path, profile: bool) -> tuple[float, np.ndarray]:
    """The median time and the first output."""
    names, model, engine = [f"x{i}" for i in range(len(task.inputs))], folder / "model.onnx", folder / "engine"
    axes = {names[i]: {2: "past"} for i in task.growing}
    torch.onnx.export(task.network, task.inputs, str(model), input_names=names, dynamic_axes=axes, dynamo=False)
    lengths = ":".join(f"1x{HEADS}x{n}x{WIDTH // HEADS}" for n in (1, PAST, 1023))
    shapes = [f"--shape={name}={lengths}" for name in axes]
    files = [f"--input={name}={folder / name}.npy" for name in names]
    for name, x in zip(names, task.inputs):
        np.save(folder / name, x.numpy())

    def braze(*arguments: object) -> str:
        return subprocess.run([program, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout

    braze("build", model, "-o", engine, "--device", DEVICE, "--precision", "fp16", *shapes)
    braze("run", engine, *files, "--save", folder)
    if profile:
        print(braze("profile", engine, *files, "--iterations", 7))
    report = json.loads(braze("bench", engine, *files, "--iterations", 100, "--json"))
    return report["median_us"], np.load(folder / "output_0.npy")


@torch.no_grad()
def peer_us(task: Task) -> float:
    if not isinstance(task.network, Suppress):
        halves = tuple(x.to(DEVICE, torch.half if x.is_floating_point() else x.dtype) for x in task.inputs)
        return replay_us(task.network.to(DEVICE, torch.half), halves)
    inputs, times = [x.to(DEVICE) for x in task.inputs], []
    for _ in range(100):
        start = time.perf_counter()
        task.network(*inputs)
        torch.cuda.synchronize()
        times.append(1e6 * (time.perf_counter() - start))
    return statistics.median(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--braze", type=Path, default=Path(__file__).resolve().parents[1] / "build/braze")
    parser.add_argument("--profile", action="store_true", help="also print each step's time")
    options, failures = parser.parse_args(), 0
    for name, task in reversed(tasks().items()):
        expected = task.network.eval()(*task.inputs)[0].detach().numpy()
        with tempfile.TemporaryDirectory() as folder:
            us, got = braze_us(options.braze, task, Path(folder), options.profile)
        error = np.linalg.norm(got - expected) / np.linalg.norm(expected) if got.shape == expected.shape else np.inf
        failures += not error <= (1e-2 if got.dtype.kind == "f" else 0)
        peer = peer_us(task)
        print(
            f"{name:28} braze {us:8.1f} us, peer {peer:8.1f} us, ratio {peer / us:5.2f}, error {error:.1e}", flush=True
        )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
