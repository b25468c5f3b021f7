"""What the consultant has made of a coder's question, and the strict reading of its answer."""

from typing import Any

from loopd.common.text import one_line
from loopd.statemachine.records import MaskedText, Record, storable
from loopd.statemachine.verdict import MalformedVerdict, one_object

MAX_CITATIONS = 5
# A shorter quote is found in almost any file.
MIN_QUOTE_LENGTH = 8
MAX_QUOTE_WORDS = 1000
# The most characters of a quote that are kept.
MAX_QUOTE_LENGTH = 600
TASK = "task"
EXAMPLE = {
    "settled": True,
    "answer": "<what the coder should do>",
    "citations": [{"file": "<its path>", "quote": "<its exact words>"}],
}
SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "settled": {"type": "boolean"},
        "answer": {"type": "string", "description": "The answer, or why the user must decide"},
        "citations": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {"file": {"type": "string"}, "quote": {"type": "string"}},
                "required": ["file", "quote"],
            },
        },
    },
    "required": ["settled", "answer"],
}


class Unsettled(ValueError):
    """The message says why the question goes to the user."""


class Citation(Record):
    file: MaskedText
    """A path in the repository, the name of a linked file, or `task`."""
    quote: MaskedText
    line: int | None = None

    def __str__(self) -> str:
        return f'{self.place}: "{one_line(self.quote, MAX_QUOTE_LENGTH)}"'

    @property
    def place(self) -> str:
        if self.line is None:
            return "the task" if self.file == TASK else self.file
        return f"{self.file}:{self.line}"


class Advice(Record):
    """An answer of the consultant's. It is never the user's word."""

    text: MaskedText
    citations: tuple[Citation, ...]

    def __str__(self) -> str:
        places = dict.fromkeys(citation.place for citation in self.citations)
        return f"{self.text} (see {', '.join(places)})"


class Consultation(Record):
    """One question that the consultant was asked."""

    question: MaskedText
    consultant: str
    """The engine and its model."""
    advice: Advice | None = None
    is_over: bool = False


def parse_advice(text: str) -> Advice:
    """Return the answer with its citations, which are not checked yet, or raise `Unsettled`."""
    if not text.strip():
        raise Unsettled("it gave no answer")
    try:
        fields = one_object(text)
    except MalformedVerdict:
        raise Unsettled("its answer is not exactly one JSON object") from None
    settled, answer = fields.get("settled"), fields.get("answer")
    answer = storable(answer).strip() if isinstance(answer, str) else ""
    if answer == EXAMPLE["answer"]:
        raise Unsettled("its answer is a copy of the prompt's example")
    if settled is False:
        raise Unsettled(f'it leaves that to you: "{answer}"' if answer else "it leaves that to you")
    if settled is not True or not any(map(str.isalnum, answer)):
        raise Unsettled('its answer lacks "settled" or "answer"')
    items = fields.get("citations")
    if not (items and isinstance(items, list)):
        raise Unsettled("its answer cites no place")
    if len(items) > MAX_CITATIONS:
        raise Unsettled(f"its answer cites more than {MAX_CITATIONS} places")
    return Advice(text=answer, citations=tuple(map(_citation, items)))


def _citation(item: object) -> Citation:
    file, quote = (item.get("file"), item.get("quote")) if isinstance(item, dict) else (None, None)
    if not (isinstance(file, str) and file.strip() and isinstance(quote, str)):
        raise Unsettled('one of its citations lacks "file" or "quote"')
    words = quote.split()
    if len("".join(words)) < MIN_QUOTE_LENGTH:
        raise Unsettled("one of its quotes is too short to show anything")
    if len(words) > MAX_QUOTE_WORDS:
        raise Unsettled("one of its quotes is too long to be a passage")
    return Citation(file=storable(file.strip()), quote=storable(quote.strip()))
