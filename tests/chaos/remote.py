"""A git remote over HTTP on loopback, served by git's own `http-backend`."""

import socket
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from chaos.cue import Cue


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(ConnectionError):  # clients get killed on purpose
            super().handle()

    def serve(self):
        remote = self.server.remote
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if "git-receive-pack" in self.path:
            remote.cue.arrive()
        if remote.refusal:
            remote.refusals.append(time.time())
            if remote.refusal == "503":
                self.send_error(503)
            return
        head, _, content = self._backend(body).partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.send_response(int(headers.pop("Status", "200").split()[0]))
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = serve

    def _backend(self, body):
        remote = self.server.remote
        path, _, query = self.path.partition("?")
        env = remote.env | {
            "GIT_PROJECT_ROOT": str(remote.path.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "loopd",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("content-encoding", ""),
            "HTTP_GIT_PROTOCOL": self.headers.get("git-protocol", ""),
        }
        command = ["git", "http-backend"]
        return subprocess.run(command, input=body, env=env, capture_output=True).stdout


class Remote:
    def __init__(self, path, env):
        self.path = path
        self.env = env
        self.cue = Cue()
        self.refusal = None
        self.refusals = []
        # The port stays bound, so that nothing else can answer there while the server is stopped.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self._address = self._reservation.getsockname()
        self.url = f"http://127.0.0.1:{self._address[1]}/{path.name}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        self._reservation.close()

    def start(self):
        self._server = ThreadingHTTPServer(self._address, _Handler)
        self._server.remote = self
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
