"""The Agent Client Protocol, version 1, by which editors drive sessions. `pixir-py acp` is its public face."""
