"""A policy server: GET /act/POSITION answers with a step towards zero."""

import argparse
from http.server import BaseHTTPRequestHandler, HTTPServer


class Policy(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        answer = -0.5 * float(self.path.removeprefix("/act/")) if self.path.startswith("/act/") else "ok"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(answer).encode())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--host", default="127.0.0.1")
parser.add_argument("--port", type=int, required=True)
arguments = parser.parse_args()
HTTPServer((arguments.host, arguments.port), Policy).serve_forever()
