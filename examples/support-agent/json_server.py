"""The little that the shop and the stand-in model need of an HTTP server."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def json_server(port, answer):
    """Return a loopback server that replies to each POST with answer(its JSON body)."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(answer(request)).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)
