"""Chains and batches."""

from typing import Literal

import pydantic
import pytest
from rig import cli, script

import dormouse


class Sorted(pydantic.BaseModel):
    topic: Literal["billing", "bug"]
    urgency: int

    @pydantic.field_validator("urgency")
    @classmethod
    def known(cls, urgency: int) -> int:
        if urgency > 3:
            raise ValueError("3 is the most")
        return urgency


SORT = dormouse.Task("sort", "Classify: {ticket}", result_type=Sorted)


def model() -> str:
    return script(
        {"when": "Classify: charged", "content": '{"topic": "billing", "urgency": 1}'},
        {"when": "Classify: crashed", "content": '{"topic": "bug", "urgency": 3}'},
        {"when": "Classify: on fire", "content": '{"topic": "bug", "urgency": 9}'},
        {"when": 'Reply to {"topic":"billing"', "content": "We are on it."},
    )


def test_a_chain_gives_typed_results_and_can_be_saved(name: str) -> None:
    chain = dormouse.Chain(
        name, [SORT, dormouse.Task("reply", "Reply to {sort_Result}")], model=model()
    )

    result = chain.run({"ticket": "charged"})

    assert result.output == "We are on it."
    assert result.results["sort"] == Sorted(topic="billing", urgency=1)
    assert dormouse.Client().run(result.id).result().results["sort"]["topic"] == "billing"
    chain.save()
    assert name in cli("chain", "ls")
    assert dormouse.Chain(name).run({"ticket": "charged"}).output == "We are on it."
    with pytest.raises(dormouse.Invalid, match="ticket"):
        chain.run()
    with pytest.raises(dormouse.RunError, match=r"task sort: urgency: .*3 is the most"):
        chain.run({"ticket": "on fire"})


def test_a_batch_keeps_its_order_and_raises_if_a_row_fails(name: str) -> None:
    chain = dormouse.Chain(name, [SORT], model=model())
    rows = [{"ticket": ticket} for ticket in ("crashed", "charged", "on fire")]

    trial = chain.batch(iter(rows), id=name, limit=2).result()
    assert [row.output and row.output.topic for row in trial.rows] == ["bug", "billing", None]

    with pytest.raises(dormouse.RunError, match=r"row 3: urgency") as raised:
        chain.batch(rows, id=name).result()
    assert [row.status for row in raised.value.result.rows] == ["completed", "completed", "failed"]

    with pytest.raises(dormouse.RunError, match="budget"):
        chain.batch(rows[:2] * 2, budget={"tokens": 1}, concurrency=1).result()


def test_a_failed_batch_names_the_cause_of_its_first_failure(name: str) -> None:
    chain = dormouse.Chain(name, [SORT], model=model())

    with pytest.raises(dormouse.RunError, match=r"1 of 2 rows .*; row 2: .*holds no JSON"):
        chain.batch([{"ticket": "charged"}, {"ticket": "unheard of"}]).result()
