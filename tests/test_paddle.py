"""Paddle models of both generations. bench/paddle_peer.py checks many more operators against Paddle itself."""

import numpy as np
import onnx
import pytest
from foreign import Pir, pdiparams, pdmodel
from models import noise
from test_caffe import assert_near, convolve, detections, in_runtime, per_channel, softmax, spread

X, W = noise(2, 4, 7, 6), noise(6, 4, 3, 2)
MEAN, SCALE, BIAS = noise(3, 6)
VARIANCE = noise(6) ** 2
# In the order of their names, w10 comes before w2.
PARAMETERS = {"w2": W, "w10": MEAN, "w3": VARIANCE, "w1": SCALE, "w4": BIAS}
CONVOLVED = convolve(np.pad(X, [(0, 0), (0, 0), (1, 0), (2, 1)]), W)
NORMED = (CONVOLVED - per_channel(MEAN)) / np.sqrt(per_channel(VARIANCE) + 0.5) * per_channel(SCALE) + per_channel(BIAS)
WINDOW = {"strides": [1, 1], "paddings": [1, 0, 2, 1], "dilations": [1, 1], "groups": 1}


def save(folder, blocks, inputs, parameters, others, outputs):
    (folder / "net.pdmodel").write_bytes(pdmodel(blocks, inputs, parameters, others, outputs))
    (folder / "net.pdiparams").write_bytes(pdiparams(parameters))
    return folder / "net.pdmodel"


def save_block(folder):
    operands = {"X": "c", "Mean": "w10", "Variance": "w3", "Scale": "w1", "Bias": "w4"}
    ops = [
        ("conv2d", {"Input": "x", "Filter": "w2"}, {"Output": "c"}, WINDOW),
        ("batch_norm", operands, {"MeanOut": "w10", "Y": "y"}, {"epsilon": 0.5}),
        ("relu", {"X": "y"}, {"Out": "y"}, {}),
    ]
    return save(folder, [ops], {"x": X}, PARAMETERS, {"c": NORMED, "y": NORMED}, ["y"])


def assert_results(braze, path, inputs, expected, *options):
    results = braze.run(path, inputs, "--effort", 0, *(options or ("--device", "cpu")))
    converted = in_runtime(braze, path, inputs)
    assert list(converted) == list(expected)
    for got, (name, wanted) in zip(results, expected.items(), strict=True):
        assert_near(got, wanted, name)
        assert_near(converted[name], wanted, name)


def test_program(braze, device):
    assert_results(braze, save_block(braze.folder), {"x": X}, {"y": np.maximum(NORMED, 0)}, "--device", device)


def adaptive(x, axis, count):
    size = x.shape[axis]
    windows = [range(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
    return np.stack([x.take(window, axis).mean(axis) for window in windows], axis)


V, FLAT = noise(4), X.reshape(2, -1)
OPERATORS = [
    ("elementwise_add", {"Y": "v"}, {"axis": 1}, X + per_channel(V)),
    ("scale", {}, {"scale": 2.0, "bias": 1.0, "bias_after_scale": False}, 2 * (X + 1)),
    ("dropout", {}, {"dropout_prob": 0.25, "dropout_implementation": "downgrade_in_infer"}, X * 0.75),
    ("dropout", {}, {"dropout_prob": 0.25, "dropout_implementation": "upscale_in_train"}, X),
    ("hard_swish", {}, {"threshold": 5.0, "scale": 4.0, "offset": 2.0}, X * (X + 2).clip(0, 5) / 4),
    ("hard_sigmoid", {}, {"slope": 0.5, "offset": 0.25}, (X / 2 + 0.25).clip(0, 1)),
    ("softmax", {}, {"axis": 1}, softmax(X, 1)),
    ("matmul", {"Y": "x"}, {"transpose_Y": True, "alpha": 0.5}, X @ X.swapaxes(2, 3) / 2),
    ("mul", {"Y": "m"}, {"x_num_col_dims": 2}, X.reshape(2, 4, 42) @ noise(42, 3)),
    ("reduce_mean", {}, {"dim": [0], "reduce_all": True}, X.mean().reshape(1)),
    ("sum", {"X": "x x"}, {}, 2 * X),
    ("pool2d", {}, {"pooling_type": "avg", "ksize": [3, 4], "adaptive": True}, adaptive(adaptive(X, 2, 3), 3, 4)),
    (
        "pool2d",
        {},
        {"pooling_type": "max", "ksize": [1, 1], "global_pooling": True, "data_format": "NHWC"},
        X.max((1, 2), keepdims=True),
    ),
    ("nearest_interp", {}, {"scale": 2.0, "align_corners": False}, X.repeat(2, 2).repeat(2, 3)),
    ("bilinear_interp_v2", {"OutSize": "two"}, {"out_h": 9, "out_w": 9, "align_corners": True}, X[:, :, ::6, ::5]),
    ("lerp", {"Y": "half", "Weight": "x"}, {}, X + (0.5 - X) * X),
    ("reshape2", {}, {"shape": [0, -1]}, FLAT),
    ("flatten_contiguous_range", {}, {"start_axis": 1, "stop_axis": -2}, X.reshape(2, 28, 6)),
    ("unsqueeze2", {}, {"axes": [1, 0]}, X[None, :, None]),
    ("transpose2", {}, {"axis": [0, 2, -1, 1]}, X.transpose(0, 2, 3, 1)),
    ("expand", {}, {"expand_times": [1, 2, 1, 1]}, np.tile(X, (2, 1, 1))),
    (
        "slice",
        {"Input": "x"},
        {"axes": [1, 2], "starts": [-1, 2], "ends": [99, 5], "decrease_axis": [1]},
        X[:, -1, 2:5],
    ),
    ("strided_slice", {"Input": "x"}, {"axes": [3], "starts": [4], "ends": [-1], "strides": [-2]}, X[..., 4::-2]),
    (
        "pad2d",
        {},
        {"paddings": [1, 0, 2, 3], "mode": "edge", "pad_value": 0.0},
        np.pad(X, [(0, 0), (0, 0), (1, 0), (2, 3)], "edge"),
    ),
]


def stretched(x, axis, count):
    """Linear interpolation between the centres of pixels."""
    size = x.shape[axis]
    return np.apply_along_axis(
        lambda v: np.interp((np.arange(count) + 0.5) * size / count - 0.5, range(size), v), axis, x
    )


HALVES, LINEAR = np.float32([-2.5, -1.5, -0.5, 0.5, 1, 2.5]), {"align_corners": False, "align_mode": 0}
TENTH, AXES = np.float32(0.1), (0, 2, 3)
SPREAD = spread(X, noise(4, 1, 3, 3), 2, 0)
OPERATORS += [
    ("bilinear_interp", {}, LINEAR | {"scale": 1.5}, stretched(stretched(X, 2, 10), 3, 9)),
    ("bilinear_interp_v2", {}, LINEAR | {"out_h": 1, "out_w": 4}, stretched(X[:, :, :1], 3, 4)),
    (
        "conv2d_transpose",
        {"Input": "x", "Filter": "k"},
        {"strides": [2, 2], "groups": 4, "padding_algorithm": "SAME"},
        SPREAD[:, :, 1:-1, :-1],
    ),
    (
        "batch_norm",
        {"Mean": "v", "Variance": "v", "Bias": "v"},
        {"epsilon": 0.5, "trainable_statistics": True},
        (X - X.mean(AXES, keepdims=True)) / np.sqrt(X.var(AXES, keepdims=True) + 0.5) + per_channel(V),
    ),
    ("prelu", {"Alpha": "slopes"}, {"mode": "element", "data_format": "NHWC"}, np.where(X > 0, X, X * X[:1])),
    ("prelu", {"Alpha": "halves"}, {"mode": "channel", "data_format": "NHWC"}, np.where(X > 0, X, X * HALVES)),
    ("elementwise_mod", {"X": "halves", "Y": "tenth"}, {}, HALVES % TENTH),
    ("elementwise_floordiv", {"X": "halves", "Y": "tenth"}, {}, HALVES // TENTH),
    ("arg_max", {}, {"flatten": True, "keepdims": True}, X.argmax(keepdims=True)),
    ("round", {"X": "edges"}, {}, np.float32([0, 1, -3, -np.inf])),
    ("elementwise_floordiv", {"X": "halves", "Y": "endless"}, {}, HALVES // np.inf),
    ("masked_select", {"X": "halves", "Mask": "mask"}, {}, np.tile(HALVES, 2)),
    ("strided_slice", {"Input": "x"}, {"axes": [3], "starts": [-7], "ends": [-9], "strides": [-1]}, X[..., -7:-9:-1]),
    ("linspace", {"Start": "far", "Stop": "half", "Num": "three"}, {}, np.linspace(2**30, 0.5, 3)),
    ("isfinite_v2", {"X": "ids"}, {}, np.ones((2, 1), bool)),
    ("isinf_v2", {"X": "ids"}, {}, np.zeros((2, 1), bool)),
    ("reduce_all", {}, {"dim": [1]}, X.all(1)),
    ("one_hot", {"X": "ids"}, {"depth": 3}, np.eye(3)[[2, 0]]),
    ("quantize_linear", {"X": "halves", "Scale": "most"}, {"quant_axis": -1}, HALVES.round()),
    (
        "quantize_linear",
        {"X": "halves", "Scale": "most"},
        {"quant_axis": -1, "round_type": 1},
        np.float32([-3, -2, -1, 1, 1, 3]),
    ),
]


def test_operators(braze):
    ops = [
        (kind, {"X": "x"} | reads, dict.fromkeys(("Out", "Output", "Y"), f"y{i}"), given)
        for i, (kind, reads, given, _) in enumerate(OPERATORS)
    ]
    expected = {f"y{i}": y.astype(np.float32) if y.dtype.kind == "f" else y for i, (*_, y) in enumerate(OPERATORS)}
    parameters = {"v": V, "m": noise(42, 3), "two": np.int32([2, 2]), "half": np.float32([0.5])}
    parameters |= {"k": noise(4, 1, 3, 3), "slopes": X[:1], "halves": HALVES, "tenth": TENTH[None]}
    parameters |= {"ids": np.int64([[2], [0]]), "most": np.float32([127])}
    parameters |= {"edges": np.float32([0.49999997, 0.5, -2.5, -np.inf]), "endless": np.float32([np.inf])}
    parameters |= {"mask": np.bool_([[1], [0], [1]]), "far": np.float32([2**30]), "three": np.int32([3])}
    assert_results(braze, save(braze.folder, [ops], {"x": X}, parameters, expected, expected), {"x": X}, expected)


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        (("repeat_interleave", {"RepeatsTensor": "v"}, {"Out": "y"}, {"dim": 1, "Repeats": 0}), "one number"),
        (("pool2d", {}, {"Out": "y"}, {"pooling_type": "mean", "ksize": [1, 1]}), "must be one of max avg"),
        (("pool2d", {}, {"Out": "y"}, {"pooling_type": "max", "data_format": "NHWC"}), "'paddings' has 0 values"),
        (("pad2d", {}, {"Out": "y"}, {"paddings": [1] * 4, "mode": "wrap"}), "'mode' must be one of"),
        (("quantize_linear", {"Scale": "v"}, {"Y": "y"}, {"quant_axis": 1, "qmax": 448}), "'qmax'"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(braze, op, cause):
    path = save(braze.folder, [[(op[0], op[1] | {"X": "x"}, *op[2:])]], {"x": X}, {"v": V}, {"y": X}, ["y"])
    assert cause in braze.json("inspect", path, status=1)["error"]


def test_suppression(braze, device):
    low = noise(2, 30, 2) / 4
    inputs = {"boxes": np.concatenate([low, low + 0.2 + abs(low[::-1])], -1), "scores": noise(2, 4, 30)}
    found = [detections(boxes, scores.T, 0.5) for boxes, scores in zip(*inputs.values(), strict=True)]
    expected = {"rows": np.concatenate(found, dtype=np.float32), "counts": np.int32([*map(len, found)])}
    settings = {"score_threshold": 0.5, "nms_top_k": 8, "keep_top_k": 9, "nms_threshold": 0.3, "background_label": 0}
    op = ("multiclass_nms3", {"BBoxes": "boxes", "Scores": "scores"}, {"Out": "rows", "NmsRoisNum": "counts"}, settings)
    assert_results(
        braze, save(braze.folder, [[op]], inputs, {}, expected, expected), inputs, expected, "--device", device
    )


@pytest.mark.parametrize("count", [0, 3])
def test_loop_and_branch(braze, count):
    def scale(source, target, factor, bias=0.0):
        return ("scale", {"X": source}, {"Out": target}, {"scale": factor, "bias": bias})

    test = ("less_than", {"X": "i", "Y": "n"}, {"Out": "more"}, {})
    main = [
        ("fill_constant", {}, {"Out": "i"}, {"shape": [1], "value": 0.0}),
        scale("x", "y", 1.0),
        test,
        ("conditional_block", {"Cond": "more"}, {"Out": "negated"}, {"sub_block": 1}),
        ("select_input", {"X": "x negated", "Mask": "more"}, {"Out": "z"}, {}),
        ("while", {"Condition": "more"}, {"Out": "y i more"}, {"sub_block": 2}),
    ]
    blocks = [main, [scale("x", "negated", -1.0)], [scale("y", "y", 2.0), scale("i", "i", 1.0, 1.0), test]]
    inputs = {"x": X, "n": np.int64([count])}
    others = {"i": np.int64([0]), "more": np.bool_([0]), "y": X, "z": X, "negated": X}
    path = save(braze.folder, blocks, inputs, {}, others, ["y", "z"])
    assert_results(braze, path, inputs, {"y": X * 2**count, "z": -X if count else X})


def test_pir(braze, device):
    p = Pir()
    w, mean, variance, scale, bias = (p.parameter(*pair) for pair in PARAMETERS.items())
    y = p.op("1.conv2d", [p.op("1.data", [], X, name="image"), w], NORMED, **WINDOW)
    y = p.op("1.batch_norm_", [y, mean, variance, scale, bias], NORMED, epsilon=0.5)
    p.op("1.relu_", [y], NORMED)
    both = np.concatenate([np.maximum(NORMED, 0)] * 2, 1)
    axis = p.op("1.full", [], np.int32([1]), shape=[1], value=1.0)
    y = p.op("1.concat", [p.op("0.combine", [y, y], NORMED), axis], both)
    y = p.op("1.nearest_interp", [y, 0, 0, 0], both, scale=[1.0, 2.0], align_corners=False)
    expected = both.repeat(2, 3).reshape(2, -1).astype(np.float32)
    p.op("1.fetch", [p.op("1.reshape", [y, p.ints(0, -1)], expected)], expected, name="result", col=0)
    assert_results(braze, p.save(braze.folder), {"image": X}, {"result": expected}, "--device", device)


def test_masks_grids_and_unshuffling(braze):
    p, x, theta = Pir(), noise(2, 3, 4, 6), noise(2, 2, 3)
    image, fill = p.op("1.data", [], x, name="x"), p.op("1.full", [], np.float32([0]), shape=[1], value=9.0)
    mask = p.op("1.less_than", [image, p.op("1.relu", [image], x)], x < 0)
    places = np.stack(np.broadcast_arrays(np.linspace(-1, 1, 5), np.linspace(-1, 1, 4)[:, None], 1), -1)
    blocks = np.stack([x[:, :, i::2, k::2] for i in (0, 1) for k in (0, 1)], 2)
    expected = {}
    for kind, operands, attributes, result in [
        ("masked_fill", [image, mask, fill], {}, np.where(x < 0, 9, x)),
        ("pixel_unshuffle", [image], {"downscale_factor": 2}, blocks.reshape(2, 12, 2, 3)),
        ("affine_grid", [p.parameter("theta", theta), p.ints(2, 1, 4, 5)], {}, places @ theta[:, None].swapaxes(2, 3)),
    ]:
        expected[kind] = result = result.astype(np.float32)
        p.op("1.fetch", [p.op(f"1.{kind}", operands, result, **attributes)], result, name=kind, col=len(expected) - 1)
    assert_results(braze, p.save(braze.folder), {"x": x}, expected)


def save_chain(folder, x, *steps):
    """A .json from `x` to `y`. A step is an operator, its result as declared, lists of integers, and attributes."""
    p = Pir()
    y = p.op("1.data", [], x, name="x")
    for kind, result, lists, attributes in steps:
        y = p.op(f"1.{kind}", [y, *(p.ints(*values) for values in lists)], result, **attributes)
    p.op("1.fetch", [y], result, name="y", col=0)
    return p.save(folder)


@pytest.mark.parametrize("kind", ["log1p", "expm1"])
def test_tiny_values_survive(braze, device, kind):
    sizes = np.float32([0, 1e-30, 1e-10, 1e-7, 1e-5, 1e-3, 0.3, 0.5, 1, 2, 20, 88.5, 100, 3e38, np.inf, np.nan])
    x = np.concatenate([sizes, -sizes])
    with np.errstate(all="ignore"):
        expected = getattr(np, kind)(x.astype(np.float64)).astype(np.float32)
    path = save_chain(braze.folder, x, (kind, expected, [], {}))
    for got in *braze.run(path, {"x": x}, "--device", device), in_runtime(braze, path, {"x": x})["y"]:
        np.testing.assert_allclose(got, expected, rtol=2e-6, strict=True)


def round_away(x):
    return np.trunc(x + np.copysign(0.5, x, dtype=np.float64))


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_nearest_samples_between_pixels(braze, padding, aligned):
    x, grid = noise(1, 1, 2 + aligned, 4 + aligned), np.float32(np.mgrid[-3:3:0.25, -3:3:0.125].T[None])
    span = np.array([4, 2])
    at = (grid + 1) / 2 * span
    at = (span - abs(at % (2 * span) - span) if padding == "reflection" else at) - (not aligned) / 2
    framed = np.pad(x[0, 0], 9, "constant" if padding == "zeros" else "edge")
    settings = {"mode": "nearest", "padding_mode": padding, "align_corners": aligned}

    def sampled(rounding):
        column, row = np.moveaxis(rounding(at).astype(int) + 9, -1, 0)
        return {"y": framed[row, column][None]}

    op, inputs = ("grid_sampler", {"X": "x", "Grid": "grid"}, {"Output": "y"}, settings), {"x": x, "grid": grid}
    expected = sampled(round_away)
    assert_results(braze, save(braze.folder, [[op]], inputs, {}, expected, expected), inputs, expected)
    p, expected = Pir(), sampled(np.rint)
    y = p.op(
        "1.grid_sample", [p.op("1.data", [], a, name=name) for name, a in inputs.items()], expected["y"], **settings
    )
    p.op("1.fetch", [y], expected["y"], name="y", col=0)
    assert_results(braze, p.save(braze.folder), inputs, expected)


def test_rounding_leaves_integers(braze):
    x = np.int64([15, -26])
    assert_results(braze, save_chain(braze.folder, x, ("round", x, [], {"decimals": -1})), {"x": x}, {"y": x})


@pytest.mark.parametrize("kind", ["any", "all"])
@pytest.mark.parametrize("columns", [0, 2])
def test_truths_that_are_declared_as_numbers(braze, kind, columns):
    x, declared = np.float32([[0, 0.5], [0, 0], [-1, 2]])[:, :columns], noise(3)
    path = save_chain(braze.folder, x, (kind, declared, [], {"axis": [1]}), ("unsqueeze", declared[:, None], [[1]], {}))
    for got in *braze.run(path, {"x": x}, "--device", "cpu"), in_runtime(braze, path, {"x": x})["y"]:
        np.testing.assert_array_equal(got, getattr(x, kind)(1, keepdims=True), strict=True)
    path = save_chain(braze.folder, x, (kind, declared, [], {"axis": [1]}), ("scale", declared, [], {"scale": 0.5}))
    assert_results(braze, path, {"x": x}, {"y": getattr(x, kind)(1) * 0.5})


@pytest.mark.parametrize(
    ("axes", "batch", "other", "cause"),
    [([], 2, 1, "would drop an axis of size 1"), ([0, 1], 1, 2, "must have size 1")],
)
def test_squeeze_refuses_sizes_that_change_the_declared_rank(braze, axes, batch, other, cause):
    x = noise(batch, 1, 3)
    path = save_chain(braze.folder, x, ("squeeze", x.squeeze(), [axes], {}))
    assert_results(braze, path, {"x": x}, {"y": x.squeeze()})
    options = braze.input_options({"x": noise(other, 1, 3)})
    assert cause in braze.json("run", path, *options, "--device", "cpu", status=1)["error"]


def test_proposals_are_counted_in_integers(braze):
    inputs = {"Scores": np.float32([[[[0.9, 0.8]]]]), "BboxDeltas": np.zeros((1, 4, 1, 2), np.float32)}
    anchors = np.float32([[[[0, 0, 9, 9]], [[20, 20, 29, 29]]]])
    parameters = {"ImShape": np.float32([[50, 50]]), "Anchors": anchors, "Variances": np.ones_like(anchors)}
    settings = {"pre_nms_topN": 5, "post_nms_topN": 5, "nms_thresh": 0.5, "min_size": 1.0}
    op = (
        "generate_proposals_v2",
        {name: name for name in inputs | parameters},
        {"RpnRois": "boxes", "RpnRoisNum": "n"},
        settings,
    )
    path = save(braze.folder, [[op]], inputs, parameters, {"boxes": anchors[0, :, 0], "n": np.float32([0])}, ["n"])
    np.testing.assert_array_equal(braze.run(path, inputs, "--device", "cpu")[0], np.int32([2]), strict=True)


def test_damaged_json_gets_its_line_and_column(braze):
    (braze.folder / "net.json").write_text('{"base_code": {},\n "program": ]}')
    assert "line 2, column 13" in braze.json("inspect", braze.folder / "net.json", status=1)["error"]


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (pdiparams(PARAMETERS | {"w2": W[:5]}), "'w2' has the shape 5x4x3x2 instead of 6x4x3x2"),
        (pdiparams(PARAMETERS)[:-1], "end inside 'w4'"),
        (pdiparams(PARAMETERS | {"w5": W}), "left after the last parameter"),
        (b"PK\3\4", "zip archive"),
        (pdiparams({"w1": SCALE}) + bytes(999), "'w10' are damaged"),
    ],
    ids=["shape", "short", "long", "other", "zeros"],
)
def test_wrong_weights_are_refused(braze, weights, cause):
    (braze.folder / "other").write_bytes(weights)
    assert (
        cause in braze.json("inspect", save_block(braze.folder), "--weights", braze.folder / "other", status=1)["error"]
    )


def test_a_cut_program_is_called_truncated(braze):
    path = save_block(braze.folder)
    path.write_bytes(path.read_bytes()[:300])
    assert "is truncated" in braze.json("inspect", path, status=1)["error"]


def test_weights_that_link_elsewhere_must_be_named(braze):
    (braze.folder / "model").mkdir()
    path = save_block(braze.folder).rename(braze.folder / "model/net.pdmodel")
    link = path.with_suffix(".pdiparams")
    link.symlink_to("../net.pdiparams")
    assert "outside the model's folder" in braze.json("inspect", path, status=1)["error"]
    assert_near(braze.run(path, {"x": X}, "--weights", link, "--device", "cpu")[0], np.maximum(NORMED, 0))


def test_a_file_for_each_parameter(braze):
    path = save_block(braze.folder).rename(braze.folder / "__model__")
    for name, array in PARAMETERS.items():
        (braze.folder / name).write_bytes(pdiparams({name: array}))
    assert_near(braze.run(path, {"x": X}, "--device", "cpu")[0], np.maximum(NORMED, 0))


def test_random_weights(braze):
    path = save_block(braze.folder)
    path.with_suffix(".pdiparams").unlink()
    (y,) = braze.run(path, {"x": X}, "--device", "cpu", "--random-weights")
    assert 0.1 < y.std() < 10
    assert_near(y, in_runtime(braze, path, {"x": X}, "--random-weights")["y"])


def test_unknown_operator_keeps_its_attributes_and_is_reported(braze):
    op = ("odd", {"X": "x"}, {"Out": "y"}, {"size": [1, 2], "gain": 0.5, "mode": "fast", "op_role": 0})
    path = save(braze.folder, [[op]], {"x": X}, {}, {"y": X}, ["y"])
    assert "paddle.odd (1 layer, 'y')" in braze.json("run", path, "--device", "cpu", status=1)["error"]
    braze("convert", path, "-o", braze.folder / "odd.onnx")
    (node,) = onnx.load(braze.folder / "odd.onnx").graph.node
    assert {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute} == {
        "size": [1, 2],
        "gain": 0.5,
        "mode": b"fast",
    }
