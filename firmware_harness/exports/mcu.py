"""For microcontrollers: C++ for TFLite Micro, with the model as an array."""

import math

import numpy as np

from moelite.firmware_harness.exports.base import NO_VECTORS, VECTORS_ARE_YOURS, Export, Source
from moelite.firmware_harness.flatbuffer import operator_counts
from moelite.firmware_harness.runner import SCORE_FLOORS
from moelite.firmware_harness.targets.base import TIMEOUT_SECONDS
from moelite.firmware_harness.targets.tflm import smallest_arena
from moelite.firmware_harness.templating import render
from moelite.firmware_harness.vela import compile_for

ETHOS_BOOKKEEPING = 2048  # per file: its interpreter's records of one operator and a few tensors
METHODS = {"CUSTOM": "EthosU"}


def _resolver_method(operator: str) -> str:
    return METHODS.get(operator) or operator.title().replace("_", "")


def make(source: Source, accelerator: str | None) -> Export:
    notes = []
    if accelerator:
        # Vela drops the branches of the single file, so each network is compiled alone and routed in C++.
        compiled = {name: compile_for(accelerator, content, TIMEOUT_SECONDS) for name, content in source.parts.items()}
        models = [content for content, _ in compiled.values()]
        arena = max(facts["sram_bytes"] for _, facts in compiled.values()) + ETHOS_BOOKKEEPING * len(models)
        notes += [
            f"Vela left operators of {name} on the CPU." for name, (_, f) in compiled.items() if f["cpu_operators"]
        ]
    else:
        models, arena = [source.single_file], smallest_arena(source.single_file)
    routing = source.manifest["routing"]
    vectors = source.vectors("tflm")
    values = source.facts() | {
        "models": models,
        "arena": 16 * math.ceil(arena / 16),
        "operators": sorted({_resolver_method(name) for model in models for name in operator_counts(model)}),
        "routed_here": routing if accelerator else None,
        "score_floors": SCORE_FLOORS,
        "name_order": np.argsort(np.argsort([expert["name"] for expert in source.manifest["experts"]])),
        "vectors": vectors,
    }
    names = [
        "CMakeLists.txt",
        "moelite.h",
        "moelite.cc",
        "moelite_model.cc",
        *(["moelite_self_test.cc"] * bool(vectors)),
    ]
    notes.append(f"The arena is {values['arena']:,} bytes, as estimated here; arena_used_bytes() tells on the board.")
    notes.append(VECTORS_ARE_YOURS if vectors else NO_VECTORS)
    files = {name: render(f"mcu/{name}", **values).encode() for name in names}
    return Export(files, notes, [] if vectors else ["moelite_self_test.cc"])
