"""Stands in for a shop and for a Slack channel, and prints what happens to each.

Usage: SHOP_KEY=... python3 shop.py [PORT]
"""

import json
import os
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

KEY = os.environ["SHOP_KEY"]
shop = {"healthy": True, "restarts": 0}


class Handler(BaseHTTPRequestHandler):
    def route(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.startswith("/api/") and self.headers["Authorization"] != f"Bearer {KEY}":
            return self.send_error(HTTPStatus.UNAUTHORIZED)
        match self.command, self.path:
            case "GET", "/api/health":
                pass
            case "POST", "/api/restart":
                shop.update(healthy=True, restarts=shop["restarts"] + 1)
                print("shop: restarted", flush=True)
            case "POST", "/break":  # Outside /api, so the agent cannot reach it.
                shop.update(healthy=False)
                print("shop: down", flush=True)
            case "POST", "/slack":
                print("slack:", json.loads(body)["text"], flush=True)
            case _:
                return self.send_error(HTTPStatus.NOT_FOUND)
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(shop).encode() + b"\n")
        return None

    do_GET = do_POST = route

    def log_message(self, format: str, *args: object) -> None:
        """A line for each check would bury the rest."""


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8701), Handler)
    print(f"ready at 127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
