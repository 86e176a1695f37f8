"""The cases, published models and broken files of ../shared."""

import json
import re
import resource

import numpy as np
import onnx
import pytest
from conftest import SHARED
from test_caffe import in_runtime

FOREIGN = sorted(path for kind in ("prototxt", "pdmodel") for path in SHARED.glob(f"models/*/model.{kind}"))
MODELS = [*SHARED.glob("*/*/model.onnx"), *(path for path in FOREIGN if (path.parent / "test_data_set_0").exists())]
CASES = sorted(f"{path.parts[-3]}/{path.parts[-2]}" for path in MODELS)
BROKEN = [line.split("\t") for path in SHARED.glob("broken/expected.tsv") for line in path.read_text().splitlines()]
ABSENT = pytest.mark.skip(reason="../shared is absent")


@pytest.mark.parametrize(
    ("device", "precision"), [("cpu", "fp32"), ("cuda", "fp32"), ("cuda", "fp16")], indirect=["device"]
)
@pytest.mark.parametrize("case", CASES or [pytest.param(None, marks=ABSENT)])
def test_case(braze, case, device, precision):
    (result,) = braze.json("check", SHARED / case, "--device", device, "--precision", precision)["cases"]
    if result["status"] == "skipped":
        pytest.skip(result["message"])


@pytest.mark.parametrize(
    "path", FOREIGN or [pytest.param(None, marks=ABSENT)], ids=lambda path: path and path.parts[-2]
)
def test_converted_model_passes_in_onnx_runtime(braze, path):
    rules = json.loads((path.parent / "case.json").read_text())
    if not rules.get("weights", True):
        report = braze.json("inspect", path)
        for side in ("inputs", "outputs"):
            assert {port["name"]: port["shape"] for port in report[side]} == rules[side]
        return
    tensors = {side: [*map(onnx.load_tensor, path.parent.glob(f"*_0/{side}_*.pb"))] for side in ("input", "output")}
    shapes = [f"--shape={t.name}={'x'.join(map(str, t.dims))}" for t in tensors["input"]]
    results = in_runtime(braze, path, {t.name: onnx.numpy_helper.to_array(t) for t in tensors["input"]}, *shapes)
    for tensor in tensors["output"]:
        expected = onnx.numpy_helper.to_array(tensor)
        assert results[tensor.name].shape == expected.shape
        assert np.linalg.norm(results[tensor.name] - expected) <= rules["tolerance"] * np.linalg.norm(expected)


def limit_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))


@pytest.mark.parametrize(("name", "cause"), BROKEN or [pytest.param(None, None, marks=ABSENT)])
def test_broken_file_is_refused_with_its_cause(braze, name, cause):
    path = SHARED / "broken" / name
    error = braze.json("run", path, "--device", "cpu", status=1, timeout=20, preexec_fn=limit_memory)["error"]
    assert re.search(cause, error.replace(str(path), ""), re.IGNORECASE), error
