"""The protocol's HTTP routes and the metrics, as an ASGI application that holds only so many requests and bytes."""

import asyncio
import contextlib
import dataclasses
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

import prometheus_client as prometheus
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from .. import __version__
from . import _protocol as protocol
from ._batcher import Batcher, Run
from ._cluster import log
from ._runner import Arrays, Model, Refusal
from ._settings import MIB, Settings

JSON_SIZE = "inference-header-content-length"
SECONDS = [step * 10.0**power for power in range(-3, 2) for step in (1, 2.5, 5)]
COUNTS = [2**power for power in range(9)]


class _Metrics:
    def __init__(self) -> None:
        self.registry = prometheus.CollectorRegistry()

        def add(kind: Any, name: str, meaning: str, *labels: str, **options: Any) -> Any:
            return kind(f"braze_{name}", meaning, labels, registry=self.registry, **options)

        counter, gauge, histogram = prometheus.Counter, prometheus.Gauge, prometheus.Histogram
        self.requests = add(counter, "requests", "Inference requests, by HTTP status", "model", "code")
        self.seconds = add(histogram, "request_seconds", "From arrival to a good answer", "model", buckets=SECONDS)
        self.run_seconds = add(histogram, "batch_seconds", "A batch's call of a replica", "model", buckets=SECONDS)
        self.batches = add(histogram, "batch_requests", "Requests in a batch", "model", buckets=COUNTS)
        self.pending = add(gauge, "pending_requests", "Requests being received, queued, run or answered")
        self.pending_bytes = add(gauge, "pending_bytes", "The bytes that pending requests hold")
        self.replicas = add(gauge, "replicas", "Replicas that are running")


@dataclasses.dataclass
class _Claim:
    """A pending request's part of the memory."""

    size: int = 0


def _refuse(error: Refusal) -> Response:
    message = error.message.encode(errors="replace").decode()  # names may hold surrogates
    return JSONResponse({"error": message}, error.status, {"retry-after": "1"} if error.status == 503 else None)


def _header_size(request: Request, name: str) -> int | None:
    text = request.headers.get(name)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 20):
        raise Refusal(400, f"the header {name} is not a number of bytes")
    return None if text is None else int(text)


class Endpoint:
    """Its owner keeps `replicas` true."""

    def __init__(self, models: Sequence[Model], run: Run, slots: int, settings: Settings) -> None:
        for model in models:
            protocol.check_servable(model)
        self.replicas = 0
        self._models = {model.name: model for model in models}
        self._run, self._settings = run, settings
        self._batcher = Batcher(self._run_batch, slots, settings.max_delay_ms / 1000)
        self._pending = self._pending_bytes = 0
        self._metrics = _Metrics()
        self._metrics.pending.set_function(lambda: self._pending)
        self._metrics.pending_bytes.set_function(lambda: self._pending_bytes)
        self._metrics.replicas.set_function(lambda: self.replicas)
        self.app = Starlette(routes=self._routes(), exception_handlers={HTTPException: self._no_route})

    def _routes(self) -> list[Route]:
        def route(path: str, answer: Callable[[Request], Any], method: str = "GET") -> Route:
            async def respond(request: Request) -> Response:
                try:
                    result = answer(request)
                except Refusal as error:
                    return _refuse(error)
                return result if isinstance(result, Response) else JSONResponse(result)

            return Route(path, respond, methods=[method])

        routes = [
            route("/v2", lambda _: {"name": "braze", "version": __version__, "extensions": protocol.EXTENSIONS}),
            route("/v2/health/live", lambda _: {"live": True}),
            route("/v2/health/ready", lambda _: self._readiness()),
            route("/v2/repository/index", lambda _: self._index(), "POST"),
            route("/metrics", lambda _: self._exposition()),
        ]
        for model in "/v2/models/{name}", "/v2/models/{name}/versions/{version}":
            routes += [
                Route(model + "/infer", self, methods=["POST"]),
                route(model, lambda request: protocol.metadata(self._model(request))),
                route(model + "/config", lambda request: protocol.configuration(self._model(request))),
                route(model + "/ready", lambda request: {"name": self._model(request).name} | self._readiness()),
            ]
        return routes

    async def _no_route(self, request: Request, error: Any) -> Response:
        return _refuse(Refusal(error.status_code, f"{request.method} {request.scope['path'][:200]} is not supported"))

    def _model(self, request: Request) -> Model:
        name, version = request.path_params["name"], request.path_params.get("version", protocol.VERSION)
        if name not in self._models:
            raise Refusal(404, f"there is no model {name[:100]!r}, only {list(self._models)}")
        if version != protocol.VERSION:
            raise Refusal(404, f"the model '{name}' has only the version {protocol.VERSION}")
        return self._models[name]

    def _readiness(self) -> dict[str, Any]:
        if not self.replicas:
            raise Refusal(503, "no replica is running")
        return {"ready": True}

    def _index(self) -> list[dict[str, str]]:
        state = "READY" if self.replicas else "UNAVAILABLE"
        return [{"name": name, "version": protocol.VERSION, "state": state} for name in self._models]

    def _exposition(self) -> Response:
        return Response(prometheus.generate_latest(self._metrics.registry), media_type="text/plain; version=0.0.4")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The route of inference."""
        request, start, name, status = Request(scope, receive), time.perf_counter(), "", 200
        try:
            model = self._model(request)
            name = model.name
            with self._admitted() as claim:
                parts = await self._infer(model, request, claim)
                self._metrics.seconds.labels(name).observe(time.perf_counter() - start)
                await self._answer(parts, send)
        except Refusal as error:
            status = error.status
            await _refuse(error)(scope, receive, send)
        except Exception as error:
            status = 500
            log.exception("a request for '%s' failed", name)
            await _refuse(Refusal(status, f"the server failed, with {type(error).__name__}"))(scope, receive, send)
        self._metrics.requests.labels(name, status).inc()

    @contextlib.contextmanager
    def _admitted(self) -> Iterator[_Claim]:
        if self._pending >= self._settings.max_pending:
            raise Refusal(503, f"the server is overloaded: {self._pending} requests are pending")
        claim = _Claim()
        self._pending += 1
        try:
            yield claim
        finally:
            self._pending -= 1
            self._pending_bytes -= claim.size

    def _grow(self, claim: _Claim, size: int) -> None:
        """Lets a request hold `size` bytes, or refuses it."""
        if size > (most := self._settings.max_request_mib) * MIB:
            raise Refusal(413, f"the request is too large: it has at least {size} bytes, and the limit is {most:g} MiB")
        if size > claim.size and self._pending_bytes + size - claim.size > self._settings.max_pending_mib * MIB:
            raise Refusal(503, f"the server is overloaded: pending requests hold {self._pending_bytes} bytes")
        self._hold(claim, size)

    def _hold(self, claim: _Claim, size: int) -> None:
        self._pending_bytes += max(size - claim.size, 0)
        claim.size = max(size, claim.size)

    async def _in_time(self, work: Awaitable[Any], status: int, otherwise: str) -> Any:
        try:
            return await asyncio.wait_for(work, self._settings.timeout)
        except asyncio.TimeoutError:
            raise Refusal(status, f"{otherwise} within {self._settings.timeout:g} s") from None

    async def _read(self, request: Request, claim: _Claim) -> bytes:
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise Refusal(415, f"the encoding {encoding[:100]!r} is not gzip or deflate")
        self._grow(claim, _header_size(request, "content-length") or 0)
        inflater = None if encoding == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)  # either format
        chunks, size = [], 0
        try:
            async for chunk in request.stream():
                if inflater:
                    chunk = inflater.decompress(chunk, int(self._settings.max_request_mib * MIB) - size + 1)
                    if inflater.unused_data:
                        raise zlib.error("bytes follow its end")
                self._grow(claim, size := size + len(chunk))
                chunks.append(chunk)
            if inflater and not inflater.eof:
                raise zlib.error("it is truncated")
        except (zlib.error, ClientDisconnect) as error:
            raise Refusal(400, f"the body cannot be read: {str(error) or 'the client has gone'}") from None
        return b"".join(chunks)

    async def _infer(self, model: Model, request: Request, claim: _Claim) -> list[bytes]:
        json_size = _header_size(request, JSON_SIZE)
        body = await self._in_time(self._read(request, claim), 408, "the body did not arrive")
        decoded = protocol.decode_request(model, body, json_size)
        del body
        self._grow(claim, sum(x.nbytes for x in decoded.inputs))  # JSON can be shorter than its tensors
        outputs = await self._in_time(self._batcher.infer(model, decoded.inputs), 503, "no replica gave an answer")
        parts = protocol.encode_response(model, decoded, outputs)
        self._hold(claim, sum(map(len, parts)))
        return parts

    async def _run_batch(self, name: str, requests: list[Arrays]) -> list[Arrays | Refusal]:
        self._metrics.batches.labels(name).observe(len(requests))
        with self._metrics.run_seconds.labels(name).time():
            return await self._run(name, requests)

    async def _answer(self, parts: list[bytes], send: Send) -> None:
        headers = {"content-length": str(sum(map(len, parts))), "content-type": "application/json"}
        if len(parts) > 1:
            headers |= {"content-type": "application/octet-stream", JSON_SIZE: str(len(parts[0]))}
        await send({"type": "http.response.start", "status": 200, "headers": Response(headers=headers).raw_headers})
        await send({"type": "http.response.body", "body": b"".join(parts), "more_body": True})
        await send({"type": "http.response.body"})  # this waits for a slow reader, whose bytes so stay counted
