import threading
import unittest
from http.server import HTTPServer
from urllib.request import urlopen

from till import Till


class TillTest(unittest.TestCase):
    def setUp(self) -> None:
        self.server = HTTPServer(("127.0.0.1", 0), Till)
        threading.Thread(target=self.server.serve_forever, args=(0.01,)).start()
        self.addCleanup(self.server.server_close)
        self.addCleanup(self.server.shutdown)

    def total(self, query: str) -> int:
        with urlopen(f"http://127.0.0.1:{self.server.server_port}/total?{query}") as answer:
            return int(answer.read())

    def test_nine_cost_the_full_price(self) -> None:
        self.assertEqual(self.total("price=100&count=9"), 900)

    def test_ten_cost_a_tenth_less(self) -> None:
        self.assertEqual(self.total("price=100&count=10"), 900)
