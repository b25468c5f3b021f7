"""Reads a run's page over plain HTTP, which costs far less than a browser."""

from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

from support.browser import Client

_VOID = {"br", "col", "hr", "img", "input", "link", "meta", "wbr"}


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.builder = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        if tag in _VOID:
            self.builder.end(tag)

    def handle_endtag(self, tag):
        if tag not in _VOID:
            self.builder.end(tag)

    def handle_data(self, data):
        self.builder.data(data)


def _text(element):
    return "".join(element.itertext()).strip()


def _having(name, elements):
    return [each for each in elements if name in each.get("class", "").split()]


class RunPage:
    def __init__(self, project, run="job"):
        self._client = Client(project)
        self.open(f"/runs/{run}")

    def open(self, address):
        response, parser = self._client.request(address), _Parser()
        assert response.status == 200
        parser.feed(response.text)
        self.address, self.html, self._root = address, response.text, parser.builder.close()

    def reload(self):
        self.open(self.address)

    def narrow(self, label):
        [link] = (each for each in self.find("ranges") if _text(each) == label)
        self.open(link.get("href").partition("#")[0])

    def find(self, id):
        return self._root.find(f".//*[@id='{id}']")

    def text(self, id):
        return _text(self.find(id))

    def changed_lines(self):
        signs = {"added": "+", "removed": "-"}
        return [
            sign + _text(line.find("code"))
            for line in _having("line", self.find("diff").iter())
            for kind, sign in signs.items()
            if _having(kind, [line])
        ]

    def place_of(self, id):
        """Return the file and the line of code at which a thread stands."""
        note = self.find(f"note-{id}")
        assert note is not None
        around = [each for each in self._root.iter() if note in each.iter()]
        files, lines = _having("file", around), _having("line", around)
        return [
            files[0].get("data-path") if files else None,
            _text(lines[0].find("code")) if lines else None,
        ]

    def evidence(self):
        return {
            item.get("data-evidence"): _text(badge)
            for item in self._root.iterfind(".//*[@data-evidence]")
            for badge in _having("badge", item.iterfind("div/span"))
        }
