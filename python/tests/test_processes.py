"""Programs and engines that are killed, forked, interrupted, remote or inside a notebook."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import threading
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel
from rig import (
    END,
    PATIENCE,
    TOKEN,
    Programs,
    cli,
    free_port,
    kill_engine,
    line,
    observed,
    script,
    until,
)

import dormouse
from dormouse import events

RETRIES = """
try:
    await local.send(await tools.look())
except tools.Error:
    await local.send(await tools.look())
"""

SHOP = """
import dormouse, os, threading

def note(name):
    with open("calls", "a") as calls:
        print(name, file=calls)
    print(name)
    if not os.path.exists("mended"):
        threading.Event().wait()
    return name

@dormouse.tool
def charge():
    return note("charge")

@dormouse.tool(repeatable=True)
def look():
    return note("look")

agent = dormouse.Agent({name!r}, model={model!r}, tools=[charge, look], cell_budget=120)
"""


def test_a_program_that_dies_in_a_tool_is_waited_for_and_repeats_only_what_is_safe(
    name: str, programs: Programs, tmp_path: Path
) -> None:
    model = script(
        {"when": "Charge", "code": "await tools.charge()"},
        {"when": "Charge", "code": "await local.send('I will not charge again.')"},
        {"when": "Look", "code": RETRIES},
    )
    shop = SHOP.format(name=name, model=model) + "agent.connect(); print('up'); agent.serve()"
    client = dormouse.Client()
    program = programs(shop)
    assert line(program) == "up"
    charging = client.session(agent=name).start("Charge")
    assert line(program) == "charge"
    looking = client.session(agent=name).start("Look")
    assert line(program) == "look"

    program.kill()

    later = client.session(agent=name).start("Look")
    for turn in (charging, later):
        until(lambda: client.session(turn.session).why().waiting_for == "program")  # noqa: B023
    assert name in cli("why", later.session)
    assert name in str(client.session(later.session).why())
    (tmp_path / "mended").touch()
    program = programs(shop)
    assert charging.result().said == "I will not charge again."
    assert (looking.result().said, later.result().said) == ("look", "look")
    assert "UNKNOWN" in observed(client.session(charging.session))
    assert (tmp_path / "calls").read_text().split() == ["charge", "look", "look", "look"]
    program.terminate()
    assert program.wait(PATIENCE) == 0


def test_a_program_that_ends_lets_its_call_finish(name: str, programs: Programs) -> None:
    program = programs(f"""
import atexit, dormouse, threading, time
began, ending = threading.Event(), threading.Event()
def charge():
    began.set()
    ending.wait()
    time.sleep(0.2)  # This is the tool's work, during which the program would end.
    return "charged"
model = {script("await runtime.finish(await tools.charge())")!r}
dormouse.Agent({name!r}, model=model, tools=[charge]).start("Go", session={name!r})
began.wait()
atexit.register(ending.set)
""")

    assert program.wait(PATIENCE) == 0
    assert "tools.charge {}: completed" in until(lambda: observed(dormouse.Client().session(name)))


def test_ctrl_c_cancels_the_turn(name: str, programs: Programs) -> None:
    model = script("await tools.began(); await runtime.wait(3600)")
    program = programs(f"""
import dormouse
began = dormouse.tool(lambda: print("began"), name="began")
try:
    dormouse.Agent({name!r}, model={model!r}, tools=[began]).run("Go", session={name!r})
except KeyboardInterrupt:
    print("interrupted")
""")
    assert line(program) == "began"

    program.send_signal(signal.SIGINT)

    assert line(program) == "interrupted"
    until(lambda: dormouse.Client().session(name).info().status == "cancelled")


def test_a_forked_child_serves_and_its_parent_is_unharmed(name: str, programs: Programs) -> None:
    program = programs(f"""
import dormouse, os, sys, warnings
warnings.simplefilter("ignore", DeprecationWarning)
pid = dormouse.tool(lambda: os.getpid(), name="pid")
model = {script("await runtime.finish(await tools.pid())")!r}
agent = dormouse.Agent({name!r}, model=model, tools=[pid])
agent.connect()
if os.fork() == 0:
    print("child", agent.run("Go").output == os.getpid())
    sys.exit()
os.wait()
print("parent", agent.run("Go").output == os.getpid())
""")

    assert (line(program), line(program)) == ("child True", "parent True")


def test_a_notebook_runs_redefines_and_interrupts(name: str) -> None:
    model = script(
        {"when": "Ask", "code": "await local.send(await tools.answer())"},
        {"when": "Ask", **END},
        {"when": "Sleep", "code": "await runtime.wait(3600)"},
    )
    define = f"""
import asyncio, dormouse
notebooks = asyncio.get_running_loop()
@dormouse.tool
async def answer() -> str:
    return f"VERSION {{asyncio.get_running_loop() is notebooks}}"
agent = dormouse.Agent({name!r}, model={model!r}, tools=[answer])
"""
    env = {**os.environ, "PYTHONPATH": str(Path(dormouse.__file__).parents[1])}
    manager, kernel = start_new_kernel(env=env, startup_timeout=PATIENCE)

    def cell(code: str) -> str:
        shown: list[str] = []

        def show(message: dict[str, dict[str, str]]) -> None:
            shown.append(message["content"].get("text", "") + message["content"].get("ename", ""))

        kernel.execute_interactive(code, timeout=PATIENCE, output_hook=show)
        return "".join(shown).strip().splitlines()[-1]

    def interrupt() -> None:
        until(lambda: dormouse.Client().sessions(agent=name, status="yielded"))
        manager.interrupt_kernel()

    try:
        ask = "print((await agent.arun('Ask')).said)"
        assert cell(define.replace("VERSION", "one") + ask) == "one True"
        assert cell("print(agent.run('Ask').said)") == "one False"
        threading.Thread(target=interrupt).start()
        assert (
            cell(f"for event in agent.stream('Sleep', session={name!r}): pass")
            == "KeyboardInterrupt"
        )
        assert cell(define.replace("VERSION", "two") + ask) == "two True"
        until(lambda: dormouse.Client().session(name).info().status == "cancelled")
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_run_and_a_stream_ride_through_the_engines_kill(name: str) -> None:
    model = script(
        "await local.send('before'); await runtime.wait()",
        "await local.send(await tools.echo('after'))",
    )
    echo = dormouse.tool(lambda text: text, name="echo")
    session = dormouse.Agent(name, model=model, tools=[echo]).session()

    async def main() -> list[events.Event | dormouse.Result]:
        seen, waking = [], None
        async for event in (await session.astart("Go")).events(until_end=True):
            seen.append(event)
            if isinstance(event, events.Status) and event.status == "yielded" and not waking:
                until(lambda: session.why().waiting_for == "wake")
                kill_engine()
                waking = asyncio.ensure_future(session.arun("Go on"))
        assert waking is not None and (await waking).said == "after"
        return seen

    *seen, result = asyncio.run(main())

    assert isinstance(result, dormouse.Result) and result.said == "before\nafter"
    stored = [event.seq for event in seen if isinstance(event, events.Event) and event.seq]
    assert stored == [event.seq for event in session.transcript()]


def test_a_proxy_does_not_capture_loopback(
    name: str, programs: Programs, monkeypatch: pytest.MonkeyPatch
) -> None:
    dormouse.Client().url()
    for variable in ("http_proxy", "https_proxy", "all_proxy", "ws_proxy"):
        monkeypatch.setenv(variable, f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("DORMOUSE_MODEL", script("await local.send(await tools.hi())"))

    program = programs(f"""
import dormouse
print(dormouse.Agent({name!r}, tools=[dormouse.tool(lambda: "hi", name="hi")]).run("Go").said)
""")

    assert line(program) == "hi"


def test_the_clis_warnings_and_errors_are_passed_on(monkeypatch: pytest.MonkeyPatch) -> None:
    dormouse.Client().url()

    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-key-that-came-later")
    with pytest.warns(dormouse.EngineWarning, match="started with another ANTHROPIC_API_KEY"):
        dormouse.Client().url()

    monkeypatch.setenv("DORMOUSE_MAX_KERNELS", "many")
    with pytest.raises(dormouse.EngineError, match="DORMOUSE_MAX_KERNELS"):
        dormouse.Client().url()


def test_a_remote_engine_is_reached_by_any_of_its_urls(
    name: str, url: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    down = f"http://127.0.0.1:{free_port()}"
    echo = dormouse.tool(lambda text: text, name="echo")
    model = script("await local.send(await tools.echo('far'))")

    with pytest.raises(dormouse.Unauthorized):
        dormouse.Client(url, "another-token-altogether").sessions()
    with pytest.raises(dormouse.EngineError, match="check the URL"):
        dormouse.Client(down, TOKEN).sessions()
    with pytest.raises(dormouse.RequestError, match="network"):
        dormouse.Agent(name, model=model, url=url, token=TOKEN, network="all").connect()
    agent = dormouse.Agent(name, model=model, tools=[echo], review="person")
    monkeypatch.setenv("DORMOUSE_URL", f"{down},{url}/")
    monkeypatch.setenv("DORMOUSE_TOKEN", TOKEN)
    with agent:
        (hold,) = agent.run("Go", session=name).holds
        assert hold.text == "far"
        assert hold.id in hold.token("10m").link
        token = agent.session(name).token("5m").token
    assert next(iter(dormouse.Client(url, token).session(name).events())).type == "user_message"
    with pytest.raises(dormouse.Unauthorized):
        dormouse.Client(url, token).sessions()


def test_a_dead_engines_port_is_sent_nothing_and_the_next_keeps_its_own_python(
    name: str, home: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    model = script("import sys; await runtime.finish(sys.prefix)")
    agent = dormouse.Agent(name, model=model, tools=[dormouse.tool(lambda: 1, name="one")])
    agent.start("Go").result()
    port = int(agent.client.url().rpartition(":")[2])
    cli("stop")
    (home / "python.yaml").write_text(f"python: {sys.base_prefix}/bin/python3")
    monkeypatch.setenv("DORMOUSE_CONFIG", str(home / "python.yaml"))

    with socket.create_server(("127.0.0.1", port)) as stranger:
        assert agent.run("Go").status == "completed"
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()

    assert dormouse.Agent(name, model=model).run("Go").output == sys.base_prefix
    cli("stop")


def test_a_stopping_engines_port_is_sent_nothing(name: str) -> None:
    client = dormouse.Client()
    port = int(client.url().rpartition(":")[2])
    engine = client._connection.local
    assert engine is not None

    def take_port() -> list[socket.socket]:
        with contextlib.suppress(OSError):
            return [socket.create_server(("127.0.0.1", port))]
        return []

    # The engine frees its port, and does not exit while this request waits for its body.
    with socket.create_connection(("127.0.0.1", port)) as slow:
        head = f"POST /v1/runs HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nContent-Length: 2\r\n"
        slow.sendall(head.encode() + b"Expect: 100-continue\r\n\r\n")
        assert b"100 Continue" in slow.recv(1024)
        os.kill(engine.pid, signal.SIGTERM)
        (stranger,) = until(take_port)
        was_gone = engine.is_gone()

    with stranger:
        assert was_gone
        assert client.sessions(agent=name) == []
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()
