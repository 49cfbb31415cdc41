"""Private. Ways in for people. They use the public API and nothing else."""
