"""A dormouse kernel: two processes, on the standard library alone.

The supervisor talks to workers, and keeps the promises that must hold whatever a cell does. Start
reading at supervisor.py; it uses cell, child, peer, processes and reports.

The runner holds the variables and runs the cells, so it is not trusted. Start reading at runner.py;
it uses api, halt, host, loop, rewrite, streams and tracebacks.

Both use ends, limits and wire.
"""
