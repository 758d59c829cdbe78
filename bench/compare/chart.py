"""Draws a step's time against its number: chart.py OUT.svg, with [{name, times}] as input."""

import json
import statistics
import sys
from itertools import pairwise

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

# The page shows through, so each colour is a middle tone that stands out from both white and black.
INK = "#7d8590"
OURS = "#e8710a"
PEERS = ["#3b82f6", "#a855f7", "#ec4899", "#0d9f9f", "#4ca32f"]


def smoothed(times: list[float]) -> tuple[list[float], list[float]]:
    """Returns medians from step 5 on, over spans that grow by a third: even on a log scale."""
    edges = [4]
    while edges[-1] < len(times):
        edges.append(min(edges[-1] + max(3, edges[-1] // 3), len(times)))
    spans = list(pairwise(edges))
    return [(a + 1 + b) / 2 for a, b in spans], [statistics.median(times[a:b]) for a, b in spans]


def draw(curves: dict[str, list[float]], path: str) -> None:
    inked = ["text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"]
    matplotlib.rcParams.update(dict.fromkeys(inked, INK) | {"svg.hashsalt": "steps"})
    figure = Figure(figsize=(8.6, 4.2), layout="constrained")
    axes = figure.subplots()
    colours = iter(PEERS)
    for name, times in curves.items():
        if name.startswith("dormouse"):
            dashes = "-" if name == "dormouse" else "--"
            style = {"color": OURS, "linewidth": 2.6, "linestyle": dashes}
        elif name == "the floor":
            style = {"color": INK, "linestyle": ":"}
        else:
            style = {"color": next(colours)}
        axes.loglog(*smoothed(times), label=name, **style)
    axes.set(xlabel="step", ylabel="milliseconds a step")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color=INK, alpha=0.2)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, transparent=True, metadata={"Date": None})


draw({curve["name"]: curve["times"] for curve in json.load(sys.stdin)}, sys.argv[1])
