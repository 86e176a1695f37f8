"""Starting Ray, sending engines to its nodes, and sharing out their devices."""

import contextlib
import dataclasses
import logging
import math
import os
import pathlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np

from .. import _c
from .._engine import BuildOptions, Engine, build, load
from .._network import Path
from .._plugins import load_plugins

if TYPE_CHECKING:
    from typing_extensions import Unpack

LOOPBACK = ("127.0.0.1", "::1", "localhost")

log = logging.getLogger("braze")


@contextlib.contextmanager
def confined() -> Iterator[None]:
    """Keeps this process, and a Ray that it starts meanwhile, to loopback."""
    from ray._private import node, ray_constants

    # Otherwise Ray finds the machine's address by a socket towards a public DNS server, and listens on every interface.
    ray_constants.ENABLE_RAY_CLUSTER = False
    os.environ.update({ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"})
    # The API server asks cloud metadata addresses where it is, even with the dashboard and usage reports off.
    with mock.patch.object(node.Node, "start_api_server"):
        yield


def confine_replica() -> None:
    """Once a replica is constructed, Serve opens a port of its on every interface, whatever the node's address."""
    import ray
    from ray.serve._private import replica

    if ray.util.get_node_ip_address() in LOOPBACK:
        add_port = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, _: add_port(server, "localhost:0")


def init(address: str | None = None, **options: Any) -> None:
    """Joins the cluster at `address`, or starts a Ray that keeps to this machine. The options are ray.init()'s."""
    import ray

    nearby = address is None or address.rpartition(":")[0].strip("[]") in LOOPBACK
    with confined() if nearby else contextlib.nullcontext():
        ray.init(address or "local", **options)


def ensure_ray() -> None:
    """Forestalls Ray's starting itself, with its own defaults."""
    import ray

    if not ray.is_initialized():
        init(os.environ.get("RAY_ADDRESS"))


def is_engine_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and bool(_c.lib.is_engine_file(_c.path(source)))


@dataclasses.dataclass(frozen=True)
class Shipment:
    """A small handle to an engine in Ray's object store, which each node fetches once."""

    reference: Any
    plugins: tuple[str, ...]

    def load(self, threads: int = 0) -> Engine:
        """In a task or an actor: the engine on the GPU that Ray has given it, or on the CPU if it has none."""
        import ray

        for library in self.plugins:
            load_plugins(library)
        device = "cuda" if ray.get_gpu_ids() else "cpu"
        return load(ray.get(self.reference), device=device, threads=threads, progress=False)


def ship(source: Any, *, plugins: Sequence[Path] = (), **options: "Unpack[BuildOptions]") -> Shipment:
    """Puts an Engine, an engine's file, or a model that is built here with `options`, into the object store.

    `plugins` are libraries that every node has at the same paths."""
    import ray

    libraries = tuple(os.path.abspath(library) for library in plugins)
    for library in libraries:
        load_plugins(library)
    if not (is_engine_file(source) or isinstance(source, Engine)):
        source = build(source, **options)
    elif options:
        raise ValueError(f"the options {sorted(options)} are for a model, but this is an engine")
    data = bytes(source) if isinstance(source, Engine) else pathlib.Path(source).read_bytes()
    ensure_ray()
    return Shipment(ray.put(np.frombuffer(data, np.uint8)), libraries)  # workers read an array where it lies


@dataclasses.dataclass(frozen=True)
class Placement:
    """How many workers there are, and what each gets."""

    count: int
    threads: int
    cpus: float
    gpus: float

    def __str__(self) -> str:
        return f"{self.count} on " + (f"{self.gpus:g} GPU each" if self.gpus else f"{self.threads} CPU threads each")


def node_resources() -> list[Mapping[str, float]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _share(whole: float, parts: int) -> float:
    """Ray takes whole numbers, and fractions below one in steps of 1e-4."""
    return whole // parts or math.floor(whole / parts * 1e4) / 1e4


def place(
    nodes: Sequence[Mapping[str, float]], device: str | None, count: int = 0, threads: int = 0, per_node: int = 1
) -> Placement:
    """By default a worker for each GPU or, if there is none, up to `per_node` that share each node's cores."""
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f"the device {device!r} is not 'cpu' or 'cuda'; Ray chooses among the GPUs")
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    if gpus and device != "cpu":
        count = count or gpus
        return Placement(count, threads or 1, 0, _share(1, math.ceil(count / gpus)))
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if device == "cuda" or not cores:
        raise ValueError(f"the Ray cluster has no {'GPU' if device == 'cuda' else 'CPU'}")
    count = count or len(cores) * max(min(cores) // (threads or math.ceil(min(cores) / per_node)), 1)
    neighbours = math.ceil(count / len(cores))
    threads = threads or max(min(cores) // neighbours, 1)
    return Placement(count, threads, min(threads, _share(min(cores), neighbours)), 0)
