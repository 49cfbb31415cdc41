"""A workflow with several plans, in two releases. The second has put a check first, and has kept its `version`.

Each step has a label that no other has, and the workflow returns what each gave.
"""

import copy

from pixir_py import Flow, StepFailed, workflow

PLANS = ("a chain", "branches", "questions", "a nest")
_TOOLS = {}


def made(decorator, function, **settings):
    """`decorator(function, **settings)`. Each worker has closures of its own, but their schemas are derived once."""
    key = decorator, function.__code__, *settings.items()
    if key not in _TOOLS:
        _TOOLS[key] = decorator(function, **settings)
    tool = copy.copy(_TOOLS[key])
    tool.function = function
    return tool


def check_label(tag):
    return f"{tag}/check"


def procedure_for(model, worker):
    def has_check(tag):
        if model.disk.healed:  # the code is mended, and lets each run go on as it began
            steps = (entry.event for entry in model.disk.entries if entry.type == "step_requested")
            return any(step["arguments"].get("label") == check_label(tag) for step in steps)
        return worker.settings.release == 2

    async def procedure(flow: Flow, plan: str, tag: str) -> dict:
        values = {}

        async def take(label, step):
            try:
                values[label] = await step
            except StepFailed:
                values[label] = None

        async def steps(branch, *calls):
            for index, (name, how) in enumerate(calls):
                if name == "sleep":
                    await flow.sleep(how)
                else:
                    await take(label := f"{tag}/{branch}{index}", flow.call(name, how=how, label=label))

        async def ask(agent):
            model.give_task(prompt := f"task {tag}/{agent}")
            await take(prompt, flow.ask(agent, prompt))

        if has_check(tag):
            await take(check_label(tag), flow.call("look", how="quickly", label=check_label(tag)))
        match plan:
            case "a chain":
                await steps("a", ("pay", "quickly"), ("put", "slowly"), ("sleep", 2), ("note", "quickly"))
                await flow.now()
                await steps("b", ("fetch", "at length"), ("pay", "raising"), ("pay", "slowly"))
            case "branches":
                await flow.gather(
                    steps("a", ("pay", "slowly"), ("look", "quickly")),
                    steps("b", ("refund", "quickly"), ("pay", "quickly")),
                    steps("c", ("sleep", 3), ("survey", "quickly"), ("pay", "quickly")),
                    steps("d", ("ship", "quickly"), ("refund", "slowly")),
                    limit=3,
                )
            case "questions":
                await flow.gather(ask("helper"), ask("expert"), steps("a", ("sleep", 1), ("pay", "slowly")))
            case "a nest":
                inner = flow.call(itself, plan="branches", tag=f"{tag}/inner")
                await flow.gather(take(f"{tag}/inner", inner), steps("a", ("pay", "never")), ask("helper"))
        return values

    itself = made(workflow, procedure, read_only=True)
    return itself
