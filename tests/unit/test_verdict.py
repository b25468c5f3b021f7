"""Parsing a reviewer's verdict: nothing but a clear approval approves."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopd.statemachine.verdict import Finding, MalformedVerdict, Verdict, parse_verdict

APPROVED = '{"verdict": "APPROVED"}'


@pytest.mark.parametrize(
    "text",
    [
        APPROVED,
        f"\ufeff{APPROVED}\r\n",
        f"```json\n{APPROVED}\n```",
        f"```\r\n{APPROVED}\r\n```\r\n",
        '{"verdict": "approved", "summary": "has ``` inside", "blocking": [], "nits": ["a nit"]}',
    ],
)
def test_tolerated_forms_of_approval(text):
    assert parse_verdict(text).approved


@pytest.mark.parametrize(
    "text",
    [
        "",
        "APPROVED",
        "This cannot be approved.",
        f"I think {APPROVED}",
        APPROVED + APPROVED,
        f"```json\n{APPROVED}\n```\n```json\n{APPROVED}\n```",
        f"[{APPROVED}]",
        '{"verdict": "CHANGES_REQUESTED", "verdict": "APPROVED"}',
        '{"verdict": "APPROVED", "Verdict": "CHANGES_REQUESTED"}',
        '{"verdict": "NOT APPROVED"}',
        '{"verdict": "LGTM"}',
        '{"verdict": true}',
        '{"verdict": "APPROVED", "blocking": [{"issue": "it crashes"}]}',
        '{"verdict": "APPROVED", "blocking": "it crashes"}',
        '{"verdict": "APPROVED", "Blocking": [{"issue": "it crashes"}]}',
        '{"verdict": "CHANGES_REQUESTED"}',
        '{"verdict": "CHANGES_REQUESTED", "blocking": [{"file": "a.py"}]}',
        '{"verdict": "CHANGES_REQUESTED", "blocking": [{"issue": " "}]}',
        APPROVED[:-1],
        pytest.param("[" * 100_000, id="deep"),
    ],
)
def test_anything_else_is_malformed(text):
    with pytest.raises(MalformedVerdict):
        parse_verdict(text)


def test_a_finding_may_have_a_summary_in_place_of_an_issue():
    text = (
        '{"verdict": "changes_requested", '
        '"blocking": [{"file": "a", "line": "4-6", "summary": "x"}]}'
    )
    assert [str(finding) for finding in parse_verdict(text).blocking] == ["a:4: x"]


words = st.sampled_from(["verdict", "APPROVED", "CHANGES_REQUESTED", "blocking", "nits", "issue"])
values = st.recursive(
    words | st.text(max_size=5) | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)


@given(words, st.dictionaries(words, values, max_size=3))
def test_only_the_word_approved_with_no_blocking_finding_approves(word, fields):
    fields = {"verdict": word} | fields
    try:
        approved = parse_verdict(json.dumps(fields)).approved
    except MalformedVerdict:
        approved = False
    assert not approved or (fields["verdict"] == "APPROVED" and not fields.get("blocking"))


prose = st.text(min_size=1, max_size=8).map(str.strip).filter(bool)
findings = st.builds(Finding, issue=prose, file=st.none() | prose, line=st.integers(0, 999))


@settings(max_examples=40)
@given(
    st.lists(findings, max_size=2),
    prose | st.just("```"),
    st.sampled_from(["{}", "\ufeff{}\r\n", "```json\n{}\n```", "~~~ JSON\r\n{}~~~", "``` {} ```"]),
    st.data(),
)
def test_a_verdict_is_read_whole_or_not_at_all(blocking, summary, form, data):
    word = "CHANGES_REQUESTED" if blocking else "APPROVED"
    verdict = Verdict(verdict=word, summary=summary, blocking=blocking)
    text = json.dumps(verdict.model_dump(), ensure_ascii=data.draw(st.booleans()))
    assert parse_verdict(form.format(text)) == verdict
    with pytest.raises(MalformedVerdict):
        parse_verdict(form.format(text[: data.draw(st.integers(0, len(text) - 1))]))


def test_an_open_fence_and_endless_spaces_do_not_hang():
    with pytest.raises(MalformedVerdict):
        parse_verdict("```" + " " * 1_000_000 + APPROVED)
