"""Small helpers for the sentences that people and agents read."""

import math
import re
from collections.abc import Iterable, Sequence

# The patterns are compiled on first use, since that would slow the start of `status`.
_ESCAPES = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,512}(?:\x07|\x1b\\))"
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*"
_SIZE = r"(?P<amount>\d{1,15}(?:\.\d+)?)\s*(?:(?P<prefix>[KMGT])(?P<binary>I)?)?B?"
_NO_CAUSE = r"\s|\W*$|Node\.js v\d|For more information|note: run with|.*A complete log of"
_SHORT_FAILURE = 100


def plain(text: str) -> str:
    """Return the text without colours and other terminal control codes."""
    return re.sub(_CONTROLS, "", re.sub(_ESCAPES, "", text))


def count(number: int, noun: str) -> str:
    """Return the number with its noun, as in "1 run" or "2 runs"."""
    suffix = "" if number == 1 else "s"
    return f"{number:,} {noun}{suffix}"


def listing(items: Sequence[str], most: int = 5) -> str:
    """Join the first `most` items with commas, and say how many more there are."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def missing_checks(checks: Iterable[str]) -> str:
    """Return a phrase such as "no gate and no review"."""
    return " and ".join(f"no {check}" for check in checks)


def about_tests(proven: bool | None) -> str | None:
    """Return what a run's `tests_proven` says, for a line with the label "tests"."""
    if proven is None:
        return None
    if proven:
        return "proven: they turn the gate red without the rest of the change"
    return "not proven: they pass on the base too, so they do not show the change"


def network_advice(hosts: Sequence[str]) -> str:
    """Return the sentence that says how to allow the hosts that a sandbox has refused."""
    quoted = ", ".join(f'"{host}"' for host in hosts)
    return (
        f"The sandbox has refused {listing(hosts, 20)}. To allow that, add this to any hosts that "
        f"[sandbox] has in loopd.toml: network = [{quoted}]"
    )


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def seconds_in(text: str) -> float | None:
    """Return the seconds in a duration such as 1h30m, or None if the text is not one."""
    if not text or re.sub(_DURATION, "", text):
        return None
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_DURATION, text))


def parse_duration(value: object) -> float:
    """Return the seconds in a number or a duration. Raise ValueError unless they are positive."""
    seconds = math.nan
    if isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    elif isinstance(value, str):
        seconds = seconds_in(value.lower().strip()) or 0
    if not 0 < seconds < math.inf:
        raise ValueError('should be a time such as "90s", "15m" or "1h30m"')
    return float(seconds)


def parse_size(value: object) -> int:
    """Return the bytes in a number or a size. Raise ValueError unless they are positive."""
    size = 0
    if isinstance(value, int) and not isinstance(value, bool):
        size = value
    elif isinstance(value, str):
        match = re.fullmatch(_SIZE, value.strip().upper())
        if match:
            step = 1024 if match["binary"] else 1000
            size = int(float(match["amount"]) * step ** " KMGT".index(match["prefix"] or " "))
    if size <= 0:
        raise ValueError('should be a size such as "500KB", "20MB" or "1GiB"')
    return size


def file_size(size: int) -> str:
    for unit, factor in (("GB", 10**9), ("MB", 10**6), ("KB", 10**3)):
        if size >= factor:
            return f"{round(size / factor, 1):g} {unit}"
    return count(size, "byte")


def one_line(text: str, width: int = 200) -> str:
    """Collapse all white space, and cut the text to `width` characters."""
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def cause_first(text: str) -> str:
    """Repeat the last line of a long failure in its first, which is all that a list shows.

    A program prints why it fails last. The frames of a stack trace and its footer are passed over.
    """
    first, *output = text.splitlines() or [""]
    causes = [line for line in output if not re.match(_NO_CAUSE, line)]
    if not causes or len(text) <= _SHORT_FAILURE:
        return text
    heading = one_line(first, 60)
    kept = output if heading == first else [first, *output]
    return "\n".join([f"{heading.rstrip(':.')}: {one_line(causes[-1], 240)}", *kept])


def first_and_last(text: str, width: int = 400) -> str:
    """Return a failure in one line. Of a long one, that has only its first and its last line."""
    if len(text) <= width:
        return one_line(text, width)
    first, *output = text.splitlines()
    causes = [one_line(line, 240) for line in output if not re.match(_NO_CAUSE, line)]
    last = f" … {causes[-1]}" if causes and not first.endswith(causes[-1]) else ""
    return one_line(first, width) + last


def shorten(text: str, most: int) -> str:
    """Cut the middle out of a long text, since the first error and the summary are at its ends."""
    if len(text) <= most:
        return text
    head, tail = text[: most // 4], text[-(most - most // 4) :]
    return f"{head}\n[… {len(text) - most:,} characters left out …]\n{tail}"


def nearest(word: str, known: Iterable[str]) -> str:
    """Return a "Did you mean" sentence to append to an error, or an empty string."""
    import difflib  # slow to import, and needed only for errors

    matches = difflib.get_close_matches(word, list(known), 1)
    return f" Did you mean `{matches[0]}`?" if matches else ""
