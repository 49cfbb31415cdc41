"""Cost, for providers that do not report it."""

from attrs import evolve, field, frozen

from .messages import Usage
from .validate import at_least


@frozen(kw_only=True)
class Price:
    """A model's price for a million tokens. `cached` and `cache_write` default to the price of `input`."""

    input: float = field(validator=at_least(0))
    output: float = field(validator=at_least(0))
    cached: float | None = field(default=None, validator=at_least(0, optional=True))
    cache_write: float | None = field(default=None, validator=at_least(0, optional=True))

    def _add_cost(self, usage: Usage) -> Usage:
        cost = usage.input_tokens * self.input + usage.output_tokens * self.output
        for count, price in (usage.cached_tokens, self.cached), (usage.cache_write_tokens, self.cache_write):
            cost += 0 if price is None else count * (price - self.input)
        return evolve(usage, cost=cost / 1_000_000)
