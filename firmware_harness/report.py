"""report.json, and the page made from it."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import UndefinedError

from moelite.firmware_harness.files import REPORT, beside, to_json, write_whole
from moelite.firmware_harness.page import render_page
from moelite.firmware_harness.runner import BundleError


def files_digest(files: Mapping[str, bytes]) -> str:
    """Ties a target's results to the files that gave them."""
    return hashlib.sha256(b"".join(files.values())).hexdigest()[:16]


def read_report(subject: Path) -> dict[str, Any]:
    path = beside(subject, REPORT)
    if not path.exists():
        return {"targets": []}
    try:
        report = dict(json.loads(path.read_bytes()))
        return report | {"targets": list(report["targets"])}
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(path) from error


def write_report(subject: Path, report: dict[str, Any]) -> None:
    path = beside(subject, REPORT)
    try:
        page = render_page(report)
    except (KeyError, TypeError, UndefinedError) as error:
        raise _damaged(path) from error
    write_whole({path: to_json(report), path.with_suffix(".html"): page.encode(errors="replace")})


def _damaged(path: Path) -> BundleError:
    return BundleError(f"{path} is damaged. Restore it, or delete it to start a new report.")
