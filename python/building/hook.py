"""Puts the dormouse binary in the wheel, and tags the wheel for the systems that it runs on.

DORMOUSE_BINARY names a binary that is ready, of any platform. Without it, Go builds one.
"""

import os
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

REPOSITORY = Path(__file__).resolve().parents[2]

ELF_MACHINES = {62: "x86_64", 183: "aarch64"}
MACH_O_MACHINES = {0x01000007: "x86_64", 0x0100000C: "arm64"}
PT_INTERP = 3


def version() -> str:
    """Returns the last tag, and the commit if that is a later one."""
    describe = ["git", "describe", "--tags", "--long", "--always", "--match", "v[0-9]*"]
    try:
        found = subprocess.run(describe, cwd=REPOSITORY, capture_output=True, text=True).stdout
    except FileNotFoundError:
        found = ""
    tagged = re.fullmatch(r"v(.+)-(\d+)-g(\w+)", found.strip())
    tag, distance, commit = tagged.groups() if tagged else ("0.0.0", None, found.strip())
    return tag if distance == "0" or not commit else f"{tag}+g{commit}"


def find_binary() -> Path:
    if named := os.environ.get("DORMOUSE_BINARY"):
        if not os.path.isfile(named) or not os.access(named, os.X_OK):
            raise SystemExit(f"DORMOUSE_BINARY names no program: {named}: give its whole path")
        return Path(named)
    instead = "install a released wheel, or name a dormouse binary in DORMOUSE_BINARY"
    if not (REPOSITORY / "cmd" / "dormouse").is_dir():
        raise SystemExit(f"dormouse's Go source is not here: install from a clone, {instead}")
    if shutil.which("go") is None:
        raise SystemExit(f"go is not on PATH: get Go from https://go.dev/dl, {instead}")
    # These are the place and the flags of the tests' binary, so neither is built twice.
    cache = REPOSITORY / ".cache" if os.access(REPOSITORY, os.W_OK) else Path(tempfile.mkdtemp())
    binary = cache / "dormouse"
    flags = ["-buildvcs=false", "-ldflags=-s -w", "-o", str(binary)]
    if subprocess.run(["go", "build", *flags, "./cmd/dormouse"], cwd=REPOSITORY).returncode != 0:
        raise SystemExit(f"go build failed, and says why above: mend that, {instead}")
    return binary


def platform_of(binary: Path) -> str:
    """Reads the wheel's platform tag from the binary's header, so that the two cannot differ."""
    with binary.open("rb") as file:
        header = file.read(4096).ljust(4096, b"\0")
    if header.startswith(b"\xcf\xfa\xed\xfe"):
        if machine := MACH_O_MACHINES.get(struct.unpack_from("<I", header, 4)[0]):
            return f"macosx_12_0_{machine}"  # Go 1.26 needs macOS 12.
    elif header.startswith(b"\x7fELF"):
        number, table, entry_size, entries = struct.unpack_from("<H12xQ14xHH", header, 18)
        if machine := ELF_MACHINES.get(number):
            kinds = (
                struct.unpack_from("<I", header, table + i * entry_size) for i in range(entries)
            )
            if (PT_INTERP,) in kinds:  # It is linked to this machine's C library.
                return f"linux_{machine}"
            return f"manylinux_2_17_{machine}.musllinux_1_1_{machine}"
    raise SystemExit(f"{binary} is no program for Linux or macOS on amd64 or arm64")


class BinaryHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binary = find_binary()
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + platform_of(binary)
        if version == "editable":
            link = Path(self.root, "src", "_dormouse_binary", "dormouse")
            link.unlink(missing_ok=True)
            link.symlink_to(binary.resolve())
            return
        build_data["force_include"][str(binary)] = "_dormouse_binary/dormouse"
        if (REPOSITORY / "LICENSE").is_file():
            build_data["extra_metadata"][str(REPOSITORY / "LICENSE")] = "LICENSE"
