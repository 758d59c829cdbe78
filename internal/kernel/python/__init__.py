"""A dormouse kernel: two processes, on the standard library and, for snapshots, cloudpickle.

The supervisor talks to workers, and keeps the promises that must hold whatever a cell does. Start
reading at supervisor.py.

The runner holds the variables, so it is confined and not trusted. Start reading at runner.py. From
there, binding.py leads to the sandbox, notebook.py to cells, api.py to what they can call, and
snapshot.py to snapshots. shield.py changes how every module here is imported.

Both are forks of the launcher, in launcher.py.
"""

import sys

from . import shield

sys.meta_path.insert(0, shield.Finder())
