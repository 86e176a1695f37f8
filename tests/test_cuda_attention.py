"""Attention on the GPU at the sizes that get kernels or layouts of their own."""

import numpy as np
import pytest
from conftest import gpu_absence
from models import noise, parse, parse_text

HEADS = 4


def attend(q, k, v, bias, causal):
    k, v = (np.repeat(x, HEADS // x.shape[1], axis=1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) / np.float32(q.shape[3] ** 0.5) + bias
    if causal:
        scores = np.where(np.tri(q.shape[2], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights @ v / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("tokens", "size", "groups", "causal", "padded"),
    [(197, 64, 4, False, False), (330, 32, 2, True, True), (290, 128, 1, True, False), (128, 80, 4, False, True)],
)
def test_many_heads_of_any_length(braze, gpu, monkeypatch, tokens, size, groups, causal, padded):
    monkeypatch.delenv("BRAZE_CUDA_PORTABLE", raising=False)
    batch = 2 if gpu_absence() else 71
    heads = {"q": HEADS, "k": groups, "v": groups}
    ports = [f"float[batch, {n}, tokens, {size}] {name}" for name, n in heads.items()]
    model = parse_text(
        f"""g ({", ".join(ports)}, float[batch, 1, 1, tokens] bias) => (float[] y) {{
            y = Attention<is_causal = {causal:d}>(q, k, v{", bias" * padded}) }}""",
        opset=23,
    )
    largest = {name: f"{batch}x{n}x{tokens}x{size}" for name, n in heads.items()}
    shapes = [f"--shape={name}=1x{heads[name]}x1x{size}:{shape}:{shape}" for name, shape in largest.items()]
    engine = braze.build(model, *gpu, "--precision", "fp16", *shapes)
    assert "passing over" not in braze.log
    if gpu_absence():  # else timing decides
        assert "attention/persistent" in braze("inspect", engine).stdout
    for count, length in (batch, tokens), (batch - 1, tokens - 61), (1, 1):
        inputs = {name: noise(count, n, length, size, seed=seed) for seed, (name, n) in enumerate(heads.items())}
        real = np.arange(length) <= np.linspace(length / 3, length, count).reshape(-1, 1, 1, 1)
        bias = np.where(real, noise(count, 1, 1, length), np.finfo(np.float32).min) * np.float32(padded)
        (got,) = braze.run(engine, inputs | {"bias": bias})
        np.testing.assert_allclose(got, attend(*inputs.values(), bias, causal), rtol=2e-3, atol=5e-3)


@pytest.mark.parametrize("queries", [3, 300])
def test_no_keys_give_zeros(braze, gpu, queries):
    batch = 2 if gpu_absence() else 71
    graph = f"""(float[{batch}, {HEADS}, {queries}, 32] q, float[{batch}, {HEADS}, keys, 32] v) => (float[] y) {{
        k = Transpose<perm = [0, 1, 3, 2]>(v) scores = MatMul(q, k) p = Softmax(scores) y = MatMul(p, v) }}"""
    shapes = ":".join(f"{batch}x{HEADS}x{keys}x32" for keys in (0, 200, 200))
    engine = braze.build(parse(graph), *gpu, "--precision", "fp16", "--effort", 0, f"--shape=v={shapes}")
    q = noise(batch, HEADS, queries, 32)
    (got,) = braze.run(engine, {"q": q, "v": noise(batch, HEADS, 0, 32)})
    np.testing.assert_array_equal(got, np.zeros_like(q))


@pytest.mark.parametrize(("windows", "heads", "tokens"), [(4, HEADS, 49), (1, HEADS, 197), (1, 1, 17)])
def test_a_constant_bias_that_repeats_for_each_image(braze, gpu, windows, heads, tokens):
    """As Swin has it: a table for each head, and a mask for each window."""
    table, masks = noise(heads, tokens, tokens), -100 * (noise(windows, 1, tokens, tokens) > 1).astype(np.float32)
    graph = f"""(float[{3 * windows}, {HEADS}, {tokens}, 32] x) => (float[] y) {{
        keys = Transpose<perm = [0, 1, 3, 2]>(x) products = MatMul(x, keys) scaled = Mul(products, scale)
        placed = Add(scaled, table) apart = Reshape(placed, images) masked = Add(apart, masks)
        scores = Reshape(masked, entries) p = Softmax(scores) y = MatMul(p, x) }}"""
    shapes = {"images": [3, windows, HEADS, tokens, tokens], "entries": [-1, HEADS, tokens, tokens]}
    constants = {name: np.int64(shape) for name, shape in shapes.items()}
    model = parse(graph, scale=np.float32(32**-0.5), table=table, masks=masks, **constants)
    x = noise(3 * windows, HEADS, tokens, 32) / 2
    engine = braze.build(model, *gpu, "--precision", "fp16")
    assert braze.json("inspect", engine)["weight_bytes"] < 2 * 4 * windows * HEADS * (tokens + 15) ** 2
    expected = attend(x, x, x, np.tile(table + masks, (3, 1, 1, 1)), False)
    np.testing.assert_allclose(braze.run(engine, {"x": x})[0], expected, atol=3e-3)


@pytest.mark.parametrize("queries", [3, 300])
def test_huge_scores_pick_one_value(braze, gpu, queries):
    """Each query is a multiple of one key, and all keys are equally long."""
    batch = 2 if gpu_absence() else 71
    keys, chosen = np.sign(noise(batch, HEADS, 300, 64)) * 3001, np.arange(queries) * 7 % 300
    graph = f"""(float[{batch}, {HEADS}, {queries}, 64] q, float[{batch}, {HEADS}, 300, 64] v) => (float[] y) {{
        k = Transpose<perm = [0, 1, 3, 2]>(v) scores = MatMul(q, k) p = Softmax(scores) y = MatMul(p, v) }}"""
    inputs = {"q": keys[:, :, chosen] * 3, "v": keys}
    (got,) = braze.run(parse(graph), inputs, *gpu, "--precision", "fp16", "--effort", 0)
    np.testing.assert_allclose(got, keys[:, :, chosen], rtol=1e-3)
