"""Usage: python -m runtime BACKEND SPEC, where SPEC is a Spec as JSON."""

import json
import sys

from .backend import Backend, Spec
from .serve import serve


def load() -> Backend:
    """Import only the back end that is asked for: the other's packages may not be installed."""
    spec = Spec(**json.loads(sys.argv[2]))
    if sys.argv[1] == "llama_cpp":
        from .llama import Llama

        return Llama(spec)
    from .pytorch import PyTorch

    return PyTorch(spec)


serve(load)
