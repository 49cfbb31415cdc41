"""Private. Sessions as supervised trio tasks. docs/architecture.md is the map."""
