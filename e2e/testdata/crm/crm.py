"""Stands in for a CRM: an MCP server over stdio, which writes each refund to refunds.jsonl."""

import json
import os
import sys
from typing import Any

ORDERS = {1234: {"name": "Ada", "item": "teapot", "total": 40, "card": "4242 4242 4242 4242"}}

TOOLS = [
    {
        "name": "order",
        "description": "Finds an order.",
        "inputSchema": {
            "type": "object",
            "properties": {"id": {"type": "integer"}},
            "required": ["id"],
        },
        "annotations": {"readOnlyHint": True},
    },
    {
        "name": "refund",
        "description": "Pays back so many dollars of an order.",
        "inputSchema": {
            "type": "object",
            "properties": {"id": {"type": "integer"}, "amount": {"type": "number"}},
            "required": ["id", "amount"],
        },
    },
]


def call(name: str, arguments: dict[str, Any]) -> object:
    if not os.environ.get("CRM_KEY"):
        raise ValueError("the worker has no CRM_KEY")
    if arguments["id"] not in ORDERS:
        raise ValueError(f"there is no order {arguments['id']}")
    if name == "order":
        return ORDERS[arguments["id"]]
    with open("refunds.jsonl", "a") as refunds:
        print(json.dumps(arguments, sort_keys=True), file=refunds)
    return {"refunded": arguments["amount"]}


def answer(method: str, params: dict[str, Any]) -> dict[str, object]:
    match method:
        case "initialize":
            about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "crm", "version": "1"}}
            return {"result": about | {"capabilities": {"tools": {}}}}
        case "tools/list":
            return {"result": {"tools": TOOLS}}
        case "tools/call":
            try:
                text, failed = json.dumps(call(params["name"], params["arguments"])), False
            except ValueError as error:
                text, failed = str(error), True
            return {"result": {"content": [{"type": "text", "text": text}], "isError": failed}}
    return {"error": {"code": -32601, "message": f"there is no method {method}"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:  # A notification has none, and gets no answer.
            reply = answer(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
