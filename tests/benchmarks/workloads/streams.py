"""1,000 against 10,000 streams, all open at once.

The server holds every reply until all are open. Then it sends the same number of deltas a second at
either size, few enough to be passed on one by one: a client that fell behind would merge them, and look cheap.
"""

import resource

from ..jobs import run_job
from ..report import target
from .common import columns

DELTAS, DELTAS_A_SECOND = 10, 4000


def measure(count):
    result = run_job("pixir", sessions=count, gather=count, deltas=DELTAS, delay=count / DELTAS_A_SECOND)
    if not result.get("turns") or (result["problem"] and not result["errors"]):
        raise AssertionError(f"{count} streams: {result['problem']}; {result.get('first_errors')}")
    return {
        "streams open at once": result["peak_streams"],
        "errors": result["errors"],
        "retried requests": result["server"]["requests"] - 2 - count,
        "CPU ms per turn": result["cpu_ms_per_turn"],
        f"deltas per turn, of {DELTAS}": result["deltas_per_turn"],
        "wall s": result["wall_s"],
        "peak MB": result["peak_rss_mb"],
        "the model server's CPU s": result["server"]["cpu_s"],
    }, result["problem"] or ""


def run(folder, count=10_000):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < count + 100:
        raise OSError(f"{count} streams need {count + 100} file descriptors. Raise `ulimit -Hn`.")
    (few, early), (many, late) = measure(count // 10), measure(count)
    return columns([count // 10, count], [few, many]), [
        target("errors", few["errors"] + many["errors"], 0, late or early),
        target("streams not open at once", count - many["streams open at once"], 0),
        target("CPU per turn / that at a tenth", many["CPU ms per turn"] / few["CPU ms per turn"], 2),
    ]
