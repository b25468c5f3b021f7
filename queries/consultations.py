"""Reads the consultant's answers from a run's journal, without the libraries of a replay."""

from contextlib import suppress

from loopd.common.errors import LoopdError
from loopd.queries.raw_events import read_events
from loopd.queries.run_view import CitationView, SettledQuestionView
from loopd.storage.home import Home


def of_run(home: Home, run_id: str) -> list[SettledQuestionView]:
    with suppress(LoopdError, ValueError, LookupError, TypeError):  # damage, which `verify` reports
        return _read(home, run_id)
    return []


def _read(home: Home, run_id: str) -> list[SettledQuestionView]:
    created, *own = read_events(home, run_id, "run_created", "question_settled")
    inherited = (created["inherited"] or {}).get("consultations", ())
    return [
        SettledQuestionView(
            question=each["question"],
            consultant=each["consultant"],
            answer=each["advice"]["text"],
            citations=[CitationView(**citation) for citation in each["advice"]["citations"]],
        )
        for each in (*inherited, *own)
        if each["advice"]
    ]
