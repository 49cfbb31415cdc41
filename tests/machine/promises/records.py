"""What the application can read back when all is over, against what really happened."""

from collections import Counter

from pixir_py import conversation

from ..story import Line, tokens_of
from .base import Promise


async def spending(session):
    return await conversation.spending(session.runtime, by=["account"])


class SpendingIsTheSumOfTheLogs(Promise):
    """Each root that the machine creates has an account of its own."""

    def check_at_rest(self):
        tokens, replies = Counter(), Counter()
        for story in self.stories.values():
            payer = story
            while payer.parent or payer.origin:
                payer = payer.parent or payer.origin
            own = [entry for entry in story.entries if entry.type not in ("child_reported", "snapshot")]
            tokens[payer.id] += sum(tokens_of(entry.event) for entry in own)
            replies[payer.id] += len(story.find("assistant_message", by_model=None))
        rows = self.read("s", spending)
        counted = Counter({row.account: row.usage.total_tokens for row in rows})
        self.require(counted == tokens, "tokens were lost or counted twice", counted, tokens)
        self.require(Counter({row.account: row.requests for row in rows}) >= replies, "a request was lost", rows)


class AResultIsKeptWhole(Promise):
    def check_at_rest(self):
        returned = {ran.call_id: ran.returned for ran in self.world.model.ran if ran.returned and ran.tool == "fetch"}
        for story in self.stories.values():
            for line in () if story.deleted else story.now.history:
                if line.answers in returned and "read_result" in line.text:
                    whole = self.read(story.id, conversation.tool_result, line.answers)
                    self.require(whole == returned[line.answers], "not what the tool gave", story.id, line, whole[:99])


class ARequestCanBeRebuilt(Promise):
    def check_at_rest(self):
        for story in self.stories.values():
            replies = [x for x in story.find("assistant_message", finish=None, by_model=None) if x.seq > story.first]
            if replies and not story.deleted and (turn := replies[-1].event["turn"]):
                request = replies[-1].before.request
                asked = next(
                    x for x in self.world.model.asked if x.session == story.id and story.at(x.seq).request == request
                )
                rebuilt = self.read(story.id, conversation.requests, turn)
                found = [(x.instructions, tuple(map(Line.of, x.messages))) for x in rebuilt]
                self.require((asked.instructions, asked.history) in found, "not as it was sent", asked, *found)
