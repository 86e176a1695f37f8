"""The cases, published models and broken files of ../shared."""

import re
import resource

import pytest
from conftest import SHARED

CASES = sorted(f"{path.parts[-3]}/{path.parts[-2]}" for path in SHARED.glob("*/*/model.onnx"))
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


def limit_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))


@pytest.mark.parametrize(("name", "cause"), BROKEN or [pytest.param(None, None, marks=ABSENT)])
def test_broken_file_is_refused_with_its_cause(braze, name, cause):
    path = SHARED / "broken" / name
    error = braze.json("run", path, "--device", "cpu", status=1, timeout=20, preexec_fn=limit_memory)["error"]
    assert re.search(cause, error.replace(str(path), ""), re.IGNORECASE), error
