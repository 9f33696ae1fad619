"""Templates, and the quoting that keeps users' text as text in pages and generated code."""

import struct
from typing import Any

import jinja2
import numpy as np


def _plain(code: int) -> bool:
    # Not ?, which can start a trigraph in C.
    return 32 <= code < 127 and chr(code) not in '"\\?'


def c_string(text: str) -> str:
    return '"' + "".join(chr(b) if _plain(b) else f"\\{b:03o}" for b in text.encode(errors="replace")) + '"'


def java_string(text: str) -> str:
    """Octal for ASCII, as Java turns \\u000a and \\u0022 into source text before it reads the string."""
    units = (unit for (unit,) in struct.iter_unpack("<H", text.encode("utf-16-le", errors="replace")))
    return '"' + "".join(chr(u) if _plain(u) else f"\\{u:03o}" if u < 128 else f"\\u{u:04x}" for u in units) + '"'


def numbers(values: Any) -> str:
    flat = list(values) if isinstance(values, bytes) else np.ravel(values).tolist()
    return "\n".join("    " + ", ".join(map(str, flat[at : at + 20])) + "," for at in range(0, len(flat), 20))


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("moelite.firmware_harness"),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"c_string": c_string, "java_string": java_string, "numbers": numbers}
    return environment.get_template(template).render(values)
