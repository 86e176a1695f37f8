"""Models and clients for the tests of serving, with and without Ray."""

import concurrent.futures
import http.client
import json
import re
import time

import numpy as np
from models import noise, parse

TABLE, MATRIX = noise(50, 8), noise(8, 5)


def tokens_model():
    """Any number of rows of any length. An id outside the table is an error that only a run finds."""
    graph = """(int64[n, t] ids, float[n, 1] gain) => (float[n, t, 5] each, float[n, 5] mean) {
        found = Gather(table, ids) scores = MatMul(found, matrix) average = ReduceMean<axes=[1], keepdims=0>(scores)
        each = Tanh(scores) mean = Mul(average, gain) }"""
    return parse(graph, table=TABLE, matrix=MATRIX)


def tokens(seed, rows=None, length=None):
    random = np.random.default_rng(seed)
    rows, length = rows or random.integers(1, 4), length or random.choice([3, 7, 12])
    return [random.integers(0, len(TABLE), (rows, length)), random.random((rows, 1), np.float32)]


def assert_tokens(outputs, inputs):
    scores = TABLE[inputs[0]] @ MATRIX
    for got, expected in zip(outputs, (np.tanh(scores), scores.mean(1) * inputs[1]), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, strict=True)


def wait_until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "the wait is in vain"
        time.sleep(0.02)
    return result


def at_once(function, items, threads=16):
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


class Client:
    """Of a server on this port of loopback."""

    def __init__(self, port):
        self.port = port

    def triton(self):
        import tritonclient.http

        return tritonclient.http.InferenceServerClient(f"127.0.0.1:{self.port}", network_timeout=120)

    def infer(self, name, inputs, binary=True, **options):
        """Through Triton's client. Returns its result."""
        import tritonclient.http
        import tritonclient.utils

        tensors = []
        for port, x in inputs.items():
            tensors.append(tritonclient.http.InferInput(port, x.shape, tritonclient.utils.np_to_triton_dtype(x.dtype)))
            tensors[-1].set_data_from_numpy(x, binary)
        with self.triton() as client:
            return client.infer(name, tensors, **options)

    def tokens(self, inputs, **options):
        result = self.infer("tokens", dict(zip(("ids", "gain"), inputs)), **options)
        return [result.as_numpy("each"), result.as_numpy("mean")]

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def http(self, path, body=None, headers=None):
        """The status and the body, which is parsed if it is JSON."""
        connection = self.connect()
        body = json.dumps(body) if isinstance(body, dict | list) else body
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = connection.getresponse()
        data = response.read()
        connection.close()
        return response.status, json.loads(data) if "json" in response.getheader("content-type") else data

    def metric(self, name):
        """The sum of the samples that start so."""
        samples = re.findall(rf"^braze_{re.escape(name)}(?:\W\S*)? (\S+)$", self.http("/metrics")[1].decode(), re.M)
        return sum(map(float, samples))
