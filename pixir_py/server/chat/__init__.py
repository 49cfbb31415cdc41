"""The protocols of web chat kits: the AI SDK's UI message stream, and AG-UI. See docs/chat-kits.md.

A request takes three steps, of which both protocols share the code. `thread` reads the end of the log,
`intake` takes what is new from the history that the page resent, and `follower` streams one exchange
through the protocol's `View`.
"""

from . import ag_ui, ai_sdk

__all__ = ["ag_ui", "ai_sdk"]
