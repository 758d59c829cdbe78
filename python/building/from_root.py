"""The build backend of the repository's root, so that a git URL needs no `#subdirectory=python`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hatchling.build


def _in_package(build: Callable[..., str]) -> Callable[..., str]:
    def hook(directory: str, *args: Any, **kwargs: Any) -> str:
        directory = os.path.abspath(directory)
        os.chdir(Path(__file__).resolve().parents[1])  # Each hook has a process of its own.
        return build(directory, *args, **kwargs)

    return hook


build_wheel = _in_package(hatchling.build.build_wheel)
build_editable = _in_package(hatchling.build.build_editable)
build_sdist = _in_package(hatchling.build.build_sdist)
