"""Exports networks and single operators with Paddle, and compares braze's results with Paddle's own.

Run it in an environment that has paddlepaddle: version 3 exports .json files, and version 2 .pdmodel files. If that has
onnxruntime too, the converted models are checked as well.

    python bench/paddle_peer.py [--device cuda] [NAME...]
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F
from paddle.vision import models, ops

PROGRAM = Path(__file__).resolve().parent.parent / "build/braze"
TOLERANCE = 1e-4
random = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return random.standard_normal(shape).astype(np.float32)


def uniform(*shape: int) -> np.ndarray:
    return random.random(shape, np.float32)


def boxes(*shape: int, scale: float = 1) -> np.ndarray:
    low = uniform(*shape, 2) * 0.6
    return np.concatenate([low, low + 0.1 + uniform(*shape, 2) * 0.3], -1) * scale


class Parallel(nn.Layer):
    """Gives each layer a copy of one input."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        self.parts = nn.LayerList(layers)

    def forward(self, x: Any) -> Any:
        return paddle.utils.flatten([part(x * 1) for part in self.parts])


def activations(x: Any) -> Any:
    plain = [F.relu, F.relu6, F.sigmoid, F.hardsigmoid, F.hardswish, F.hardtanh, F.silu, F.swish, F.mish, F.gelu]
    plain += [F.elu, F.selu, F.celu, F.leaky_relu, F.softplus, F.softsign, F.log_sigmoid, F.softmax, F.log_softmax]
    plain += [paddle.tanh, paddle.exp, paddle.abs, paddle.floor, paddle.ceil, paddle.round, paddle.sign, paddle.erf]
    plain += [paddle.sin, paddle.cos, paddle.atan, paddle.square, paddle.reciprocal, paddle.expm1]
    positive = [paddle.sqrt, paddle.rsqrt, paddle.log, paddle.log2, paddle.log10, paddle.log1p]
    others = [F.gelu(x, True), F.dropout(x, 0.25, training=False, mode="downscale_in_infer"), x.clip(-1, 0.5), x**3]
    return [f(x * 3) for f in plain] + [f(x.abs()) for f in positive] + others + [paddle.scale(x, 2, 1, False)]


def arithmetic(x: Any, y: Any) -> Any:
    i, j = (x * 10).astype("int64"), (y.abs() * 3).astype("int64") + 1
    truths = [
        x > y,
        x >= y,
        x < y,
        x <= y,
        i == j,
        i != j,
        paddle.logical_not(x > 0),
        (x > 0) & (y > 0),
        (x > 0) | (y > 0),
    ]
    products = [paddle.matmul(x, x, True), paddle.matmul(x, y), paddle.einsum("abc,c->ba", x, y), paddle.add_n([x, x])]
    products += [x.lerp(x * y, 0.25), x.masked_fill(x > y, -2.0)]
    return [x + y, x - y, x * y, x / y, x.abs() ** y, i % j, i.abs() // j, paddle.maximum(x, y), *truths, *products]


def reductions(x: Any) -> Any:
    sums = [x.sum(), x.sum([0, 2]), x.mean(1, True), x.max(-1), x.min(), x.prod(0), (x > 0).any(1), (x > 0).all(0)]
    norms = [F.normalize(x), paddle.norm(x, 1, 2), paddle.logsumexp(x, 1), x.cumsum(1), (x > 0).sum(1)]
    return [*sums, *norms, x.argmax(1), x.argmin(), x.argmax(2, True, "int32"), *x.topk(2, 1), x.argsort(1, True)]


def shapes(x: Any) -> Any:
    n, h = paddle.shape(x)[0], paddle.shape(x)[2]
    views = [x.reshape([n, -1, h]), x.reshape([0, -1]), x.flatten(1, 2), x.transpose([2, 0, 1]), x.unsqueeze([0, 2])]
    grown = [
        x[:, :1].expand([-1, 5, -1]),
        x[:1].expand_as(x),
        x.tile([2, 1]),
        x.tile([2, 1, 1, 2]),
        x[:, :1].squeeze(1),
    ]
    parts = [*x.split(2, 1), *x.split([1, -1], 1), *x.unbind(1), paddle.stack([x, x], -1), paddle.concat([x, x], 2)]
    made = [paddle.arange(h), paddle.zeros([n, 2]), paddle.ones_like(x), paddle.linspace(0, 1, 5), paddle.eye(3)]
    grids = paddle.meshgrid(paddle.arange(h, dtype="float32") + 0.5, paddle.arange(3, dtype="float32"))
    moved = [x.flip([0, 2]), x.roll([1, -2], [1, 2]), x.roll(3), paddle.tril(x), paddle.triu(x, 1), x.numel()]
    return [*views, *grown, *parts, *made, *grids, *moved, x + paddle.to_tensor([[1.0], [2], [3], [4]])]


def indexing(x: Any, index: Any) -> Any:
    y = paddle.static.setitem(x * 2, np.s_[:, 1], 5)
    y = paddle.static.setitem(y, np.s_[1:, ::2], x[:1, :2])
    slices = [x[1], x[:, -1], x[:, 1:3, ::2], x[..., ::-1], x[0, 1, 2], y, F.one_hot(index, 4)]
    picked = [x.gather(index, 1), x.index_select(index, 2), x.gather_nd(index[None]), F.embedding(index, x[0], 1)]
    along = [
        x.take_along_axis(x.argsort(1), 1),
        x[0].index_sample(x[0].argsort(1)),
        x[0].scatter(index, x[1].gather(index)),
    ]
    along += [
        x.put_along_axis(x.argmax(1, True), x[:, :1] * 9, 1, broadcast=False),
        ops.nms(x[0, :, :4].abs().cumsum(1), 0.05),
    ]
    return [*slices, *picked, *along, (x > 0).nonzero(), x.masked_select(x > 0), paddle.where(x > 0, x, y)]


def resampling(x: Any, grid: Any) -> Any:
    modes = [("nearest", False), ("bilinear", False), ("bilinear", True), ("bicubic", False), ("bicubic", True)]
    sized = [F.interpolate(x, [11, 5], mode=mode, align_corners=aligned) for mode, aligned in modes]
    scaled = [F.interpolate(x, scale_factor=2, mode=mode, align_corners=aligned) for mode, aligned in modes]
    padded = [F.pad(x, [1, 2, 0, 3], mode, 0.5) for mode in ("constant", "reflect", "replicate", "circular")]
    others = [
        F.interpolate(x, paddle.shape(grid)[1:3], mode="bilinear", align_mode=1),
        F.pad(x, [0, 1, 2, 0, 0, 0, 1, 1]),
    ]
    others += [F.grid_sample(x, grid, align_corners=False), F.pixel_shuffle(x, 2), F.channel_shuffle(x, 2)]
    others += [F.pixel_unshuffle(x[:, :, 1:], 2), F.affine_grid(x[:, 0, :2, :3], [2, 1, 4, 5], align_corners=False)]
    return [*sized, *scaled, *padded, *others, F.unfold(x, [2, 3], 2, 1)]


def edges(x: Any, grid: Any) -> Any:
    """The grid has points halfway between pixels."""
    paddings = ("zeros", "border", "reflection")
    ties = [F.grid_sample(x, grid, "nearest", padding, aligned) for padding in paddings for aligned in (False, True)]
    tiny = [paddle.log1p(x * 1e-9), paddle.expm1(x * 1e-9)]
    others = [x.floor().argsort(3, True), x.floor().any(1), x[:, :1].squeeze(), x[:, :1].masked_select(x > 0)]
    return [*ties, *tiny, *others]


def control(x: Any) -> Any:
    y = paddle.static.nn.cond(x.sum() > 0, lambda: x + 1, lambda: x * 2)
    z = paddle.static.nn.cond(x.sum() <= 0, lambda: x - 1, lambda: x[:1])
    count = paddle.shape(x)[1].astype("int64")
    state = paddle.static.nn.while_loop(lambda i, s: i < count, lambda i, s: (i + 1, s * 0.5 + y), [count * 0, x * 1])
    return y, z, state[1]


def arrays(x: Any) -> Any:
    def step(i: Any, rows: Any) -> Any:
        return i + 1, paddle.tensor.array_write(x[0] * i.astype("float32"), paddle.tensor.array_length(rows), rows)

    if paddle.in_dynamic_mode():
        return paddle.concat([x[0] * i for i in range(x.shape[0])])
    count = paddle.shape(x)[0].astype("int64")
    state = paddle.static.nn.while_loop(
        lambda i, _: i < count, step, [count * 0, paddle.tensor.create_array("float32")]
    )
    return paddle.concat(state[1])


def quantisers() -> Any:
    layers = importlib.import_module("paddle.nn.quant.quant_layers")
    linear = importlib.import_module("paddle.nn.quant.format")
    scales = paddle.to_tensor([1.0, 2, 3, 4])
    pairs = [
        [kind(s, s * 0, axis) for kind in (linear.LinearQuanter, linear.LinearDequanter)]
        for s, axis in [(scales, 1), (scales[1:2], -1)]
    ]
    by_channel = layers.FakeQuantChannelWiseAbsMax(channel_num=4, quant_axis=1, quant_on_weight=True)
    return Parallel(
        layers.FakeQuantAbsMax(),
        layers.FakeQuantMovingAverageAbsMax(),
        by_channel,
        *(nn.Sequential(*pair) for pair in pairs),
    )


def yolo(x: Any, sizes: Any) -> Any:
    anchors = [10, 13, 16, 30]
    found, scores = ops.yolo_box(x[:, 2:], sizes, anchors, 3, 0.3, 32, scale_x_y=1.05)
    return [found, scores, *ops.yolo_box(x, sizes, anchors, 3, 0.3, 32, False, iou_aware=True)]


def ssd(x: Any, image: Any, deltas: Any) -> Any:
    priors, variances = ops.prior_box(x, image, [4.0], [9.0], [2.0], flip=True, clip=True)
    decoded = ops.box_coder(priors.reshape([-1, 4]), variances.reshape([-1, 4]), deltas, "decode_center_size")
    return [
        priors,
        variances,
        decoded,
        *ops.prior_box(x, image, [4.0, 6.0], [9.0, 12.0], [3.0], steps=[8.0, 7.0], min_max_aspect_ratios_order=True),
    ]


def multiclass_nms(found: Any, scores: Any, counts: Any = None, **settings: Any) -> Any:
    """Paddle has the operator, but no function for it."""
    if paddle.framework.in_dynamic_mode() or paddle.__version__ >= "3":
        return paddle._C_ops.multiclass_nms3(found, scores, counts, *settings.values())
    helper = paddle.base.layer_helper.LayerHelper("multiclass_nms3")
    kinds = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
    outputs = {name: helper.create_variable_for_type_inference(kind) for name, kind in kinds.items()}
    inputs = {"BBoxes": found, "Scores": scores} | ({} if counts is None else {"RoisNum": counts})
    helper.append_op(type="multiclass_nms3", inputs=inputs, outputs=outputs, attrs=settings)
    return list(outputs.values())


NMS = {"score_threshold": 0.4, "nms_top_k": 12, "keep_top_k": 15, "nms_threshold": 0.3, "normalized": False}
NMS |= {"nms_eta": 1.0, "background_label": 1}


def suppression(found: Any, scores: Any) -> Any:
    linear = ops.matrix_nms(found, scores, 0.4, 0.3, 12, 15, return_index=True)
    gaussian = ops.matrix_nms(found, scores, 0.5, 0.2, -1, 20, True, 2.0, -1, False)
    return [*multiclass_nms(found, scores, **NMS), *linear, *gaussian[:2]]


def two_stages(scores: Any, deltas: Any, sizes: Any, anchors: Any, x: Any) -> Any:
    found, best, counts = ops.generate_proposals(
        scores, deltas, sizes, anchors, paddle.ones_like(anchors), 20, 8, 0.5, 4.0, return_rois_num=True
    )
    counts = counts.reshape([-1])
    levels, back, level_counts = ops.distribute_fpn_proposals(found, 3, 4, 4, 24, rois_num=counts)
    pooled = ops.roi_align(x, found, counts, 2, 0.1)
    per_class = paddle.stack([found, found + 1, found * 2], 1)
    final = multiclass_nms(per_class, F.sigmoid(pooled.mean([2, 3])), counts, **NMS)
    return [found, best, counts, *levels, back, *level_counts, pooled, *final]


def cases() -> Iterator[tuple[str, Callable[[], Any], list[np.ndarray]]]:
    x, image = normal(3, 4, 5), normal(2, 4, 9, 8)
    yield "resnet18", models.resnet18, [normal(2, 3, 64, 64)]
    yield "mobilenet_v3", models.mobilenet_v3_small, [normal(2, 3, 64, 64)]
    yield "shufflenet_v2", models.shufflenet_v2_x0_25, [normal(1, 3, 64, 64)]
    yield (
        "encoder",
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, activation="gelu"), 2),
        [normal(2, 7, 32)],
    )
    yield (
        "convolutions",
        lambda: Parallel(
            nn.Conv2D(4, 6, 3, 2, [1, 0, 2, 1]),
            nn.Conv2D(4, 4, 2, 2, "SAME", groups=4),
            nn.Conv2D(4, 2, 3, dilation=2),
            nn.Conv2D(8, 3, 2, data_format="NHWC"),
            nn.Conv2DTranspose(4, 6, 3, 2, 1, 1, groups=2),
            nn.Conv2DTranspose(4, 4, 2, 2, groups=4),
        ),
        [image],
    )
    yield (
        "poolings",
        lambda: Parallel(
            nn.MaxPool2D(3, 2, 1),
            nn.MaxPool2D(3, 2, ceil_mode=True),
            nn.AvgPool2D(2, 2, ceil_mode=True),
            nn.MaxPool2D(2, 1, "SAME"),
            nn.AvgPool2D(3, 2, 1, exclusive=False),
            nn.AdaptiveAvgPool2D(1),
            nn.AdaptiveAvgPool2D([2, 3]),
            nn.AdaptiveMaxPool2D([4, 3]),
        ),
        [image],
    )
    yield (
        "norms",
        lambda: Parallel(
            nn.BatchNorm2D(4),
            nn.BatchNorm2D(8, data_format="NHWC"),
            nn.GroupNorm(2, 4),
            nn.InstanceNorm2D(4),
            nn.LayerNorm([9, 8]),
            nn.LayerNorm(8, weight_attr=False, bias_attr=False),
            nn.PReLU(4),
            nn.PReLU(),
            nn.LocalResponseNorm(3),
        ),
        [image],
    )
    yield (
        "recurrent",
        lambda: Parallel(nn.LSTM(5, 3, 2, "bidirect"), nn.GRU(5, 3), nn.SimpleRNN(5, 3, activation="relu")),
        [x],
    )
    if paddle.__version__ < "3":  # which cannot export them
        yield "quantisers", quantisers, [x]
    for function, inputs in [
        (activations, [x]),
        (arithmetic, [x, normal(5)]),
        (reductions, [x]),
        (shapes, [x]),
        (indexing, [x, np.array([2, 1])]),
        (resampling, [image, normal(2, 3, 5, 2)]),
        (edges, [image, np.round(normal(2, 9, 9, 2) * 8) / 4]),
        (control, [x]),
        (arrays, [x]),
        (yolo, [normal(2, 18, 3, 3), np.array([[96, 80], [50, 70]], np.int32)]),
        (ssd, [normal(1, 1, 2, 3), normal(1, 3, 16, 24), normal(2, 24, 4)]),
        (suppression, [boxes(2, 30, scale=40), uniform(2, 3, 30)]),
        (
            two_stages,
            [
                uniform(2, 2, 4, 4),
                normal(2, 8, 4, 4) / 4,
                np.array([[60, 70], [80, 50]], np.float32),
                boxes(4, 4, 2, scale=90),
                normal(2, 3, 9, 9),
            ],
        ),
    ]:
        yield function.__name__, lambda f=function: f, inputs  # type: ignore[misc]
    yield (
        "deformable",
        lambda: lambda *given: ops.deform_conv2d(*given[:3], mask=given[3], padding=1),
        [image, normal(2, 18, 9, 8), normal(3, 4, 3, 3), uniform(2, 9, 9, 8)],
    )


def export(network: Any, inputs: list[np.ndarray], stem: Path) -> Path:
    """The batch's size is left open."""
    specs = [paddle.static.InputSpec([None, *x.shape[1:]], x.dtype, f"x{i}") for i, x in enumerate(inputs)]
    if isinstance(network, nn.Layer):
        paddle.jit.save(network, str(stem), specs)
    else:
        paddle.enable_static()
        try:
            with paddle.static.program_guard(program := paddle.static.Program()):
                feeds = [paddle.static.data(s.name, s.shape, s.dtype) for s in specs]
                fetches = paddle.utils.flatten(network(*feeds))
                paddle.static.save_inference_model(str(stem), feeds, fetches, paddle.static.Executor(), program=program)
        finally:
            paddle.disable_static()
    return stem.with_suffix(".json" if paddle.__version__ >= "3" else ".pdmodel")


def braze(*arguments: object) -> Any:
    done = subprocess.run([PROGRAM, *map(str, arguments), "--json"], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().splitlines()[-1:] or done.returncode)
    return json.loads(done.stdout)


def worst_error(results: list[np.ndarray], expected: list[np.ndarray]) -> float:
    worst = 0.0
    for number, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            raise RuntimeError(f"output {number} is {got.dtype} {got.shape} instead of {wanted.dtype} {wanted.shape}")
        error = float(
            np.linalg.norm(got.astype(float) - wanted) / max(float(np.linalg.norm(wanted.astype(float))), 1e-30)
        )
        if not error <= TOLERANCE:
            raise RuntimeError(f"output {number} has the relative error {error:.2g}")
        worst = max(worst, error)
    return worst


def check(network: Any, inputs: list[np.ndarray], folder: Path, device: str, convert: bool) -> str:
    if isinstance(network, nn.Layer):
        network.eval()
        for parameter in network.parameters():
            if parameter.ndim == 1:
                parameter.set_value(uniform(*parameter.shape) * 0.5 + 0.25)
    expected = [y.numpy() for y in paddle.utils.flatten(network(*map(paddle.to_tensor, inputs)))]
    model = export(network, inputs, folder / "model")
    options = ["--device", device, "--save", folder]
    for i, x in enumerate(inputs):
        np.save(folder / f"x{i}.npy", x)
        options += ["--input", f"x{i}={folder}/x{i}.npy"]
    results = [np.load(output["file"]) for output in braze("run", model, *options)["outputs"]]
    report = f"{len(results)} outputs, error {worst_error(results, expected):.1g}"
    if convert and importlib.util.find_spec("onnxruntime"):
        braze("convert", model, "-o", folder / "model.onnx")
        session = importlib.import_module("onnxruntime").InferenceSession(folder / "model.onnx")
        results = session.run(None, {f"x{i}": x for i, x in enumerate(inputs)})
        report += f"; converted {worst_error(results, expected):.1g}"
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    failures = 0
    for name, make, inputs in cases():
        if name in arguments.names or not arguments.names:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    convert = name != "deformable"  # ONNX Runtime lacks DeformConv
                    print(
                        f"passed {name}: {check(make(), inputs, Path(folder), arguments.device, convert)}", flush=True
                    )
                except Exception as error:  # noqa: BLE001
                    failures += 1
                    print(f"FAILED {name}: {error}", flush=True)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
