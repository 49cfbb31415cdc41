"""Tools for testing programs that use pixir_py, and stores written for it. See docs/testing.md."""

from ..tools.workflow import call
from .check_store import check_store
from .reruns import Difference, Rerun, rerun
from .script import Hang, ModelServer, Raw, ScriptedProvider, serve_model

__all__ = [
    "Difference",
    "Hang",
    "ModelServer",
    "Raw",
    "Rerun",
    "ScriptedProvider",
    "call",
    "check_store",
    "rerun",
    "serve_model",
]
