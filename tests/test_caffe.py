"""Caffe models. Expected values are the layers' definitions in NumPy."""

import itertools
import math

import numpy as np
import onnx
import onnxruntime
import pytest
from foreign import caffemodel, save_caffe
from google.protobuf import text_format
from models import noise

import braze as package

X = noise(2, 4, 7, 6)
W, B, C4 = noise(6, 2, 3, 2), noise(6), noise(4)
INPUT = 'input: "x" input_shape { dim: [2, 4, 7, 6] }\n'


def layer(kind, settings="", bottoms="x", tops="y", name=None):
    blobs = [f'bottom: "{b}"' for b in bottoms.split()] + [f'top: "{t}"' for t in tops.split()]
    return f'layer {{ name: "{name or kind}" type: "{kind}" {" ".join(blobs)} {settings} }}\n'


def per_channel(vector):
    return vector[:, None, None]


def convolve(x, w, stride=1, pad=(0, 0), group=1):
    x = np.pad(x, [(0, 0), (0, 0), (pad[0],) * 2, (pad[1],) * 2])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    pairs = zip(np.split(windows, group, 1), np.split(w, group), strict=True)
    return np.concatenate([np.einsum("nchwij,kcij->nkhw", a, b) for a, b in pairs], 1)


def spread(x, kernel, stride, pad):
    """A deconvolution of each channel by itself."""
    sparse = np.zeros((*x.shape[:2], *(stride * (n - 1) + 1 for n in x.shape[2:])))
    sparse[..., ::stride, ::stride] = x
    return convolve(sparse, kernel[..., ::-1, ::-1], 1, [k - 1 - pad for k in kernel.shape[2:]], x.shape[1])


def pool(x, kernel, stride, pad, average, rounding=math.ceil):
    counts = [rounding((n + 2 * pad - kernel) / stride) + 1 for n in x.shape[2:]]
    counts = [c - (pad > 0 and (c - 1) * stride >= n + pad) for c, n in zip(counts, x.shape[2:], strict=True)]
    y = np.zeros((*x.shape[:2], *counts))
    for i, j in np.ndindex(*counts):
        top, left = i * stride - pad, j * stride - pad
        bottom, right = min(top + kernel, x.shape[2] + pad), min(left + kernel, x.shape[3] + pad)
        part = x[:, :, max(top, 0) : bottom, max(left, 0) : right]
        y[:, :, i, j] = part.sum((2, 3)) / ((bottom - top) * (right - left)) if average else part.max((2, 3))
    return y


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def centred(axes):
    return X - X.mean(axes, keepdims=True)


TENT = np.outer([0.25, 0.75, 0.75, 0.25], [0.25, 0.75, 0.75, 0.25])
NEIGHBOURS = sum(np.pad(X * X, [(0, 0), (1, 1), (0, 0), (0, 0)])[:, i : i + 4] for i in range(3))
FLAT = X.reshape(2, -1)
CONVOLUTION = "convolution_param { num_output: 6 kernel_h: 3 kernel_w: 2 stride: 2 pad_h: 1 pad_w: 0 group: 2 }"
SPREADING = "convolution_param { num_output: 4 group: 4 kernel_size: 4 stride: 2 pad: 1 bias_term: false %s }"

# The type, its settings, its blobs and its result; bottoms follow a colon.
LAYERS = [
    ("Convolution", CONVOLUTION, [W, B], convolve(X, W, 2, (1, 0), 2) + per_channel(B)),
    ("Deconvolution", SPREADING % "", [noise(4, 1, 4, 4)], spread(X, noise(4, 1, 4, 4), 2, 1)),
    (
        "Deconvolution",
        SPREADING % 'weight_filler { type: "bilinear" }',
        [],
        spread(X, np.tile(TENT, (4, 1, 1, 1)), 2, 1),
    ),
    (
        "Im2col",
        "convolution_param { kernel_size: 2 }",
        [],
        convolve(X, np.tile(np.eye(4).reshape(4, 1, 2, 2), (4, 1, 1, 1)), group=4),
    ),
    ("Pooling", "pooling_param { pool: MAX kernel_size: 3 stride: 2 }", [], pool(X, 3, 2, 0, False)),
    ("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }", [], pool(X, 3, 2, 1, True)),
    ("Pooling", "pooling_param { pool: AVE kernel_size: 2 stride: 2 pad: 1 }", [], pool(X, 2, 2, 1, True)),
    (
        "Pooling",
        "pooling_param { kernel_size: 2 stride: 2 round_mode: FLOOR }",
        [],
        pool(X, 2, 2, 0, False, math.floor),
    ),
    ("Pooling", "pooling_param { pool: AVE global_pooling: true }", [], X.mean((2, 3), keepdims=True)),
    ("InnerProduct", "inner_product_param { num_output: 6 }", [noise(6, 168), B], FLAT @ noise(6, 168).T + B),
    (
        "InnerProduct",
        "inner_product_param { num_output: 6 axis: 2 transpose: true }",
        [noise(42, 6), B],
        X.reshape(2, 4, 42) @ noise(42, 6) + B,
    ),
    (
        "BatchNorm",
        "batch_norm_param { eps: 0.1 }",
        [C4, C4**2, np.array([2])],
        (X - per_channel(C4 / 2)) / np.sqrt(per_channel(C4**2 / 2) + 0.1),
    ),
    ("BatchNorm", "batch_norm_param { eps: 4 }", [C4, C4, np.array([0])], X / 2),
    ("Scale", "scale_param { bias_term: true }", [C4, -C4], (X - 1) * per_channel(C4)),
    ("Scale", "scale_param { axis: 2 num_axes: -1 }", [noise(7, 6)], X * noise(7, 6)),
    ("Scale:x sums", "scale_param { axis: 0 }", [], X * X.sum((2, 3), keepdims=True)),
    ("Bias", "", [C4], X + per_channel(C4)),
    ("PReLU", "", [C4], np.where(X > 0, X, X * per_channel(C4))),
    ("PReLU", "prelu_param { channel_shared: true }", [np.array(0.5)], np.maximum(X, X / 2)),
    (
        "Normalize",
        "norm_param { across_spatial: false channel_shared: false }",
        [C4],
        X / np.linalg.norm(X, axis=1, keepdims=True) * per_channel(C4),
    ),
    ("Normalize", "", [np.array([3])], (FLAT / np.linalg.norm(FLAT, axis=1, keepdims=True)).reshape(X.shape) * 3),
    ("ReLU", "relu_param { negative_slope: 0.1 }", [], np.maximum(X, X / 10)),
    ("ELU", "elu_param { alpha: 2 }", [], np.where(X > 0, X, 2 * np.expm1(X))),
    ("Swish", "swish_param { beta: 2 }", [], X / (1 + np.exp(-2 * X))),
    ("Clip", "clip_param { min: -1 max: .5f }", [], X.clip(-1, 0.5)),
    ("Sigmoid", "relu_param { negative_slope: 2 }", [], 1 / (1 + np.exp(-X))),
    ("TanH", "", [], np.tanh(X)),
    ("AbsVal", "", [], abs(X)),
    ("BNLL", "", [], np.log1p(np.exp(X))),
    ("Dropout", "dropout_param { dropout_ratio: 0.5 }", [], X),
    ("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", [], X * 0.75),
    ("Bias", "", [C4.astype(np.float16)], X + per_channel(C4.astype(np.float16))),
    ("ReLU6", "", [], X.clip(0, 6)),
    ("Axpy:sums x x", "", [], X * (1 + X.sum((2, 3), keepdims=True))),
    ("Threshold", "threshold_param { threshold: 0.5 }", [], X > 0.5),
    ("Power", "power_param { power: 2 scale: 3 shift: 1 }", [], (3 * X + 1) ** 2),
    ("Exp", "exp_param { base: 2 scale: 3 shift: 1 }", [], 2 ** (3 * X + 1)),
    ("Log", "log_param { base: 10 shift: 9 }", [], np.log10(X + 9)),
    ("Eltwise:x x x", "eltwise_param { coeff: [1, -3, 0.5] }", [], -1.5 * X),
    ("Eltwise:x x", "eltwise_param { operation: PROD }", [], X * X),
    ("Softmax", "", [], softmax(X, 1)),
    ("Softmax", "softmax_param { axis: -2 }", [], softmax(X, 2)),
    ("LRN", "lrn_param { local_size: 3 alpha: 0.6 k: 2 }", [], X / (2 + 0.2 * NEIGHBOURS) ** 0.75),
    (
        "LRN",
        "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }",
        [],
        X / (1 + pool(X * X, 3, 1, 1, True)) ** 0.75,
    ),
    ("MVN", "mvn_param { eps: 0.5 }", [], centred((2, 3)) / (X.std((2, 3), keepdims=True) + 0.5)),
    ("MVN", "mvn_param { across_channels: true normalize_variance: false }", [], centred((1, 2, 3))),
    ("Reduction", "reduction_param { operation: ASUM axis: 2 coeff: 2 }", [], 2 * abs(X).sum((2, 3))),
    ("Reduction", "reduction_param { operation: MEAN }", [], X.mean()),
    ("ArgMax", "argmax_param { axis: 1 }", [], X.argmax(1, keepdims=True)),
    (
        "ArgMax",
        "argmax_param { top_k: 3 out_max_val: true }",
        [],
        np.stack([np.argsort(-FLAT), -np.sort(-FLAT)], 1)[..., :3, None],
    ),
    ("Concat:x x", "concat_param { concat_dim: 2 }", [], np.concatenate([X, X], 2)),
    ("Reshape", "reshape_param { shape { dim: [0, -1, 3] } }", [], X.reshape(2, -1, 3)),
    ("Reshape", "reshape_param { shape { dim: [2, -1] } axis: 1 num_axes: 1 }", [], X.reshape(2, 2, 2, 7, 6)),
    ("Flatten", "flatten_param { end_axis: 2 }", [], X.reshape(2, 28, 6)),
    ("Permute", "permute_param { order: [0, 3] }", [], X.transpose(0, 3, 1, 2)),
    ("Crop:x small", "crop_param { offset: [1, 2] }", [], X[:, :, 1:5, 2:5]),
    ("Tile", "tile_param { axis: 2 tiles: 2 }", [], np.tile(X, (2, 1))),
    ("ShuffleChannel", "shuffle_channel_param { group: 2 }", [], X[:, [0, 2, 1, 3]]),
    ("Upsample", "upsample_param { scale: 2 }", [], X.repeat(2, 2).repeat(2, 3)),
    ("Interp", "interp_param { shrink_factor: 5 }", [], X[:, :, ::6, ::5]),
]
HELPERS = layer("Reduction", "reduction_param { axis: 2 }", tops="sums")
HELPERS += layer("Pooling", "pooling_param { kernel_size: 4 }", tops="small")


def in_runtime(braze, path, inputs, *options):
    """The outputs of the converted model, by name."""
    braze("convert", path, "-o", braze.folder / "converted.onnx", *options)
    onnx.checker.check_model(braze.folder / "converted.onnx")
    session = onnxruntime.InferenceSession(braze.folder / "converted.onnx")
    return dict(zip([port.name for port in session.get_outputs()], session.run(None, inputs), strict=True))


def assert_near(got, expected, label=""):
    assert got.shape == np.shape(expected), label
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=2e-5, err_msg=label)


def test_layers(braze, device):
    text, blobs = INPUT + HELPERS, {}
    for i, (kind, settings, arrays, _) in enumerate(LAYERS):
        text += layer(kind.split(":")[0], settings, kind.partition(":")[2] or "x", f"y{i}", f"layer{i}")
        blobs[f"layer{i}"] = arrays
    path = save_caffe(braze.folder, text, blobs)
    declared = braze.json("inspect", path)["outputs"]
    results = braze.run(path, {"x": X}, "--device", device, "--effort", 0)
    converted = in_runtime(braze, path, {"x": X})
    for (kind, settings, _, expected), port, got in zip(LAYERS, declared, results, strict=True):
        assert port["shape"] == list(expected.shape), kind + settings
        assert_near(got, expected, kind + settings)
        assert_near(converted[port["name"]], expected, kind + settings)


def test_several_tops(braze):
    text = INPUT + layer("Slice", "slice_param { axis: 2 slice_point: [2, 3] }", tops="a b c")
    text += (
        layer("Slice", tops="d e") + layer("Split", bottoms="e", tops="f g") + layer("Silence", bottoms="b", tops="")
    )
    results = braze.run(save_caffe(braze.folder, text), {"x": X}, "--device", "cpu")
    for got, expected in zip(results, [X[:, :, :2], X[:, :, 3:], X[:, :2], X[:, 2:], X[:, 2:]], strict=True):
        assert_near(got, expected)


def overlap(a, b):
    common = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return common / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - common)


def detections(boxes, scores, threshold):
    """Of one image: [class, score, box...] for the best 9 that remain of each class's best 8, but class 0's."""
    rows = []
    for label in range(1, scores.shape[1]):
        kept = []
        for i in np.argsort(-scores[:, label])[:8]:
            if scores[i, label] > threshold and all(overlap(boxes[i], boxes[k]) <= 0.3 for k in kept):
                kept.append(i)
        rows += [[label, scores[i, label], *boxes[i]] for i in kept]
    return sorted(sorted(rows, key=lambda row: -row[1])[:9], key=lambda row: row[0])


@pytest.mark.parametrize(
    ("code", "threshold"), [("CENTER_SIZE", 0.5), ("CORNER", 0.5), ("CORNER_SIZE", 0), ("CORNER", 99)]
)
def test_single_shot_detector(braze, device, code, threshold):
    text = """layer { type: "Input" top: "image" top: "map" input_param { shape { dim: [1, 1, 9, 9] } } }
              layer { type: "Input" top: "loc" top: "conf" input_param { shape { dim: [1, 4] } } }"""
    settings = "min_size: 10.5 max_size: 20 aspect_ratio: [1, 2] variance: [0.1, 0.1, 0.2, 0.2] clip: true"
    text += layer("PriorBox", f"prior_box_param {{ {settings} }}", "map image", "priors")
    settings = (
        f"num_classes: 4 code_type: {code} keep_top_k: 9 confidence_threshold: {threshold} nms_param {{ top_k: 8 }}"
    )
    text += layer("DetectionOutput", f"detection_output_param {{ {settings} }}", "loc conf priors")
    halves = np.sqrt([[100, 100], [200, 200], [200, 50], [50, 200]]) / 2
    centres = [np.array([j + 0.5, i + 0.5]) * [16, 15] for i, j in np.ndindex(2, 3)]
    priors = (np.array([[*(c - h), *(c + h)] for c, h in itertools.product(centres, halves)]) / [48, 30, 48, 30]).clip(
        0, 1
    )
    loc, conf = noise(2, 24, 4) / 4, noise(2, 24, 4)[::-1, ::-1]
    deltas, sizes = loc * [0.1, 0.1, 0.2, 0.2], priors[:, 2:] - priors[:, :2]
    centre, half = priors[:, :2] + sizes * (0.5 + deltas[..., :2]), sizes * np.exp(deltas[..., 2:]) / 2
    boxes = {"CORNER": priors + deltas, "CORNER_SIZE": priors + deltas * np.tile(sizes, 2)}
    boxes["CENTER_SIZE"] = np.concatenate([centre - half, centre + half], -1)
    rows = [[n, *row] for n in range(2) for row in detections(boxes[code][n], conf[n], threshold)]
    expected = np.array([[rows or [[n] + [-1] * 6 for n in range(2)]]])

    inputs = {
        "image": noise(2, 1, 30, 48),
        "map": noise(2, 1, 2, 3),
        "loc": loc.reshape(2, -1),
        "conf": conf.reshape(2, -1),
    }
    path = save_caffe(braze.folder, text)
    assert_near(braze.run(path, inputs, "--device", device, "--effort", 0)[0], expected)
    shapes = [f"--shape={name}={'x'.join(map(str, x.shape))}" for name, x in inputs.items()]
    assert_near(in_runtime(braze, path, inputs, *shapes)["y"], expected)


NET = (
    INPUT
    + layer("Convolution", CONVOLUTION, name="conv")
    + layer("ReLU", bottoms="y")
    + layer("TanH", bottoms="y", tops="z")
)


def net_result(x=X, w=W):
    return np.maximum(convolve(x, w, 2, (1, 0), 2) + per_channel(B), 0)


def test_blobs_keep_their_names_and_sizes_are_chosen_when_building(braze):
    path = save_caffe(
        braze.folder,
        layer("Input", "input_param { shape { dim: [1, 4, 1, 1] } }", "", "x") + NET[len(INPUT) :],
        {"conv": [W, B]},
    )
    options = ["--shape", "x=1x4x5x5:2x4x7x6:4x4x9x9", "--output", "y"]
    braze("build", path, "-o", braze.folder / "net.engine", "--device", "cpu", *options)
    for x in (X, noise(3, 4, 9, 5)):
        assert_near(braze.run(braze.folder / "net.engine", {"x": x})[0], net_result(x))
        assert_near(in_runtime(braze, path, {"x": x}, *options)["y"], net_result(x))


def test_input_that_is_changed_in_place(braze):
    path = save_caffe(braze.folder, INPUT + layer("AbsVal", tops="x") + layer("TanH"))
    assert_near(braze.run(path, {"x": X}, "--device", "cpu")[0], np.tanh(abs(X)))


SPELLINGS = {
    "mark and CRLF": "\ufeff" + NET.replace("\n", "\r\n"),
    "CR and a comment": ("# a comment\n" + NET).replace("\n", "\r"),
    "comments and quotes": '# a layer { "\n'
    + NET.replace('"', "'").replace("{", ": < # } '\n").replace("# } '", "# '").replace("}", ">,"),
    "escapes": NET.replace('"conv"', '"\\143" "o\\x6ev"'),
    "old form": 'input: "x" input_dim: 2 input_dim: 4 input_dim: 7 input_dim: 6 '
    f'layers {{ name: "conv" type: CONVOLUTION bottom: "x" top: "y" blobs_lr: 1 {CONVOLUTION} }}'
    'layers { type: RELU bottom: "y" top: "y" } layers { type: TANH bottom: "y" top: "z" }',
    "training": layer("Data", "include { phase: TRAIN }", "", "x label")
    + layer("Data", "include { phase: TEST }", "", "x label")
    + NET[len(INPUT) :]
    + layer("Accuracy", "", "z label", "accuracy")
    + layer("AbsVal", "exclude { phase: TEST }", "z", "z")
    + layer("AbsVal", 'include { stage: "other" }', "z", "z"),
}


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_read_the_same(braze, spelling, old):
    path = save_caffe(braze.folder, SPELLINGS[spelling], {"unused": [B], "conv": [W, B]}, old)
    (z,) = braze.run(path.rename(braze.folder / "net.txt"), {"x": X}, "--device", "cpu")
    assert_near(z, np.tanh(net_result()))


@pytest.mark.parametrize(
    ("right", "wrong", "place", "cause"),
    [
        ("stride: 2", "stride 2", "2 pad_h", "expected ':' or '{'"),
        ("stride: 2", "strid: 2", "strid:", "'strid' is not known"),
        ("stride: 2", "stride: two", "stride", "must be a 32-bit integer"),
        ("group: 2", "group: 2 group: 3", "group: 3", "more than once"),
        ("group: 2", "group: 0", "group", "must be positive"),
        ('top: "z"', 'top: "z" rleu_param {}', "rleu", "'rleu_param' is not known"),
        ('top: "z"', 'top: "z" include { phaze: TRAIN }', "phaze", "'phaze' is not known"),
        ('input: "x"', 'state { stag: "a" } input: "x"', "stag:", "'stag' is not known"),
        ("num_output: 6", "", "convolution_param", "'num_output' is missing"),
        ('"ReLU" bottom: "y"', '"ReLU" bottom: "w"', 'bottom: "w"', "no earlier layer writes its bottom 'w'"),
        ('top: "z"', 'top: "z', '"z', "does not end"),
        ('top: "z"', 'top: "x"', 'layer { name: "TanH"', "top 'x' is repeated"),
        ('top: "z"  }', 'top: "z"', 'layer { name: "TanH"', "not closed"),
        ('top: "z"', 'top: "z" } }', "}  }", "expected a field's name"),
        ('top: "z"', "a {" * 31 + "b {" + "c {" * 9999, "b {", "nested more than"),
    ],
    ids=lambda value: value[:20],
)
def test_mistake_gets_its_line_and_column(braze, right, wrong, place, cause):
    text = NET.replace(right, wrong)
    before = text[: text.index(place)].split("\n")
    error = braze.json("inspect", save_caffe(braze.folder, text, {"conv": [W, B]}), status=1)["error"]
    assert f"line {len(before)}, column {len(before[-1]) + 1}: " in error
    assert cause in error


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (layer("Pooling", "pooling_param { kernel_size: 2 dilation: 2 }"), "takes no 'dilation'"),
        (layer("Reshape", "reshape_param { shape { dim: 2 dims: 4 dim: -1 } }"), "'dims' is not known"),
        (layer("Input", "input_param { shap { dim: 3 } }", ""), "'shap' is not known"),
        (layer("Slice", "slice_param { slice_point: 5 }", tops="a b"), "reaches outside axis 1"),
        (layer("Crop", "crop_param { offset: 4 }", "x small"), "cannot reshape 2x4x3x2 to 2x4x4x3"),
        (layer("Crop", "", "small x"), "cannot reshape 2x4x4x3 to 2x4x7x6"),
        (layer("Crop", "crop_param { offset: -5 }", "x small"), "an offset is negative"),
        (layer("Interp", "interp_param { width: 5 }"), "'height' and 'width'"),
        (layer("Tile", "tile_param { tiles: 08 }"), "integer, not '08'"),
        (layer("Power", "power_param { scale: 010 }"), "decimal number, not '010'"),
    ],
    ids=lambda value: value[:20],
)
def test_what_caffe_refuses_is_refused(text, cause):
    with pytest.raises(package.Error, match=cause):
        package.build((INPUT + HELPERS + text).encode(), device="cpu")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("import torch\nlayers: [{}]", "read as a Caffe prototxt: line 1, column 8"),
        ('layers { layer { name: "a" type: "conv" } }', "oldest form"),
    ],
)
def test_text_that_only_resembles_a_net_is_named(text, cause):
    with pytest.raises(package.Error, match=cause):
        package.parse(text.encode())


@pytest.mark.parametrize("number", ["8", "010", "0x8", "0X1f"])
def test_integers_have_the_bases_of_protobuf(number):
    network = package.parse((f'input: "x" input_shape {{ dim: {number} }}' + layer("ReLU")).encode())
    assert network.inputs[0].shape == (text_format.Parse(f"i: {number}", onnx.AttributeProto()).i,)


def test_crops_and_slices_follow_sizes_that_vary():
    text = INPUT + HELPERS + layer("Crop", "crop_param { offset: [1, 2] }", "x small")
    text += layer("Slice", "slice_param { axis: 3 slice_point: 2 }", "y", "a b")
    engine = package.build(text.encode(), device="cpu", shapes={"x": [(1, 4, 6, 6), X.shape, (3, 4, 12, 12)]})
    for x in X, noise(3, 4, 11, 9):
        _, a, b = engine(x)
        assert_near(a, x[:, :, 1:-2, 2:4])
        assert_near(b, x[:, :, 1:-2, 4:-1])


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (caffemodel({"conv": [W[:, :1], B]}), "blob 0 has the shape 6x1x3x2 instead of 6x2x3x2"),
        (caffemodel({"conv": [W]}), "blob 1 is missing"),
        (caffemodel({"conv": [W, B, B]}), "3 blobs instead of 2"),
        (caffemodel({"other": [W, B]}), "no layer of this name"),
        (caffemodel({"conv": [W, B]})[:-9], "is truncated"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (None, "net.caffemodel' are missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_weights_are_refused(braze, weights, cause):
    if weights:
        (braze.folder / "net.caffemodel").write_bytes(weights)
    error = braze.json("run", save_caffe(braze.folder, NET), "--device", "cpu", status=1)["error"]
    assert "layer 'conv'" in error
    assert cause in error


def test_weights_are_read_anew_and_may_be_named(braze):
    for w in (W, -W):
        path = save_caffe(braze.folder, NET, {"conv": [w, B]})
        assert_near(braze.run(path, {"x": X}, "--device", "cpu")[0], np.tanh(net_result(w=w)))
    (braze.folder / "other").write_bytes(caffemodel({"conv": [2 * W, B]}))
    (z,) = braze.run(path, {"x": X}, "--device", "cpu", "--weights", braze.folder / "other")
    assert_near(z, np.tanh(net_result(w=2 * W)))


def test_from_python(tmp_path):
    (tmp_path / "weights").write_bytes(weights := caffemodel({"conv": [W, B]}))
    for given in (weights, tmp_path / "weights"):
        engine = package.build(package.parse(NET.encode(), given), device="cpu")
        assert_near(engine.run({"x": X})[0], np.tanh(net_result()))


def test_weights_are_not_taken_for_the_model(braze):
    path = save_caffe(braze.folder, NET, {"conv": [W, B]}).with_suffix(".caffemodel")
    assert "holds only weights" in braze.json("inspect", path, status=1)["error"]


@pytest.mark.parametrize("command", ["build", "convert"])
def test_nothing_is_saved_over_the_weights(braze, command):
    path = save_caffe(braze.folder, NET, {"conv": [W, B]})
    assert "its own model" in braze(command, path, "-o", path.with_suffix(".caffemodel"), status=1).stderr
    assert_near(braze.run(path, {"x": X}, "--device", "cpu")[0], np.tanh(net_result()))


def test_shared_parameters(braze):
    text = INPUT + "".join(layer("Bias", 'param { name: "b" }', b, t, t) for b, t in ("xy", "yz"))
    (z,) = braze.run(save_caffe(braze.folder, text, {"y": [C4]}), {"x": X}, "--device", "cpu")
    assert_near(z, X + 2 * per_channel(C4))


def test_random_weights_follow_the_input_and_repeat(braze):
    path = save_caffe(braze.folder, NET + layer("InnerProduct", "inner_product_param { num_output: 5 }", "z", "scores"))
    x, options = noise(3, 4, 9, 9), ["--random-weights", "--shape", "x=3x4x9x9"]
    (scores,) = braze.run(path, {"x": x}, "--device", "cpu", *options)
    assert 0.1 < scores.std() < 10
    assert_near(scores, in_runtime(braze, path, {"x": x}, *options)["scores"])


def test_unknown_layer_keeps_its_parameters_and_is_reported(braze):
    settings = 'odd_param { size: [1, 2] gain: 0.5 on: true mode: FAST inner { text: "a" } }'
    path = save_caffe(braze.folder, INPUT + layer("Odd", settings), {"Odd": [B]})
    assert "caffe.Odd (1 layer, 'Odd')" in braze.json("run", path, "--device", "cpu", status=1)["error"]
    braze("convert", path, "-o", braze.folder / "odd.onnx")
    (node,) = onnx.load(braze.folder / "odd.onnx").graph.node
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    assert attributes == {"size": [1, 2], "gain": 0.5, "on": 1, "mode": b"FAST", "inner.text": b"a"}
    assert (node.domain, node.op_type, len(node.input)) == ("caffe", "Odd", 2)


def test_unknown_layer_resolves_to_a_plugin(braze):
    text = INPUT + layer("GroupNormalizationPlugin", "group_param { num_groups: 4 eps: 0.5 }", name="norm")
    (y,) = braze.run(save_caffe(braze.folder, text, {"norm": [C4, -C4]}), {"x": X}, "--device", "cpu")
    assert_near(y, (centred((2, 3)) / np.sqrt(X.var((2, 3), keepdims=True) + 0.5) - 1) * per_channel(C4))


def test_embedding_and_regions(braze):
    text = INPUT + 'input: "rois" input_shape { dim: [1, 5] }'
    text += layer("ROIPooling", "roi_pooling_param { pooled_h: 2 pooled_w: 1 spatial_scale: 0.5 }", "x rois")
    text += layer("Embed", "embed_param { input_dim: 11 num_output: 6 }", "rois", "z")
    rois, table = np.float32([[1, 2, 4, 8, 10]]), noise(11, 6)
    y, z = braze.run(save_caffe(braze.folder, text, {"Embed": [table, B]}), {"x": X, "rois": rois}, "--device", "cpu")
    assert_near(y, X[1:, :, 2:6, 1:5].reshape(1, 4, 2, 1, 8).max(-1))
    assert_near(z, table[rois.astype(int)] + B)


def test_long_chain(braze):
    path = save_caffe(braze.folder, INPUT + layer("AbsVal") + layer("ReLU", bottoms="y") * 20000)
    assert len(braze.json("inspect", path, timeout=20)["layers"]) == 20001
