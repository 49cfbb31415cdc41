"""Private. The `pixir-py` command. It reaches sessions only through the public API."""
