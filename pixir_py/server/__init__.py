"""Sessions over HTTP: an ASGI app for trio or asyncio. It is the extra `server`. See docs/http.md."""

from .access import Caller, bearer
from .app import create_app

__all__ = ["Caller", "bearer", "create_app"]
