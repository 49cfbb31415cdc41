"""Chat Completions, which most servers speak."""
