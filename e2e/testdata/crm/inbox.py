"""Stands in for your application: it checks each webhook, drops repeats and prints the reply.

Usage: INBOX_SECRET=whsec_... python3 inbox.py [PORT]
"""

import base64
import hmac
import json
import os
import sys
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

KEY = base64.b64decode(os.environ["INBOX_SECRET"].removeprefix("whsec_"))
TOLERANCE_SECONDS = 300

seen: set[str] = set()  # A real receiver keeps these in its database.


def genuine(event_id: str, sent: str, signatures: str, body: bytes) -> bool:
    if not sent.isdecimal() or abs(time.time() - int(sent)) > TOLERANCE_SECONDS:
        return False
    digest = hmac.digest(KEY, f"{event_id}.{sent}.".encode() + body, "sha256")
    want = b"v1," + base64.b64encode(digest)
    return any(hmac.compare_digest(want, given) for given in signatures.encode().split())


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        event_id, sent, signatures = (
            self.headers.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature")
        )
        if not genuine(event_id, sent, signatures, body):
            self.send_error(HTTPStatus.UNAUTHORIZED)
            return
        if event_id not in seen:  # Delivery is at least once.
            seen.add(event_id)
            speech = json.loads(body)["data"]
            print(f"{speech['session']}: {speech['text']} (approved by {speech['by']})", flush=True)
        self.send_response(HTTPStatus.NO_CONTENT)
        self.end_headers()


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8702), Handler)
    print(f"ready at 127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
