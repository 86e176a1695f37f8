"""The service: Ray Serve places, routes to and replaces the replicas, and this process is their HTTP endpoint.

Serve's own proxy is not used, as it buffers a body of any size before a replica can refuse it."""

import asyncio
import concurrent.futures
import socket
from collections.abc import Mapping
from typing import Any

from ._cluster import Placement, Shipment, confine_replica, log, node_resources, place, ship
from ._runner import Arrays, Model, Refusal, Runner
from ._settings import Settings

BATCHES_PER_REPLICA = 2  # one runs while the next travels
ATTEMPTS = 3
CHECK_SECONDS, CANCEL_SECONDS = 1, 0.05


class Replica:
    """Holds every engine."""

    def __init__(self, shipments: Mapping[str, Shipment], threads: int, max_batch: int) -> None:
        confine_replica()
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._runners = {name: Runner(name, shipment.load(threads), max_batch) for name, shipment in shipments.items()}

    async def models(self) -> list[Model]:
        return [runner.model for runner in self._runners.values()]

    async def run(self, name: str, requests: list[Arrays]) -> list[Arrays | Refusal]:
        """It is cancelled when its requests have timed out, as when their data makes a loop endless."""
        work = self._thread.submit(self._runners[name].run, requests)
        try:
            return await asyncio.wrap_future(work)
        finally:
            while work.running():
                self._runners[name].cancel()
                await asyncio.sleep(CANCEL_SECONDS)

    async def check_health(self) -> None:
        for runner in self._runners.values():
            if runner.failure:
                raise runner.failure


class _Replicas:
    """A running application of Ray Serve's."""

    def __init__(self, name: str, handle: Any) -> None:
        self._name, self._run = name, handle.options(method_name="run")
        self.models: list[Model] = handle.models.remote().result()

    def count(self) -> int:
        import ray.serve

        application = ray.serve.status().applications.get(self._name)
        return sum(d.replica_states.get("RUNNING", 0) for d in application.deployments.values()) if application else 0

    async def run(self, name: str, requests: list[Arrays]) -> list[Arrays | Refusal]:
        """Engines keep no state, so a batch whose replica has died is sent again."""
        from ray.exceptions import OutOfMemoryError, RayActorError
        from ray.serve.exceptions import RayServeException

        for _ in range(ATTEMPTS):
            response = self._run.remote(name, requests)
            try:
                return list(await response)
            except asyncio.CancelledError:
                response.cancel()
                raise
            except (OutOfMemoryError, RayActorError, RayServeException) as error:
                log.warning("a batch for '%s' lost its replica: %s", name, type(error).__name__)
        raise Refusal(503, f"the request lost its replica {ATTEMPTS} times")


def _deploy(name: str, shipments: Mapping[str, Shipment], placement: Placement, max_batch: int) -> _Replicas:
    import ray.serve

    quiet = {"log_level": "WARNING", "enable_access_log": False}
    deployment = ray.serve.deployment(
        Replica,
        num_replicas=placement.count,
        ray_actor_options={"num_cpus": placement.cpus, "num_gpus": placement.gpus},
        max_ongoing_requests=BATCHES_PER_REPLICA,
        max_constructor_retry_count=ATTEMPTS,
        health_check_period_s=CHECK_SECONDS,
        graceful_shutdown_wait_loop_s=0.1,
        logging_config=quiet,
    )
    ray.serve.start(proxy_location="Disabled", logging_config=quiet)  # unless the cluster runs Serve already
    application = deployment.bind(shipments, placement.threads, max_batch)
    return _Replicas(name, ray.serve.run(application, name=name, route_prefix=None))


def _withdraw(name: str) -> None:
    import ray.serve

    ray.serve.delete(name)
    status = ray.serve.status()
    if not (status.applications or status.proxies):  # later applications would inherit the lack of proxies
        ray.serve.shutdown()


async def _listen(listener: socket.socket, replicas: _Replicas, count: int, settings: Settings) -> None:
    import uvicorn

    from ._endpoint import Endpoint

    endpoint = Endpoint(replicas.models, replicas.run, count * BATCHES_PER_REPLICA, settings)
    endpoint.replicas = count

    async def watch() -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            try:
                endpoint.replicas = await asyncio.to_thread(replicas.count)
            except Exception as error:
                log.warning("Ray Serve gives no status: %s", error)
                endpoint.replicas = 0

    config = uvicorn.Config(
        endpoint.app, log_level="warning", ws="none", lifespan="off", timeout_graceful_shutdown=int(settings.timeout)
    )
    watcher = asyncio.create_task(watch())
    host, port = listener.getsockname()[:2]
    log.info("serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    try:
        await uvicorn.Server(config).serve([listener])
    finally:
        watcher.cancel()


def open_listener(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    listener = socket.create_server((settings.host, settings.port), family=family)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_on(listener: socket.socket, shipments: Mapping[str, Shipment], settings: Settings, tidy: bool) -> None:
    """Without `tidy` the replicas are left, for a Ray that ends with this process."""
    placement = place(node_resources(), settings.device, settings.replicas, settings.threads)
    log.info("replicas: %s", placement)
    # By this name, a service that starts again replaces what a killed one has left on the cluster.
    name = f"braze-{socket.gethostname()}-{listener.getsockname()[1]}"
    try:
        replicas = _deploy(name, shipments, placement, settings.max_batch)
        for model in replicas.models:
            how = f"in batches of up to {model.max_batch} rows" if model.max_batch else f"apart, as {model.why_apart}"
            log.info("requests for '%s' run %s", model.name, how)
        asyncio.run(_listen(listener, replicas, placement.count, settings))
    finally:
        if tidy:
            _withdraw(name)


def check_name(name: str) -> str:
    if not name.isprintable() or "/" in name or name in ("", ".", ".."):
        raise ValueError(f"a model cannot be named {name!r}")
    return name


def serve(engines: Mapping[str, Any], **options: Any) -> None:
    """Serves until SIGINT or SIGTERM. `engines` maps names to Shipments, or to what ship() takes."""
    if not engines:
        raise ValueError("there is no engine to serve")
    settings = Settings(**options)
    with open_listener(settings) as listener:
        shipments = {check_name(name): x if isinstance(x, Shipment) else ship(x) for name, x in engines.items()}
        serve_on(listener, shipments, settings, tidy=True)
