"""Results as the command line prints them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from moelite.firmware_harness import CheckResult, summary
from moelite.firmware_harness.units import duration, short

LAYERS_SHOWN = 5
NOISY_DECIBELS = 18


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def say(text: str, stderr: bool = False) -> None:
    _console(stderr).print(text, soft_wrap=True)


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*row)
    _console().print(table, "")


def show_figures(report: dict[str, Any]) -> None:
    if "accuracy" in report:
        say(f"Accuracy {report['accuracy']:.2f}% {summary.accuracy_basis(report)}")
    if "bytes" in report:
        say(f"Size {short(report['bytes'], 'B')}; {summary.macs(report)}")
    if "input" in report:
        say(f"Input: {report['input']}")
    for words, fits in summary.budget(report):
        say(f"{'Within' if fits else 'OVER'} budget: {words}")
    for remark in filter(None, (summary.int8_warning(report), summary.advice(report))):
        say(remark)
    say("")


def _show_networks(report: dict[str, Any], entry: dict[str, Any]) -> None:
    rows = []
    for name, network in summary.networks(report).items():
        final, median = network["stages"]["int8"], summary.file_latency(report, entry, name)
        use, latency = f"{report['use'].get(name, 1):.1%}", duration(median) if median else ""
        rows.append([name, *_figures(final), use, latency])
    if dense := report.get("baseline"):
        rows.append(["dense baseline", *_figures(dense), "", ""])
    _table(["Network", "Alone", "MACs", "Size", "Runs on", "Latency"], rows)


def _figures(stage: dict[str, Any]) -> list[str]:
    return [f"{stage['accuracy']:.2f}%", short(stage["macs"]), short(stage["bytes"], "B")]


def _show_noisiest(rows: Sequence[Any]) -> None:
    noisiest = sorted(rows, key=lambda row: row["own_decibels"])[:LAYERS_SHOWN]
    cells = [[row["layer"], row["operator"], f"{row['own_decibels']} dB", f"{row['decibels']} dB"] for row in noisiest]
    _table(["Noisiest layers", "Operator", "Alone", "With those before"], cells)


def show_check(result: CheckResult) -> None:
    if result.targets:
        show_figures(result.report)
        if "gate" in result.report:
            _show_networks(result.report, result.targets[0])
        else:
            for network in summary.networks(result.report).values():
                _table(["Stage", "Accuracy", "MACs", "Size"], [[n, *_figures(s)] for n, s in network["stages"].items()])
        rows = [
            [
                entry["target"],
                entry["kind"],
                summary.parity(entry),
                summary.latency(entry),
                "; ".join(summary.notes(entry)),
            ]
            for entry in result.targets
        ]
        _table(["Target", "Figures", "Parity", "Median / p90 / p99", "Notes"], rows)
    for entry in result.targets:
        for fault in entry["faults"]:
            say(f"{entry['target']}: {fault}")
    for error in result.errors:
        say(f"Error: {error}", stderr=True)


def show_result(result: CheckResult, out: Path) -> None:
    if int(os.environ.get("RANK", 0)) == 0:  # under torchrun, once
        show_check(result)
        say(f"Report: {out / 'report.html'}")


def show_conversion(result: CheckResult) -> None:
    show_check(result)
    if differences := result.report.get("layer_differences"):
        rows = [
            [row["layer"], row["operator"], f"{row['differing']:,}", str(row["largest_steps"])] for row in differences
        ]
        _table(["First layers that differ", "Operator", "Values", "Largest step"], rows[:LAYERS_SHOWN])
    if not result.holds:
        say("Nothing was written.")
        return
    (verdict,) = result.targets[0]["kernels"].values()
    (file,) = verdict["files"].values()
    say(f"Signal to noise against the float model: {file['float_decibels']:.1f} dB")
    if file["float_decibels"] < NOISY_DECIBELS and "layer_noise" in result.report:
        say("INT8 has lost accuracy: test this file on labelled images, or train for INT8 (docs/converting.md).")
        _show_noisiest(result.report["layer_noise"])
