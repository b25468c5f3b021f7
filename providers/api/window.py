"""What the model sees of a conversation, and how that shrinks when its context is full.

Old turns are not edited, since servers check that calls, results and signed reasoning belong
together. A plain digest replaces them, which costs no request. Prompts are always kept whole.
"""

from collections.abc import Sequence

from loopd.providers.api.clipping import clip
from loopd.providers.api.entries import (
    ConversationItem,
    ConversationMessage,
    Digest,
    Reply,
    ToolResult,
    UserMessage,
)

MAX_DIGEST_LENGTH = 40_000
SHORTEST_DIGEST = 500
_LONGEST_ITEM = 1000
_INTRODUCTION = (
    "Your context was full, so your earlier turns were removed. What you did to the files still "
    "stands. Continue from there, and read less at a time. Your latest turns, shortened:\n\n"
)


def visible(entries: Sequence[ConversationItem]) -> list[ConversationMessage]:
    """Return the messages to send to the model."""
    messages: list[ConversationMessage] = []
    prompts: dict[str, None] = {}
    for entry in entries:
        if isinstance(entry, Digest):
            digest = [_INTRODUCTION + entry.text] if entry.text else []
            messages = [UserMessage(text=text) for text in (*prompts, *digest)]
        elif not isinstance(entry, Reply) or entry.stop == "complete":
            messages.append(entry)
        if isinstance(entry, UserMessage):
            prompts[entry.text] = None
    return messages


def shortened(entries: Sequence[ConversationItem]) -> Digest | None:
    """Return a digest of at most half of what the model sees besides its prompts.

    Return None if nothing is left to drop.
    """
    size = 0
    for entry in entries:
        if isinstance(entry, Digest):
            size = len(entry.text)
        else:
            size += sum(map(len, _digest_items(entry)))
    if not size:
        return None
    room = min(size // 2, MAX_DIGEST_LENGTH)
    history = "\n".join(
        clip(item, _LONGEST_ITEM) for entry in entries for item in _digest_items(entry)
    )
    return Digest(text=history[-room:] if room >= SHORTEST_DIGEST else "")


def _digest_items(entry: ConversationItem) -> list[str]:
    if isinstance(entry, ToolResult):
        return [f"Result: {entry.text}"]
    if isinstance(entry, Reply) and entry.stop == "complete":
        items = [f"You said: {entry.text}"] if entry.text else []
        return items + [f"You called {call.name}: {call.arguments}" for call in entry.calls]
    return []
