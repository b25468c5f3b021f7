"""Scripts for a coder that asks a question, and for the consultant that answers it."""

import json

from support.project import answer


def ask(question):
    return f'echo "{question}" > "$LOOPD_RUN_DIR/question.md"'


def advice(text, file, quote):
    return {"settled": True, "answer": text, "citations": [{"file": file, "quote": quote}]}


def settle(text, file, quote):
    return answer(json.dumps(advice(text, file, quote)))
