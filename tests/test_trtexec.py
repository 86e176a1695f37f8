"""braze trtexec."""

import json
import re
import subprocess

import numpy as np
import pytest
from models import assert_dense, dense, noise

QUICK = ("--duration=0", "--warmUp=0", "--iterations=20", "--builderOptimizationLevel=0")


def test_an_engine_is_built_timed_and_exported(braze, device, monkeypatch, tmp_path):
    monkeypatch.setenv("BRAZE_TENSORRT_DEVICE", device)
    monkeypatch.chdir(tmp_path)
    shapes = "--profile=0 --optShapes=x:1x16 --profile=1 --minShapes='x':2x16 --optShapes=*:3x16 --maxShapes=x:8x16"
    options = "--saveEngine=engine --noTF32 --memPoolSize=workspace:0.5G --skipInference"
    braze("trtexec", f"--onnx={braze.save(dense())}", *shapes.split(), *options.split(), *QUICK)
    engine = braze.json("inspect", "engine")
    assert [p[0]["max"] for p in engine["profiles"]] == [[1, 16], [8, 16]] and engine["workspace_bytes"] == 2**29

    noise(3, 16).tofile("x.raw")
    exports = [f"--export{name}={name}" for name in ("Times", "Profile", "LayerInfo", "Output")]
    log = braze("trtexec", "--loadEngine=engine", "--useProfile=1", "--loadInputs=x:x.raw", *exports, *QUICK).stdout
    times, profile, layers, (output,) = (json.loads((tmp_path / e.split("=")[1]).read_text()) for e in exports)
    assert_dense(np.reshape(output["values"], [int(size) for size in output["dimensions"].split("x")]), noise(3, 16))
    assert [record["name"] for record in profile[1:]] == [layer["Name"] for layer in layers["Layers"]]
    assert sum(record["percentage"] for record in profile[1:]) == pytest.approx(100)

    first, *lines, last = log.splitlines()
    assert first.startswith("&&&& RUNNING TensorRT.trtexec") and last.startswith("&&&& PASSED TensorRT.trtexec")
    assert all(re.match(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[[IW]\] ", line) for line in lines)
    ms = sorted(query["latencyMs"] for query in times)
    printed = [float(x) for x in re.findall(r"= (\S+) ms", re.search(r"\] Latency: .*", log)[0])]
    assert len(ms) == 20 and printed[:4] == pytest.approx([ms[0], ms[-1], np.mean(ms), np.median(ms)], rel=1e-5)
    assert float(re.search(r"Throughput: (\S+) qps", log)[1]) == pytest.approx(1000 / np.mean(ms), rel=1e-5)


def test_types_streams_raw_files_and_accuracy(braze, device, monkeypatch, tmp_path):
    monkeypatch.setenv("BRAZE_TENSORRT_DEVICE", device)
    monkeypatch.chdir(tmp_path)
    x = noise(3, 16).astype(np.float16)
    x.tofile("x.raw")
    flags = [f"--onnx={braze.save(dense())}", "--shapes=x:3x16", "--inputIOFormats=fp16:hwc+chw", "--noTF32", *QUICK]
    log = braze("trtexec", *flags, "--loadInputs=x:x.raw", "--infStreams=2", "--dumpRawBindingsToFile").stdout
    y = np.fromfile("y.output.3.32.FP32.raw", np.float32).reshape(3, 32)
    assert_dense(y, x.astype(np.float32))
    assert "Timing trace has 40 queries" in log and (tmp_path / "x.input.3.16.FP16.raw").read_bytes() == x.tobytes()

    (y + np.float32(0.5)).tofile("y.raw")
    flags += ["--loadInputs=x:x.raw", "--loadRefOutputs=y:y.raw", "--accuracyThreshold=0.3"]
    log = braze("trtexec", *flags, "--accuracyAlgorithm=l2").stdout
    assert float(re.search(r"l2 loss = (\S+)", log)[1]) == pytest.approx(0.25, rel=1e-4)
    assert "over --accuracyThreshold" in braze("trtexec", *flags, "--accuracyAlgorithm=l1", status=1).stdout


def test_the_program_answers_to_the_name_and_reads_caffe(braze, tmp_path):
    (tmp_path / "trtexec").symlink_to(braze.path)
    (tmp_path / "net").write_text("""input: "data" input_shape { dim: 10 dim: 3 dim: 4 dim: 4 }
        layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc" inner_product_param { num_output: 5 } }
        layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }""")
    command = ["./trtexec", "--deploy=net", "--output=fc", "--batch=4", "--dumpOutput", "--dumpProfile", *QUICK]
    log = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "fc: (4x5" in log and re.search(r"100\.0 +Total", log)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--int4", "quantised already"),
        ("--layerPrecisions=a:fp64", "unknown type"),
        ("--layerPrecisions=unheard:fp32", "matches no layer"),
        ("--useDLACore=0", "DLA"),
        ("--inputIOFormats=fp16:hwc8", "the format chw"),
        ("--unheard=1", "Unknown option: --unheard"),
        ("--shapes=z:1x16", "names no tensor"),
        ("--shapes=x:1xq", "not a shape"),
        ("--memPoolSize=heap:1", "not a pool"),
        ("--iterations=few", "needs a number"),
        ("--loadInputs=x:model.onnx", "Unexpected file size"),
        ("--saveEngine=model.onnx", "replace"),
        ("--exportProfile=model.onnx", "replace"),
        ("--loadEngine=a --saveEngine=b", "does not go with"),
    ],
)
def test_a_flag_that_cannot_be_honoured_fails(braze, tmp_path, flag, message):
    log = braze("trtexec", f"--onnx={braze.save(dense())}", *QUICK, *flag.split(), status=1, cwd=tmp_path).stdout
    assert message in log and log.splitlines()[-1].startswith("&&&& FAILED")
