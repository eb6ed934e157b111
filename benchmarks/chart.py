"""Draws a report of `run.py --json` as a chart: each workload's speed under kernelc and Triton, beside PyTorch's."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

COLOURS = {"kernelc": "#1f6fb2", "triton": "#e08a1e", "torch": "#9aa0a6"}
LABELS = {"kernelc": "kernelc", "triton": "Triton", "torch": "PyTorch"}
PANELS = {"GB/s": ("Memory-bound, GB/s", 1), "GFLOP/s": ("Tensor cores, TFLOP/s", 1e-3)}
BAR = 0.27


def draw(rows: dict[str, dict], title: str, path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "kernelc", "font.size": 9})
    figure, panels = plt.subplots(1, len(PANELS), figsize=(10, 4.2), layout="constrained")
    for panel, (unit, (heading, scale)) in zip(panels, PANELS.items(), strict=True):
        shown = {name: row["rate"] for name, row in rows.items() if row["unit"] == unit and "triton" in row["rate"]}
        for place, (contender, colour) in enumerate(COLOURS.items()):
            rates = [rate[contender] * scale for rate in shown.values()]
            heights = [index + (place - 1) * BAR for index in range(len(shown))]
            bars = panel.barh(heights, rates, BAR, color=colour, label=LABELS[contender])
            panel.bar_label(bars, fmt="%.0f", padding=2, fontsize=7)
        panel.set_yticks(range(len(shown)), list(shown))
        panel.set(title=heading, xticks=[], xmargin=0.1)
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(title)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("chart", type=Path)
    parser.add_argument("--title", default="The same kernel text under each compiler")
    args = parser.parse_args()
    draw(json.loads(args.report.read_text())["workloads"], args.title, args.chart)


if __name__ == "__main__":
    main()
