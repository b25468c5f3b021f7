"""Starts the dashboard, and a real headless Chromium for it."""

import re
import shutil
from contextlib import closing
from html import unescape
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from support.prerequisites import require
from support.project import wait_until

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"
_OFFLINE_FLAGS = (
    "disable-gpu disable-quic no-first-run disable-background-networking disable-sync "
    "disable-component-update"
)


def dashboard(project, prelude=None):
    """Start `loopd ui` and return its link. The project's teardown stops it."""
    process = project.fork("ui", "--port", "0", prelude=prelude)
    project.daemons.append(process)
    return wait_until(lambda: re.search(r"http://\S+", process.log.read_text()))[0]


def chromium(playwright):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    require(program, "Chromium")
    flags = [f"--{flag}" for flag in _OFFLINE_FLAGS.split()]
    return closing(playwright.chromium.launch(executable_path=program, args=flags))


def wait_for_title(page, text):
    """Advance the page's fake clock until a refresh has put the text in its title."""

    def advance_and_check():
        page.clock.fast_forward(60_000)
        return text in page.title()

    wait_until(advance_and_check)


def text_of(html):
    """Return the words of a piece of HTML, with single spaces between them."""
    return " ".join(unescape(re.sub("<.*?>", "", html)).split())


class Client:
    """Starts the dashboard, and asks it for pages over plain HTTP."""

    def __init__(self, project, prelude=None):
        link = urlsplit(dashboard(project, prelude))
        self.host, self.token = link.netloc, link.query.removeprefix("token=")
        self.cookie = self.request(f"/?{link.query}", Cookie=None).getheader("Set-Cookie")

    def request(self, path, form=None, **header_changes):
        headers = {"Cookie": getattr(self, "cookie", "").partition(";")[0]}
        headers |= {} if form is None else {"Origin": f"http://{self.host}"}
        connection = HTTPConnection(self.host)
        present = {name: value for name, value in (headers | header_changes).items() if value}
        body = None if form is None else urlencode(form, doseq=True)
        connection.request("GET" if form is None else "POST", path, body, present)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response
