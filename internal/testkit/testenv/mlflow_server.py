"""Serves MLflow's own application, and runs the code on standard input as a client of it.

One process does both, because importing MLflow takes seconds.
"""

import importlib
import json
import sys
import threading

mlflow = importlib.import_module("mlflow")
app = importlib.import_module("mlflow.server").app
server = importlib.import_module("werkzeug.serving").make_server(
    "127.0.0.1", int(sys.argv[1]), app, threaded=True
)
threading.Thread(target=server.serve_forever, daemon=True).start()

for number, line in enumerate(sys.stdin, 1):
    exec(json.loads(line), {"mlflow": mlflow})
    print(f"ran {number}.", flush=True)
