"""CPU per turn as an SVG. It brings its own background, so it reads on any page.

python -m tests.benchmarks.chart RESULTS.json > CHART.svg    # from an earlier `compare --json`
"""

import json
import sys
from pathlib import Path

from .report import number
from .targets import figure, flaw

PANELS = [
    ("chat", "cpu_ms_per_turn", "100 sessions of 5 turns"),
    ("tool", "cpu_ms_per_turn", "the same, with a tool call in each turn"),
    ("long", "end_cpu_ms", "one session, at turn 500"),
]
NAMES = {
    "pixir": "pixir-py",
    "pixir_aio": "pixir-py on asyncio",
    "floor": "Floor",
    "openai_agents": "OpenAI Agents SDK",
    "langgraph_agent": "LangGraph",
    "langgraph_delta": "LangGraph, DeltaChannel",
    "pydantic_ai_sqlite": "Pydantic AI",
}
WIDTH, LEFT, BAR, ROW = 720, 200, 330, 20
STYLE = """<style>
text{font:13px system-ui,sans-serif;fill:#1f2328}.bold{font-weight:600}.soft{fill:#59636e;font-weight:400}
.page{fill:#fff;stroke:#d1d9e0}.ours{fill:#0969da}.floor{fill:#c3cad2}.peer{fill:#818b98}
@media (prefers-color-scheme:dark){text{fill:#e6edf3}.soft{fill:#9198a1}.page{fill:#0d1117;stroke:#3d444d}
.ours{fill:#4493f8}.floor{fill:#4a525d}}
</style>"""


def heading(y, title, remark):
    return f'<text x="20" y="{y}" class="bold">{title}<tspan dx="8" class="soft">{remark}</tspan></text>'


def bar(y, driver, value, longest, note):
    kind = "ours" if driver.startswith("pixir") else "floor" if driver == "floor" else "peer"
    width, bold = max(BAR * value / longest, 1), ' class="bold"' if kind == "ours" else ""
    note = note and f'<tspan dx="6" class="soft">{note}</tspan>'
    return (
        f'<text x="{LEFT - 10}" y="{y}" text-anchor="end"{bold}>{NAMES[driver]}</text>'
        f'<rect x="{LEFT}" y="{y - 11}" width="{width:.1f}" height="13" rx="2" class="{kind}"/>'
        f'<text x="{LEFT + width + 6:.1f}" y="{y}"{bold}>{number(value)}{note}</text>'
    )


def draw(results):
    y = 28
    parts = [heading(y, "CPU milliseconds per turn", "Less is better. Each group has its own scale.")]
    for workload, key, remark in PANELS:
        runs = {driver: one.get(workload, []) for driver, one in results.items()}
        if values := {driver: value for driver in runs if (value := figure(runs[driver], key))}:
            parts.append(heading(y := y + 34, workload, remark))
            y += 4
            for driver, value in values.items():
                parts.append(bar(y := y + ROW, driver, value, max(values.values()), flaw(runs[driver])))
    height = y + 20
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">',
        "<title>CPU milliseconds per turn</title>",
        STYLE,
        f'<rect x=".5" y=".5" width="{WIDTH - 1}" height="{height - 1}" rx="6" class="page"/>',
        *parts,
        "</svg>\n",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    sys.stdout.write(draw(json.loads(Path(sys.argv[1]).read_text())["runs"]))
