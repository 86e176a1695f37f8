"""The HTTP endpoint as Triton's client and careless ones see it. Its replica is in this process, without Ray."""

import asyncio
import contextlib
import copy
import gzip
import json
import random
import threading
import tracemalloc

import numpy as np
import pytest
from models import assert_dense, dense, noise, parse
from serving import Client, assert_tokens, at_once, tokens, tokens_model, wait_until

from braze import build
from braze.ray._runner import Runner
from braze.ray._service import open_listener
from braze.ray._settings import MIB, Settings

pytest.importorskip("prometheus_client")
pytest.importorskip("starlette")
uvicorn = pytest.importorskip("uvicorn")
triton = pytest.importorskip("tritonclient.http")
TritonError = pytest.importorskip("tritonclient.utils").InferenceServerException

TYPES = {"float": "float32", "double": "float64"} | {
    name: name for name in ["bool", "float16", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]
}
INFER = "/v2/models/tokens/infer"
JSON_SIZE = "Inference-Header-Content-Length"


@pytest.fixture(scope="module")
def runners():
    inputs, outputs = (", ".join(f"{kind}[n] {side}_{kind}" for kind in TYPES) for side in "xy")
    copies = parse(f"({inputs}) => ({outputs}) {{ {' '.join(f'y_{kind} = Identity(x_{kind})' for kind in TYPES)} }}")
    models = {"tokens": tokens_model(), "dense": dense(), "copies": copies}
    return {name: Runner(name, build(model, device="cpu", threads=1), 32) for name, model in models.items()}


@contextlib.contextmanager
def running(runners, **options):
    """Gives a client. Batches wait while its `gate` is clear."""
    from braze.ray._endpoint import Endpoint

    async def run(name, requests):
        while not client.gate.is_set():
            await asyncio.sleep(0.005)
        return runners[name].run(requests)

    settings = Settings(port=0, **options)
    with open_listener(settings) as listener:
        client = Client(listener.getsockname()[1])
        client.gate, client.endpoint = (
            threading.Event(),
            Endpoint([r.model for r in runners.values()], run, 1, settings),
        )
        client.gate.set()
        client.endpoint.replicas = 1
        server = uvicorn.Server(uvicorn.Config(client.endpoint.app, log_config=None, ws="none", lifespan="off"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield client
            wait_until(lambda: client.metric("pending_requests") == client.metric("pending_bytes") == 0)
            assert client.metric('requests_total{code="500"') == 0
        finally:
            client.gate.set()
            server.should_exit = server.force_exit = True
            thread.join()


@pytest.fixture(scope="module")
def client(runners):
    with running(runners, max_request_mib=1) as client:
        yield client


@contextlib.contextmanager
def held_until(client, pending):
    """No batch runs until so many requests are pending."""

    def release():
        try:
            wait_until(lambda: client.metric("pending_requests") == pending)
        finally:
            client.gate.set()

    client.gate.clear()
    threading.Thread(target=release).start()
    yield


def message():
    ids = {"name": "ids", "datatype": "INT64", "shape": [1, 2], "data": [[4, 5]]}
    gain = {"name": "gain", "datatype": "FP32", "shape": [1, 1], "data": [2], "parameters": {}}
    return {"id": "first", "inputs": [gain, ids], "outputs": [{"name": "mean", "parameters": {"binary_data": False}}]}


def test_health_and_metadata(client):
    with client.triton() as t:
        assert t.is_server_live() and t.is_server_ready() and t.is_model_ready("tokens", "1")
        assert not t.is_model_ready("other") and not t.is_model_ready("tokens", "2")
        assert "binary_tensor_data" in t.get_server_metadata()["extensions"]
        assert t.get_model_metadata("dense")["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 16]}]
        config = t.get_model_config("tokens")
        assert config["max_batch_size"] == 32
        assert config["output"][0] == {"name": "each", "data_type": "TYPE_FP32", "dims": [-1, 5]}
        assert [entry["name"] for entry in t.get_model_repository_index()] == ["tokens", "dense", "copies"]
        client.endpoint.replicas = 0
        assert t.is_server_live() and not t.is_server_ready() and not t.is_model_ready("tokens")
        client.endpoint.replicas = 1


def test_concurrent_requests_of_mixed_shapes_are_batched(client):
    before = client.metric("batch_requests_count")
    requests = [tokens(seed) for seed in range(24)]
    with held_until(client, len(requests)):
        results = at_once(lambda i: client.tokens(requests[i], binary=i % 2 == 0), range(24), threads=24)
    for outputs, inputs in zip(results, requests, strict=True):
        assert_tokens(outputs, inputs)
    assert client.metric("batch_requests_count") - before <= 8


@pytest.mark.parametrize("binary", [True, False])
def test_every_type_comes_back_as_it_was(client, binary):
    def ends(dtype):
        limits = np.finfo if dtype.kind == "f" else np.iinfo
        return np.array([True, False, True] if dtype.kind == "b" else [limits(dtype).min, 1, limits(dtype).max], dtype)

    inputs = {f"x_{kind}": ends(np.dtype(name)) for kind, name in TYPES.items()}
    outputs = [triton.InferRequestedOutput(f"y_{kind}", binary) for kind in reversed(TYPES)]
    result = client.infer("copies", inputs, binary, outputs=outputs, request_id="mine")
    assert result.get_response()["id"] == "mine"
    for kind in TYPES:
        np.testing.assert_array_equal(result.as_numpy(f"y_{kind}"), inputs[f"x_{kind}"], strict=True)


def test_plain_json(client):
    status, answer = client.http(INFER, message())
    (mean,) = answer.pop("outputs")
    assert (status, answer) == (200, {"model_name": "tokens", "model_version": "1", "id": "first"})
    expected = client.tokens([np.int64([[4, 5]]), np.float32([[2]])])[1]
    assert mean == {"name": "mean", "datatype": "FP32", "shape": [1, 5], "data": expected[0].tolist()}


@pytest.mark.parametrize("rows", [0, 1, 100])
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_any_number_of_rows_may_be_compressed(client, rows, compression):
    x = noise(rows, 16)
    assert_dense(client.infer("dense", {"x": x}, request_compression_algorithm=compression).as_numpy("y"), x)


@pytest.mark.parametrize("binary", [True, False])
def test_classification(client, binary):
    x = {"x": noise(2, 16)}
    scores = client.infer("dense", x).as_numpy("y")
    best = client.infer("dense", x, outputs=[triton.InferRequestedOutput("y", binary, class_count=3)]).as_numpy("y")
    pairs = np.array([(text.decode() if binary else text).split(":") for text in best.flat], np.float32)
    np.testing.assert_array_equal(pairs[:, 0].reshape(2, 3), np.sort(scores)[:, :-4:-1])
    np.testing.assert_array_equal(pairs[:, 1].reshape(2, 3), np.argsort(scores)[:, :-4:-1])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"name": "other"}, "no input 'other'"),
        ({"name": "\ud800"}, "no input"),
        ({"name": "gain"}, "named twice"),
        ({"datatype": "INT32"}, "is INT32, but the model takes INT64"),
        ({"shape": [2]}, "has the shape [2], but the model takes [-1, -1]"),
        ({"shape": [-1, -2]}, "not a list of sizes"),
        ({"shape": [1, 2.0]}, "not a list of sizes"),
        ({"shape": [1] * 13}, "more than 12 axes"),
        ({"shape": [2**62, 2**62]}, "has 2 elements"),
        ({"shape": [2**40, 0], "data": []}, "huge sizes"),
        ({"data": [1.5, 2]}, "not INT64"),
        ({"data": [2**63, 2]}, "not INT64"),
        ({"data": [True, None]}, "not INT64"),
        ({"data": [[1], 2]}, "not INT64"),
        ({"data": "12"}, "'data' of input 'ids' is not an array"),
        ({"data": [4, 50]}, "Gather0"),
        ({"parameters": {"binary_data_size": 16}}, "both JSON and binary"),
        ({"parameters": {"shared_memory_region": "mine"}}, "shared memory"),
    ],
)
def test_a_malformed_input_is_named(client, change, reason):
    request = message()
    request["inputs"][1] |= change
    status, answer = client.http(INFER, request)
    assert status == 400 and reason in answer["error"]


def test_a_malformed_body_is_named(client):
    def binary(size, tail):
        tensor = {"name": "x", "datatype": "FP32", "shape": [1, 16], "parameters": {"binary_data_size": size}}
        head = json.dumps({"inputs": [tensor]}).encode()
        return "dense", head + bytes(tail), {JSON_SIZE: str(len(head))}

    gain = message()["inputs"][0]
    for (name, body, headers), status, reason in [
        (("tokens", b"{", {}), 400, "not JSON"),
        (("tokens", b"\xff\xfe\xfd", {}), 400, "not JSON"),
        (("tokens", b"[" * 100000, {}), 400, "not JSON"),
        (("tokens", [], {}), 400, "not a JSON object"),
        (("tokens", {"inputs": [gain]}, {}), 400, "'ids' is missing"),
        (("tokens", {"inputs": [gain | {"data": [1e39]}]}, {}), 400, "not FP32"),
        (("tokens", {"inputs": [gain | {"data": [10**400]}]}, {}), 400, "not FP32"),
        (("tokens", message() | {"outputs": [{"name": "z"}]}, {}), 400, "no output 'z'"),
        (("tokens", message(), {JSON_SIZE: "-1"}), 400, "not a number"),
        (("tokens", message(), {JSON_SIZE: "9999"}), 400, "9999 bytes"),
        (("tokens", message(), {"Content-Encoding": "gzip"}), 400, "cannot be read"),
        (
            ("tokens", gzip.compress(json.dumps(message()).encode())[:-8], {"Content-Encoding": "gzip"}),
            400,
            "truncated",
        ),
        (("tokens", message(), {"Content-Encoding": "br"}), 415, "'br'"),
        (binary(60, 60), 400, "has 60 bytes, but its shape needs 64"),
        (binary(64, 10), 400, "only 10 left"),
        (binary(64, 70), 400, "6 bytes after"),
        (("dense", bytes(MIB + 1), {}), 413, "limit is 1 MiB"),
        (("dense", iter([bytes(MIB // 2)] * 3), {}), 413, "limit is 1 MiB"),
        (("dense", gzip.compress(bytes(50 * MIB)), {"Content-Encoding": "gzip"}), 413, f"at least {MIB + 1} bytes"),
        (("model.onnx", message(), {}), 404, "no model 'model.onnx'"),
    ]:
        got, answer = client.http(f"/v2/models/{name}/infer", body, headers)
        assert got == status and reason in answer["error"]


def test_no_damage_to_a_message_is_the_servers_fault(client):
    choose = random.Random(0).choice
    values = [None, True, -1, 0, 2**70, 0.5, "", "ids", [], [[]], [0], [{}], {}, {"classification": 9}]

    def places(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    for _ in range(300):
        request = message()
        node, key = choose(list(places(request)))
        node[key] = copy.deepcopy(choose(values))
        assert client.http(INFER, request)[0] in (200, 400), request


def test_nothing_is_loaded_on_request(client):
    with client.triton() as t:
        with pytest.raises(TritonError, match="not supported"):
            t.load_model("dense")
        with pytest.raises(TritonError, match="not supported"):
            t.register_system_shared_memory("mine", "/mine", 8)


def test_a_bad_request_spoils_no_other_in_its_batch(runners):
    def attempt(inputs):
        try:
            return assert_tokens(client.tokens(inputs), inputs)
        except TritonError as error:
            return error.status()

    requests = [tokens(seed, rows=4, length=5) for seed in range(8)]
    requests[3][0][1, 1] = -99
    with running(runners, max_delay_ms=1e9) as client:
        assert at_once(attempt, requests) == [None] * 3 + ["400"] + [None] * 4
        assert client.metric("batch_requests_count") == client.metric('requests_total{code="400"') == 1


@pytest.mark.parametrize("limit", [{"max_pending": 4}, {"max_pending_mib": 4.5, "max_request_mib": 2}])
def test_overload_gets_503_and_takes_no_memory(runners, limit):
    x = noise(MIB // 64, 16)
    with running(runners, **limit) as client:
        client.gate.clear()
        admitted = threading.Thread(target=at_once, args=(lambda _: client.infer("dense", {"x": x}), range(4)))
        admitted.start()
        wait_until(lambda: client.metric("pending_bytes") > 4 * MIB)
        body = bytes(MIB)
        tracemalloc.start()
        for _ in range(40):
            status, answer = client.http("/v2/models/dense/infer", body)
            assert status == 503 and "overloaded" in answer["error"]
        assert tracemalloc.get_traced_memory()[1] < 12 * MIB
        tracemalloc.stop()
        assert client.http("/v2/health/live")[0] == 200
        client.gate.set()
        admitted.join()
        wait_until(lambda: client.metric('requests_total{code="200"') == 4)


def test_waiting_has_an_end(runners):
    with running(runners, timeout=0.2) as client:
        client.gate.clear()
        assert client.http(INFER, message()) == (503, {"error": "no replica gave an answer within 0.2 s"})
        connection = client.connect()
        connection.request("POST", INFER, b"{", {"Content-Length": "100"})
        assert connection.getresponse().status == 408
        connection.close()
