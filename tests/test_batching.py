"""What serving and batch jobs do without Ray or HTTP: batches, the predictor, placement, and the command's usage."""

import asyncio
import os
import sys

import numpy as np
import pytest
from models import DIGITS, assert_dense, dense, noise, parse
from serving import assert_tokens, tokens, tokens_model

from braze import build
from braze.ray import Predictor
from braze.ray._batcher import Batcher
from braze.ray._cluster import Placement, place
from braze.ray._runner import Model, Refusal, Runner


def runner_of(model, device="cpu", **options):
    return Runner("model", build(model, device=device, effort=0, **options), 32)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_bad_request_spoils_no_other(device, precision):
    runner = runner_of(tokens_model(), device, precision=precision)
    assert runner.model.max_batch == 32
    requests = [tokens(seed, length=7) for seed in range(4)]
    good = runner.run(requests)
    requests[2][0][0, 3] = 50
    results = runner.run(requests)
    refusal = results.pop(2)
    assert refusal.status == 400 and "Gather0" in refusal.message
    for result, before in zip(results, good[:2] + good[3:], strict=True):
        np.testing.assert_allclose(result[1], before[1], atol=1e-2 if precision == "fp16" else 1e-5)
    for seed, result in enumerate(good if precision == "fp32" else ()):
        assert_tokens(result, tokens(seed, length=7))


MIXING = {
    "softmax": "(float[n, 4] x) => (float[n, 4] y) { y = Softmax<axis=0>(x) }",
    "peak": "(float[n, 4] x) => (float[n, 4] y) { m = ReduceMax(x) y = Div(x, m) }",
    "running": "(int64[n, 4] x) => (int64[n, 4] y) { axis = Constant<value = int64 {0}>() y = CumSum(x, axis) }",
    "count": "(float[n, 4] x) => (float[n, 4] y) { s = Size(x) f = Cast<to=1>(s) y = Div(x, f) }",
    "quantised": """(float[n, 64] x) => (float[n, 64] y) {
        q, scale, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, zero) }""",
    "best": "(float[n, 9] x) => (int64[n, 1] y) { m = ReduceMean<axes=[0]>(x) d = Sub(x, m) y = ArgMax<axis=1>(d) }",
    "total": "(float[n, 4] x) => (float[1, 4] y) { y = ReduceMean<axes=[0]>(x) }",
    "transposed": "(float[n, 8] x) => (float[8, n] y) { y = Transpose(x) }",
    "fixed": "(float[2, 4] x) => (float[2, 4] y) { y = Relu(x) }",
    "shared": "(float[n, 4] x, float gain) => (float[n, 4] y) { y = Mul(x, gain) }",
}


@pytest.mark.parametrize("name", MIXING)
def test_rows_that_affect_each_other_are_not_batched(name):
    model = runner_of(parse(MIXING[name])).model
    assert model.max_batch == 0 and model.why_apart


def test_a_batch_keeps_to_the_engines_range():
    assert runner_of(dense(), max_batch=6).model.max_batch == 6
    assert runner_of(DIGITS).model.max_batch == 32


def batches_of(shapes, *, slots=1, delay=0.0, max_batch=8, abandoned=()):
    """The requests' numbers in each batch, if they all arrive at once."""
    batches = []

    async def run(_, requests):
        batches.append([int(inputs[0].flat[0]) for inputs in requests])
        await asyncio.sleep(0)
        return [Refusal(400, "thirteen") if inputs[0].flat[0] == 13 else inputs for inputs in requests]

    async def main():
        batcher, model = Batcher(run, slots, delay), Model("model", (), (), max_batch)
        tasks = [asyncio.create_task(batcher.infer(model, [np.full(shape, i)])) for i, shape in enumerate(shapes)]
        await asyncio.sleep(0)
        for i in abandoned:
            tasks[i].cancel()
        for i, result in enumerate(await asyncio.gather(*tasks, return_exceptions=True)):
            if i not in abandoned:
                assert result.message == "thirteen" if i == 13 else np.array_equal(result[0], np.full(shapes[i], i))
        assert not batcher._open

    asyncio.run(asyncio.wait_for(main(), 60))
    return sorted(batches)


def test_requests_of_the_same_shapes_are_batched():
    assert batches_of([(1, 3), (2, 4), (3, 3), (1, 4), (1, 5)]) == [[0, 2], [1, 3], [4]]
    assert batches_of([(3, 2)] * 3 + [(9, 2), (5, 2), ()]) == [[0, 1], [2, 4], [3], [5]]
    assert batches_of([(1, 2)] * 3, max_batch=0) == [[0], [1], [2]]


def test_a_full_batch_does_not_wait():
    assert batches_of([(1,)] * 16, delay=1e6) == [list(range(8)), list(range(8, 16))]


def test_abandoned_requests_do_not_run():
    assert batches_of([(1, 2), (1, 2), (1, 3)], delay=0.01, abandoned=(0, 2)) == [[1]]


ENGINE_SHAPES = [
    {},
    {"x": (1, 16)},
    {"x": (4, 16)},
    {"x": [(3, 16), (4, 16), (5, 16)]},
    [("x", (2, 16)), ("x", (8, 16))],
]


@pytest.mark.parametrize("shapes", ENGINE_SHAPES)
def test_the_predictor_takes_any_number_of_rows(shapes):
    predictor = Predictor(build(dense(), device="cpu", shapes=shapes), {"x": "features"})
    for rows in 1, 4, 11:
        x = noise(rows, 16)
        result = predictor({"id": np.arange(rows), "features": np.asfortranarray(x, np.float64)})
        assert list(result) == ["id", "y"] and list(result["id"]) == list(range(rows))
        assert_dense(result["y"], x)


def test_the_predictor_takes_rows_of_mixed_shapes(device):
    rows = [tokens(seed, rows=1) for seed in range(9)]
    ids = np.array([inputs[0][0].astype(np.int32) for inputs in rows], object)
    result = Predictor(build(tokens_model(), device=device))({"ids": ids, "gain": np.vstack([x[1] for x in rows])})
    assert result["each"].dtype == object and result["mean"].shape == (9, 5)
    for each, mean, inputs in zip(result["each"], result["mean"], rows, strict=True):
        assert_tokens([each[None], mean[None]], inputs)


def test_the_predictor_refuses_what_would_lose_data():
    ids, gain = tokens(0)
    predictor = Predictor(build(tokens_model(), device="cpu"))
    for batch, reason in [
        ({"ids": ids}, r"needs the columns \['gain'\]"),
        ({"ids": ids + 0.5, "gain": gain}, "'ids' has float64 values that the engine's int64 cannot hold"),
        ({"ids": ids, "gain": np.full(gain.shape, 1e60)}, "cannot hold"),
        ({"ids": ids, "gain": gain, "mean": gain}, r"would replace the columns \['mean'\]"),
    ]:
        with pytest.raises(ValueError, match=reason):
            predictor(batch)
    with pytest.raises(ValueError, match="not a row for each of 3"):
        Predictor(build(parse(MIXING["total"]), device="cpu"))({"x": noise(3, 4)})


def test_placement():
    cpus, mixed = [{"CPU": 8}, {"CPU": 16}, {}], [{"CPU": 4}, {"CPU": 32, "GPU": 8}, {"CPU": 8, "GPU": 1}]
    assert place(mixed, None) == Placement(9, 1, 0, 1)
    assert place(mixed, "cuda", 20) == Placement(20, 1, 0, 0.3333)
    assert place(mixed, "cpu") == Placement(3, 4, 4, 0)
    assert place(cpus, None) == Placement(2, 8, 8, 0)
    assert place(cpus, None, threads=2) == Placement(8, 2, 2, 0)
    assert place([{"CPU": 2}], None, per_node=8) == Placement(2, 1, 1, 0)
    assert place([{"CPU": 12}], None, per_node=8) == Placement(6, 2, 2, 0)
    assert place(cpus, None, 5) == Placement(5, 2, 2, 0)
    assert place(cpus, None, 32) == Placement(32, 1, 0.5, 0)
    with pytest.raises(ValueError, match="has no GPU"):
        place(cpus, "cuda")


def test_the_command_says_what_to_install(braze):
    (braze.folder / "ray.py").write_text("raise ModuleNotFoundError('No module named ray')")
    for python in sys.executable, "absent-python":
        environment = os.environ | {"BRAZE_PYTHON": python, "PYTHONPATH": str(braze.folder)}
        assert "--max-batch" in braze("serve", "--help", env=environment).stdout
        assert "pip install 'braze[ray]'" in braze("serve", DIGITS, "--port", 0, status=1, env=environment).stderr


def test_the_command_refuses_wrong_usage_before_ray_starts(braze):
    (braze.folder / "numpy.py").write_text("raise SystemExit('imported from the current folder')")
    (braze.folder / "without").mkdir()
    (braze.folder / "without/ray.py").write_text("raise SystemExit('Ray was imported')")
    environment = os.environ | {"BRAZE_PYTHON": sys.executable, "PYTHONPATH": "without"}
    engine = braze.build(dense(), "--device", "cpu")
    (braze.folder / "cut").write_bytes(engine.read_bytes()[:-9])
    for arguments, status, reason in [
        ([], 2, "usage"),
        ([DIGITS, DIGITS], 2, "two models are named 'digits'"),
        ([f"a/b={DIGITS}"], 2, "cannot be named"),
        ([DIGITS, "--replicas", "many"], 2, "--replicas takes an integer"),
        ([DIGITS, "--timeout", "nan"], 2, "timeout cannot be nan"),
        ([DIGITS, "--device", "cuda:1"], 2, "CUDA_VISIBLE_DEVICES"),
        ([DIGITS, "--shape", "y=1x2"], 2, "no model's input"),
        ([engine, "--precision", "fp16"], 2, "--precision is for models"),
        (["cut"], 1, "truncated"),
        (["absent.onnx"], 1, "absent.onnx"),
    ]:
        assert (
            reason in braze("serve", *arguments, "--port", 0, status=status, env=environment, cwd=braze.folder).stderr
        )
