"""Serving and batch jobs on a real Ray. `make test-ray` runs these in a network namespace that has only loopback."""

import contextlib
import csv
import ipaddress
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import PROGRAM, ROOT, emulate_gpu
from models import DIGITS, SEVEN, assert_dense, dense, noise, parse
from serving import Client, assert_tokens, at_once, tokens, tokens_model, wait_until

import braze.ray
from braze.ray._cluster import confined

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    pytest.skip("Ray is started only where there is no network but loopback: make test-ray", allow_module_level=True)
ray = pytest.importorskip("ray")
psutil = pytest.importorskip("psutil")


@pytest.fixture(scope="module", autouse=True)
def home():
    """For Ray's token, logs and sockets, whose paths must be short."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        for name in "HOME", "RAY_TMPDIR":
            patch.setenv(name, folder)
        patch.setenv("BRAZE_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", str(ROOT / "python"))
        yield Path(folder)


@pytest.fixture
def model(tmp_path):
    onnx.save(tokens_model(), tmp_path / "tokens.onnx")
    return tmp_path / "tokens.onnx"


def descendants(title=""):
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] if " ".join(process.cmdline()).startswith(title) else []
    return found


@contextlib.contextmanager
def service(folder, *arguments, prefix=()):
    """Gives a client of `braze serve`, which has to end in good order."""
    log = folder / "log"
    command = [*prefix, PROGRAM, "serve", *arguments, "--port", 0]
    with log.open("w") as file, subprocess.Popen(map(str, command), stdout=file, stderr=file, cwd=folder) as process:
        try:
            wait_until(lambda: "serving on" in log.read_text() or process.poll() is not None, 300)
            assert process.poll() is None, log.read_text()
            client = Client(int(re.search(r"serving on http://127.0.0.1:(\d+)", log.read_text())[1]))
            client.process = psutil.Process(process.pid).children()[0] if prefix else psutil.Process(process.pid)
            try:
                yield client
            finally:
                client.process.terminate()
                status = process.wait(120)
            assert status == 0, log.read_text()
        finally:
            process.kill()


@pytest.fixture
def traced(tmp_path):
    """A prefix for commands, which then may name no address but loopback's in a system call."""
    if not shutil.which("strace"):
        pytest.skip("there is no strace")
    trace = tmp_path / "trace"
    yield ["strace", "-f", "--seccomp-bpf", "-o", trace, "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg"]
    found = re.findall(r'htons\((\d+)\)[^}]*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text())
    assert found and [(port, host) for port, host in found if not is_loopback(host) or port == "53"] == []


def is_loopback(host):
    return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback


def test_the_service_starts_a_ray_that_keeps_to_loopback(tmp_path, model, traced):
    engine = braze.build(model, device="cpu")
    braze.build(dense(), device="cpu").save(tmp_path / "engine")
    (tmp_path / "ml_dtypes.py").write_text("raise SystemExit('imported from the current folder')")
    with service(tmp_path, model.name, "dense=engine", "--device", "cpu", prefix=traced) as client:
        requests = [tokens(seed) for seed in range(200)]
        for outputs, inputs in zip(at_once(client.tokens, requests), requests, strict=True):
            assert_tokens(outputs, inputs)
            for got, direct in zip(outputs, engine.run(inputs), strict=True):
                np.testing.assert_allclose(got, direct, rtol=1e-5, atol=1e-6)
        assert client.metric("batch_requests_count") < client.metric("batch_requests_sum") == 200
        assert_dense(client.infer("dense", {"x": noise(100000, 16)}).as_numpy("y"), noise(100000, 16))
        with pytest.raises(Exception, match=r"\[400\].*Gather0"):
            client.tokens([np.int64([[99]]), np.float32([[1]])])
        listening = [c.laddr.ip for c in psutil.net_connections() if not c.raddr]
        assert len(listening) > 5 and all(map(is_loopback, listening))
    wait_until(lambda: not any("raylet" in p.name() or "gcs_server" in p.name() for p in psutil.process_iter()))


def test_the_example_classifies_a_folder(tmp_path, traced):
    (tmp_path / "images/deeper").mkdir(parents=True)
    images = {shutil.copy(SEVEN, tmp_path / "images" / name) for name in ["a.png", "b, c.png", "deeper/d.png"]}
    (tmp_path / "images/cut.png").write_bytes(SEVEN.read_bytes()[:40])
    command = [*traced, sys.executable, ROOT / "examples/classify_folder.py", DIGITS, tmp_path / "images", "out.csv"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0 and "3 of 4 files" in done.stderr and "cut.png" in done.stdout + done.stderr, (
        done.stderr
    )
    with (tmp_path / "out.csv").open() as file:
        assert sorted((row["path"], row["class"]) for row in csv.DictReader(file)) == sorted(
            (str(p), "7") for p in images
        )


class TestTwoNodes:
    """The head has only a CPU. The other node has an emulated GPU too, and each has its own cache."""

    @pytest.fixture(scope="class")
    @staticmethod
    def cluster(home):
        from ray.cluster_utils import Cluster

        with pytest.MonkeyPatch.context() as patch, confined():
            patch.setenv("BRAZE_CACHE_DIR", str(home / "head"))
            cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1})
            with pytest.MonkeyPatch.context() as other:
                emulate_gpu(other)
                other.setenv("BRAZE_CACHE_DIR", str(home / "other"))
                cluster.other = cluster.add_node(num_cpus=1, num_gpus=1)
            braze.ray.init(cluster.address)
            yield cluster
            ray.shutdown()
            cluster.shutdown()

    @staticmethod
    def rows(count):
        x = noise(count, 16)
        return x, ray.data.range(count, override_num_blocks=20).map_batches(lambda b: b | {"x": x[b["id"]]})

    @staticmethod
    def assert_each_once(batches, x):
        ids, y = (np.concatenate([batch[column] for batch in batches]) for column in ("id", "y"))
        assert sorted(ids) == list(range(len(x)))
        assert_dense(y, x[ids])

    def test_a_job_outlives_a_killed_worker(self, cluster, tmp_path):
        class Doomed(braze.ray.Predictor):
            def __call__(self, batch):
                if 1050 in batch["id"] and not (tmp_path / "killed").exists():
                    (tmp_path / "killed").touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                return super().__call__(batch)

        x, dataset = self.rows(2000)
        shipment = braze.ray.ship(dense(), device="cpu")
        pool = ray.data.ActorPoolStrategy(size=2)
        job = dataset.map_batches(Doomed, fn_constructor_args=[shipment], batch_size=10, num_cpus=0, compute=pool)
        self.assert_each_once(list(job.iter_batches()), x)
        assert (tmp_path / "killed").exists()

    def test_the_service_outlives_killed_replicas(self, cluster, tmp_path, model):
        with service(tmp_path, model, "--address", cluster.address, "--device", "cpu") as client:
            replicas = descendants("ray::ServeReplica")
            assert len({replica.ppid() for replica in replicas}) == client.metric("replicas") == 2

            def request(seed):
                if seed == 100:
                    replicas[0].kill()
                assert_tokens(client.tokens(tokens(seed)), tokens(seed))

            at_once(request, range(300))
            wait_until(lambda: len(descendants("ray::ServeReplica")) == client.metric("replicas") == 2)
            for replica in descendants("ray::ServeReplica"):
                replica.kill()
            at_once(request, range(20))  # these wait for a new replica
            wait_until(lambda: client.metric("replicas") == 2 and client.http("/v2/health/ready")[0] == 200)
        wait_until(lambda: not descendants("ray::Serve"))

    def test_an_endless_request_does_not_block_its_replica(self, cluster, tmp_path):
        graph = """(int64 trips, float[1] x) => (float[1] y) { y = Loop<body = step (int64 i, bool go, float[1] a) =>
            (bool on, float[1] b) { on = Identity(go) b = Neg(a) }>(trips, "", x) }"""
        onnx.save(parse(graph), tmp_path / "loop.onnx")
        options = ["--address", cluster.address, "--device", "cpu", "--replicas", 1, "--timeout", 5]
        with service(tmp_path, "loop.onnx", *options) as client:
            with pytest.raises(Exception, match=r"\[503\].*within 5 s"):
                client.infer("loop", {"trips": np.array(2**62), "x": np.float32([2])})
            assert client.infer("loop", {"trips": np.array(3), "x": np.float32([2])}).as_numpy("y") == -2

    def test_a_node_with_another_device_plans_once(self, cluster, home, tmp_path):
        braze.build(dense(), device="cpu", effort=0).save(tmp_path / "dense.engine")
        with service(tmp_path, "dense.engine", "--address", cluster.address, "--replicas", 2) as client:
            assert_dense(client.infer("dense", {"x": noise(3, 16)}).as_numpy("y"), noise(3, 16))
        assert "2 on 0.5 GPU each" in (tmp_path / "log").read_text()
        x, dataset = self.rows(40)
        self.assert_each_once(list(braze.ray.predict(dataset, tmp_path / "dense.engine").iter_batches()), x)
        logs = "".join(path.read_text() for path in home.glob("ray/session_latest/logs/worker-*.err"))
        assert (logs.count("rebuilding it"), logs.count("plans from the cache")) == (1, 2)
        assert [path.parent.name for path in home.glob("*/plans-*")] == ["other"]

    def test_a_job_outlives_a_killed_node(self, cluster, tmp_path):
        def gate(batch):
            while batch["id"].max() >= 1000 and not (tmp_path / "killed").exists():
                time.sleep(0.05)
            return batch

        def raylet(node):
            return node.all_processes["raylet"][0].process.pid

        cluster.add_node(num_cpus=0)
        x, dataset = self.rows(2000)
        batches = []
        job = braze.ray.predict(dataset.map_batches(gate), braze.build(dense(), device="cpu"), device="cpu")
        for batch in job.iter_batches(batch_size=None, prefetch_batches=0):
            if not batches:
                workers = wait_until(lambda: len(found := descendants("ray::MapWorker")) == 2 and found)
                assert {worker.ppid() for worker in workers} == {raylet(cluster.head_node), raylet(cluster.other)}
                cluster.remove_node(cluster.other, allow_graceful=False)
                (tmp_path / "killed").touch()
            batches.append(batch)
        self.assert_each_once(batches, x)
