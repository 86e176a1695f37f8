"""Kernels whose passes depend on a size that only the run defines."""

import numpy as np
import onnx
from library import Engine


def test_top_k_of_a_length_read_from_data(device):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        g (int64 n) => (int64[3] values, int64[3] positions)
        <int64 zero = {0}, int64 one = {1}, int64 period = {9973}, int64[1] k = {3}> {
            all = Range(zero, n, one)
            x = Mod(all, period)
            values, positions = TopK(x, k)
        }"""
    )
    with Engine(model, device) as engine:
        for n in (5, 300, 70001):
            x = np.arange(n) % 9973
            order = np.argsort(-x, kind="stable")[:3]
            values, positions = engine.run([np.array(n)])
            np.testing.assert_array_equal(positions, order)
            np.testing.assert_array_equal(values, x[order])
