"""Calibration, ranges and pins through the Python package, braze.tensorrt, braze.trtutils and trtexec."""

import json
import struct

import numpy as np
import onnx
import pytest
from memory import DeviceTensor
from models import noise, parse

import braze as package
import braze.tensorrt as trt
from braze import trtutils

FIRST, SECOND = noise(64, 64) / 8, noise(64, 32) / 8
SAMPLES = list(noise(4, 128, 64))
LIMIT = float(np.abs(SAMPLES).max())


def model():
    made = parse(
        "(float[128, 64] x) => (float[128, 32] y) { a = MatMul(x, u) b = Relu(a) y = MatMul(b, v) }", u=FIRST, v=SECOND
    )
    made.graph.node[0].name, made.graph.node[2].name = "first[0]", "second"
    return made


def precisions(engine):
    steps = engine.inspect()["steps"]
    return [[s["precision"] for s in steps if name in s["layers"]][-1] for name in ("first[0]", "second")]


def assert_near(engine, tolerance=0.05):
    expected = np.maximum(SAMPLES[0] @ FIRST, 0) @ SECOND
    assert np.linalg.norm(engine(SAMPLES[0]) - expected) < tolerance * np.linalg.norm(expected)


def limit_in(cache, tensor):
    scales = dict(line.split(": ") for line in bytes(cache).decode().splitlines()[1:])
    return struct.unpack(">f", bytes.fromhex(scales[tensor]))[0] * 127


def test_the_package_calibrates_pins_and_takes_ranges(device, tmp_path):
    options = {"device": device, "precision": "int8", "effort": 0}
    samples = iter([SAMPLES[0], [SAMPLES[1]], {"x": SAMPLES[2]}, (SAMPLES[3],)])
    engine = package.build(model(), calibrate=samples, calibration_method="minmax", max_error=0.05, **options)
    assert precisions(engine) == ["int8"] * 2 and limit_in(engine.calibration_cache(), "x") == pytest.approx(LIMIT)
    assert_near(engine)

    onnx.save(model(), tmp_path / "model.onnx")
    ranges, pins = engine.calibration_cache(), {"sec*": "fp32"}
    pinned = package.load_or_build(tmp_path / "model.onnx", tmp_path / "engine", ranges=ranges, pins=pins, **options)
    assert precisions(pinned) == ["int8", "fp32"]
    assert_near(pinned)
    assert precisions(package.build(model(), ranges={"x": LIMIT}, **options))[0] == "int8"


def test_the_package_raises_what_is_wrong_with_samples():
    def build(samples):
        package.build(model(), device="cpu", precision="int8", calibrate=samples)

    with pytest.raises(ZeroDivisionError):
        build(SAMPLES[0] * (1 // n) for n in (1, 0))
    with pytest.raises(TypeError, match=r"inputs \['x'\]"):
        build([{"z": SAMPLES[0]}])
    with pytest.raises(package.Error, match="float32"):
        build([SAMPLES[0].astype(np.float64)])
    with pytest.raises(package.Error, match="needs samples"):
        build([])


class Calibrator(trt.IInt8MinMaxCalibrator):
    def __init__(self, device):
        trt.IInt8MinMaxCalibrator.__init__(self)
        self.batches, self.cache = [DeviceTensor(sample, device) for sample in SAMPLES], None

    def get_batch(self, names):
        assert names == ["x"]
        self.latest = self.batches.pop() if self.batches else None
        return self.latest and [self.latest.address]

    def read_calibration_cache(self):
        return self.cache

    def write_calibration_cache(self, cache):
        self.cache = bytes(cache)


@pytest.fixture
def definition(device, monkeypatch):
    monkeypatch.setenv("BRAZE_TENSORRT_DEVICE", device)
    builder = trt.Builder(trt.Logger(trt.Logger.ERROR))
    network, config = builder.create_network(), builder.create_builder_config()
    assert trt.OnnxParser(network, builder.logger).parse(model().SerializeToString())
    config.builder_optimization_level = 0
    config.set_flag(trt.BuilderFlag.INT8)
    return network, config, lambda: package.load(builder.build_serialized_network(network, config))


def test_a_calibrator_gives_batches_and_then_its_cache(definition, device):
    network, config, build = definition
    config.int8_calibrator = calibrator = Calibrator(device)
    engine = build()
    assert precisions(engine) == ["int8"] * 2 and limit_in(calibrator.cache, "x") == pytest.approx(LIMIT)
    assert_near(engine)

    calibrator.get_batch = lambda names: 1 / 0
    network.get_layer(2).precision = trt.float32
    assert precisions(build()) == ["int8", "fp32"]
    calibrator.cache = None
    with pytest.raises(ZeroDivisionError):
        build()


def test_dynamic_ranges_stand_for_calibration(definition, device):
    network, _, build = definition
    assert network.get_input(0).set_dynamic_range(-LIMIT, 1)
    network.get_layer(1).get_output(0).dynamic_range = (-4, 4)
    assert not network.get_layer(1).get_output(0).set_dynamic_range(9, 8)  # which leaves the range as it was
    network.get_layer(1).get_output(0).name = "renamed"
    engine = build()
    assert precisions(engine) == ["int8"] * 2 and limit_in(engine.calibration_cache(), "renamed") == pytest.approx(4)
    assert_near(engine)


def test_trtutils_calibrates_with_a_batcher(device, monkeypatch, tmp_path):
    class Batcher:
        batch_size, left = 128, list(SAMPLES)

        def get_next_batch(self):
            return self.left.pop() if self.left else None

    monkeypatch.setenv("BRAZE_TENSORRT_DEVICE", device)
    monkeypatch.chdir(tmp_path)
    onnx.save(model(), "model.onnx")
    trtutils.build_engine(
        "model.onnx", "engine", calibration_cache="cache", data_batcher=Batcher(), int8=True, optimization_level=0
    )
    assert package.load("engine").precision == "int8" and limit_in((tmp_path / "cache").read_bytes(), "x") > 0
    assert_near(package.load("engine"))


def test_trtexec_takes_a_cache_and_pins_or_is_only_for_timing(braze, device, monkeypatch, tmp_path):
    def trtexec(*flags):
        common = "--saveEngine=engine", "--builderOptimizationLevel=0", "--skipInference"
        return braze("trtexec", f"--onnx={braze.save(model())}", *common, *flags).stdout, package.load("engine")

    monkeypatch.setenv("BRAZE_TENSORRT_DEVICE", device)
    monkeypatch.chdir(tmp_path)
    scales = {name: struct.pack(">f", limit / 127).hex() for name, limit in (("x", LIMIT), ("b", 4))}
    (tmp_path / "cache").write_text("TRT-8601-EntropyCalibration2\nx: {x}\nb: {b}\n".format(**scales))
    log, engine = trtexec(
        "--int8", "--calib=cache", "--precisionConstraints=obey", "--layerPrecisions=*:int8,first[0]:fp32"
    )
    assert precisions(engine) == ["fp32", "int8"] and "only for timing" not in log
    assert_near(engine)
    for flag, precision in ("--best", "int8"), ("--fp8", "fp8"):
        log, engine = trtexec(flag, "--exportLayerInfo=layers")
        assert engine.precision == precision and "only for timing" in log
        assert json.loads((tmp_path / "layers").read_text())["Layers"]
