"""Reads a page's forms, so that a test over plain HTTP sends what a browser would."""

from html import unescape
from html.parser import HTMLParser


class _Forms(HTMLParser):
    def __init__(self):
        super().__init__()
        self.by_button = {}
        self._action, self._fields, self._select = None, {}, None

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        is_sent = given.get("type") != "checkbox" or "checked" in given
        if tag == "form":
            self._action, self._fields = given.get("action"), {}
        elif tag == "input" and "name" in given and is_sent:
            self._fields[given["name"]] = given.get("value", "")
        elif tag == "select":
            self._select = given.get("name")
        elif tag == "option" and ("selected" in given or self._select not in self._fields):
            self._fields[self._select] = given["value"]
        elif tag == "button":
            own = {given["name"]: given["value"]} if "name" in given else {}
            action = given.get("formaction", self._action)
            self.by_button[given.get("id")] = (action, self._fields | own)


def press(client, html, button, **typed):
    """Send the form of the button with this id, and return the page that follows.

    A field that is typed as None is left out, as a box is that is not checked.
    """
    forms = _Forms()
    forms.feed(html)
    action, fields = forms.by_button[button]
    sent = {name: value for name, value in (fields | typed).items() if value is not None}
    response = client.request(action, sent)
    if response.status == 303:
        response = client.request(response.getheader("Location"))
    response.words = " ".join(unescape(response.text).split())
    return response
