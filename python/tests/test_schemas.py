"""What needs no engine: a function's schema, numbers in JSON, and the parser of streams."""

from __future__ import annotations

import asyncio
import functools
import json
import os
import random
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any

import pydantic
import pytest

import dormouse
from dormouse import _json, _transcript
from dormouse._tools import Tool

if TYPE_CHECKING:
    from fractions import Fraction

SEED = int(os.environ.get("SEED", "1"))


def test_a_schema_comes_from_hints_and_the_docstring() -> None:
    @dormouse.tool(approval=True, needs="customer")
    def refund(
        order: Annotated[int, pydantic.Field(gt=0)],
        who: dormouse.Context | None,
        schema: str = "full",
    ) -> Fraction:
        """Pays an order back.

        Args:
            order: The order's number.

        Returns:
            The share that was paid.
        """
        raise NotImplementedError

    definition = Tool(refund).definition

    assert definition["description"] == "Pays an order back. Returns: The share that was paid."
    assert (definition["approval"], definition["needs"]) == (True, ["customer"])
    schema = definition["parameters"]
    assert (list(schema["properties"]), schema["required"]) == (["order", "schema"], ["order"])
    assert schema["properties"]["order"]["exclusiveMinimum"] == 0
    assert schema["properties"]["order"]["description"] == "The order's number."
    assert schema["properties"]["schema"]["default"] == "full"


def test_methods_and_partials_keep_their_options_and_what_they_fix() -> None:
    class Shop:
        @dormouse.tool(approval=True)
        def refund(self, order: int, /, tenant: str) -> str:
            return f"{tenant} {order}"

    tool = Tool(functools.partial(Shop().refund, tenant="north"))

    assert (tool.name, tool.definition["approval"]) == ("refund", True)
    assert tool.call({"order": 7}, dormouse.Context()) == "north 7"
    with pytest.raises(dormouse.ToolError, match="tenant: Extra inputs"):
        tool.call({"order": 7, "tenant": "south"}, dormouse.Context())


def test_a_tool_is_still_its_function() -> None:
    def whose(context: dormouse.Context) -> str:
        return context["customer"]

    marked = dormouse.tool(whose, name="owner")

    assert marked(dormouse.Context({"customer": "ana"})) == "ana"
    assert (Tool(marked).name, Tool(whose).name) == ("owner", "whose")
    with pytest.raises(KeyError, match=r"^the context has no 'customer'"):
        marked(dormouse.Context())


def untyped(order, context):  # type: ignore[no-untyped-def]
    pass


def mistyped(context: dict[str, str]) -> None:
    pass


def variadic(*orders: int) -> None:
    pass


def opaque(database: sqlite3.Connection) -> None:
    pass


def unknown(share: Fraction) -> None:
    pass


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (untyped, "write `context: dormouse.Context`"),
        (mistyped, "write `context: dormouse.Context`"),
        (variadic, "take a list or a dict"),
        (opaque, "cannot be JSON.*sqlite3.Connection"),
        (unknown, "'Fraction' is not defined"),
        (lambda: 1, "needs a name"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused(
    function: Callable[..., Any], advice: str
) -> None:
    with pytest.raises(TypeError, match=advice):
        dormouse.Agent("a", tools=[function])


@pytest.mark.parametrize("tool", [print, "crm", {"name": "crm"}])
def test_a_tool_outside_a_list_is_refused(tool: Any) -> None:
    with pytest.raises(TypeError, match="takes a list"):
        dormouse.Agent("a", tools=tool)


def test_a_misspelt_option_is_refused() -> None:
    with pytest.raises(TypeError, match="no option 'aproval'"):
        dormouse.tool(aproval=True)  # type: ignore[call-overload]
    with pytest.raises(TypeError, match="no setting 'reveiw'"):
        dormouse.Agent("a", reveiw="person")  # type: ignore[call-arg]
    with pytest.raises(dormouse.Invalid, match="want one such as"):
        dormouse.Client("localhost:8080")


def test_what_tools_return_is_written_as_json() -> None:
    class Card(pydantic.BaseModel):
        number: Annotated[Decimal, pydantic.PlainSerializer(lambda _: "****", when_used="json")]
        key: pydantic.SecretStr

    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        rows = database.execute("select 1 as id")
        assert _json.dumps(rows) == '[{"id":1}]'
    card = Card(number=Decimal(4242), key=pydantic.SecretStr("key"))
    assert _json.dumps(card) == '{"number":"****","key":"**********"}'
    assert _json.dumps([Decimal("19.90"), Decimal("NaN"), float("inf")]) == "[19.90,null,null]"


def test_json_keeps_any_value_and_every_digit() -> None:
    chance = random.Random(SEED)

    def value(depth: int) -> Any:
        text = "".join(chance.choices('a"\\\n{}:,é\u2028😀', k=chance.randrange(5)))
        digits = Decimal(f"{chance.randrange(-(10**40), 10**40)}e{chance.randint(-50, 5)}")
        leaves = [None, True, chance.randrange(10**30), chance.random(), text, digits]
        if depth == 0:
            return chance.choice(leaves)
        inner = [value(chance.randrange(depth)) for _ in range(chance.randrange(4))]
        return chance.choice([inner, {f"{text}{i}": item for i, item in enumerate(inner)}])

    for _ in range(500):
        original = value(3)
        assert _json.loads(_json.dumps(original)) == original


def test_a_stream_gives_its_whole_events_wherever_it_is_cut() -> None:
    chance = random.Random(SEED)
    sent = [(f"t{i}", json.dumps(f"data: é\n\n{i}", ensure_ascii=False).encode()) for i in range(6)]
    blocks = [b": keep-alive\n\nid: 1\nevent: %s\ndata: %s\n\n" % (t.encode(), d) for t, d in sent]
    whole = b"".join(blocks)

    async def parse(end: int) -> list[tuple[str, bytes]]:
        async def chunks() -> AsyncIterator[bytes]:
            cuts = sorted(chance.choices(range(end + 1), k=8))
            for start, stop in zip([0, *cuts], [*cuts, end], strict=True):
                yield whole[start:stop]

        return [event async for event in _transcript.parse(chunks())]

    for end in range(len(whole) + 1):
        assert asyncio.run(parse(end)) == sent[: end // len(blocks[0])]
