"""Moving sessions: into and out of files, between stores, and out of damaged logs. See docs/transfer.md."""

from .copying import Copied, copy_sessions
from .doctor import Finding, diagnose, salvage
from .exporting import export_session
from .importing import Imported, import_file

__all__ = ["Copied", "Finding", "Imported", "copy_sessions", "diagnose", "export_session", "import_file", "salvage"]
