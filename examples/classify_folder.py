"""Classifies the images under a folder, on every GPU or core of a Ray cluster, and writes a CSV file.

    python examples/classify_folder.py MODEL FOLDER OUT.csv [--address HOST:PORT]

The model takes NCHW images of one size: grey from 0 to 1, or colour with ImageNet's mean and deviation. On a cluster,
every node must see the folder.
"""

import argparse
import csv
import pathlib
import sys
from typing import Any

import numpy as np
import ray.data
from PIL import Image, ImageOps

import braze.ray

MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def decode(row: dict[str, Any], channels: int, height: int, width: int) -> list[dict[str, Any]]:
    """One row, or none for a file that is no image."""
    try:
        with Image.open(row["path"]) as file:
            image = ImageOps.fit(
                ImageOps.exif_transpose(file).convert("RGB" if channels == 3 else "L"), (width, height)
            )
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        print(f"skipping {row['path']!r}: {error}", file=sys.stderr)
        return []
    pixels = np.asarray(image, np.float32) / 255
    return [row | {"pixels": ((pixels - MEAN) / DEVIATION).transpose(2, 0, 1) if channels == 3 else pixels[None]}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("out", type=pathlib.Path)
    parser.add_argument("--address", help="of a Ray cluster; by default one is started on this machine")
    arguments = parser.parse_args()
    files = [{"path": str(path)} for path in sorted(arguments.folder.resolve().rglob("*")) if path.is_file()]
    if not files:
        parser.error(f"there are no files under '{arguments.folder}'")
    engine = braze.build(arguments.model)
    image, scores = engine.inputs[0], engine.outputs[0]
    if not image.shape or len(image.shape) != 4 or image.shape[1] not in (1, 3) or min(image.shape[2:]) < 0:
        parser.error(f"the model takes {image.shape}, not NCHW images of one size")

    braze.ray.init(arguments.address)
    ray.data.DataContext.get_current().enable_progress_bars = False
    images = ray.data.from_items(files).flat_map(decode, fn_args=image.shape[1:])
    results = braze.ray.predict(images, engine, columns={image.name: "pixels"})

    with arguments.out.open("w", newline="") as out:
        table = csv.writer(out)
        table.writerow(["path", "class", "score"])
        for done, row in enumerate(results.iter_rows(), 1):
            table.writerow([row["path"], row[scores.name].argmax(), row[scores.name].max()])
            print(f"\r{done} of {len(files)} files", end="", file=sys.stderr)
    print(file=sys.stderr)


if __name__ == "__main__":
    main()
