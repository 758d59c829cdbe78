"""A cell calls this program's functions."""

import asyncio
import dataclasses
import datetime
import enum
import threading
from collections.abc import Awaitable
from decimal import Decimal

import pydantic
import pytest
from rig import END, PATIENCE, observed, script, until

import dormouse


class Size(enum.Enum):
    SMALL = "small"


class Item(pydantic.BaseModel):
    size: Size
    price: Decimal


@dataclasses.dataclass
class Order:
    items: list[Item]
    due: datetime.date


@dormouse.tool
def owner(order: int, context: dormouse.Context) -> str:
    """Who owns an order."""
    return f"{context['customer']} owns {order} in {context.session}"


def test_a_tool_gets_the_context_and_a_cell_cannot_pass_one(name: str) -> None:
    model = script(
        "await tools.owner(order=7, context={'customer': 'bo'})",
        "await local.send(await tools.owner(order=7)); await local.send('Bye.')",
    )
    with dormouse.Agent(name, model=model, tools=[owner]) as agent:
        result = agent.run("Who?", session=name, context={"customer": "ana"})

    assert result.speech[0].text == f"ana owns 7 in {name}"
    assert "ana owns" in result.said
    assert result.said == f"ana owns 7 in {name}\nBye."
    assert "do not fit tools.owner(order: int)" in observed(agent.session(name))


def test_a_missing_key_is_named_and_a_tool_that_needs_it_is_not_called(name: str) -> None:
    called = []

    @dormouse.tool(needs=["customer"])
    def careful() -> None:
        called.append(True)

    model = script("await tools.careful()", "await tools.owner(7)")
    with dormouse.Agent(name, model=model, tools=[owner, careful], nudge=False) as agent:
        agent.run("Who?", session=name)

    assert called == []
    assert "the context has no 'customer'" in observed(agent.session(name))


def test_values_keep_their_types_and_digits_both_ways(name: str) -> None:
    got = []

    def echo(order: Order, note: str | None = "none") -> Order:
        got.append((order, note))
        return order

    price = "12345678901234567.891"
    model = script(
        "import datetime; from decimal import Decimal\n"
        f"items = [{{'size': 'small', 'price': Decimal('{price}')}}]\n"
        "order = await tools.echo({'items': items, 'due': datetime.date(2030, 1, 2)}, note=None)\n"
        "price = order['items'][0]['price']\n"
        "await local.send(f'{list(order)} {price} {price > 1}')\n"
        "await runtime.finish(order)"
    )
    with dormouse.Agent(name, model=model, tools=[echo]) as agent:
        result = agent.run("Go", result_type=Order)

    order = Order([Item(size=Size.SMALL, price=Decimal(price))], datetime.date(2030, 1, 2))
    assert got == [(order, None)]
    assert result.said == f"['items', 'due'] {price} True"
    assert result.output == order


def test_a_failure_reaches_the_cell_and_only_a_surprise_is_logged(
    name: str, caplog: pytest.LogCaptureFixture
) -> None:
    def fail(how: str) -> object:
        if how == "politely":
            raise dormouse.ToolError("there is no such order")
        if how == "hugely":
            return "x" * (70 << 20)
        return 1 / 0 if how == "badly" else threading.Lock()

    model = script(
        "for how in 'politely', 'badly', 'late', 'hugely':\n"
        "    try: await tools.fail(how)\n"
        "    except tools.Error as error: await local.send(str(error))"
    )
    with dormouse.Agent(name, model=model, tools=[fail]) as agent:
        polite, bad, late, huge = (speech.text for speech in agent.run("Go").speech)

    assert polite.endswith("there is no such order")
    assert bad.endswith("ZeroDivisionError: division by zero")
    assert "fail has run, but what it returned cannot be sent" in late
    assert "over the limit" in huge
    assert "ZeroDivisionError" in caplog.text
    assert "no such order" not in caplog.text


def test_a_slow_tool_holds_up_no_other(name: str) -> None:
    both = threading.Barrier(2, timeout=PATIENCE)

    def meet() -> int:
        return both.wait()

    async def hog() -> int:  # It blocks its loop, which must not be the socket's.
        return both.wait()

    cells = [
        {"when": tool, "code": f"await runtime.finish(await tools.{tool}())"}
        for tool in ("meet", "hog")
    ]
    with dormouse.Agent(
        name, model=script(*cells), tools=[meet, hog], cell_budget=PATIENCE
    ) as agent:
        hogging = agent.start("hog")
        until(lambda: both.n_waiting)
        turns = [hogging, agent.start("meet")]
        assert {turn.result().output for turn in turns} == {0, 1}


def test_an_async_tool_runs_on_its_callers_loop_unless_that_stands_still(name: str) -> None:
    loops, arrived = [], threading.Semaphore(0)

    async def note_loop() -> None:
        loops.append(asyncio.get_running_loop())

    def where() -> Awaitable[None]:
        if len(loops) == 2:
            arrived.release()
        return note_loop()

    agent = dormouse.Agent(
        name, model=script("await runtime.finish(await tools.where())"), tools=[where]
    )

    async def main() -> asyncio.AbstractEventLoop:
        async with agent:
            await agent.arun("Go")
            agent.run("Go", timeout=PATIENCE)
            turn = agent.start("Go")
            assert arrived.acquire(timeout=PATIENCE)  # The loop is busy, though not in our methods.
            turn.result(PATIENCE)
        return asyncio.get_running_loop()

    callers = asyncio.run(main())

    assert [loop is callers for loop in loops] == [True, False, False]


def test_an_async_tool_whose_loop_ends_has_an_unknown_outcome(name: str) -> None:
    calls = []

    async def main() -> dormouse.Turn:
        began = asyncio.Event()

        async def charge() -> None:
            calls.append(1)
            began.set()
            await asyncio.Event().wait()

        agent = dormouse.Agent(
            name, model=script("await tools.charge()"), tools=[charge], nudge=False
        )
        turn = await agent.astart("Go", session=name)
        await began.wait()
        return turn

    asyncio.run(main()).result()

    assert "UNKNOWN" in observed(dormouse.Client().session(name))
    assert calls == [1]


def test_an_agent_that_is_made_again_replaces_the_first(name: str) -> None:
    def answer() -> str:
        return "first"

    first = dormouse.tool(answer)
    second = dormouse.tool(lambda: "second", name="answer")
    extra = dormouse.tool(lambda: "extra", name="extra")
    ask = "await local.send(await tools.answer())"
    model = script(ask, END, ask, END, "await local.send(await tools.extra())")

    said = [
        dormouse.Agent(name, model=model, tools=tools).run("Go", session=name).said
        for tools in ([first], [second], [second, extra])
    ]

    assert said == ["first", "second", "extra"]
