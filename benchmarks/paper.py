"""The published recipe: each backbone before and after, and their mixture. Run it again to resume."""

import argparse
import json
from pathlib import Path

import torch
from timing import microseconds_per_image, print_table

from moelite.converters import convert
from moelite.firmware_harness import Bundle
from moelite.firmware_harness.parity import read_npz
from moelite.firmware_harness.runner import Model
from moelite.firmware_harness.units import duration, short
from moelite.pipeline import build, load_recipe
from moelite.pipeline.backbones.classic import make_classic

TIMED_IMAGES = 100


def with_effort(recipe, effort):
    stages = {name: getattr(recipe, name) for name in ("train", "prune", "retrain", "quantise", "routing")}
    scaled = {name: stage.model_copy(update={"epochs": stage.epochs * effort}) for name, stage in stages.items()}
    return recipe if effort == 1 else recipe.model_copy(update=scaled)


def unpruned_file(expert, bundle):
    """In INT8 too, so that only the slimming differs. Its weights do not change its time."""
    shape = (bundle.shape[2], *bundle.shape[:2])
    model = make_classic(expert.backbone, shape, len(bundle.labels), expert.stem_side)
    return convert(model, torch.randn(4, *shape)).to_bytes()


def show(folder, recipe):
    bundle, report = Bundle.load(folder), json.loads((folder / "report.json").read_bytes())
    before = {expert.name: unpruned_file(expert, bundle) for expert in recipe.experts}
    calls = {f"{name} before": Model(content) for name, content in before.items()}
    calls |= {entry["name"]: model for entry, model in zip(bundle.manifest["experts"], bundle.experts, strict=True)}
    times = microseconds_per_image(
        calls | {"mixture": bundle.route}, read_npz(folder / "parity.npz")["inputs"][:TIMED_IMAGES]
    )
    rows = []
    for name, content in before.items():
        old, slim, new = (report["experts"][name]["stages"][stage] for stage in ("float", "pruned", "int8"))
        slow, fast = times[f"{name} before"], times[name]
        rows.append([
            name,
            f"{old['accuracy']:.2f} → {new['accuracy']:.2f}",
            f"{short(old['macs'])} → {short(slim['macs'])} (÷{old['macs'] / slim['macs']:.1f})",
            f"{short(len(content), 'B')} → {short(new['bytes'], 'B')}",
            f"{duration(slow)} → {duration(fast)} (÷{slow / fast:.1f})",
            f"{report['use'][name]:.0%}",
        ])  # fmt: skip
    mixture = [f"{report['accuracy']:.2f}", short(report["mean_macs"]), short(report["bytes"], "B")]
    rows.append([f"top-{recipe.top_k} mixture", *mixture, duration(times["mixture"]), ""])
    print_table(["Network", "Accuracy (%)", "MACs", "INT8 size", "INT8 latency", "Use"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--effort", type=float, default=1, help="a factor on every stage's epochs")
    parser.add_argument("--built", action="store_true", help="only measure the bundle that is there")
    options = parser.parse_args()
    recipe = with_effort(load_recipe("paper"), options.effort)
    if not options.built:
        build(options.data, options.out, recipe)
    show(options.out, recipe)


if __name__ == "__main__":
    main()
