"""The thorough recipe against dense models and the other ways to use its experts. Run it again to resume."""

import argparse
import json
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter
from timing import microseconds_per_image, print_table

from moelite.firmware_harness import Bundle, summary
from moelite.firmware_harness.parity import read_npz
from moelite.firmware_harness.runner import Model, networks, to_pixels
from moelite.firmware_harness.units import duration, short

OURS, SINGLE_FILE = summary.OURS, "this bundle, as model.tflite"
AXES = {"macs": "mean MACs per image, gate included", "latency": "mean latency (µs), one thread"}


def call_for(row, bundle):
    """What one image costs, with the Python runner wherever there is routing."""
    manifest = bundle.manifest
    models = dict(zip((n["name"] for n in networks(manifest)), [bundle.gate, *bundle.experts], strict=True))
    if "rule" not in row:
        chosen = [models[name] for name in row["runs"]]
        return chosen[0] if len(chosen) == 1 else lambda x: sum(model(x)[0].astype(int) for model in chosen)
    if "gate" not in row["runs"]:
        nothing = [np.zeros((1, len(bundle.labels) + len(bundle.experts)), np.int8)]
        models["gate"] = lambda x: nothing
    by_file = {network["file"]: models[network["name"]] for network in networks(manifest)}
    return Bundle(manifest | {"routing": manifest["routing"] | row["rule"]}, by_file).route


def measure(folder):
    """The comparisons by name, and the points that `tune` can reach, each with its measured latency."""
    bundle, report = Bundle.load(folder), json.loads((folder / "report.json").read_bytes())
    rows, curve = summary.comparisons(report), {f"{at}": point for at, point in enumerate(report["curve"])}
    rows[OURS]["rule"] = {}
    calls = {name: call_for(row, bundle) for name, row in (rows | curve).items() if name != summary.DENSE}
    if summary.DENSE in rows:
        calls[summary.DENSE] = Bundle.load(folder / "baseline").experts[0]
    single = (folder / "model.tflite").read_bytes()
    rows[SINGLE_FILE] = rows[OURS] | {"bytes": len(single)}
    inputs = read_npz(folder / "parity.npz")["inputs"]
    times = microseconds_per_image(calls, inputs, rounds=5)
    times |= microseconds_per_image({SINGLE_FILE: Model(single)}, to_pixels(inputs))
    for name, row in (rows | curve).items():
        row["latency"] = times[name]
    return rows, list(curve.values())


def dense_models(rows):
    """Each was trained alone, with the same stages and epochs."""
    dense = [row for name, row in rows.items() if name.endswith(" alone") or name == summary.DENSE]
    return sorted(dense, key=lambda row: row["macs"])


def dense_cost(rows, accuracy, key):
    """Where the line through the dense models first reaches this accuracy, and whether it does at all."""
    dense = dense_models(rows)
    for low, high in zip([dense[0], *dense], dense, strict=False):
        if high["accuracy"] >= accuracy:
            ends = [low["accuracy"], high["accuracy"]], np.log([low[key], high[key]])
            return float(np.exp(np.interp(accuracy, *ends))), True
    return dense[-1][key], False


def plot(rows, curves, title, path):
    figure, panels = plt.subplots(1, 2, figsize=(10, 3.9), sharey=True, layout="constrained")
    for panel, (key, words) in zip(panels, AXES.items(), strict=True):

        def xy(points, key=key):
            return [point[key] for point in points], [point["accuracy"] for point in points]

        for at, curve in enumerate(curves):
            panel.plot(*xy(curve), color="C0", alpha=0.5, label=None if at else "ours, as tuned (each seed)")
        panel.plot(*xy(dense_models(rows)), "--", color="grey", label="dense models")
        others = [name for name in rows if name not in (OURS, SINGLE_FILE)]
        for at, name in enumerate(others):
            panel.plot(*xy([rows[name]]), "sD^vPX<>p"[at % 9], color=f"C{1 + at % 9}", label=name)
        panel.plot(*xy([rows[OURS]]), "*", color="C0", markersize=14, label="ours")
        panel.set(xscale="log", xlabel=words)
        panel.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        panel.xaxis.set_major_formatter(lambda value, _: short(value))
        panel.grid(alpha=0.3, which="both")
    panels[0].set(ylabel="test accuracy of the INT8 files (%)", title=title)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=100)


def show(runs, title, path):
    keys = ("accuracy", "macs", "worst_macs", "bytes", "latency")
    mean = {name: {key: np.mean([rows[name][key] for rows, _ in runs]) for key in keys} for name in runs[0][0]}
    table = [
        [
            name,
            f"{row['accuracy']:.2f}"
            + f" ({', '.join(format(r[name]['accuracy'], '.2f') for r, _ in runs)})" * (len(runs) > 1),
            short(row["macs"]),
            short(row["worst_macs"]),
            short(row["bytes"], "B"),
            duration(row["latency"]),
        ]
        for name, row in mean.items()
    ]
    print_table(["Use", "Accuracy (%)", "Mean MACs", "At worst", "Size", "Mean latency"], table)
    print("Mean MACs of each seed:", ", ".join(short(rows[OURS]["macs"]) for rows, _ in runs))
    for key in AXES:
        cost, reached = dense_cost(mean, mean[OURS]["accuracy"], key)
        factor = f"{'' if reached else 'more than '}{cost / mean[OURS][key]:.1f}×"
        print(f"A dense model of our accuracy needs {factor} our {key}")
    plot(mean, [curve for _, curve in runs], title, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--max-macs", required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--baseline", action="store_true")
    parser.add_argument("--built", action="store_true", help="only measure the bundles that are there")
    options = parser.parse_args()
    for seed in [] if options.built else options.seeds:
        from moelite.pipeline import build

        start = time.perf_counter()
        build(options.data, options.out / str(seed), "thorough", options.max_macs, seed=seed, baseline=options.baseline)
        print(f"Seed {seed} took {(time.perf_counter() - start) / 60:.1f} min")
    show(
        [measure(options.out / str(seed)) for seed in options.seeds], Path(options.data).stem, options.out / "plot.png"
    )


if __name__ == "__main__":
    main()
