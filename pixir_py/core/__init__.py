"""Private. The log and the pure functions that stand on it. No I/O and no trio."""
