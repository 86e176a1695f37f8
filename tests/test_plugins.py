"""Plugin libraries through the command line, and the standard plugins against NumPy and ONNX's reference."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import BUILD, ROOT, gpu_absence
from library import BrazeError, Engine, assert_close
from onnx import ValueInfoProto, helper
from onnx.reference import ReferenceEvaluator

EXAMPLE = ROOT / "examples/plugin"


def model_of(operator, inputs, outputs=1, domain="TRT", varying=0, **attributes):
    """One node. Of each input's axes, the first `varying` are left undeclared."""
    ports = [
        helper.make_tensor_value_info(
            f"x{i}", helper.np_dtype_to_tensor_dtype(x.dtype), [None] * varying + list(x.shape[varying:])
        )
        for i, x in enumerate(inputs)
    ]
    names = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(operator, [port.name for port in ports], names, "node", domain=domain, **attributes)
    graph = helper.make_graph([node], "graph", ports, [ValueInfoProto(name=name) for name in names])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def expect(device, model, inputs, expected):
    with Engine(model, device) as engine:
        for got, wanted in zip(engine.run(inputs), expected, strict=True):
            assert_close(got, wanted, 1e-4, 1e-5)


def reference(operator, inputs, **attributes):
    model = model_of(operator, inputs, domain="", **attributes)
    return ReferenceEvaluator(model).run(None, {f"x{i}": x for i, x in enumerate(inputs)})


def uniform(seed, *shape):
    return np.random.default_rng(seed).random(shape, np.float32)


def compile_example(folder, *command):
    if not shutil.which(command[0]):
        pytest.skip(f"there is no {command[0]}")
    subprocess.run(
        [*command, "-shared", f"-I{ROOT}/include", EXAMPLE / "gate.c", "-lm", "-o", folder / "gate.so"], check=True
    )
    return folder / "gate.so"


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return compile_example(tmp_path_factory.mktemp("gate"), "cc", "-fPIC", "-Wall", "-Wextra", "-Werror")


def check_gate(braze, library, device):
    x = 4 * uniform(1, 3, 5, 200) - 2
    options = ["--plugin", library, "--device", device]
    engine = braze.build(model_of("Gate", [x], varying=3, beta=1.5), *options)
    for part in (x, x[:2, :1, :6]):
        a, b = np.split(part, 2, -1)
        assert_close(braze.run(engine, {"x0": part}, *options)[0], a / (1 + np.exp(-1.5 * a)) * b, 1e-5, 1e-6)
    braze("run", engine, *braze.input_options({"x0": x[..., :3]}), *options, status=1)
    assert "layer 'node': plugin 'Gate' version 1: the last axis must have an even size" in braze.log
    braze("run", engine, status=1)
    assert "plugin 'Gate' version 1 is not loaded" in braze.log


def test_the_example_on_the_cpu(braze, gate):
    check_gate(braze, gate, "cpu")


def test_the_example_on_a_gpu(braze, tmp_path):
    nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    flags = ["-arch=sm_80", "-Xcompiler=-fPIC", "-DWITH_CUDA", EXAMPLE / "gate_kernel.cu"]
    library = compile_example(tmp_path, nvcc, *flags)
    assert braze.json("plugins", library)["plugins"][0]["cuda"]
    if reason := gpu_absence():
        pytest.skip(f"{reason}, so the kernel was only compiled")
    check_gate(braze, library, "cuda")


def test_a_missing_plugin_is_named_with_its_version(braze, gate):
    model = braze.save(model_of("Gate", [uniform(0, 2)], plugin_version="2"))
    braze("run", model, "--plugin", gate, "--device", "cpu", status=1)
    assert "no plugin 'Gate' version 2 is loaded" in braze.log


def test_plugins_are_listed(braze, gate):
    first, *standard = braze.json("plugins", gate.name, gate, cwd=gate.parent)["plugins"]
    fields = [{"name": "beta", "type": "float32", "size": 1}]
    assert first == {"name": "Gate", "version": "1", "namespace": "", "cpu": True, "cuda": False, "fields": fields}
    assert standard == braze.json("plugins")["plugins"]
    assert "EfficientNMS_TRT" in [plugin["name"] for plugin in standard]
    assert "not a braze plugin library" in braze.json("plugins", "libm.so.6", status=1)["error"]
    assert "absent.so" in braze.json("plugins", "absent.so", status=1)["error"]


@pytest.mark.parametrize("braze_first", [False, True])
def test_a_plain_dlopen_registers_a_library(gate, braze_first):
    find = f"find = ctypes.CDLL('{BUILD}/libbraze.so').bz_plugin_find"
    before = f"{find}; assert not find(b'Gate', None, None)" if braze_first else "pass"
    script = f"import ctypes; {before}; ctypes.CDLL('{gate}'); {find}; assert find(b'Gate', None, None)"
    subprocess.run([sys.executable, "-c", script], check=True)


def overlap(a, b, extra=0):
    (a_low, a_high), (b_low, b_high) = (np.sort(box.reshape(2, 2), 0) for box in (a, b))
    common = np.prod(np.maximum(np.minimum(a_high, b_high) - np.maximum(a_low, b_low) + extra, 0))
    return common / (np.prod(a_high - a_low + extra) + np.prod(b_high - b_low + extra) - common)


def greedy(candidates, suppresses):
    """A candidate is (score, class, box)."""
    kept = []
    for candidate in sorted(candidates, key=lambda c: -c[0]):
        if not any(suppresses(earlier, candidate) for earlier in kept):
            kept.append(candidate)
    return kept


def detections(images, most, none):
    counts = np.array([[min(len(kept), most)] for kept in images], np.int32)
    rows = [(kept + [(0, none, np.zeros(4))] * most)[:most] for kept in images]
    scores, classes, boxes = (np.array([[row[i] for row in image] for image in rows], np.float32) for i in range(3))
    return [counts, boxes, scores, classes]


@pytest.mark.parametrize("case", ["corners", "agnostic", "anchors", "for each class"])
def test_efficient_nms(device, case):
    centred, agnostic, most = case == "anchors", case == "agnostic", 100 if case == "corners" else 9
    boxes, scores = uniform(2, 2, 30, 3 if case == "for each class" else 1, 4), uniform(3, 2, 30, 3)
    scores[1, 0, 0] = 0.5  # the threshold itself passes
    inputs = [boxes if case == "for each class" else boxes[:, :, 0], scores]
    if centred:
        anchors = uniform(4, 1, 30, 4)
        inputs = [inputs[0], 2 * scores - 1, anchors]
        scores, anchors = 1 / (1 + np.exp(-inputs[1])), anchors[:, :, None]
        centre, size = boxes[..., :2] * anchors[..., 2:] + anchors[..., :2], anchors[..., 2:] * np.exp(boxes[..., 2:])
        boxes = np.concatenate([centre - size / 2, centre + size / 2], -1)
    images = [
        greedy(
            [(s[n, c], c, b[n, c % b.shape[1]]) for n, c in zip(*np.nonzero(s >= 0.5), strict=True) if c != 1],
            lambda a, b: (agnostic or a[1] == b[1]) and overlap(a[2], b[2]) >= 0.2,
        )
        for b, s in zip(boxes, scores, strict=True)
    ]
    expected = detections(images, most, 0)
    fields = {"score_threshold": 0.5, "iou_threshold": 0.2, "max_output_boxes": most, "background_class": 1}
    fields |= {"score_activation": centred, "box_coding": centred, "class_agnostic": agnostic}
    model = model_of("EfficientNMS_TRT", inputs, 4, varying=2 * (case == "corners"), **fields)
    expect(device, model, inputs, [*expected[:3], expected[3].astype(np.int32)])


@pytest.mark.parametrize("dynamic", [False, True])
def test_batched_nms(device, dynamic):
    """The dynamic form is given pixels, and a box for each class."""
    boxes, scores = uniform(5, 2, 20, 3 if dynamic else 1, 4) * (9 if dynamic else 1.2), uniform(6, 2, 20, 3)
    images, most = [], 7 if dynamic else 30
    for b, s in zip(boxes, scores, strict=True):
        classes = [
            [(s[n, c], c, b[n, c % b.shape[1]]) for n in np.argsort(-s[:, c])[:8] if s[n, c] > 0.6] for c in (1, 2)
        ]
        kept = [one for c in classes for one in greedy(c, lambda a, b: overlap(a[2], b[2], dynamic) > 0.3)]
        images.append(sorted(kept, key=lambda c: -c[0]))
    expected = detections(images, most, -1)
    if not dynamic:
        expected[:2] = expected[0][:, 0], expected[1].clip(0, 1)
    fields = {"shareLocation": not dynamic, "backgroundLabelId": 0, "numClasses": 3, "topK": 8, "keepTopK": most}
    fields |= {"scoreThreshold": 0.6, "iouThreshold": 0.3, "isNormalized": not dynamic, "clipBoxes": not dynamic}
    name = "BatchedNMSDynamic_TRT" if dynamic else "BatchedNMS_TRT"
    expect(device, model_of(name, [boxes, scores], 4, varying=2 * dynamic, **fields), [boxes, scores], expected)


def test_deformable_attention(device):
    sizes, starts = np.array([[4, 5], [2, 3]], np.int32), np.array([0, 20], np.int32)
    value, where, weights = uniform(7, 2, 26, 2, 3), 1.6 * uniform(8, 2, 5, 2, 2, 4, 2) - 0.3, uniform(9, 2, 5, 2, 2, 4)
    expected = np.zeros((2, 5, 2, 3), np.float32)
    for head, level in np.ndindex(2, 2):
        image = (
            value[:, starts[level] :, head][:, : sizes[level].prod()].transpose(0, 2, 1).reshape(2, 3, *sizes[level])
        )
        (samples,) = reference("GridSample", [image, 2 * where[:, :, head, level] - 1])
        expected[:, :, head] += np.einsum("ndqp,nqp->nqd", samples, weights[:, :, head, level])
    inputs = [value, sizes, starts, where, weights]
    expect(device, model_of("MultiscaleDeformableAttnPlugin_TRT", inputs), inputs, [expected])


def test_deformable_convolution(device):
    x, w, bias = uniform(10, 1, 4, 5, 6), uniform(11, 2, 4, 3, 2), uniform(12, 2)
    offsets, mask = 4 * uniform(13, 1, 24, 3, 4) - 2, uniform(14, 1, 12, 3, 4)
    window = {"strides": [2, 1], "pads": [1, 0, 1, 0], "dilations": [1, 2]}
    expected = reference("DeformConv", [x, w, offsets, bias, mask], offset_group=2, **window)
    inputs, fields = [x, offsets, mask, w, bias], {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2]}
    expect(device, model_of("ModulatedDeformConv2d", inputs, group=1, deformable_group=2, **fields), inputs, expected)


def test_normalisations(device):
    x, scale, bias = uniform(15, 2, 6, 3, 5), uniform(16, 6), uniform(17, 6) - 0.5

    def normalised(groups):
        y = x.reshape(2, groups, -1)
        y = (y - y.mean(2, keepdims=True)) / np.sqrt(y.var(2, keepdims=True) + np.float32(0.01))
        return y.reshape(x.shape) * scale[:, None, None] + bias[:, None, None]

    fields = {"epsilon": 0.01, "scales": scale.tolist(), "bias": bias.tolist(), "relu": 1, "alpha": 0.25}
    model = model_of("InstanceNormalization_TRT", [x], plugin_version="2", **fields)
    expect(device, model, [x], [np.maximum(normalised(6), normalised(6) / 4)])
    model = model_of("GroupNormalizationPlugin", [x, scale, bias], eps=0.01, num_groups=2)
    expect(device, model, [x, scale, bias], [normalised(2)])


def test_roi_align(device):
    inputs = [uniform(18, 2, 2, 6, 7), np.array([[1, 2, 9, 8], [0, 0, 13, 5]], np.float32), np.array([1, 0], np.int32)]
    common = {"output_height": 2, "output_width": 3, "sampling_ratio": 2, "spatial_scale": 0.5}
    expect(device, model_of("ROIAlign_TRT", inputs, **common), inputs, reference("RoiAlign", inputs, **common))
    expected = reference("RoiAlign", inputs, mode="max", coordinate_transformation_mode="output_half_pixel", **common)
    expect(
        device, model_of("ROIAlign_TRT", inputs, mode=0, coordinate_transformation_mode=0, **common), inputs, expected
    )


def test_standard_plugins_refuse_operands_of_any_wrong_form(braze):
    random = np.random.default_rng(19)
    for plugin in braze.json("plugins")["plugins"]:
        for _ in range(40):
            shapes = [random.integers(0, 5, random.integers(0, 7)) for _ in range(random.integers(1, 6))]
            inputs = [np.zeros(shape, random.choice([np.float32, np.float32, np.int32])) for shape in shapes]
            fields = {f["name"]: np.dtype(f["type"]).type(random.integers(-1, 3)).item() for f in plugin["fields"]}
            with pytest.raises(BrazeError, match="layer 'node'"):
                Engine(model_of(plugin["name"], inputs, 5, plugin_version=plugin["version"], **fields), "cpu")
