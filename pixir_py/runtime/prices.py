"""What a model costs and how much it can read: by the agent's settings, or else by the optional catalog."""

import functools
import importlib.util
import logging
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

import trio
from msgspec.structs import replace

from ..core.messages import Usage
from ..core.spending import Price
from ..providers.models import Fallback
from ..providers.protocol import Provider, Reply

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

logger = logging.getLogger("pixir_py")


class Priced(Protocol):
    """What this module reads of an `Agent`."""

    @property
    def name(self) -> str: ...

    @property
    def prices(self) -> Mapping[str, Price]: ...


def with_cost(usage: Usage, agent: Priced, model: str | Provider, reply: Reply | None = None) -> Usage:
    """The usage with its cost, if a price is known. The reply says which model answered, and on what terms."""
    if usage.cost is not None:
        return usage
    reply = reply or Reply()
    model = model._model_of(reply.origin) if isinstance(model, Fallback) else model
    name = reply.model or name_of(model)
    if agent.prices and (price := _own_price(agent.prices, _vendor_of(model)[0], name)):
        return price._add_cost(usage)
    if found := _look_up(_vendor_of(model, reply.origin), name):
        return replace(usage, cost=_catalog_cost(found, usage, reply.billing))
    if agent.prices:
        _warn_once(agent.name, name, ", ".join(sorted(agent.prices)))
    return usage


def _own_price(prices: Mapping[str, Price], vendor: str | None, name: str) -> Price | None:
    """Another provider may serve the same model at another price. A provider object is known only by its model."""
    named = {_vendor_of(key)[0]: price for key, price in prices.items() if name and name_of(key) == name}
    only = next(iter(named.values())) if vendor is None and len(set(named.values())) == 1 else None
    return named.get(vendor) or prices.get(name) or only


def catalog_window(model: str | Provider) -> int | None:
    found = _look_up(_vendor_of(first := _first_tried(model)), name_of(first))
    return found.model.context_window if found else None


def _first_tried(model: str | Provider) -> str | Provider:
    return _first_tried(model._models[0]) if isinstance(model, Fallback) else model


async def load_catalog(models: Iterable[str | Provider]) -> None:
    """Load the catalog in a thread if one of these models will need it, since that takes over a tenth of a second."""
    wanted = next((x for x in map(_first_tried, models) if name_of(x) and any(_vendor_of(x))), None)
    if wanted and "genai_prices" not in sys.modules and importlib.util.find_spec("genai_prices"):
        await trio.to_thread.run_sync(_look_up, _vendor_of(wanted), name_of(wanted))


def _catalog_cost(found: "PriceCalculation", usage: Usage, billing: Mapping[str, int | str]) -> float:
    import genai_prices

    counts = {name: value for name, value in billing.items() if isinstance(value, int)}
    terms = {name: value for name, value in billing.items() if isinstance(value, str)}
    # The catalog refuses a part that is larger than its whole, but some servers report that.
    counts |= {
        "input_tokens": max(usage.input_tokens, usage.cached_tokens + usage.cache_write_tokens),
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cached_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "cache_write_1h_tokens": min(counts.get("cache_write_1h_tokens", 0), usage.cache_write_tokens),
    }
    return float(found.model.calc_price(genai_prices.Usage(**counts), found.provider, price_context=terms).total_price)


@functools.lru_cache(1024)
def _look_up(vendor: tuple[str | None, str | None], name: str) -> "PriceCalculation | None":
    if not (name and any(vendor) and importlib.util.find_spec("genai_prices")):
        return None
    import genai_prices

    provider, address = vendor
    with suppress(LookupError):
        if provider:
            return genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider)
        return genai_prices.calc_price(genai_prices.Usage(), name, provider_api_url=address)
    return None


def _vendor_of(model: str | Provider, origin: str = "") -> tuple[str | None, str | None]:
    """The catalog's id for the provider, or else its address. A local model's name alone could match anyone's."""
    if isinstance(model, str):
        return model.partition(":")[0].removesuffix("-chat").removesuffix("-responses"), None
    return None, (origin or str(getattr(model, "origin", ""))).partition(" ")[0]


def name_of(model: str | Provider) -> str:
    return model.partition(":")[2] if isinstance(model, str) else str(getattr(model, "model", ""))


@functools.lru_cache(1024)
def _warn_once(agent: str, model: str, known: str) -> None:
    logger.warning("Agent %r has no price for the model %r, so its cost is unknown. It has: %s.", agent, model, known)
