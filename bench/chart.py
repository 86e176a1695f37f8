"""Draws the FP16 ratios of gpu.py's results: `python bench/chart.py OUT_DIR/results.json docs/speed.svg`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def main() -> None:
    cases = [case for case in json.loads(Path(sys.argv[1]).read_text())[::-1] if case["precision"] == "fp16"]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "braze", "font.family": "sans-serif"})
    figure, axes = plt.subplots(figsize=(7, 0.3 * len(cases) + 0.8), layout="constrained")
    names = [f"{case['name']}, batch {case['batch']}" for case in cases]
    bars = axes.barh(names, [case["peer_us"] / case["us"] for case in cases], color="#b8662b")
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("times as fast as PyTorch's best")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(sys.argv[2], metadata={"Date": None} if sys.argv[2].endswith(".svg") else None)


if __name__ == "__main__":
    main()
