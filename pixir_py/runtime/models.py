"""How a runtime calls a model: it finds the provider, waits for a slot, checks the reply and counts the usage."""

import functools
import logging
import math
import random
from collections.abc import Sequence
from operator import attrgetter

from attrs import evolve, fields

from ..core.errors import ProviderError
from ..core.messages import NO_USAGE, Usage, size_of, tokens_in
from ..core.options import Limits
from ..providers.admission import Admission, Ticket, lacks_descriptors
from ..providers.models import make_provider
from ..providers.protocol import Provider, Reply, ReplyStream, Request
from .agent import Agent
from .prices import with_cost

logger = logging.getLogger("pixir_py")

_counts_of = attrgetter(*(field.name for field in fields(Usage) if field.name != "cost"))


class Meter:
    """Counts what one request uses, however it ends.

    The built-in providers record each try, with what its server reported. Any other provider tells only of its
    reply, so its failed tries are known by what they `streamed`. What nobody reported is estimated.
    """

    def __init__(self, agent: Agent, model: str | Provider, request: Request, *, has_budget: bool) -> None:
        self._agent, self.model, self.request, self._has_budget = agent, model, request, has_budget
        self.tries: list[Reply] = []
        self.reply: Reply | None = None
        self.unanswered: Ticket | None = None
        """The request's ticket, from the call of its provider until that gives a reply or an error."""

    def usage(self, streamed: Sequence[str] = ()) -> Usage:
        """The usage so far, with its cost. `streamed` is the output of each try that gave no reply."""
        reply = self.reply
        # Without a budget, a reply that reports no usage is taken at its word.
        total = self._usage_of(reply, estimate=self._has_budget) if reply else NO_USAGE
        others = [one for one in self.tries if not (reply and one.usage is reply.usage)]
        # A reply that is no one try's was put together from the answered ones, and its usage covers them.
        is_put_together = reply is not None and len(others) == len(self.tries)
        others = [one for one in others if one.text or one.usage != NO_USAGE]
        if not streamed and self.unanswered and not self.unanswered.is_waiting:
            streamed = [""]  # a request that was sent and then cut short is billed, even if nothing came back
        for one in others or [Reply(text, finish="interrupted") for text in streamed]:
            if one.finish == "interrupted" or not is_put_together:
                total += self._usage_of(one, estimate=True)
        return total

    def _usage_of(self, reply: Reply, *, estimate: bool) -> Usage:
        usage, request = reply.usage, self.request
        if estimate and not (usage.total_tokens or usage.cost):
            asked = size_of(request.messages) + tokens_in(request.instructions + str(request.tools))
            written = tokens_in(reply.text + "".join(call.arguments for call in reply.tool_calls))
            usage = Usage(asked, written, estimated=True)
        return with_cost(usage, self._agent, self.model, reply)


class Models:
    """What all the model requests of one runtime share."""

    def __init__(self, limits: Limits) -> None:
        self._admission = Admission(limits.model_requests)
        self.connections = self._admission.connections
        self._provider_named = functools.lru_cache(256)(make_provider)

    async def complete(self, meter: Meter, stream: ReplyStream) -> Reply:
        """Make the meter's request, or raise `ProviderError`. If file descriptors run out, wait and try again."""
        provider = self._provider_named(meter.model) if isinstance(meter.model, str) else meter.model
        with Ticket(self._admission, stream, meter.tries) as ticket:
            while True:
                await ticket.take_slot()
                stream.progress()
                try:
                    meter.unanswered = ticket
                    reply = await provider.complete(meter.request, stream)
                    meter.unanswered = None
                    break
                except Exception as error:
                    meter.unanswered = None
                    if not lacks_descriptors(error):
                        raise
                logger.info("A model request is waiting for a file descriptor. Raise `ulimit -n` to avoid that.")
                stream.reset()
                await self.connections.close()
                await ticket.sleep(random.uniform(0.2, 1))
        # A provider may be the user's own, and a log must never hold a reply that would not load.
        if not (
            isinstance(reply, Reply)
            and isinstance(reply.usage, Usage)
            and isinstance(reply.origin, str)
            and reply.finish in ("stop", "tool_calls", "length", "refusal")
            and tuple(map(type, _counts_of(reply.usage))) == (int, int, int, int, int, bool)
            and (reply.usage.cost is None or math.isfinite(reply.usage.cost))
        ):
            raise ProviderError(
                f"The provider returned {reply!r:.200}, which is not a valid Reply.", "provider_crashed"
            )
        meter.reply = reply
        # A refusal may carry tool calls, which must not run.
        return evolve(reply, tool_calls=()) if reply.finish == "refusal" else reply
