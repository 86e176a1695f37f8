"""Pretrained models as ONNX files. YOLO models need the extra `yolo`, and the others `hub`."""

import importlib
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import parse
from .._pytorch import export

_ULTRALYTICS = re.compile(r"(yolo|rtdetr-)[\w.-]+")
_HUB_FILES = ("model.onnx", "onnx/model.onnx")


def _module(name: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f"this model needs {name}: pip install 'braze[{extra}]'") from error


def _from_ultralytics(model: str, folder: Path, opset: int, imgsz: int | None, simplify: bool) -> Path:
    ultralytics = _module("ultralytics", "yolo")
    model = re.sub(r"^yolov(11|12|26)", r"yolo\1", model)  # trtutils has a "v" in these too
    name = model if model.endswith((".pt", ".yaml")) else f"{model}.pt"
    loader = ultralytics.RTDETR if model.startswith("rtdetr") else ultralytics.YOLO
    if name.endswith(".yaml"):
        network = loader(name)
        network.model.pt_path = str(folder / "model.pt")  # beside which it exports
    elif name in ultralytics.utils.downloads.GITHUB_ASSETS_NAMES:
        network = loader(str(folder / name))
    else:
        raise ValueError(f"Ultralytics has no model '{model}'")
    return Path(network.export(format="onnx", opset=opset, imgsz=imgsz or 640, simplify=simplify))


def _from_hub(model: str) -> Path:
    hub = _module("huggingface_hub", "hub")
    failure: Exception = ValueError(f"Hugging Face has no '{model}' with a {' or '.join(_HUB_FILES)}")
    for name in _HUB_FILES:
        try:
            return Path(hub.hf_hub_download(model, name))
        except hub.errors.LocalEntryNotFoundError as error:  # there was no answer
            failure = error
        except (hub.errors.EntryNotFoundError, hub.errors.RepositoryNotFoundError):
            continue
    raise failure


def _from_timm(model: str, folder: Path, opset: int, imgsz: int | None) -> Path:
    timm, torch = _module("timm", "hub"), _module("torch", "hub")
    if not timm.list_pretrained(model if "." in model else f"{model}.*"):
        raise ValueError(f"the model '{model}' is not one of Ultralytics' or timm's, nor OWNER/NAME on Hugging Face")
    network = timm.create_model(model, pretrained=True).eval()
    channels, *size = network.pretrained_cfg["input_size"]
    example = torch.zeros(1, channels, *([imgsz, imgsz] if imgsz else size))
    export(
        network, [example], folder / "model.onnx", input_names=["input"], output_names=["output"], opset_version=opset
    )
    return folder / "model.onnx"


def download(
    model: str,
    output: str | os.PathLike[str],
    opset: int = 17,
    imgsz: int | None = None,
    *,
    simplify: Sequence[str] | bool | None = None,
    make_static: bool | None = None,
    no_cache: bool | None = None,
    no_uv_cache: bool | None = None,
    no_warn: bool | None = None,
    verbose: bool | None = None,
) -> None:
    """Writes a model of Ultralytics' ("yolov8n", or with random weights "yolov8n.yaml") or of timm's ("resnet50"), or
    the ONNX file of a repository on Hugging Face ("OWNER/NAME").

    Only Ultralytics needs `simplify`. `make_static` sets the sizes that may vary to 1. An unknown model raises
    ValueError, and one that cannot be fetched RuntimeError; `output` is then as it was.
    """
    if not Path(output).parent.is_dir():
        raise FileNotFoundError(f"the folder of '{output}' does not exist")
    with tempfile.TemporaryDirectory() as folder:
        try:
            if _ULTRALYTICS.fullmatch(model):
                path = _from_ultralytics(model, Path(folder), opset, imgsz, bool(simplify))
            elif "/" in model and not model.startswith("timm/"):
                path = _from_hub(model)
            else:
                path = _from_timm(model.removeprefix("timm/"), Path(folder), opset, imgsz)
        except OSError as error:
            raise RuntimeError(f"cannot download '{model}': {error}") from error
        network = parse(path)
        for name, dtype, shape in network.inputs if make_static else ():
            network.set_input(name, dtype, shape and [abs(size) for size in shape])
        network.save(output)
