"""Reads a coder's response to findings: what it says of each, and whether that claims a fix."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

Stance = Literal["fixed", "partly", "declined"]
# Of one answer, since some patterns take quadratic time.
_LONGEST = 2000


class FindingAnswer(NamedTuple):
    text: str
    stance: Stance | None
    """None if its words do not tell."""


def _pattern(source: str) -> re.Pattern[str]:
    """Compile a pattern in which a line break, with the indent after it, is only layout."""
    return re.compile(re.sub(r"\n *", "", source), re.IGNORECASE | re.MULTILINE)


_ID = r"(?:F|finding #?F?)\d{1,6}\b"
_TO = r"(?: ?[-\u2013] ?| to | through )"
_IDS = rf"\b{_ID}(?:(?:,? and |, ?| ?[/&+] ?|{_TO}){_ID})*"
_SPAN = _pattern(rf"(\d+)(?:{_TO}\D+(\d+))?")
_MENTION = _pattern(_IDS)
# Ids that begin a line, after any list or table marks, or that have a colon within a line.
_LABEL = _pattern(
    rf"""^[^\w\n]{{0,12}}(?:\d{{1,3}} ?[.)|][^\w\n]{{1,6}}|x\] )?(?:(?:re|on|for|regarding):? )?
    ({_IDS})|(?<=[.;,"] |.[{{])"?({_IDS})(?="?:)"""
)
_HEADING = _pattern(r"^(?:#+ .*|[^\W\d][\w' ]{0,30}:)$")
_NUMBERED_ITEM = _pattern(r"^\d{1,3}[.)] +")
_CLAUSE_END = _pattern(r"[.;!](?:\s|$)|\n|,? (?=(?:but|while|whereas) )")
_PHRASE_END = _pattern(r"[.;:,!?](?:\s|$)|[\n|()\u2013\u2014\u2192]| -+>? ")
_QUOTED = _pattern(r"```[\s\S]*?```|`[^`\n]*`|^ *>.*")
_EMPHASIS = _pattern(rf"`({_ID})`|(`[^`\n]*`)|(?<!\w)[*_]{{1,3}}|[*_]{{1,3}}(?!\w)")

_DONE = "fixed|addressed|resolved|done|implemented|corrected|applied"
_REFUSAL = rf"""
    rebut\w*|disagree\w*|disput\w+|declin(?:e|ed|ing)|won'?t[ -]?(?:fix|do)|false positive
    |(?:not|n't|never|unable to|cannot|nothing to)(?: \w+){{0,3}}[ ]
    (?:{_DONE}|fix|fixing|address|agree|reproduc\w+)
    |not (?:a|an)(?: \w+)? (?:bug|issue|problem|defect)|by design|intentional\w*|as intended
    |on purpose|deliberate\w*
    |out(?:side)?(?: of)?(?: the| this)?(?: task's)? (?:scope|task)|as[ -]is|deferred
    |(?:in|for|to) a (?:follow-up|later|separate)|already (?:handled|covered|correct)|unfixed
    |no (?:code )?changes? (?:is |was |were )?(?:needed|made|required|necessary)
    |finding is (?:wrong|incorrect|mistaken|invalid)"""
_LEAD = r"""\W*(?:(?:i|i've|i'm|we|this|that|it|it's|is|are|was|were|has|have|been|now|all|both
    |do|did|will|am|respectfully|fully|still|but) )*"""
_OPENS_WITH_REFUSAL = _pattern(
    rf"""{_LEAD}(?:(?:ca|do|did|could|have|wo|is)?(?:{_REFUSAL})|no (?:code )?changes?
    |(?:not|don't|didn't|won't|haven't) (?:chang\w+|needed|necessary|applicable|valid|going)
    |(?:no|n/a|open|unchanged|invalid|incorrect|rejected|skipped|ignored|todo|not)\W*$
    |(?:kept|keeping|left|leaving) (?:it|this|the code|unchanged)|will fix)(?!\w)|\W*\u274c"""
)
_OPENS_WITH_FIX = _pattern(
    rf"""{_LEAD}(?!(?<=is )(?:done|implemented|applied) (?:by|in|on|else))(?:{_DONE})\b
    (?![- ](?:size|width|length|point|at \d))|\W*\u2705\W*$"""
)
_HAS_REFUSAL = _pattern(rf"(?:\b|(?=n't))(?:{_REFUSAL})\b")
_IS_PARTIAL = _pattern(
    rf"""\b(?:partly|partially|mostly|half)[ -](?:{_DONE}|agree)|\bpartial fix
    |^[^\w\n]{{0,12}}(?:partly|partially|partial|in part)\s*(?:[^\w\s]|$)
    |\b(?:{_DONE}),? \(?(?:only )?(?:partly|partially|in part|except)\b
    |\b(?:{_DONE})\b.{{0,200}}\b(?:but not|still (?:open|fails)|(?:the rest|the other|the second
    |remaining)\b.{{0,80}}(?:{_REFUSAL}))"""
)
_SAYS_NO = _pattern(rf"^[^\w\n]{{0,12}}(?:{_DONE})[:?] *(?:no|false)\W*(?:[.,]|$)")
_IS_CONCESSION = _pattern(
    rf"""\bbut (?:i |i've |have )*(?:{_DONE}|changed|made|did it)\b
    [^.]{{0,40}}\b(?:anyway|regardless)"""
)
_HAS_ACTION = _pattern(
    rf"""(?<!not )(?<!n't )(?<!is )(?<!be )\b(?:{_DONE}|added|removed|deleted|changed|updated
    |replaced|renamed|moved|rewrote|switched|reverted|refactored)\b(?!-)"""
)


@lru_cache(maxsize=256)
def read(response: str, ids: tuple[str, ...]) -> dict[str, FindingAnswer]:
    """Return the answer to each of the findings that the response speaks of."""
    text = _EMPHASIS.sub(r"\1\2", response.replace("\r\n", "\n"))
    found: dict[str, FindingAnswer] = {}
    for label, answer in (*_sections(text), *_clauses(text)):
        for id in _named(label, ids):
            if id not in found or (answer.stance and not found[id].stance):
                found[id] = answer
    if found or not text.strip() or _LABEL.search(text):
        return found
    items = _NUMBERED_ITEM.split(text)[1:]
    said = items if len(items) == len(ids) > 1 else [text] * len(ids)
    return {
        id: FindingAnswer(each.strip(), stance(each)) for id, each in zip(ids, said, strict=True)
    }


def stance(answer: str) -> Stance | None:
    """Return what an answer claims. Where its words point both ways, it claims no fix."""
    text = _QUOTED.sub(" ", answer[:_LONGEST]).replace("\u2019", "'")
    if _IS_PARTIAL.search(text):
        return "partly"
    if _SAYS_NO.search(text):
        return "declined"
    if _IS_CONCESSION.search(text):
        return "fixed"
    for phrase in _PHRASE_END.split(text):
        if _OPENS_WITH_REFUSAL.match(phrase):
            return "declined"
        if _OPENS_WITH_FIX.match(phrase):
            return "fixed"
    if _HAS_REFUSAL.search(text):
        return "declined"
    return "fixed" if _HAS_ACTION.search(text) else None


def _sections(text: str) -> Iterator[tuple[str, FindingAnswer]]:
    """Yield each label, and the text after it. A heading such as "Fixed" speaks for its items."""
    labels = list(_LABEL.finditer(text))
    headings = [each for each in _HEADING.finditer(text) if not _MENTION.search(each[0])]
    groups = [(each, stance(each[0])) for each in headings]
    for label, following in zip(labels, [*labels[1:], None], strict=False):
        end = following.start() if following else len(text)
        # A heading that is the last line before the next label belongs to that label.
        for heading, claim in groups:
            is_last = following and not text[heading.end() : end].strip()
            if label.end() < heading.start() < end and claim and is_last:
                end = heading.start()
        said = text[label.end() : end].lstrip('`)]":.|-\u2013\u2014 \n').rstrip("| \n")
        above = [claim for heading, claim in groups if heading.end() <= label.start()]
        inherited, own = above[-1] if above else None, stance(_without_others(said))
        claim = inherited if inherited in ("declined", "partly") else own or inherited
        yield label[1] or label[2], FindingAnswer(said, claim)


def _without_others(section: str) -> str:
    """Return a section without its later sentences about other findings."""
    first, *later = re.split(r"(?<=[.;\n])(?=\s|\w)", section)
    return "".join([first, *(each for each in later if not _MENTION.search(each))])


def _clauses(text: str) -> Iterator[tuple[str, FindingAnswer]]:
    """Yield the ids in running text, as in "I fixed F1 and rebutted F2", each with its words."""
    for clause in _CLAUSE_END.split(_QUOTED.sub(" ", text)):
        mentions = _MENTION.findall(clause)
        around = _MENTION.split(clause)
        if len(mentions) == 1:
            around = [" ".join(" ".join(around).split())]
        elif not stance(around[0]):  # each verb then follows its id
            around = around[1:]
        for label, words in zip(mentions, around, strict=False):
            yield label, FindingAnswer(clause.strip(), stance(words))


def _named(label: str, ids: tuple[str, ...]) -> list[str]:
    """Return those of the ids that a label such as "F1, F3-F5" names."""
    spans = [(int(first), int(last or first)) for first, last in _SPAN.findall(label)]
    return [id for id in ids if any(first <= int(id[1:]) <= last for first, last in spans)]
