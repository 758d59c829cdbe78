"""The guide's code runs, and the reference names what the package has."""

import inspect
import re
from pathlib import Path

import pytest
from rig import END, PATIENCE, Programs, script

import dormouse

DOCS = Path(__file__).parents[2] / "docs"


def test_the_guide_runs(
    programs: Programs, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    cells = {
        "What did I spend": "await local.send(f'${sum((await tools.orders()).values()):.2f}')",
        "Sum up": "await runtime.finish({'orders': 1, 'spent': '40.00'})",
        "Total each": "!cp sales.csv totals.csv\nawait runtime.finish(2)",
        "Say hello": "await local.send('Hello.')",
        "broken": "asked = await tools.refund(7, 40); await local.send('Asked.')",
        "Your call": "await local.send((await runtime.result(asked)).output)",
    }
    replies = [
        r
        for when, code in cells.items()
        for r in ({"when": when, "code": code}, {"when": when, **END})
    ]
    replies += [
        {"when": "charged", "content": '"billing"'},
        {"when": "crashes", "content": '"bug"'},
    ]
    monkeypatch.setenv("DORMOUSE_MODEL", script(*replies))

    program = programs(
        "\n".join(re.findall(r"(?s)```python\n(.*?)```", (DOCS / "python.md").read_text()))
    )

    assert program.communicate(timeout=PATIENCE)[0].splitlines() == [
        "$40.00",
        "40.00",
        str(tmp_path / "report" / "totals.csv"),
        "Hello.",
        "completed",
        "name='refund' arguments={'amount': 40, 'order': 7}",
        "refunded $25",
        "$15.00",
        "$75.50",
        "nothing",
        "billing",
        "1 billing",
        "2 bug",
    ]


@pytest.mark.parametrize(
    "kind", ["Agent", "Client", "Session", "Hold", "Turn", "Chain", "Run", "Batch"]
)
def test_each_method_is_in_the_reference_and_has_its_twin(kind: str) -> None:
    reference = (DOCS / "reference" / "python.md").read_text()
    ours = [
        base for base in getattr(dormouse, kind).__mro__ if base.__module__.startswith("dormouse")
    ]
    methods = {n: m for base in ours for n, m in vars(base).items() if inspect.isfunction(m)}

    for name, method in methods.items():
        if name.startswith(("_", "model_")):
            continue
        if inspect.iscoroutinefunction(method):
            assert name[0] == "a" and name[1:] in methods
        else:
            assert f"`{name}(" in reference
