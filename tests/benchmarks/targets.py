"""The side-by-side targets. `results` maps each driver to its workloads, and each workload to its runs."""

from .report import ratio, target

OURS = ["pixir", "pixir_aio", "floor"]
PEERS = ["openai_agents", "langgraph_agent", "langgraph_delta", "pydantic_ai_sqlite"]


def figure(runs, key, pick=min):
    """The best run's, since noise only ever adds CPU."""
    values = [run[key] for run in runs if key in run]
    return pick(values) if values else None


def flaw(runs):
    """Why these runs are not the whole workload, if so."""
    if any(run["problem"] for run in runs):
        return "a run had a problem"
    stopped = [run["turns"] for run in runs if run.get("stopped")]
    return f"stopped at turn {min(stopped)}" if stopped else ""


def judge(results):
    def runs(driver, workload):
        return results.get(driver, {}).get(workload, [])

    def sound(driver, workload, key):
        return None if flaw(runs(driver, workload)) else figure(runs(driver, workload), key)

    def against_floor(workload, what, key, limit):
        value = ratio(sound("pixir", workload, key), sound("floor", workload, key))
        return target(f"{workload}: {what} / the floor's", value, limit)

    def against_peers(workload, what, key, limit):
        """A peer that fell short still counts, with the figure that it reached."""
        found = {peer: figure(runs(peer, workload), key) for peer in PEERS}
        best = min((peer for peer in PEERS if found[peer]), key=found.get, default=None)
        value = ratio(sound("pixir", workload, key), found.get(best))
        notes = [f"{best} takes {1 / value:.1f} times ours"] if value else []
        for peer in PEERS if value else ():
            if why := flaw(runs(peer, workload)) if found[peer] else "no figure":
                notes.append(f"{peer}: {why}")
        return target(f"{workload}: {what} / the best peer's", value, limit, "; ".join(notes))

    crowd = [run["sessions"] - run["peak_streams"] for run in runs("pixir", "crowd") if not run["problem"]]
    closed = max(crowd) if crowd and not flaw(runs("pixir", "crowd")) else None
    through_aio, native = (sound(driver, "chat", "cpu_ms_per_turn") for driver in ("pixir_aio", "pixir"))
    targets = [
        against_floor("chat", "CPU per turn", "cpu_ms_per_turn", 3.2),
        against_peers("chat", "CPU per turn", "cpu_ms_per_turn", 1 / 12),
        target("chat: CPU per turn through aio / native", ratio(through_aio, native), 1.2),
        against_floor("tool", "CPU per turn", "cpu_ms_per_turn", 3.6),
        against_peers("tool", "CPU per turn", "cpu_ms_per_turn", 1 / 6),
        against_floor("long", "CPU at the last turns", "end_cpu_ms", 2.0),
        against_peers("long", "CPU at the last turns", "end_cpu_ms", 1 / 12),
        target("crowd: streams not open at once", closed, 0),
        against_floor("crowd", "CPU", "cpu_s", 1.8),
        against_peers("crowd", "peak memory", "peak_rss_mb", 1),
        against_floor("import", "CPU with the first turn", "first_turn_cpu_s", 1.7),
        against_peers("import", "CPU with the first turn", "first_turn_cpu_s", 1 / 2),
    ]
    return [one for one in targets if runs("pixir", one["name"].partition(":")[0])]
