"""Amounts as people write them: 2M, 500kB, 64KiB."""

import re

Amount = str | int | float
PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


class AmountError(ValueError):
    pass


def _parse(amount: Amount | None, unit: str, example: str) -> float | None:
    if amount is None:
        return None
    found = re.fullmatch(
        rf"(\d*\.?\d+(?:e\+?\d\d?)?) ?([kmg]i?)?(?:{unit})?", str(amount).strip().lower().replace("_", "")
    )
    value = round(float(found[1]) * PREFIXES[found[2] or ""]) if found else 0
    if value <= 0:
        raise AmountError(f"'{amount}' is not a positive amount such as {example}.")
    return value


def parse_macs(amount: Amount | None) -> float | None:
    return _parse(amount, " ?macs?", "2M or 500k")


def parse_bytes(amount: Amount | None) -> float | None:
    return _parse(amount, "b", "500kB or 64KiB")


def short(value: float, unit: str = "") -> str:
    """1,420,000 as 1.42M, or with a unit as 1.42 MB."""
    rounded = float(f"{value:.3g}")
    prefix, factor = next((p, f) for p, f in (("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1)) if rounded >= f or f == 1)
    return f"{rounded / factor:g}{' ' * bool(unit)}{prefix}{unit}"


def duration(microseconds: float) -> str:
    return f"{microseconds:.3g} µs" if microseconds < 999.5 else f"{float(f'{microseconds / 1e3:.3g}'):g} ms"
