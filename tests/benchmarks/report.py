"""Tables and verdicts, as text."""

import os
import platform
from pathlib import Path


def number(value):
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:#.3g}".rstrip(".")


def table(rows):
    rows = [[number(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([label.ljust(first), *map(str.rjust, cells, widths)]) for label, *cells in rows)


def ratio(value, base):
    return value / base if value is not None and base else None


def target(name, value, limit, note=""):
    """`value` must be at most `limit`. One that was not measured is neither met nor missed."""
    verdict = "not measured" if value is None else "met" if value <= limit else "MISSED"
    return {"name": name, "value": value, "limit": limit, "verdict": verdict, "note": note}


def verdicts(targets):
    rows = [[one["name"], one["value"], one["limit"], one["verdict"]] for one in targets]
    lines = table([["Target", "measured", "at most", " "], *rows]).splitlines()
    notes = ["", *(one["note"] for one in targets)]
    return "\n".join(f"{line}  {note}".rstrip() for line, note in zip(lines, notes, strict=True))


def machine():
    info = Path("/proc/cpuinfo")
    names = [x.partition(": ")[2] for x in info.read_text().splitlines() if "model name" in x] if info.exists() else []
    cpu = names[0] if names else platform.machine()
    return f"{os.cpu_count()} cores of {cpu}, {platform.system()}, Python {platform.python_version()}"
