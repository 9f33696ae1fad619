"""Read a .pt2 as data. `torch.export.load` would unpickle objects, evaluate expressions and load libraries from it."""

import json
import operator
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from moelite.converters.errors import ConversionError

DTYPES = {
    1: torch.uint8, 2: torch.int8, 3: torch.int16, 4: torch.int32, 5: torch.int64, 6: torch.float16, 7: torch.float32,
    8: torch.float64, 12: torch.bool, 13: torch.bfloat16,
}  # fmt: skip
SIZE_ARITHMETIC = {
    f"_operator.{name}": getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "mod", "eq", "ne", "ge", "le", "gt", "lt")
}
TOUCH_THE_SYSTEM = {"from_file", "save", "_print"}
IGNORED_OPTIONS = ("as_device", "as_layout", "as_memory_format")


def _function(target: str) -> Callable[..., Any]:
    found = re.fullmatch(r"torch\.ops\.aten\.(\w+)\.(\w+)", target)
    if found and found[1] not in TOUCH_THE_SYSTEM:
        overload = getattr(getattr(torch.ops.aten, found[1], None), found[2], None)
        if isinstance(overload, torch._ops.OpOverload):
            return overload
    if target not in SIZE_ARITHMETIC:
        raise ConversionError(f"The .pt2 calls {target}, which is not a tensor operator that moelite runs.")
    return SIZE_ARITHMETIC[target]


def _argument(stored: dict[str, Any], values: dict[str, Any]) -> Any:
    ((kind, content),) = stored.items()
    match kind:
        case "name" | "as_name":
            return values[content]
        case "as_tensor" | "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
            return _argument(content, values)
        case "as_tensors" | "as_optional_tensors" | "as_sym_ints" | "as_sym_floats":
            return [_argument(item, values) for item in content]
        case "as_int" | "as_ints" | "as_bool" | "as_bools" | "as_string" | "as_floats":
            return content
        case "as_float":
            return float(content)
        case "as_scalar_type":
            return DTYPES[content]
        case "as_none":
            return None
    if kind not in IGNORED_OPTIONS:
        raise ConversionError(f"The .pt2 has an argument of the kind {kind}, which moelite does not read.")
    return torch.contiguous_format if kind == "as_memory_format" else None


def _names(output: dict[str, Any]) -> list[str]:
    ((kind, content),) = output.items()
    if kind == "as_none":
        return [""]
    return [next(iter(item.values())) for item in (content if isinstance(content, list) else [content])]


class Step(nn.Module):
    """One operator. As a module under its original path, it is named in errors and tables as the original was."""

    def __init__(self, node: dict[str, Any]) -> None:
        super().__init__()
        self.function, self.inputs = _function(node["target"]), node["inputs"]
        self.results = [name for output in node["outputs"] for name in _names(output)]
        frame = node["metadata"].get("nn_module_stack", "").rpartition(";")[2].split(",")
        self.path = frame[1] if len(frame) > 2 and frame[1] else node.get("name") or node["target"]

    def forward(self, values: dict[str, Any]) -> None:
        positional = [_argument(item["arg"], values) for item in self.inputs if item["kind"] == 1]
        named = {item["name"]: _argument(item["arg"], values) for item in self.inputs if item["kind"] != 1}
        result = self.function(*positional, **named)
        values.update(zip(self.results, result if isinstance(result, list | tuple) else [result], strict=False))


class ExportedModel(nn.Module):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__()
        root = archive.namelist()[0].partition("/")[0]
        program = json.loads(archive.read(f"{root}/models/model.json"))["graph_module"]
        stored = _read_tensors(archive, root, "weights") | _read_tensors(archive, root, "constants")
        self.constants, inputs = {}, []
        for spec in program["signature"]["input_specs"]:
            ((kind, content),) = spec.items()
            if kind == "user_input":
                inputs += _names(content["arg"])
            elif kind in ("parameter", "buffer", "tensor_constant"):
                self.constants[content["arg"]["name"]] = stored[content[f"{kind}_name"]]
        if len(inputs) != 1:
            raise ConversionError(f"The .pt2 takes {len(inputs)} inputs; it must take one batch of images.")
        self.input = inputs[0]
        sizes = program["graph"]["tensor_values"][self.input]["sizes"]
        self.batch = sizes[0].get("as_int", 1)
        self.shape = tuple((size["as_expr"]["hint"] if "as_expr" in size else size)["as_int"] for size in sizes[1:])
        self.outputs = [
            spec["user_output"]["arg"] for spec in program["signature"]["output_specs"] if "user_output" in spec
        ]
        nodes = [node for node in program["graph"]["nodes"] if "_assert_tensor_metadata" not in node["target"]]
        self.steps = [Step(_with_batch_of_one(node, self.batch, program["graph"]["tensor_values"])) for node in nodes]

    def named_modules(self, *args: Any, **kwargs: Any) -> Any:
        return iter([("", self), *((step.path, step) for step in self.steps)])

    def forward(self, x: Tensor) -> list[Tensor]:
        values = self.constants | {self.input: x}
        for step in self.steps:
            step(values)
        return [_argument(output, values) for output in self.outputs]


def _with_batch_of_one(node: dict[str, Any], batch: int, tensors: dict[str, Any]) -> dict[str, Any]:
    """An export at a fixed batch size has that size written into its reshapes."""
    if batch > 1 and re.search(r"\.(view|reshape|_unsafe_view|expand)\.", node["target"]):
        source, sizes = node["inputs"][0]["arg"]["as_tensor"]["name"], node["inputs"][1]["arg"].get("as_ints")
        if sizes and sizes[0] == batch == tensors[source]["sizes"][0].get("as_int"):
            sizes[0] = 1
    return node


def _read_tensors(archive: zipfile.ZipFile, root: str, kind: str) -> dict[str, Tensor]:
    tensors = {}
    for name, entry in json.loads(archive.read(f"{root}/data/{kind}/model_{kind}_config.json"))["config"].items():
        if entry["use_pickle"]:
            raise ConversionError(f"The .pt2 holds {name} as a pickle, and loading that could run code.")
        meta, raw = entry["tensor_meta"], bytearray(archive.read(f"{root}/data/{kind}/{entry['path_name']}"))
        sizes, strides = ([item["as_int"] for item in meta[key]] for key in ("sizes", "strides"))
        flat = torch.frombuffer(raw or bytearray(8), dtype=DTYPES[meta["dtype"]])
        tensors[name] = flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
    return tensors


def load_pt2(path: Path) -> ExportedModel:
    try:
        with zipfile.ZipFile(path) as archive:
            return ExportedModel(archive).eval()
    except ConversionError:
        raise
    except (zipfile.BadZipFile, KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
        raise ConversionError(
            f"{path} is not a .pt2 from torch.export.save of PyTorch 2.9 or later: {error}"
        ) from error
