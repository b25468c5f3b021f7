"""Output that a step is still writing, as a progress bar's is."""

import pytest

from loopd.common.redaction import Secrets
from loopd.workspace.output import LogReader, last_drawing

SECRETS = Secrets({"A_TOKEN": "correct-horse-battery", "B_TOKEN": "correct-horse"})


@pytest.mark.parametrize(
    "whole", ["correct-horse-battery", f"ghp_{'k' * 36}", "postgres://me:hunter2-hunter2@"]
)
def test_no_start_of_a_secret_is_shown(whole):
    for length in range(1, len(whole) + 1):
        shown = SECRETS.mask_unfinished(f"45% {whole[:length]}")
        assert shown.startswith("45% ")
        assert not any(part in shown for part in ("cor", "-b", "_k", ":h")), shown


def test_an_ordinary_drawing_is_left_alone():
    assert SECRETS.mask_unfinished("45% [00:01<00:03] 3/10") == "45% [00:01<00:03] 3/10"


@pytest.mark.parametrize("line", ["1%\r2%", "\r1%\r2%\r", "1%\r2%\r\x1b[K", "2%\r   \r"])
def test_the_last_drawing_is_the_last_with_text(line):
    assert last_drawing(line) == "2%"


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_long_progress_line_is_entered_at_a_drawing(tmp_path, end):
    (tmp_path / "stdout.0.log").write_bytes(f"a-long-secret\r99%{end}".encode())
    _, line = LogReader(tmp_path).lines(newest=9)
    assert line.lstrip("\r") == "99%"
