"""Builds that are killed at named points. Each is a fork, so that torch is imported once."""

import os
import signal
import sys
from pathlib import Path

import sklearn  # noqa: F401
import torch._dynamo  # noqa: F401

from moelite.pipeline import build, bundling, training
from moelite.pipeline.checkpoint import Checkpoint
from moelite.pipeline.data import stored


def die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)


def after(owner, name, then):
    original = getattr(owner, name)

    def wrapped(*arguments, **options):
        result = original(*arguments, **options)
        then(*arguments)
        return result

    setattr(owner, name, wrapped)


def arm(point):
    if point == "decoding":
        after(stored, "_write", die)
    elif point == "writing":
        after(bundling, "write_report", die)
    elif point == "publishing":
        after(
            Path,
            "replace",
            lambda source, target: "staging" not in Path(target).parts and "staging" in source.parts and die(),
        )
    else:  # one step into the stage's second epoch
        after(Checkpoint, "save", lambda saved, _: saved.path.stem == point and after(training.Team, "average", die))


data, recipe, out, *points = sys.argv[1:]
for point in points:
    if (child := os.fork()) == 0:
        arm(point)
        build(data, out, recipe, quiet=True)
        os._exit(0)
    print(point, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
