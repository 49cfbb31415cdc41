"""A durable runtime for conversations with an LLM agent. Its names are listed in `_public`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import conversation as conversation
    from ._public import *  # noqa: F403
else:

    def __getattr__(name):
        """The runtime loads when a name is first used, so that `pixir-py --help` does not wait for it."""
        if name == "__all__":
            return [*importlib.import_module("._public", __name__).__all__, "conversation"]
        if name == "conversation":
            return importlib.import_module(".conversation", __name__)
        if name[0].isupper() or name in (
            "call",
            "handoff",
            "open_runtime",
            "subagent",
            "tool",
            "traceparent",
            "workflow",
        ):
            public = importlib.import_module("._public", __name__)
            if name in public.__all__:
                return globals().setdefault(name, getattr(public, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __getattr__("__all__")
