"""Launches kernels: python -m _dormouse LIVE_FOLDER IDLE_SECONDS, with a socket as descriptor 3."""

import socket
import sys

from .launcher import serve

if __name__ == "__main__":
    serve(socket.socket(fileno=3), sys.argv[1], float(sys.argv[2]))
