"""Stands in for a web site, which has a survey and links to another site."""

import json
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

SURVEY = {
    "title": "Nest boxes in use",
    "counts": {"Hazel Copse": 14, "Long Wood": 9},
    "more": "http://gossip.example/dormice",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(SURVEY).encode())

    def log_message(self, format: str, *args: object) -> None:
        print("survey: read", self.path, flush=True)


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8703), Handler)
    print(f"ready at 127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
