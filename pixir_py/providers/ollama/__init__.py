"""Ollama's own API, on which an overflow is an error and never a silent cut."""
