"""Input values that would be a stray access or a trap in plain C."""

import numpy as np
import pytest
from library import RUN_ERROR, BrazeError, Engine
from models import noise, parse

# The shape of the indices, and a layer in which they must lie in [-3, 3).
INDEXED = {
    "Gather": ([1], "Gather(x, i)"),
    "GatherElements": ([1, 1], "GatherElements(x, i)"),
    "GatherND": ([1, 1], "GatherND(x, i)"),
    "ScatterND": ([1, 1], "ScatterND(x, i, row)"),
    "ScatterElements": ([1, 4], 'ScatterElements<reduction = "add">(x, i, row)'),
}


@pytest.mark.parametrize("name", INDEXED)
def test_an_index_out_of_range_is_an_error(name, device):
    shape, layer = INDEXED[name]
    model = parse(f"(float[3, 4] x, int64{shape} i) => (float y) {{ y = {layer} }}", row=noise(1, 4))
    with Engine(model, device) as engine:
        for index in 3, -4, 2**31, 2**32 + 1, -(2**63):
            with pytest.raises(BrazeError, match=f"'{name}0': an index is out of range") as failure:
                engine.run([noise(3, 4), np.full(shape, index)])
            assert failure.value.status == RUN_ERROR
        first, wrapped = (engine.run([noise(3, 4), np.full(shape, index)])[0] for index in (0, -3))
        np.testing.assert_array_equal(wrapped, first)


def test_a_length_out_of_range_is_an_error():
    with Engine(parse("(float[3, 2] x, int64[2] n) => (float y) { y = ReverseSequence(x, n) }"), "cpu") as engine:
        for length in 4, -1:
            with pytest.raises(BrazeError, match="out of range"):
                engine.run([noise(3, 2), np.int64([3, length])])


@pytest.mark.parametrize("steps", ["3", "steps"])
@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_length_out_of_range_is_an_error(kind, gates, steps, device):
    graph = f'(float[{steps}, 2, 4] x, int32[2] n) => (float y) {{ y = {kind}(x, w, w, "", n) }}'
    with Engine(parse(graph, w=noise(1, 4 * gates, 4)), device) as engine:
        for length in 4, -1:
            with pytest.raises(BrazeError, match=f"'{kind}0': an index is out of range"):
                engine.run([noise(3, 2, 4), np.int32([3, length])])
        [y] = engine.run([noise(3, 2, 4), np.int32([3, 0])])
    assert y[:, :, 0].all()
    assert not y[:, :, 1].any()


@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_integer_division_does_not_trap(kind, device):
    least = np.iinfo(kind).min
    model = parse(f"({kind}[2] a, {kind}[2] b) => ({kind}[2] q, {kind}[2] r) {{ q = Div(a, b) r = Mod(a, b) }}")
    with Engine(model, device) as engine:
        results = engine.run([np.array([5, least], kind), np.array([0, -1], kind)])
    np.testing.assert_array_equal(results, [[0, least], [0, 0]])
