"""Reads the options in an adapter's `args`."""

from collections.abc import Sequence


def option_values(args: Sequence[str], *flags: str) -> list[str]:
    """Return each value of an option, written as `--flag value`, `--flag=value` or `-fvalue`."""
    values = []
    for word, following in zip(args, [*args[1:], ""], strict=False):
        for flag in flags:
            if word == flag:
                values.append(following)
            elif word.startswith(flag + "=" if flag.startswith("--") else flag):
                values.append(word.removeprefix(flag).removeprefix("="))
    return values


def last_value(args: Sequence[str], *flags: str) -> str | None:
    return next(reversed(option_values(args, *flags)), None)
