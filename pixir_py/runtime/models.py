"""How a runtime calls a model: it finds the provider, waits for a request slot, and checks the reply."""

import functools
import logging
import math
import random
from operator import attrgetter

from attrs import evolve, fields

from ..core.errors import ProviderError
from ..core.messages import Usage
from ..core.options import Limits
from ..providers import descriptors
from ..providers.admission import Admission, Ticket
from ..providers.names import make_provider
from ..providers.protocol import Provider, Reply, ReplyStream, Request

logger = logging.getLogger("pixir_py")

_counts_of = attrgetter(*(field.name for field in fields(Usage) if field.name != "cost"))


class Models:
    """What all the model requests of one runtime share."""

    def __init__(self, limits: Limits) -> None:
        self._admission = Admission(limits.model_requests)
        self.connections = self._admission.connections
        self._provider_named = functools.lru_cache(256)(make_provider)

    async def complete(self, model: str | Provider, request: Request, stream: ReplyStream) -> Reply:
        """Make one model request, or raise `ProviderError`."""
        provider = self._provider_named(model) if isinstance(model, str) else model
        reply = await self._when_admitted(provider, request, stream)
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
        # A refusal may carry tool calls, which must not run.
        return evolve(reply, tool_calls=()) if reply.finish == "refusal" else reply

    async def _when_admitted(self, provider: Provider, request: Request, stream: ReplyStream) -> Reply:
        """Call the provider once there is a request slot. If file descriptors run out, wait and try again."""
        with Ticket(self._admission, stream) as ticket:
            while True:
                await ticket.take_slot()
                stream.progress()
                try:
                    return await provider.complete(request, stream)
                except Exception as error:
                    if not descriptors.ran_out(error):
                        raise
                logger.info("A model request is waiting for a file descriptor. Raise `ulimit -n` to avoid that.")
                stream.reset()
                await self.connections.close()
                await ticket.sleep(random.uniform(0.2, 1))
