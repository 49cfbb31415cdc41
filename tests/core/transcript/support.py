import trio

from pixir_py import Flow, ToolContext, Transcript, tool, workflow


class View:
    """A front end that knows only what the changes tell it."""

    def __init__(self):
        self.shown, self.texts, self.retracted = {}, {}, []

    def take(self, changes):
        for change in changes:
            entry, key = change.entry, (change.entry.id, change.field)
            assert (entry.id in self.shown) == (change.kind != "added")
            if getattr(entry, "stored", True):
                self.shown[entry.id] = entry
            if change.kind == "appended":
                self.texts[key] = self.texts.get(key, "") + change.text
            elif change.kind == "retracted":
                assert self.texts.pop(key) == change.text
                self.retracted.append(change.text)
            elif change.kind == "removed":
                del self.shown[entry.id]
                self.texts = {key: text for key, text in self.texts.items() if key[0] != entry.id}
            elif change.kind == "finished" and isinstance(entry, Transcript.Reply):
                self.shown[entry.id] = self.shown.pop(entry.id)  # a draft stays last until it is stored

    def under(self, parent):
        for entry in self.shown.values():
            if getattr(entry, "parent", None) == parent:
                yield entry
                yield from self.under(entry.id)

    def check(self, transcript):
        assert list(self.under(None)) == transcript.entries
        for reply in of_kind(transcript, Transcript.Reply):
            assert self.texts.get((reply.id, "text"), "") == reply.text
            assert self.texts.get((reply.id, "reasoning"), "") == reply.reasoning


def fold(stream):
    transcript, view = Transcript(), View()
    for event in stream:
        view.take(transcript.apply(event))
    return transcript, view


def of_kind(transcript, kind):
    return [entry for entry in transcript.entries if isinstance(entry, kind)]


@tool(review=True)
async def pay(amount: int, ctx: ToolContext) -> str:
    """Pay."""
    ctx.progress("paying")
    await trio.lowlevel.checkpoint()
    return f"paid {amount}"


@workflow
async def pay_later(flow: Flow, amount: int) -> str:
    """Pay after a while."""
    await flow.sleep(0.5)
    return await flow.call(pay, amount=amount)


@workflow
async def settle(flow: Flow) -> list[str]:
    """Pay, and ask the child."""
    return await flow.gather(flow.call(pay_later, amount=2), flow.ask("child", "Go."), flow.call(pay, amount=3))
