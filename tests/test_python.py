"""The Python package. The tests with PyTorch are skipped without it."""

import copy
import ctypes
import gc
import itertools
import logging
import multiprocessing
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from conftest import BUILD, ROOT, gpu_absence
from memory import DeviceTensor
from models import DIGITS, WEIGHTS, assert_dense, dense, noise, parse, runtime_answers

import braze
import braze.tensorrt

TWO_WAYS = "(float[n] a, float[n] b) => (float[n] sum, float[n] difference) { sum = Add(a, b) difference = Sub(a, b) }"


@pytest.fixture
def torch(device):
    if device == "cuda" and gpu_absence():
        pytest.skip("PyTorch cannot use the emulator")
    return pytest.importorskip("torch")


def test_an_engine_agrees_with_onnx_runtime_however_it_is_loaded(device, tmp_path):
    image = noise(1, 1, 8, 8)
    (expected,) = onnxruntime.InferenceSession(DIGITS).run(None, {"image": image})
    engine = braze.build(DIGITS, device=device, shapes={"image": image.shape}, effort=0)
    assert engine.inputs == (("image", "float32", (1, 1, 8, 8)),) and engine.device.startswith(device)
    engine.save(tmp_path / "engine")
    for each in engine, braze.load(tmp_path / "engine"), braze.load(bytes(engine)):
        np.testing.assert_allclose(each(image), expected, rtol=1e-4, atol=1e-5)
    steps = engine.profile([image], 2)["steps"]
    assert [step["name"] for step in steps] == [step["name"] for step in engine.inspect()["steps"]]
    assert engine.context.time([image], 3).shape == (3,)


def test_load_or_build_builds_only_what_is_stale(tmp_path, caplog):
    caplog.set_level(logging.INFO, "braze")
    for effort in 0, 0, 1:
        braze.load_or_build(DIGITS, tmp_path / "engine", device="cpu", effort=effort)
    assert [m.split()[0] for m in caplog.messages if str(tmp_path) in m] == ["building", "loading", "building"]


def test_load_or_build_takes_a_model_in_memory(tmp_path):
    x = noise(3, 16)
    for model in dense(), dense().SerializeToString():
        assert_dense(braze.load_or_build(model, tmp_path / "engine", device="cpu")(x), x)


def test_options_may_be_none_and_one_output_needs_no_list():
    engine = braze.build(parse(TWO_WAYS), device="cpu", outputs="difference", shapes=None, calibrate=None, effort=None)
    assert [output.name for output in engine.outputs] == ["difference"]
    with pytest.raises(ValueError, match="cpu:1"):
        braze.build(parse(TWO_WAYS), device="cpu:1")


def test_pythons_numbers_become_weights():
    network, x = braze.Network(), noise(2, 3)
    network.mark_output(
        network.add("Reshape", network.add("Mul", network.add_input("x", "float32", x.shape), 2.0), [-1])
    )
    np.testing.assert_array_equal(braze.build(network, device="cpu")(x), 2 * x.ravel())


def test_inputs_go_by_position_or_name_and_outputs_are_the_callers(device):
    engine = braze.build(parse(TWO_WAYS), device=device, effort=0)
    a, b = noise(2, 5)
    results = [engine(a, b), engine(a, b=b), engine(b=b, a=a), engine.run({"b": b, "a": a})]
    engine(b, a)
    del engine
    np.testing.assert_array_equal(results, [(a + b, a - b)] * 4)


def test_dlpack_tensors_are_used_in_place(device):
    engine = braze.build(dense(), device=device, effort=0)
    x, y = DeviceTensor(noise(3, 16), device), DeviceTensor(noise(3, 32), device)
    assert engine.run([x], out={"y": y}, stream=0) == [y]
    assert_dense(y.numpy(), x.host)
    assert x.streams == [1 if device == "cuda" else None]
    assert_dense(engine(x), x.host)
    if device == "cuda":
        with pytest.raises(ValueError, match="'x' is on cuda:0, but the engine is on the CPU"):
            braze.build(dense(), device="cpu")(x)


def test_only_inputs_may_share_memory():
    engine, memory = braze.build(parse(TWO_WAYS), device="cpu"), noise(12)
    engine.run([memory[4:8]] * 2, out=[memory[:4], memory[8:]])
    np.testing.assert_array_equal(memory.reshape(3, 4), np.outer([2, 1, 0], noise(12)[4:8]))
    with pytest.raises(ValueError, match="'difference' and 'sum' overlap"):
        engine.run([noise(4)] * 2, out=[memory[:4], memory[3:7]])


def test_any_byte_but_zero_is_true_as_in_numpy():
    engine = braze.build(parse("(bool[3] x) => (float[3] y) { y = Cast<to = 1>(x) }"), device="cpu")
    np.testing.assert_array_equal(engine(np.uint8([0, 255, 2]).view(bool)), [0, 1, 1])


def test_a_size_that_depends_on_data_may_grow_and_shrink(device):
    engine = braze.build(parse("(float[4] x) => (int64[1, n] y) { y = NonZero(x) }"), device=device, effort=0)
    for x in np.float32([[0, 1, 0, 0], [1, 1, 0, 1], [0, 0, 0, 0]]):
        np.testing.assert_array_equal(engine(x), np.nonzero(x))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda e: e(noise(2, 16).astype(float)), braze.Error, "type float64, but the engine takes float32"),
        (lambda e: e(noise(2, 16).astype(">f4")), TypeError, "no element type"),
        (lambda e: e(noise(2, 17)), braze.Error, "2x17"),
        (lambda e: e(noise(16, 2).T), ValueError, "not contiguous"),
        (lambda e: e(DeviceTensor(noise(16, 2).T, "cpu")), ValueError, "not contiguous"),
        (lambda e: e([[0.0] * 16]), TypeError, "'x' is a list"),
        (lambda e: e(), TypeError, r"inputs \['x'\], but got 0"),
        (lambda e: e(z=noise(2, 16)), TypeError, r"but got \['z'\]"),
        (lambda e: e.run(noise(1, 16)), TypeError, "list, tuple or mapping"),
        (lambda e: e.run([noise(2, 16)], out=[noise(1, 32)]), ValueError, r"float32 tensor of shape \(2, 32\)"),
        (lambda e: e.run([(y := noise(2, 32)).reshape(4, 16)[1:3]], out=[y]), ValueError, "'x' and 'y' overlap"),
        (lambda e: e.refit({"w": noise(2, 2)}), braze.Error, "'w'"),
        (lambda e: copy.copy(e), TypeError, "cannot be copied"),
        (lambda e: braze.build(dense(), precision="int4"), ValueError, "not supported"),
        (lambda e: braze.build(dense(), fp16=True), TypeError, "unknown options"),
        (lambda e: braze.load(bytes(e), effort=1), TypeError, "unknown options"),
        (lambda e: braze.load(bytes(e)[:-9]), braze.Error, "."),
        (lambda e: braze.build("absent.onnx"), braze.Error, "absent.onnx"),
    ],
)
def test_a_mistake_raises_and_leaves_the_engine_usable(call, error, message):
    engine = braze.build(dense(), device="cpu")
    with pytest.raises(error, match=message):
        call(engine)
    assert_dense(engine(noise(2, 16)), noise(2, 16))


def test_objects_may_be_dropped_in_any_order(device):
    for order in itertools.permutations(("network", "engine", "context")):
        alive = {"network": braze.parse(dense())}
        alive["engine"] = braze.build(alive["network"], device=device, effort=0)
        alive["context"] = braze.Context(alive["engine"])
        for name in order:
            del alive[name]
            gc.collect(0)
            for runner in alive.keys() - {"network"}:
                assert_dense(alive[runner](noise(2, 16)), noise(2, 16))


def test_threads_may_share_an_engine_or_a_context():
    engine = braze.build(dense(), device="cpu", threads=1)
    inputs = [noise(1 + i % 7, 16) for i in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for runner in engine, braze.Context(engine):
            for x, y in zip(inputs, pool.map(runner, inputs)):
                assert_dense(y, x)


def test_a_build_shows_progress_and_can_be_stopped(capsys):
    braze.build(DIGITS, device="cpu", progress=True)
    assert "%" in capsys.readouterr().err
    with pytest.raises(braze.Error) as failure:
        braze.build(DIGITS, device="cpu", progress=lambda *_: False)
    assert failure.value.status == braze.Status.CANCELLED
    with pytest.raises(ZeroDivisionError):
        braze.build(DIGITS, device="cpu", progress=lambda *_: 1 / 0)
    with pytest.raises(KeyboardInterrupt):
        braze.build(DIGITS, device="cpu", progress=lambda *_: signal.raise_signal(signal.SIGINT))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_ends_a_build_that_a_run_started():
    presses, lines = [], []

    def log(_, line):
        lines.append(line)
        if presses:
            signal.raise_signal(presses.pop())

    model = parse("(float[2, 3] x, int64[1] axes) => (float y) { y = ReduceSum<keepdims = 0>(x, axes) }")
    model.graph.output[0].ClearField("type")
    engine = braze.build(model, device="cpu", log=log)
    presses.append(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        engine(noise(2, 3), np.int64([1]))
    assert lines[-1].startswith("building a variant")
    np.testing.assert_allclose(engine(noise(2, 3), np.int64([1])), noise(2, 3).sum(1), rtol=1e-5)


def test_a_network_by_hand_runs_saves_and_refits(device, tmp_path):
    network = braze.Network()
    product = network.add("Gemm", network.add_input("x", np.float32, (-1, 16)), WEIGHTS.T, name="fc", transB=1)
    network.mark_output(network.add("LeakyRelu", product, alpha=0.5))
    network.set_attribute(1, "alpha", 0.0)
    assert network.tensor("fc") == ("fc", "float32", (-1, 32)) and network.layer(0).inputs == ("x", "fc.1")
    network.save(tmp_path / "model.onnx")
    assert [layer["type"] for layer in network.inspect()["layers"]] == ["Gemm", "LeakyRelu"]
    x = noise(3, 16)
    assert_dense(onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x})[0], x)
    engine = braze.build(network, device=device, effort=0)
    assert_dense(engine(x), x)
    engine.refit({name: -values for name, values in engine.weights().items()})
    assert_dense(engine(x), x, -WEIGHTS)


def test_a_network_is_a_branch_of_another():
    branches = {"then_branch": braze.Network(), "else_branch": braze.Network()}
    for branch, function in zip(branches.values(), ("Neg", "Abs")):
        branch.mark_output(branch.add(function, branch.add_capture("x")))
    network = braze.Network()
    network.add_input("x", "float32", [4])
    network.mark_output(network.add("If", network.add_input("negate", bool, []), **branches))
    engine, x = braze.build(network, device="cpu"), noise(4)
    np.testing.assert_array_equal([engine(x, np.True_), engine(x, np.False_)], [-x, abs(x)])


@braze.register_plugin
class Repeat(braze.Plugin):
    fields = {"times": 2, "scale": 1.0}

    def infer(self, inputs):
        ((dtype, (rows, columns)),) = inputs
        return [(dtype, (rows * self.times, columns))]

    def run_cpu(self, inputs, outputs):
        outputs[0][:] = np.tile(inputs[0], (self.times, 1)) * (1 / self.scale)

    def run_cuda(self, inputs, outputs, stream):
        import torch

        with torch.cuda.stream(torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream()):
            x, y = (torch.as_tensor(each[0], device="cuda") for each in (inputs, outputs))
            y.copy_(x.repeat(self.times, 1) / self.scale)


def repeating(attributes):
    return parse(f"(float[n, 3] x) => (float[m, 3] y) {{ a = Neg(x) b = Repeat <{attributes}> (a) y = Relu(b) }}")


def test_a_plugin_in_python(device, request):
    if device == "cuda":
        request.getfixturevalue("torch")
    assert [f.name for p in braze.plugins() if p.name == "Repeat" for f in p.fields] == ["times", "scale"]
    engine = braze.load(bytes(braze.build(repeating("times = 3, scale = 2.0"), device=device, effort=0)))
    for x in noise(2, 3), noise(5, 3):
        np.testing.assert_array_equal(engine(x), np.maximum(np.tile(-x, (3, 1)) / 2, 0))


def test_a_plugins_exception_names_the_layer():
    with pytest.raises(braze.Error, match=r"Repeat1.*ZeroDivisionError"):
        braze.build(repeating("scale = 0.0"), device="cpu")(noise(2, 3))


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (lambda x, outputs, _: np.negative(x, out=outputs[0][:]), None),
        (lambda x, outputs, _: outputs.__setitem__(0, -x), "must fill in the outputs"),
        (lambda x, *_: [-x], "must fill in the outputs"),
        (lambda x, _, engine: engine(x.repeat(9999, 0)), "whose run it is inside"),
    ],
    ids=["fills", "replaces", "returns", "reenters"],
)
def test_a_plugin_that_would_leave_its_output_unwritten_is_refused(run, cause, request):
    @braze.register_plugin
    class Negate(braze.Plugin):
        name = request.node.callspec.id

        def infer(self, inputs):
            assert inputs[0] == inputs[1]
            return inputs[:1]

        def run_cpu(self, inputs, outputs):
            return run(inputs[0], outputs, engine)

    engine = braze.build(parse(f"(float[n] x) => (float[n] y) {{ y = {Negate.name}(x, x) }}"), device="cpu")
    if cause is None:
        np.testing.assert_array_equal(engine(noise(3)), -noise(3))
        return
    with pytest.raises(braze.Error, match=cause):
        engine(noise(3))


def test_a_lazily_negated_tensor_is_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match="negated view"):
        braze.build(dense(), device="cpu")(torch._neg_view(torch.ones(2, 16)))


def test_a_forked_process_runs_and_builds():
    x = noise(20_000, 16)  # enough to be shared
    engine = braze.build(dense(), device="cpu", threads=2)
    engine(x)

    def work():
        assert_dense(engine(x), x)
        assert_dense(braze.build(dense(), device="cpu", threads=2)(x), x)

    (child := multiprocessing.get_context("fork").Process(target=work)).start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
    work()


def test_a_compiled_module_agrees_with_pytorch(torch, device):
    nn = torch.nn
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 5)).eval()
    x = torch.randn(4, 3, 8, 8)
    expected = module(x).detach()
    engine = braze.compile(module.to(device), x[:1].to(device), max_batch=4, effort=0)
    for part in slice(0, 4), slice(1, 3):
        for where in {device, "cpu"}:
            torch.testing.assert_close(engine(input=x.to(where)[part]), expected[part].to(where), rtol=1e-4, atol=1e-5)
    with pytest.raises(ValueError, match="not contiguous"):
        engine(x.to(device).transpose(2, 3))


def test_compiling_keeps_a_modules_defaults_modes_and_weights_apart(torch, device):
    class Norms(torch.nn.Sequential):
        def forward(self, x, shift=1.0, *, scale=2.0):
            return super().forward(x) * scale + shift

    module, x = Norms(torch.nn.LayerNorm(16), torch.nn.LayerNorm(16).eval()), torch.from_numpy(noise(2, 16))
    engine = braze.compile(module, x, device=device, effort=0)
    assert [layer.training for layer in module.modules()] == [True, True, False]
    module[0].bias.data = torch.from_numpy(noise(16))
    engine.refit({"0.bias": module[0].bias})
    torch.testing.assert_close(engine(x), module(x), rtol=1e-4, atol=1e-5)


def test_options_of_unusual_kinds():
    engine = braze.build(dense(), device="cpu", shapes={"x": np.array([[1, 16], [2, 16], [4, 16]])})
    assert_dense(engine(x := noise(3, 16)), x)
    with pytest.raises(ValueError, match="'x' needs a shape of integers"):
        braze.build(dense(), shapes={"x": (2, None)})
    with pytest.raises(TypeError, match="iterable of samples"):
        braze.build(dense(), precision="int8", calibrate="samples/")


def test_runs_are_ordered_with_pytorchs_streams_and_graphs(torch, device):
    if device == "cpu":
        pytest.skip("the CPU has no streams")
    engine, x = braze.build(dense(), device=device, effort=0), torch.zeros(4, 16, device=device)
    values = torch.from_numpy(noise(4, 16)).to(device)
    for scale, stream in enumerate((torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()), 1):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)
            x.copy_(values * scale)
            assert_dense(engine(x).cpu().numpy() / scale, noise(4, 16))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = engine(x)
    x.copy_(-values)
    graph.replay()
    assert_dense(y.cpu().numpy(), -noise(4, 16))


@pytest.mark.parametrize("node", ["Reshape(x, s)", "Tile(x, s)", "NonZero(s)"])
def test_equal_shapes_of_inputs_need_not_give_equal_shapes_of_outputs(node):
    model = parse(f"(float[2, 3] x, int64[2] s) => ({'int64' if 'Non' in node else 'float'}[] y) {{ y = {node} }}")
    engine, expected = braze.build(model, device="cpu"), runtime_answers(model)
    for sizes in [1, 6], [1, 6], [3, 2], [0, 3], [0, 3]:
        inputs = noise(2, 3), np.int64(sizes)
        np.testing.assert_array_equal(engine(*inputs), *expected(*inputs), strict=True)


@pytest.mark.skipif(not (BUILD / "CMakeCache.txt").exists(), reason="braze was built elsewhere")
def test_the_structures_are_laid_out_as_in_the_headers():
    members = [vars(module).values() for module in (braze._c, braze._plugins, braze.tensorrt._library)]
    source = "#include <braze/plugin.h>\n#include <braze/tensorrt.h>\n"
    for struct in itertools.chain(*members):
        if isinstance(struct, type) and issubclass(struct, ctypes.Structure):
            for name, _ in struct._fields_:
                place, kind = getattr(struct, name), struct.__name__
                same = f"offsetof({kind}, {name}) == {place.offset} && sizeof(({kind} *)0)->{name} == {place.size}"
                source += f'_Static_assert({same}, "{kind}.{name}");\n'
    assert "bz_plugin_creator.run_cuda" in source
    subprocess.run(["cc", "-fsyntax-only", f"-I{ROOT}/include", "-xc", "-"], input=source, text=True, check=True)


def test_the_prototypes_have_the_headers_parameters():
    headers = "".join(path.read_text() for path in (ROOT / "include/braze").glob("*.h"))
    declared = dict(re.findall(r"^BZ_API .*?bz_(\w+)\(([^)]*)\)", headers, re.MULTILINE))
    functions = {name: value for name, value in vars(braze._c.lib).items() if not name.startswith("_")}
    assert "tensorrt_enqueue" in functions
    for name, function in functions.items():
        assert len(function.argtypes) == declared[name].count(",") + (declared[name] != "void"), name


@pytest.mark.skipif(not os.environ.get("BRAZE_TEST_WHEEL"), reason="it compiles braze again; set BRAZE_TEST_WHEEL=1")
def test_a_wheel_of_the_latest_commit_works_in_a_clean_environment(tmp_path):
    def run(*command):
        clean = {name: value for name, value in os.environ.items() if not name.startswith(("BRAZE_", "PYTHON"))}
        clean["BRAZE_CACHE_MIB"] = "0"
        return subprocess.run(command, cwd=tmp_path, env=clean, stdout=subprocess.PIPE, text=True, check=True).stdout

    run(sys.executable, "-m", "venv", ".")
    run("bin/pip", "wheel", "--quiet", "--no-deps", f"git+file://{ROOT}")
    (wheel,) = tmp_path.glob("braze-*.whl")
    assert wheel.stat().st_size < 10_000_000
    run("bin/pip", "install", "--quiet", wheel)
    run("bin/braze", "build", DIGITS, "-o", "engine", "--device", "cpu")
    program = "import braze, numpy; print(braze.load('engine')(numpy.ones((2, 1, 8, 8), 'f')).shape)"
    assert run("bin/python", "-c", program) == "(2, 10)\n"
    (tmp_path / "user.py").write_text("import tensorrt; from braze import trtutils; print(tensorrt.__version__)")
    assert run("bin/python", "-m", "braze.tensorrt", "user.py") == "10.16.0\n"
    assert list(tmp_path.glob("lib/*/site-packages/braze/include/tensorrt/NvInfer.h"))
