"""A dormouse kernel: two processes, and only the standard library.

The supervisor (supervisor, cell, peer, report, processes) talks to workers and keeps every promise
that must hold whatever a cell does. The runner (runner, execution, rewrite, halt, api, host,
streams, tracebacks) holds the variables and runs the cells, and is not trusted.
"""
