"""Calls one hook of a build backend, in the sandbox: python -c THIS HOOK BUILD_SYSTEM.

It starts in a folder that has the tree `source`, and leaves `result.json` there, and any wheel in
`dist`. build.go is the other side.
"""

import functools
import importlib
import json
import os
import sys
from typing import Any


def main(hook: str, system: dict[str, Any]) -> None:
    dist, result = os.path.abspath("dist"), os.path.abspath("result.json")
    os.makedirs(dist, exist_ok=True)
    os.chdir("source")
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    sys.path[:1] = [os.path.abspath(folder) for folder in system.get("path", [])]

    module, _, inner = system["backend"].partition(":")
    names = filter(None, inner.split("."))
    backend: Any = functools.reduce(getattr, names, importlib.import_module(module))
    value = backend.build_wheel(dist) if hook == "build_wheel" else getattr(backend, hook, list)()
    with open(result, "w", encoding="utf-8") as file:
        json.dump(value, file)


main(sys.argv[1], json.loads(sys.argv[2]))
