"""The web console: its files under `static`, and the routes under `/console` that only it uses.

Those routes are private, and may change with the files. The console acts through the public routes alone.
"""

from .routes import asset

__all__ = ["asset"]
