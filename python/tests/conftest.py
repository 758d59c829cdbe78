"""The suite has one real engine, which the package itself starts in a scratch folder.

`go test ./python` runs it. To run it alone: DORMOUSE_BINARY=/path/to/dormouse pytest
"""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from rig import TOKEN, Programs, cli, free_port, line

import _dormouse_binary
import dormouse


@pytest.fixture(scope="session", autouse=True)
def home() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="dm"))  # The path of a Unix socket must be short.
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("DORMOUSE_") and name != "DORMOUSE_BINARY":
                patch.delenv(name)
        (folder / "config.yaml").write_text("agents: {configured: {system: Be brief.}}")
        patch.setenv("DORMOUSE_CONFIG", str(folder / "config.yaml"))
        patch.setenv("DORMOUSE_DATA_DIR", str(folder / "data"))
        patch.setenv("DORMOUSE_PORT", str(free_port()))
        patch.setenv("DORMOUSE_UI_PORT", str(free_port()))
        yield folder
        cli("stop")
    shutil.rmtree(folder)


@pytest.fixture
def url() -> Iterator[str]:
    """Replaces the engine with one that listens at this URL, for TOKEN."""
    cli("stop")
    port = free_port()
    command = [_dormouse_binary.path(), "serve", "--listen", str(port)]
    env = {**os.environ, "DORMOUSE_LISTEN_TOKEN": TOKEN}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as engine:
        assert line(engine).startswith("ready")
        yield f"http://localhost:{port}"
        engine.terminate()


@pytest.fixture
def name() -> str:
    """A name for an agent or a session that no other test has."""
    return "t" + secrets.token_hex(4)


@pytest.fixture
def programs(tmp_path: Path) -> Iterator[Programs]:
    started: list[subprocess.Popen[str]] = []

    def start(source: str) -> subprocess.Popen[str]:
        script = tmp_path / f"program{len(started)}.py"
        script.write_text(source)
        env = {**os.environ, "PYTHONPATH": str(Path(dormouse.__file__).parents[1])}
        pipe = subprocess.PIPE
        command = [sys.executable, "-u", str(script)]
        started.append(subprocess.Popen(command, cwd=tmp_path, env=env, stdout=pipe, text=True))
        return started[-1]

    yield start
    for program in started:
        with program:
            program.kill()
