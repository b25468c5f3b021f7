"""The dashboard's page of a run that changes 300 files, beside that of a run that changes 3."""

import re
import statistics
import time
from functools import partial
from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from measuring import Measurement, medians

from support.project import Project, wait_until

FEW, MANY, FUNCTIONS = 3, 300, 50
RESTARTS = 7


def module(name, factor):
    """Return Python code in which `factor` is on 50 lines, so a change of it is +50 -50."""
    return "".join(
        f"def {name}_{number}(items, rate):\n"
        f"    return sum(item.price * {factor} for item in items) + rate * {number}  # net\n\n"
        for number in range(FUNCTIONS)
    )


def modules(name, count, factor):
    return {f"src/p{n // 20}/{name}{n}.py": module(f"{name}{n}", factor) for n in range(count)}


def measure(folder):
    project = Project(folder)
    counts = {"first": 1, "few": FEW, "many": MANY}
    for name, count in counts.items():
        project.commit(modules(name, count, 2))
    for name, count in counts.items():
        project.write(modules(name, count, 3), folder / name)
        project.script(implement=f"cp -R {folder / name}/. .")
        assert project.spawn("run", "-t", "Make it three", "-n", name, "-y").wait() == 0

    first_visits = {"few": [], "many": []}
    for turn in range(RESTARTS):
        server = project.spawn("ui", "--port", "0")
        try:
            get = log_in(server)
            get("/runs/first")  # compiles the templates, and starts the lexer
            for name in sorted(first_visits, reverse=turn % 2):
                began = time.perf_counter()
                get(f"/runs/{name}")
                first_visits[name].append(time.perf_counter() - began)
            if turn == 0:
                html = get("/runs/many")
                assert html.count('<details class="file') == MANY
                assert f"+{MANY * FUNCTIONS}<" in html
                warm = medians(partial(get, "/runs/few"), partial(get, "/runs/many"), times=31)
                links = iter(re.findall(r'class="load" href="([^"]+)"', html))
                (one_file,) = medians(lambda: get(next(links)), times=31)  # noqa: B023
        finally:
            server.terminate()
            server.wait()
    cold = [statistics.median(timings) for timings in first_visits.values()]
    for visit, (few, many) in (("on the first visit", cold), ("on a later visit", warm)):
        yield Measurement(
            f"The page of a run with {MANY} files and {2 * MANY * FUNCTIONS:,} lines, {visit}",
            f"{many * 1000:.0f} ms, against {few * 1000:.0f} ms with {FEW} files",
            many / few,
            3,
        )
    yield Measurement(
        "One more of its files, which the browser loads as it comes into view, uncached",
        f"{one_file * 1000:.0f} ms, against {warm[0] * 1000:.0f} ms for the small page",
        one_file / warm[0],
    )


def log_in(server):
    """Return a function that fetches a page."""
    link = wait_until(lambda: re.search(r"(http://[^/]+)\S+", server.log.read_text()))
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
    browser.open(link[0]).close()

    def get(path):
        with browser.open(link[1] + path) as response:
            return response.read().decode()

    return get
