"""A small web shop's back end, whose customers chat with a support agent. See README.md."""

import json
import os
import sqlite3
import threading
from contextlib import closing, suppress
from decimal import Decimal
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

import dormouse

HERE = Path(__file__).parent
ENGINE = os.environ.get("DORMOUSE_URL", "http://127.0.0.1:8705")
CUSTOMERS = ("ana", "bo")
REFUNDING = threading.Lock()  # Calls run side by side, each in a thread.


class Order(BaseModel):
    number: int
    item: str
    total: Decimal
    refunded: Decimal


def query(sql: str, *values: object) -> list[sqlite3.Row]:
    with closing(sqlite3.connect(HERE / "shop.db", timeout=60)) as database, database:
        database.row_factory = sqlite3.Row
        return database.execute(sql, values).fetchall()


@dormouse.tool(repeatable=True, needs=["customer"])
def orders(context: dormouse.Context) -> list[Order]:
    """Lists the customer's orders, each with its number, item, total and refunded."""
    rows = query("select * from orders where customer = ?", context["customer"])
    return [Order(**row) for row in rows]


@dormouse.tool(repeatable=True, needs=["customer"])
def order(number: int, context: dormouse.Context) -> Order:
    """Finds one of the customer's orders."""
    for found in orders(context):
        if found.number == number:
            return found
    raise dormouse.ToolError(f"you have no order {number}")  # The same if it is another's.


@dormouse.tool(approval=True, needs=["customer"])
def refund(
    number: int,
    amount: Annotated[Decimal, Field(gt=0, decimal_places=2)],
    context: dormouse.Context,
) -> Order:
    """Pays back so many dollars of an order."""
    with REFUNDING:
        found = order(number, context)
        if found.refunded + amount > found.total:
            raise dormouse.ToolError(f"only ${found.total - found.refunded} is left to refund")
        with open(HERE / "refunds.jsonl", "a") as bank:  # Like a bank, it would pay a repeat too.
            print(json.dumps({"order": number, "amount": f"{amount:.2f}"}), file=bank)
        query(
            "update orders set refunded = ? where number = ?", str(found.refunded + amount), number
        )
    return order(number, context)


agent = dormouse.Agent(
    "support",
    model=os.environ.get("DORMOUSE_MODEL") or f"scripted/{HERE / 'replies.yaml'}",
    system="You answer the customers of a shop. Look the order up first. Refund one that arrived "
    "damaged, and say that it is refunded only once that has gone through.",
    tools=[orders, order, refund],
    review={"rules": [{"reject": r"\b(\d[ -]?){15}\d\b", "reason": "it holds a card number"}]},
    budget={"tokens": 200_000, "per": "1d"},
    url=ENGINE,
    token=os.environ["DORMOUSE_LISTEN_TOKEN"],
)


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer("text/html; charset=utf-8", (HERE / "chat.html").read_text())

    def do_POST(self) -> None:
        """Gives the page a token, with which it talks to the engine itself."""
        customer = self.path.removeprefix("/login/")  # A real shop reads its login cookie here.
        if customer not in CUSTOMERS:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        session = agent.session(f"chat-{customer}")
        token = session.token("1h", context={"customer": customer}).token
        url = f"{ENGINE}/v1/sessions/{session.name}"
        self.answer("application/json", json.dumps({"url": url, "token": token}))

    def answer(self, kind: str, text: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())


def main() -> None:
    query("create table if not exists orders (number primary key, customer, item, total, refunded)")
    query(
        "insert or ignore into orders values "
        "(1234, 'ana', 'teapot', '40.00', '0'), (5678, 'bo', 'lamp', '75.50', '0')"
    )
    address = ("127.0.0.1", int(os.environ.get("PORT", "8704")))
    with agent, ThreadingHTTPServer(address, Shop) as server:
        print(f"The shop is at http://127.0.0.1:{server.server_port}/", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
