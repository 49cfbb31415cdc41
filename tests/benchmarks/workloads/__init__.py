"""A workload is a module with `run(folder)`, which returns a table's rows and a list of targets.

All workloads of one command share the folder. The sizes are further parameters, with defaults.
"""
