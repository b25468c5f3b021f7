"""A package registry on the loopback, so that a benchmark's sandbox needs no other server."""

import http.server
import urllib.error
import urllib.request


class Mirror(http.server.ThreadingHTTPServer):
    """Serves `SCHEME://REST` at `/SCHEME/REST`. Once it is filled, it asks no other server."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.is_filled = False
        self.stored = {}
        self.downloads = []
        """The path of each package that it has served."""

    def localized(self, text):
        """Return the text with each URL in it leading to the mirror."""
        own = f"http://127.0.0.1:{self.port}"
        return text.replace("http://", f"{own}/http/").replace("https://", f"{own}/https/")

    def fetch(self, path, accept):
        scheme, _, rest = path.removeprefix("/").partition("/")
        if self.is_filled or scheme not in ("http", "https"):
            return
        request = urllib.request.Request(f"{scheme}://{rest}", headers={"Accept": accept})
        with urllib.request.urlopen(request, timeout=120) as answer:
            body, headers = answer.read(), {"Content-Type": answer.headers.get_content_type()}
        # As with a public registry, a package never changes, and an index holds for ten minutes.
        if _is_package(path):
            headers["Cache-Control"] = "max-age=31536000, immutable"
        else:
            headers["Cache-Control"] = "max-age=600"
            body = self.localized(body.decode()).encode()
        self.stored[path] = headers, body


def _is_package(path):
    return path.endswith((".whl", ".tgz", ".tar.gz", ".zip", ".metadata"))


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        mirror = self.server
        try:
            if self.path not in mirror.stored:
                mirror.fetch(self.path, self.headers.get("Accept", "*/*"))
        except OSError as error:
            self.send_error(error.code if isinstance(error, urllib.error.HTTPError) else 502)
            return
        if self.path not in mirror.stored:
            self.send_error(404)
            return
        headers, body = mirror.stored[self.path]
        self.send_response(200)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            if _is_package(self.path):
                mirror.downloads.append(self.path)
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass
