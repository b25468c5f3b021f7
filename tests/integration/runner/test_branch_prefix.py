"""`branch_prefix` starts the name of every branch that loopd chooses."""

import pytest


def test_a_run_its_fork_and_its_rebased_branch_have_the_prefix(project):
    project.configure(branch_prefix="ann/agent-")
    assert project.run()["branch"] == "ann/agent-job"
    fork = ("fork", "job", "--at", "1", "--json")
    assert project.loopd(*fork).json["branch"] == "ann/agent-job-fork"
    project.configure(branch_prefix="")
    assert project.loopd(*fork, "--config", "loopd.toml").json["branch"] == "job-fork"
    project.commit({"new.txt": "new\n"})
    assert project.resume("--onto", "main")["branch"] == "ann/agent-job-on-main"


def test_queued_runs_of_one_name_are_numbered_under_the_prefix(project):
    project.configure(branch_prefix="night/")
    project.write({"tasks/job.md": "Make it two"})
    project.loopd("batch", "tasks", "--queue")
    project.loopd("batch", "tasks", "--queue")
    assert sorted(project.sql("SELECT branch FROM runs")) == [("night/job",), ("night/job-2",)]


@pytest.mark.parametrize(
    ("existing", "expected"),
    [
        (["a"], "a-b/job"),
        (["a/b"], "a/b-job"),
        (["a", "a-b"], "a-b-job"),
        (["a/b/job/x"], "a/b/job-2"),
    ],
)
def test_a_branch_that_is_named_like_a_folder_of_the_prefix_is_avoided(project, existing, expected):
    project.configure(branch_prefix="a/b/")
    for branch in existing:
        project.git("branch", branch)
    assert project.run("--dry-run")["branch"] == expected


@pytest.mark.parametrize("prefix", ["a b/", "/a", "-", "a//", "a.lock/", "refs/", "\0", "a" * 250])
def test_a_prefix_that_git_cannot_use_is_refused(project, prefix):
    project.configure(branch_prefix=prefix)
    assert "`branch_prefix`" in project.loopd("run", "-t", "Go", "-y", code=2).err
