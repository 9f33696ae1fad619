"""Timing that is fair on a noisy machine."""

import time

import numpy as np


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(rounds, **works):
    """The works take turns, so that all meet the same disturbances."""
    times = np.median([[seconds(work) for work in works.values()] for _ in range(rounds)], 0)
    return dict(zip(works, times, strict=True))


def microseconds_per_image(calls, inputs, rounds=9):
    """The mean of each call over the int8 inputs, one at a time."""
    works = {name: lambda call=call: [call(x) for x in inputs[:, None]] for name, call in calls.items()}
    return {name: 1e6 * value / len(inputs) for name, value in medians(rounds, **works).items()}


def print_table(headers, rows):
    for cells in (headers, ["---"] * len(headers), *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print()
