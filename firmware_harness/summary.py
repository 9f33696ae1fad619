"""A report's main facts, in the words that both the terminal and the page use."""

from typing import Any

from moelite.firmware_harness.files import GATE, SINGLE_FILE
from moelite.firmware_harness.targets.base import ROUTED
from moelite.firmware_harness.units import duration, short

OURS, DENSE = "this bundle", "the dense baseline"
NOTABLE_LOSS = 3  # points of accuracy
ABOUT_EQUAL = 1.1  # of costs

Entry = dict[str, Any]


def current(report: Entry) -> list[Entry]:
    """The newest result of each target and kernel choice, for the files as they are now."""
    fresh = [entry for entry in report["targets"] if entry["files_digest"] == report.get("files_digest")]
    return list({(entry["target"], *entry["kernels"]): entry for entry in fresh}.values())


def parity(entry: Entry) -> str:
    if entry["parity"] is None:
        return "not run"
    if not entry["parity"]:
        return "FAILS"
    return ", ".join(
        f"{'exact' if v['exact'] else 'within tolerance'} ({name})" for name, v in entry["kernels"].items()
    )


def headline_latency(entry: Entry) -> dict[str, float] | None:
    """End to end for a bundle; of the file, if there is only one."""
    latency: dict[str, dict[str, float]] = entry["latency_us"]
    return latency.get(ROUTED) or next(iter(latency.values()), None)


def latency(entry: Entry) -> str:
    times = headline_latency(entry)
    return " / ".join(duration(times[key]) for key in ("median", "p90", "p99")) if times else "not timed"


def arena(entry: Entry) -> int | None:
    return max((facts["arena_bytes"] for facts in entry["files"].values() if "arena_bytes" in facts), default=None)


def notes(entry: Entry) -> list[str]:
    files, found = entry["files"], []
    if size := arena(entry):
        found.append(f"arena {short(size, 'B')}")
    if "worst_path_us" in entry:
        found.append(f"worst path {duration(entry['worst_path_us'])}")
    for key, words, combine in (
        ("sram_bytes", "SRAM", max),
        ("flash_bytes", "flash", sum),
        ("off_chip_bytes", "off chip", sum),
    ):
        if sizes := [facts[key] for facts in files.values() if key in facts]:
            found.append(f"{words} {short(combine(sizes), 'B')}")
    if "peak_memory_bytes" in entry:
        found.append(f"process peak {short(entry['peak_memory_bytes'], 'B')}")
    for name, facts in files.items():
        if facts.get("cpu_operators"):
            found.append(f"{name} leaves {facts['cpu_operators']} operators on the CPU")
        if facts.get("partly_on_cpu"):
            found.append(f"{name} ran partly on the CPU")
    return found


def _excess(value: float, limit: float) -> str:
    return f" ({100 * (value / limit - 1):.2g}% more)" if limit < value < 2 * limit else ""


def budget(report: Entry) -> list[tuple[str, bool]]:
    """Each limit that was set, and whether it is met."""
    arenas = [size for entry in current(report) if (size := arena(entry))]
    used = {
        "max_macs": (report.get("mean_macs"), "", " MACs"),
        "max_size": (report.get("bytes"), "B", ""),
        "max_ram": (max(arenas, default=None), "B", " of RAM"),
    }
    return [
        (f"{short(value, unit)} of {short(limit, unit)}{words}{_excess(value, limit)}", value <= limit)
        for key, (value, unit, words) in used.items()
        if (limit := report.get("budget", {}).get(key)) and value
    ]


def accuracy_basis(report: Entry) -> str:
    floats = "" if report["float_accuracy"] is None else f"; {report['float_accuracy']:.2f}% in float"
    return f"on {report['images']:,} {report['split']} images{floats}; balanced {report['balanced_accuracy']:.2f}%"


def macs(report: Entry) -> str:
    worst = f", {short(report['worst_macs'])} at worst" if "worst_macs" in report else ""
    return f"{short(report['mean_macs'])} MACs per image{worst}" if "mean_macs" in report else "MACs not counted"


def networks(report: Entry) -> dict[str, Entry]:
    return ({"gate": report["gate"]} if "gate" in report else {}) | report.get("experts", {})


def file_latency(report: Entry, entry: Entry, name: str) -> float | None:
    """One network's median on a target."""
    file = SINGLE_FILE if "gate" not in report else GATE if name == "gate" else f"experts/{name}.tflite"
    return entry["latency_us"].get(file, {}).get("median")


def comparisons(report: Entry) -> dict[str, Entry]:
    """The bundle and its alternatives, with their sizes, and the time of their files on this machine."""
    sizes = {name: network["stages"]["int8"]["bytes"] for name, network in networks(report).items()}
    host: Entry = next((entry for entry in current(report) if entry["target"] == "host"), {"latency_us": {}})
    own = {key: report[key] for key in ("accuracy", "worst_macs")}
    rows = {OURS: own | {"macs": report["mean_macs"], "runs": {"gate": 1, **report["use"]}}, **report["alternatives"]}
    for name, row in rows.items():
        runs = row.get("runs", {})
        times = [share * (file_latency(report, host, network) or 0) for network, share in runs.items()]
        rows[name] = {
            "worst_macs": None,
            **row,
            "bytes": sum(sizes[network] for network in runs),
            "latency_us": sum(times),
        }
    if dense := report.get("baseline"):
        rows[DENSE] = dense | {"worst_macs": dense["macs"]}
    return rows


def int8_warning(report: Entry) -> str | None:
    lost = (report.get("float_accuracy") or 0) - report.get("accuracy", 0)
    if lost < max(NOTABLE_LOSS, 300 / report.get("images", 1)):  # a few images are chance
        return None
    return f"INT8 has lost {lost:.1f} points against float. Raise quantise.epochs in a recipe, or try another backbone."


def advice(report: Entry) -> str | None:
    """Said plainly where routing does not earn its place."""
    rivals = {
        name: row
        for name, row in (comparisons(report) if "alternatives" in report else {}).items()
        if (name.endswith(" alone") or name == DENSE)
        and row["accuracy"] >= report["accuracy"]
        and row["macs"] <= ABOUT_EQUAL * report["mean_macs"]
    }
    if not rivals:
        return None
    name, row = max(rivals.items(), key=lambda item: item[1]["accuracy"])
    return (
        f"On the {report['split']} split, {name} does as well as the routed bundle: "
        f"{row['accuracy']:.2f}% at {short(row['macs'])} MACs. One model would serve you better."
    )
