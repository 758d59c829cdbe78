"""Write a knowledge base, and gold trajectories to train on and to test with.

Everything is generated from a seed. The test questions use other numbers and other rooms than the
training questions, so an adapter can answer them only by calling the tools.
"""

import argparse
import json
import random
from pathlib import Path

SYSTEM = Path(__file__).with_name("system.txt").read_text(encoding="utf-8").strip()

SUMS = [
    ("What is {a} times {b}?", "{a} * {b}"),
    ("Multiply {a} by {b}.", "{a} * {b}"),
    ("A crate holds {a} apples. How many are in {b} crates?", "{a} * {b}"),
    ("What is {a} plus {b}?", "{a} + {b}"),
    ("I have {a} stamps and get {b} more. How many do I have?", "{a} + {b}"),
    ("What is {a} minus {b}?", "{a} - {b}"),
    ("A tank has {a} litres, and {b} leak out. How many are left?", "{a} - {b}"),
]
ROOMS = (
    "Alder Amber Aspen Beech Birch Cedar Cherry Clover Coral Daisy Elm Fern Garnet Hazel Heather "
    "Holly Iris Ivy Jade Juniper Larch Laurel Lilac Maple Myrtle Oak Olive Onyx Opal Pearl Pine "
    "Poplar Poppy Quartz Rowan Ruby Sage Spruce Tulip Willow"
)
FACTS = [
    ("What is the door code of the {room} room?", "The door code is {value}.", range(1000, 10000)),
    ("How many seats does the {room} room have?", "It has {value} seats.", range(4, 90)),
    ("Which floor is the {room} room on?", "It is on floor {value}.", range(1, 30)),
]

Record = dict[str, object]


def trajectory(question: str, tool: str, argument: object, result: str, answer: int) -> Record:
    """Return a question that one call of a tool answers."""
    need = "I need to calculate." if tool == "calculator" else "I need to look it up."
    turns = [
        ("human", question),
        ("assistant", f"Thought: {need}\nAction: {tool}({json.dumps(argument)})"),
        ("tool", result),
        ("assistant", f"Thought: I know it now.\nFinal Answer: {answer}"),
    ]
    conversations = [{"from": who, "value": text} for who, text in turns]
    return {"tool_type": tool, "system_prompt": SYSTEM, "conversations": conversations}


def calculation(rng: random.Random, test: bool) -> Record:
    """Return a sum whose first number is odd for testing, and even for training."""
    question, expression = rng.choice(SUMS)
    a, b = 2 * rng.randrange(50, 5000) + test, rng.randrange(12, 100)
    value = {"*": a * b, "+": a + b, "-": a - b}[expression.split()[1]]
    return trajectory(
        question.format(a=a, b=b), "calculator", expression.format(a=a, b=b), str(value), value
    )


def facts(rng: random.Random, rooms: list[str], kb: list[Record]) -> list[Record]:
    """Add what is known of the rooms to kb, and return a trajectory for each fact."""
    records = []
    for room in rooms:
        for form, sentence, values in FACTS:
            value = rng.choice(values)
            question, answer, n = form.format(room=room), sentence.format(value=value), len(kb) + 1
            kb.append({"id": n, "qtype": "room", "question": question, "answer": answer})
            hit = f"[Retrieved 1] id={n} qtype=room\nQuestion: {question}\nAnswer: {answer}"
            argument = {"query": question, "top_k": 1}
            records.append(trajectory(question, "retrieve_from_kb", argument, hit, value))
    return records


def main() -> None:
    """Write kb.jsonl, train.jsonl and test.jsonl."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("data"))
    out = parser.parse_args().out

    rng = random.Random(1)
    rooms = ROOMS.split()
    rng.shuffle(rooms)
    kb: list[Record] = []
    train = facts(rng, rooms[8:], kb)[:64] + [calculation(rng, test=False) for _ in range(96)]
    test = facts(rng, rooms[:8], kb) + [calculation(rng, test=True) for _ in range(26)]
    for name, records in (("train", train), ("test", test)):
        rng.shuffle(records)
        records[:] = [{"id": f"{name}-{n}", **record} for n, record in enumerate(records, 1)]

    out.mkdir(parents=True, exist_ok=True)
    for name, records in (("kb", kb), ("train", train), ("test", test)):
        lines = "".join(json.dumps(record) + "\n" for record in records)
        (out / f"{name}.jsonl").write_text(lines, encoding="utf-8")
        print(f"{out / name}.jsonl: {len(records)} records")


if __name__ == "__main__":
    main()
