#!/usr/bin/env python3
"""Start an embedded broker, the processor and the tools, then play a conversation.

Set MODEL_URL, MODEL_NAME and MODEL_API_KEY to use a real model instead of the stand-in.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import shop
import stand_in_model
from json_server import json_server

HERE = Path(__file__).resolve().parent


def find_processor(given, cleanup):
    """Use the given binary, else build this checkout, else look on PATH."""
    checkout = HERE.parent.parent
    if not given and (checkout / "go.mod").exists() and shutil.which("go"):
        print("Building the processor...", file=sys.stderr)
        binary = os.path.join(cleanup.enter_context(tempfile.TemporaryDirectory()), "processor")
        subprocess.run(["go", "build", "-o", binary, "./cmd/processor"], cwd=checkout, check=True)
        return binary
    found = shutil.which(given or "processor")
    if not found:
        sys.exit("There is no processor binary: install Go, or name one with --processor.")
    return os.path.abspath(found)


def serve(answer, cleanup):
    server = cleanup.enter_context(json_server(0, answer))
    threading.Thread(target=server.serve_forever).start()
    cleanup.callback(server.shutdown)
    return f"http://127.0.0.1:{server.server_port}"


def start_processor(binary, cleanup):
    """Return the address of its embedded broker."""
    command = [binary, "dev", "--port", "0", "--admin-port", "0", "--log-level", "warn"]
    process = cleanup.enter_context(subprocess.Popen(command, cwd=HERE, stdout=subprocess.PIPE, text=True))
    cleanup.callback(process.terminate)
    for line in process.stdout:
        if line.startswith("Broker:"):
            return line.split()[1]
    sys.exit("The processor did not start.")


def start_worker(brokers, cleanup):
    import worker  # Only now, after main has checked for confluent-kafka.

    stop = threading.Event()
    thread = threading.Thread(target=worker.serve, args=(brokers, stop))
    thread.start()
    cleanup.callback(thread.join)
    cleanup.callback(stop.set)


def ask(binary, brokers, line):
    """Send one request, print the reply, and report whether it succeeded."""
    request = json.loads(line)
    print(f"\n{request['user_context']['customer']}: {request['messages'][-1]['content']}", flush=True)
    command = [binary, "send", "-", "--brokers", brokers, "--key-field", "user_context.customer", "--wait", "--timeout", "5m"]
    sent = subprocess.run(command, cwd=HERE, input=line, capture_output=True, text=True)
    if not sent.stdout:
        sys.exit(sent.stderr)
    reply = json.loads(sent.stdout)["attributes"]
    succeeded = reply["status"] == "SUCCESS"
    print("agent:", reply["response"]["content"] if succeeded else f"FAILED. {reply['error']}", flush=True)
    return succeeded


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processor", help="the binary to run (default: build it from this checkout)")
    options = parser.parse_args()
    if not importlib.util.find_spec("confluent_kafka"):
        sys.exit(f"The worker needs confluent-kafka: {sys.executable} -m pip install confluent-kafka")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with contextlib.ExitStack() as cleanup:
        binary = find_processor(options.processor, cleanup)
        os.environ.update(PYTHON=sys.executable, SHOP_URL=serve(shop.lookup, cleanup))
        if not os.environ.get("MODEL_URL"):
            os.environ["MODEL_URL"] = serve(stand_in_model.complete, cleanup) + "/v1"
        brokers = start_processor(binary, cleanup)
        start_worker(brokers, cleanup)
        lines = (HERE / "conversation.jsonl").read_text(encoding="utf-8-sig").splitlines()
        results = [ask(binary, brokers, line) for line in lines if line.strip()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(1)
