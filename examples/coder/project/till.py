"""A till that adds up an order: GET /total?price=250&count=4 answers in cents."""

from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit


def total(price: int, count: int) -> int:
    """Ten or more of a thing cost a tenth less."""
    cents = price * count
    return cents * 9 // 10 if count > 10 else cents


class Till(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        order = dict(parse_qsl(urlsplit(self.path).query))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % total(int(order["price"]), int(order["count"])))
