"""The report as one self-contained HTML page."""

import math
from typing import Any

from moelite.firmware_harness import summary
from moelite.firmware_harness.templating import render
from moelite.firmware_harness.units import duration, short

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 480, 280, 44, 16, 14, 40


def _ticks(low: float, high: float) -> list[float]:
    step = next(step for step in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50) if (high - low) / step <= 5)
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step + 1e-9) + 1)]


def _chart(report: dict[str, Any]) -> dict[str, Any]:
    """Accuracy against cost, in the picture's coordinates. Cost is on a logarithmic axis."""
    ours, *others = summary.comparisons(report).values()
    points = [ours, *others, *report["curve"]]
    accuracies, costs = ([point[key] for point in points] for key in ("accuracy", "macs"))
    levels, cheapest, dearest = _ticks(min(accuracies), max(accuracies)), min(costs) / 1.3, max(costs) * 1.3

    def x(macs: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * math.log(macs / cheapest) / math.log(dearest / cheapest), 1)

    def y(accuracy: float) -> float:
        return round(TOP + (HEIGHT - TOP - BOTTOM) * (levels[-1] - accuracy) / (levels[-1] - levels[0]), 1)

    def place(point: dict[str, float]) -> tuple[float, float]:
        return x(point["macs"]), y(point["accuracy"])

    round_costs = (digit * 10**power for power in range(12) for digit in (1, 2, 5))
    return {
        "box": (WIDTH, HEIGHT, LEFT, WIDTH - RIGHT, HEIGHT - BOTTOM),
        "rows": [(y(level), f"{level:g}%") for level in levels if level <= 100],
        "columns": [(x(macs), short(macs)) for macs in round_costs if cheapest <= macs <= dearest],
        "curve": " ".join("{},{}".format(*place(point)) for point in report["curve"]),
        "others": list(map(place, others)),
        "ours": place(ours),
    }


def render_page(report: dict[str, Any]) -> str:
    networks = summary.networks(report)
    noise = {name: network["layer_noise"] for name, network in networks.items()}
    return render(
        "report.html",
        report=report,
        current=summary.current(report),
        networks=networks,
        noise=noise or ({"model": report["layer_noise"]} if "layer_noise" in report else {}),
        chart=_chart(report) if "curve" in report else None,
        summary=summary,
        short=short,
        duration=duration,
    )
