"""The HTTP side of the stand-in: logins, routes, pages and answers."""

import json
import math
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

TOKEN = "dummy-forge-token"
LOG_HOST = "logs.localhost"
MAX_PAGE_SIZE = 100


class HttpError(Exception):
    def __init__(self, status, message, headers=None, **more):
        self.answer = Answer({"message": message, **more}, status, headers or {})


@dataclass
class Answer:
    body: object
    """JSON's value, or the bytes of a plain text."""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    method: str
    host: str
    path: str
    query: dict
    fields: dict
    upstream: bool = False
    """Whether the path names the repository's parent."""

    def page(self, items, default_size, show=lambda item: item):
        size = min(int(self.query.get("per_page", default_size)), MAX_PAGE_SIZE)
        number, last = int(self.query.get("page", 1)), max(1, math.ceil(len(items) / size))
        pages = {"next": number + 1, "last": last} if number < last else {}
        pages |= {"prev": number - 1, "first": 1} if number > 1 else {}
        links = [
            f'<http://{self.host}{self.path}?{urlencode(self.query | {"page": page})}>; rel="{rel}"'
            for rel, page in pages.items()
        ]
        shown = [show(item) for item in items[(number - 1) * size : number * size]]
        return Answer(shown, headers={"Link": ", ".join(links)} if links else {})


def route(method, pattern):
    """Mark a method as the handler of a path. It gets the request and the pattern's groups."""

    def mark(handler):
        handler.route = method, re.compile(pattern)
        return handler

    return mark


def dispatch(handlers, request, path):
    """Call the handler for a path, among the marked methods of some objects."""
    for owner in handlers:
        for handler in vars(type(owner)).values():
            method, pattern = getattr(handler, "route", (None, None))
            found = method == request.method and pattern.fullmatch(path)
            if found:
                answer = handler(owner, request, *map(unquote, found.groups()))
                status = 201 if method == "POST" else 200
                return answer if isinstance(answer, Answer) else Answer(answer, status)
    raise HttpError(404, "Not Found")


def one(items, **wanted):
    """Return the record with these values, which come from a path and so are compared as text."""
    for item in items:
        if all(str(item[key]) == str(value) for key, value in wanted.items()):
            return item
    raise HttpError(404, "Not Found")


class ForgeHandler(BaseHTTPRequestHandler):
    def respond(self):
        forge, url = self.server.forge, urlsplit(self.path)
        data = self.read_body()
        token = self.headers["Private-Token"] or self.headers["Authorization"] or ""
        if url.netloc == LOG_HOST and not token:
            return self.send(Answer(forge.downloads[url.path]))
        if self.command == "CONNECT" or url.netloc != forge.api.host:
            forge.refused.append(self.path if self.command == "CONNECT" else url.netloc)
            return self.send(Answer({"message": "This is not the stand-in's host."}, 403))
        forge.requests.append((self.command, url.path))
        forge.answering.wait()
        if forge.stopped:
            return None
        try:
            if not forge.logged_in or token.rpartition(" ")[2] != TOKEN:
                raise HttpError(401, "Unauthorized")
            if data and "json" not in self.headers.get("Content-Type", ""):
                raise HttpError(415, "Unsupported Media Type")
            query, fields = dict(parse_qsl(url.query)), json.loads(data.decode() or "{}")
            answer = forge.answer(Request(self.command, url.netloc, url.path, query, fields))
        except HttpError as error:
            answer = error.answer
        return self.send(answer)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = respond

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        data = b""
        while size := int(self.rfile.readline(), 16):
            data += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return data

    def send(self, answer):
        is_text = isinstance(answer.body, bytes)
        data = answer.body if is_text else json.dumps(answer.body, ensure_ascii=False).encode()
        kind = "text/plain" if is_text else "application/json; charset=utf-8"
        self.send_response(answer.status)
        headers = {"Content-Type": kind, "Content-Length": len(data)} | answer.headers
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
