"""Turns code and file names into HTML that hides nothing and shows no secret."""

import re
from collections.abc import Sequence
from html import escape
from itertools import pairwise

from markupsafe import Markup

from loopd.cli.terminal import screen
from loopd.cli.ui.diff.syntax import Span
from loopd.common.redaction import Secrets
from loopd.common.text import plain

MAX_LINE_LENGTH = 2000
# Controls, characters that reorder text or have no width, and bytes that are not UTF-8.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    "\udc80-\udcff\U000e0000-\U000e007f]"
)


def masked(text: str, secrets: Secrets) -> str:
    """Return the text without its secrets. Control characters stay, unless they hide one."""
    text = secrets.mask(text)
    stripped = plain(text)
    safe = screen.safe(text if stripped == text else secrets.mask(stripped))
    return text if safe == stripped else safe


def spelled_out(text: str) -> str:
    return _INVISIBLE.sub(lambda found: _name_of(found[0]), text)


def html(text: str, colours: Sequence[Span] = (), marks: Sequence[Span] = ()) -> Markup:
    """Return a masked line as HTML. If it is too long, its end says how much is missing."""
    shown = text[:MAX_LINE_LENGTH]
    invisible = [(*found.span(), "invisible") for found in _INVISIBLE.finditer(shown)]
    classes = {0: "", len(shown): ""}
    spans = [span for span in (*colours, *marks, *invisible) if span[0] < len(shown)]
    for start, end, _ in spans:
        classes[start] = classes[min(end, len(shown))] = ""
    cuts = sorted(classes)
    places = {cut: place for place, cut in enumerate(cuts)}
    for start, end, css in spans:
        for cut in cuts[places[start] : places[min(end, len(shown))]]:
            classes[cut] += f" {css}"
    parts = []
    for start, end in pairwise(cuts):
        part = escape(spelled_out(shown[start:end]) if invisible else shown[start:end], quote=False)
        css = classes[start].strip()
        parts.append(f'<span class="{css}">{part}</span>' if css else part)
    if len(text) > len(shown):
        parts.append(f' <span class="invisible">[… {len(text) - len(shown):,} more]</span>')
    return Markup("".join(parts))


def _name_of(character: str) -> str:
    code = ord(character)
    return f"<0x{code - 0xDC00:02X}>" if 0xDC80 <= code <= 0xDCFF else f"<U+{code:04X}>"
