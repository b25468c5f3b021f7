"""`loopd review`: one agent drafts findings about existing commits, and another judges them."""

import pytest

from support.plans import findings
from support.project import WAIT_FOR_RELEASE, approve

KEEP_FILES = 'cp "$LOOPD_RUN_DIR/changed-files.txt" "$CONTROL/files"'


@pytest.fixture
def feature(project):
    project.git("switch", "-qc", "feature")
    project.commit({"a.txt": "a\n"})
    project.commit({"b.txt": "b\n"})
    project.git("switch", "-q", "main")
    project.commit({"upstream.txt": "u\n"})
    project.git("switch", "-q", "feature")
    project.configure(gate=None)
    project.script(
        review_draft=f"{KEEP_FILES}; {findings('Imagined.', 'A <script> gets through.')}",
        review_judge=findings({"id": "F2", "file": "a.txt", "issue": "A <script> gets through."}),
    )
    return project


def reviewed(project):
    return (project.control / "files").read_text().split()[2::5]


def test_only_what_the_judge_upholds_counts_and_nothing_is_touched(feature):
    feature.write({"a.txt": "uncommitted\n"})
    git_queries = [("status", "--porcelain"), ("branch", "-v"), ("worktree", "list"), ("diff",)]
    before = [feature.git(*query) for query in git_queries]
    result = feature.loopd("review", "--since", "main", code=3)
    assert reviewed(feature) == ["a.txt", "b.txt"]
    assert "F1: Imagined." in feature.prompt("review_judge")
    assert result.out.startswith("# Review of ")
    blocking, _, dropped = result.out.partition("not upheld")
    assert "- F2 a.txt: A \\<script>" in blocking and "Imagined" not in blocking
    assert "Imagined" in dropped
    [(run,)] = feature.sql("SELECT id FROM runs")
    assert "has no coder" in feature.loopd("resume", run, "--comment", ".", "Fix it", code=2).err
    assert [feature.git(*query) for query in git_queries] == before
    feature.loopd("verify")


@pytest.mark.parametrize(
    ("last", "files"), [(1, ["b.txt"]), (3, ["README.md", "a.txt", "app.txt", "b.txt"])]
)
def test_the_last_commits_are_reviewed_back_to_the_very_first(feature, last, files):
    feature.script(review_judge=approve(nits=["A typo."]))
    review = feature.loopd("review", "--last", last, "--json").json
    assert reviewed(feature) == files
    assert (review["status"], review["verdict"], review["blocking"]) == ("done", "APPROVED", [])
    assert review["nits"][0]["issue"] == "A typo."
    feature.loopd("verify")


def test_a_killed_review_resumes_to_the_same_output_and_exit_code(feature):
    feature.script(review_judge=f"{WAIT_FOR_RELEASE}; {findings('Real.')}")
    feature.wait_for_step(feature.spawn("review", "--last", "2", "-n", "job"))
    feature.reboot()
    feature.git("commit", "-q", "--amend", "-m", "Moved on")
    feature.release()
    assert "F3: Real." in feature.loopd("resume", "job", code=3).out
    assert feature.resume(code=3)["blocking"][0]["issue"] == "Real."
    assert feature.calls() == ["review_draft", "review_judge", "review_judge"]

    feature.script(review_judge=approve())
    assert feature.resume("--message", "That is intended.")["verdict"] == "APPROVED"
    assert "That is intended." in feature.prompt("review_judge", 3)


def test_a_judge_with_no_verdict_is_never_a_clean_review(feature):
    feature.script(review_judge="echo Looks fine")
    result = feature.loopd("review", "--last", "1", code=3)
    assert "verdict_malformed" in result.err and not result.out


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ([], "--since REV or --last N"),
        (["--since", "main", "--last", "1"], "in one way"),
        (["--since", "--output=x"], "there is no commit"),
        (["--since", "HEAD"], "no commits that HEAD lacks"),
        (["--last", "9"], "only 3 commits"),
    ],
)
def test_a_bad_range_is_refused(feature, args, expected):
    assert expected in feature.loopd("review", *args, code=2).err
    assert not feature.home.exists()
