"""Builds and runs models in this process, which is far quicker than a process for each of many small models."""

import os
import tempfile

import numpy as np
import onnx

import braze

BrazeError = braze.Error
INVALID_MODEL, UNSUPPORTED, RUN_ERROR = braze.Status.INVALID_MODEL, braze.Status.UNSUPPORTED, braze.Status.RUN_ERROR


class Engine:
    """An engine that lasts for a `with` block. The model is a ModelProto or a path."""

    def __init__(self, model, device):
        if (folder := os.environ.get("BRAZE_KEEP_MODELS")) and isinstance(model, onnx.ModelProto):  # as fuzzing seeds
            with tempfile.NamedTemporaryFile(suffix=".onnx", dir=folder, delete=False) as file:
                file.write(model.SerializeToString())
        self.engine = braze.build(model, device=device, progress=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        del self.engine

    def run(self, inputs):
        return self.engine.run([np.require(x, requirements="CA") for x in inputs])


def assert_close(got, expected, rtol, atol):
    """The same type and shape; equal integers; close floats, with NaN and infinity in the same places."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected)
    else:
        np.testing.assert_allclose(got.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=atol)
