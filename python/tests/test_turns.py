"""Turns: their results, sleeps, holds, files and events."""

import asyncio
import site
import struct
import sys
import zlib
from datetime import timedelta
from pathlib import Path

import pydantic
import pytest
from rig import END, observed, script

import dormouse
from dormouse import events


class Total(pydantic.BaseModel):
    cents: int

    @pydantic.field_validator("cents")
    @classmethod
    def whole_dollars(cls, cents: int) -> int:
        if cents % 100:
            raise ValueError("round it to dollars")
        return cents


def finish(cents: int) -> str:
    return f"await runtime.finish({{'cents': {cents}}})"


def test_the_model_hears_a_validator_and_tries_again(name: str) -> None:
    agent = dormouse.Agent(name, model=script(finish(150), finish(200)))

    result = agent.run("Sum", session=name, result_type=Total)

    total: Total = result.output
    assert total == Total(cents=200)
    assert result.usage.requests == 2
    assert result.turn.result().output == total, "a second wait sends nothing more"
    told = [e.text for e in agent.session(name).transcript() if isinstance(e, events.UserMessage)]
    assert len(told) == 2
    assert "cents: Value error, round it to dollars" in told[1]


@pytest.mark.parametrize(
    ("replies", "status", "cause"),
    [
        ([finish(1)] * 3, "completed", "gave no valid output: cents: Value error"),
        ([], "completed", "never called runtime.finish"),
        (["await local.send('half')", "2", "3"], "exhausted", "max_steps are spent"),
    ],
)
def test_a_turn_with_no_good_output_raises(
    name: str, replies: list[str], status: str, cause: str
) -> None:
    agent = dormouse.Agent(name, model=script(*replies), max_steps=2)

    with pytest.raises(dormouse.TurnError, match=cause) as raised:
        agent.run("Sum", result_type=Total)

    assert raised.value.result.status == status
    assert raised.value.result.output is None
    assert raised.value.result.said == ("half" if status == "exhausted" else "")


def test_a_turn_that_fails_raises_also_from_a_stream(name: str, tmp_path: Path) -> None:
    (tmp_path / "short.yaml").write_text("- code: await local.send('so far')")
    agent = dormouse.Agent(name, model=f"scripted/{tmp_path}/short.yaml")
    said = []

    with pytest.raises(dormouse.TurnError, match=r"ended as failed: .*has no reply 2"):
        for event in agent.stream("Go"):
            said += [event.text] if isinstance(event, events.Speech) else []

    assert said == ["so far"]


def test_run_waits_through_a_timer_and_returns_when_only_a_wake_would_do(name: str) -> None:
    model = script(
        "await runtime.wait(1.2)",
        "await local.send('Which order?'); await runtime.wait(reason='an answer')",
        "await local.send('And which item?'); await runtime.wait()",
        "await local.send('Thanks.')",
    )
    session = dormouse.Agent(name, model=model).session()

    first = session.run("Help")
    assert (first.status, first.reason, first.said) == ("yielded", "an answer", "Which order?")
    with pytest.raises(dormouse.DormouseError, match="has no output yet"):
        _ = first.output
    assert session.why().waiting_for == "wake"
    assert session.run("Order 7\n" + "and much more " * 30_000).said == "And which item?"
    last = session.wake("The teapot").result()
    assert (last.status, last.said) == ("completed", "Thanks.")


def test_a_timeout_leaves_the_turn_running_until_it_is_cancelled(name: str) -> None:
    agent = dormouse.Agent(name, model=script("await runtime.wait(3600)"))

    with pytest.raises(TimeoutError) as raised:
        agent.run("Go", session=name, timeout=0.3)

    assert isinstance(raised.value, dormouse.Timeout)
    assert agent.session(name).info().status in ("running", "yielded")
    raised.value.handle.cancel()
    with pytest.raises(dormouse.TurnError, match="cancelled"):
        raised.value.handle.result()


def test_a_key_gives_the_same_turn_again_and_no_later_one(name: str) -> None:
    model = script(
        "await local.send('one')", END, "await local.send('two')", END, "await local.send('three')"
    )
    session = dormouse.Agent(name, model=model).session()

    said = [session.run("yes", key=key).said for key in ("é 1", "é 2", "é 3", "é 2", "é 1")]

    assert said == ["one", "two", "three", "two", "one"]
    again = session.stream("yes", key="é 2")
    assert [event.text for event in again if isinstance(event, events.Speech)] == ["two"]
    assert session.run("yes", key="é 1").usage.requests == 2
    with pytest.raises(dormouse.Invalid, match="another message"):
        session.run("no", key="é 1")


def test_a_call_waits_for_a_person_who_may_edit_it(name: str) -> None:
    refunds = []

    @dormouse.tool(approval=True)
    def refund(order: int, amount: float, context: dormouse.Context) -> float:
        refunds.append((context["customer"], order, amount))
        return amount

    model = script(
        "asked = await tools.refund(7, 40); await local.send('Asked.')",
        END,
        "await local.send(f'Paid {(await runtime.result(asked)).output}')",
    )
    agent = dormouse.Agent(name, model=model, tools=[refund])

    (hold,) = agent.run("Refund", context={"customer": "ana"}).holds
    assert hold.call is not None
    assert (hold.call.arguments, hold.context) == ({"order": 7, "amount": 40}, {"customer": "ana"})
    assert refunds == []
    result = hold.approve(arguments={"amount": 25.5}, by="bo").result()

    assert (result.said, result.holds) == ("Paid 25.5", [])
    assert refunds == [("ana", 7, 25.5)]
    with pytest.raises(dormouse.Conflict):
        hold.reject("too late")
    verdict = agent.client.hold(hold.id).verdict
    assert verdict is not None and verdict.by == "bo"


def test_held_speech_is_not_said_until_it_is_approved(name: str) -> None:
    model = script(
        "open('a.txt', 'w').write('hi')\n"
        "await local.send('Rough', files=['a.txt']); await runtime.wait()",
        "await local.send('Rougher'); await runtime.wait()",
    )
    agent = dormouse.Agent(name, model=model, review="person")

    *seen, result = agent.stream("Go", drafts=True)

    assert not any(isinstance(event, events.Speech | events.Draft) for event in seen)
    assert any(isinstance(event, events.UnconfirmedSpeech) for event in seen)
    assert isinstance(result, dormouse.Result)
    assert (result.status, result.said) == ("yielded", "")
    assert result.holds[0].files["a.txt"].read() == b"hi"
    approved = result.holds[0].approve(text="Polished").result()
    assert approved.said == "Polished"
    assert approved.speech[0].files["a.txt"].read() == b"hi"
    assert approved.holds[0].reject("No.").result().said == ""


def png() -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(b"\0\0")) + chunk(b"IEND")


def test_files_go_in_and_come_out(name: str, tmp_path: Path) -> None:
    (tmp_path / "docs" / "deep").mkdir(parents=True)
    (tmp_path / "docs" / "deep" / "é 1.txt").write_text("from a folder")
    (tmp_path / "docs" / "link").symlink_to(__file__)
    model = script(
        "import os; os.mkdir('out'); text = open('docs/deep/é 1.txt').read()\n"
        "open('out/#1?.txt', 'w').write(text); await local.send('Here', files=['out/#1?.txt'])\n"
        "open('out/#1?.txt', 'a').write(', changed')"
    )
    session = dormouse.Agent(name, model=model).session()

    result = session.run(
        "Go", files={"docs": tmp_path / "docs", "dot.png": png(), 'a "b".txt': b""}
    )

    assert result.speech[0].files["out/#1?.txt"].read() == b"from a folder"
    saved = result.files["out/#1?.txt"].save(tmp_path / "results")
    assert saved == tmp_path / "results" / "out" / "#1?.txt"
    assert saved.read_text() == "from a folder, changed"
    assert set(session.files()) == {"docs/deep/é 1.txt", "dot.png", 'a "b".txt', "out/#1?.txt"}
    (prompt,) = (e for e in session.transcript() if isinstance(e, events.UserMessage))
    assert len((prompt.model_extra or {})["attachments"]) == 1
    with pytest.raises(FileNotFoundError):
        session.run("Go", files=[tmp_path / "absent"])
    with pytest.raises(dormouse.Invalid, match="two files are named"):
        session.run("Go", files=[__file__, __file__])


def test_a_draft_that_is_never_said_is_withdrawn(name: str) -> None:
    words = "and on " * 1000
    session = dormouse.Agent(
        name, model=script(f"await local.send('{words}')", pace="50ms")
    ).session()
    drafts: list[events.Draft] = []
    withdrawn = []

    with pytest.raises(dormouse.TurnError, match="cancelled"):
        for event in session.stream("Go", drafts=True):
            if isinstance(event, events.Draft):
                drafts.append(event)
                session.cancel()
            elif isinstance(event, events.DraftWithdrawn):
                withdrawn.append(event.id)

    assert words.startswith("".join(draft.text for draft in drafts))
    assert withdrawn == [drafts[0].id]


def test_a_stream_gives_every_event_and_then_the_result(name: str) -> None:
    words = "one two three four five six"
    agent = dormouse.Agent(name, model=script(f"await local.send('{words}')"))

    async def main() -> list[events.Event | dormouse.Result]:
        return [event async for event in agent.stream("Go", session=name, drafts=True)]

    *seen, result = asyncio.run(main())

    assert isinstance(result, dormouse.Result) and result.said == words
    stored = [event.seq for event in seen if isinstance(event, events.Event) and event.seq]
    assert stored == [event.seq for event in agent.session(name).transcript()]
    assert repr(result) == f"Result(session='{name}', status='completed', said='{words}')"


def test_a_session_is_found_forked_scheduled_and_removed(name: str) -> None:
    model = script("import sys; kept = 41", END, "await runtime.finish([kept + 1, sys.prefix])")
    agent = dormouse.Agent(name, model=model, nudge=False)
    session = agent.session(f"{name}/../é ?")
    session.run("Go", context={"customer": name + "-ana"})

    assert [info.name for info in agent.client.sessions(name + "-ANA")] == [session.name]
    assert session.fork(name + "-fork").run("Again").output == [42, sys.prefix]
    assert [info.name for info in agent.sessions(limit=1)] == [name + "-fork"]

    schedule = session.schedule("Look", every=timedelta(days=1), max_steps=3)
    assert [found.id for found in session.schedules()] == [schedule.id]
    session.unschedule(schedule)
    assert session.schedules() == []

    session.remove()
    with pytest.raises(dormouse.NotFound):
        session.info()


def test_bad_input_is_refused_at_once(name: str) -> None:
    agent = dormouse.Agent(name, model=script())

    with pytest.raises(dormouse.Invalid, match="want a string"):
        agent.run("Go", context={"customer": 7})  # type: ignore[dict-item]
    with pytest.raises(TypeError, match="no option 'contxt'"):
        agent.run("Go", contxt={})  # type: ignore[call-arg]
    with pytest.raises(TypeError, match="give session= too"):
        agent.run("Go", key="k")
    with pytest.raises(dormouse.Invalid, match="nobody"):
        dormouse.Agent(name, model="nobody/model").run("Go")
    with pytest.raises(dormouse.Conflict, match="config"):
        dormouse.Agent("configured").run("Go")


def test_a_profile_of_the_config_file_runs_through_a_client(name: str) -> None:
    session = dormouse.Client().session(name, agent="configured")

    assert session.run("Go", model=script("print(6 * 7)"), nudge=False).status == "completed"

    assert session.info().agent == "configured"
    assert "42" in observed(session)


def test_cells_do_not_get_an_environment_that_leads_to_the_project(
    name: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (tmp_path / "shop.pth").write_text(str(tmp_path))  # An editable install leaves such a file.
    monkeypatch.setattr(site, "getsitepackages", lambda: [str(tmp_path)])
    model = script("import sys; await runtime.finish(sys.prefix)")

    assert dormouse.Agent(name, model=model).run("Go").output == sys.base_prefix
    assert dormouse.Agent(name, model=model, python=sys.executable).run("Go").output == sys.prefix
