"""The delay to a subscriber in another process on one machine, with 50 sessions streaming."""

from statistics import quantiles

from .postgres import in_processes, listen, speak


def run(folder):
    rows = [["ms", "median", "99th percentile"]]
    for name, url in ("SQLite", f"sqlite:{folder}/relayed.db"), ("JSONL", f"jsonl:{folder}/relayed"):
        for kind, delays in in_processes((speak, url, name), (listen, url, name))[1].items():
            cuts = quantiles(delays, n=100)
            rows.append([f"{name}: {kind}", 1000 * cuts[49], 1000 * cuts[98]])
    return rows, []
