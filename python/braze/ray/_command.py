"""The rest of `braze serve`, whose options src/cli/serve.c has read."""

import importlib
import json
import logging
import os
import pathlib
import signal
from typing import Any

from .._c import Error, Status
from .._engine import Engine, build, load
from .._network import parse
from .._plugins import load_plugins
from ._cluster import init, is_engine_file, log, ship
from ._service import check_name, open_listener, serve_on
from ._settings import Settings

FAILED, MISUSED = 1, 2


class _Misuse(Exception):
    pass


class _Format(logging.Formatter):
    """As the other commands' lines are."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return f"braze: {level}" + "".join(c if c.isprintable() or c == "\n" else "?" for c in record.message)


def _settings(texts: dict[str, str], **others: Any) -> Settings:
    for option, text in texts.items():
        name = option.replace("-", "_")
        kind = type(getattr(Settings, name))
        try:
            others[name] = kind(text)
        except ValueError:
            raise ValueError(f"--{option} takes {'an integer' if kind is int else 'a number'}, not '{text}'") from None
    return Settings(**others)


def _paths(operands: list[str]) -> dict[str, str]:
    """By name. An operand is NAME=FILE, unless a file is called so."""
    paths = {}
    for operand in operands:
        name, equals, path = operand.partition("=")
        if not equals or os.path.exists(operand):
            name, path = pathlib.Path(operand).stem, operand
        if name in paths:
            raise ValueError(f"two models are named '{name}'; write NAME=FILE")
        paths[check_name(name)] = os.path.abspath(path)
    return paths


def _check_engine_file(path: str) -> None:
    """Finds damage here, and not on every node. What this machine merely lacks is no error."""
    try:
        load(path, device="none", log=lambda *_: None, progress=False)
    except Error as error:
        if error.status == Status.INVALID_ENGINE:
            raise


def _engines(paths: dict[str, str], job: dict[str, Any]) -> dict[str, Engine | str]:
    """Builds the models. An engine's file stays as it is."""
    networks = {name: parse(path) for name, path in paths.items() if not is_engine_file(path)}
    inputs = {name: {port.name for port in network.inputs} for name, network in networks.items()}
    if job["build_option"] and len(networks) < len(paths):
        raise _Misuse(f"--{job['build_option']} is for models, and an engine is built already")
    for name, _ in job["shapes"]:
        if not any(name in names for names in inputs.values()):
            raise _Misuse(f"--shape names '{name}', which is no model's input")
    for name in paths.keys() - networks.keys():
        _check_engine_file(paths[name])
    importlib.import_module("ray.serve")  # its absence is told before a long build
    engines: dict[str, Engine | str] = dict(paths)
    for name, network in networks.items():
        log.info("building '%s'", name)
        shapes = [pair for pair in job["shapes"] if pair[0] in inputs[name]]
        device = "cpu" if job["device"] == "cpu" else None  # the GPUs may all be on other nodes
        engines[name] = build(network, device=device, shapes=shapes, precision=job["precision"], effort=job["effort"])
    return engines


def _leave_folder() -> None:
    """Ray's workers import from the current folder, which may be a stranger's model's."""
    for name in "BRAZE_CACHE_DIR", "BRAZE_LIBRARY", "PYTHONPATH":
        if paths := os.environ.get(name):
            os.environ[name] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    os.chdir(pathlib.Path(__file__).parents[2])


def _run(job: dict[str, Any], operands: list[str]) -> None:
    address = job["settings"].pop("address", None)
    try:
        settings, paths = _settings(job["settings"], device=job["device"], threads=job["threads"]), _paths(operands)
    except ValueError as error:
        raise _Misuse(error) from None
    plugins = [os.path.abspath(library) for library in job["plugins"]]
    for library in plugins:
        load_plugins(library)
    with open_listener(settings) as listener:
        engines = _engines(paths, job)
        _leave_folder()
        level = logging.INFO if job["verbose"] else logging.WARNING
        logging.getLogger("ray.serve").setLevel(level)
        init(address, logging_level=level)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # in place of Ray's
        shipments = {name: ship(engines.pop(name), plugins=plugins) for name in paths}
        serve_on(listener, shipments, settings, tidy=address is not None)


def main(arguments: list[str]) -> int:
    job = json.loads(arguments[0])
    handler = logging.StreamHandler()
    handler.setFormatter(_Format())
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if job["verbose"] else logging.INFO)
    try:
        _run(job, arguments[1:])
    except KeyboardInterrupt:
        pass
    except ImportError:
        raise  # the caller says what to install
    except Exception as error:  # Ray raises plain ones
        log.error("%s", error, exc_info=job["verbose"])
        return MISUSED if isinstance(error, _Misuse) else FAILED
    return 0
