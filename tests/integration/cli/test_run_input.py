"""The inputs of `loopd run`: its flags, its config, its task and its prompts."""

import re

import pytest

from loopd.common.errors import InputError
from loopd.workspace import textfile

RUN = ("run", "-t", "x", "-y")


def error_of(project, *args, **options):
    """Return the error of a command that must exit with 2, print one line and create nothing."""
    result = project.loopd(*args, code=2, **options)
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert not project.home.exists()
    assert project.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    return result.err


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (("run", "-t", " \n", "-y"), "the task is empty"),
        (("run", "-y"), "--task-file"),
        (("run", "-f", "nope.md", "-y"), "cannot read the task file nope.md"),
        (("run", "-t", "x"), "Add -y"),
        ((*RUN, "--repo", "/"), "not in a git repository"),
        ((*RUN, "--repo", "~nobody-here/x"), "there is no folder"),
        ((*RUN, "-b", "x" * 300), "not a valid name"),
        ((*RUN, "-e", "claud"), "Did you mean `claude`?"),
        ((*RUN, "--phases", "implement,reveiw"), "Did you mean `review`?"),
        ((*RUN, "-b", "main"), "the branch main exists"),
        ((*RUN, "-b", "a..b"), "not a valid name"),
        ((*RUN, "--base-branch", "nope"), "'nope' is not in"),
        ((*RUN, "--config", "nope.toml"), "cannot read the config file"),
        (("status", "nope"), "there is no run 'nope'"),
        (("resume", "nope"), "there is no run 'nope'"),
    ],
)
def test_bad_input_is_refused(project, args, expected):
    assert expected in error_of(project, *args)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"max_round": 2}, "loopd.toml: unknown key `max_round`. Did you mean `max_rounds`?"),
        ({"engines": {"default": {"nam": "x"}}}, "`engines.default.nam`. Did you mean `name`?"),
        ({"engines": {"reveiw": {"name": "x"}}}, "Did you mean `review`?"),
        ({"budget": {"gate": []}}, "Move `gate` above"),
        ({"timeout": "soon"}, '`timeout` should be a time such as "90s"'),
        ({"max_rounds": 0}, "`max_rounds` should be greater than or equal to 1"),
        ({"gate": None}, "gate = [] to run without"),
        ({"copy": ["**.env"]}, "as a whole part"),
        (
            {
                "adapters": {
                    "scripted": {"kind": "openai-compatible", "base_url": "http://127.0.0.1:1"}
                }
            },
            "needs a model",
        ),
        ({"engines": {"default": "anthropic"}}, "an API key in ANTHROPIC_API_KEY"),
        ({"budget": 5}, "`budget` should be a table"),
        ({"copy": ["../x"]}, "inside the repository"),
        (
            {"adapters": {"scripted": {"command": ["no-such-agent"]}}},
            "'no-such-agent', which is not installed",
        ),
        ({"phases": ["sec"], "phase": {"sec": {"kind": "review"}}}, ".loop/prompts/sec.md"),
    ],
)
def test_a_bad_config_is_refused(project, config, expected):
    project.configure(**config)
    assert expected in error_of(project, *RUN)


def test_a_repository_with_no_commits_is_refused(project):
    project.git("init", "-q", "empty")
    assert "no commits yet" in error_of(project, *RUN, cwd=project.repo / "empty")


def test_an_unknown_placeholder_is_refused_before_anything_runs(project):
    project.with_docs()
    project.write({".loop/prompts/docs.md": "Do {{TASKS}}"})
    assert "docs.md: unknown placeholder {{TASKS}}. Did you mean `TASK`?" in error_of(project, *RUN)


def test_flags_win_over_the_repository_which_wins_over_the_user(project):
    project.write(
        {"home/.config/loopd/config.toml": "max_rounds = 5\nremote = 'up'\n"}, project.root
    )
    project.env["XDG_CONFIG_HOME"] = str(project.root / "home/.config")
    project.write({".loop/prompts/implement.md": "<{{MAX_ROUNDS}} {{REMOTE}}>"})
    assert "<5 up>" in project.loopd(*RUN, "--dry-run").out
    project.configure(max_rounds=6)
    assert "<6 up>" in project.loopd(*RUN, "--dry-run").out
    assert "<7 up>" in project.loopd(*RUN, "--dry-run", "--max-rounds", "7").out


def test_a_phases_engine_wins_over_its_role_which_wins_over_the_default(project):
    project.with_docs()
    command = [
        "sh",
        "-c",
        f"echo $LOOPD_PHASE $LOOPD_ROLE $0 $1 >> {project.control}/used; {project.agent_script}",
        "{model}",
        "{effort}",
    ]
    project.configure(
        adapters={"scripted": {"command": command, "write": [str(project.control)]}},
        engines={"default": "scripted", "coder": {"model": "role"}, "docs": {"model": "phase"}},
    )
    project.run("--model", "flag", "--effort", "low")
    assert (project.control / "used").read_text().splitlines() == [
        "implement coder role low",
        "review reviewer flag low",
        "docs coder phase low",
    ]


def test_a_dry_run_shows_every_prompt_and_creates_nothing(project):
    project.with_docs()
    project.write({".loop/prompts/review.md": "My own review of {{TASK_NAME}} on {{BRANCH}}"})
    output = project.loopd("--task", "Tidy up", "--dry-run", "--json").json
    assert list(output["prompts"]) == ["implement", "review", "address", "docs"]
    assert "My own review of tidy-up on loopd/tidy-up" in output["prompts"]["review"]
    assert "changes.diff" in output["prompts"]["review"]
    assert "You cannot push" in output["prompts"]["implement"]
    assert not any("{{" in prompt for prompt in output["prompts"].values())
    assert not project.home.exists()
    assert project.calls() == []


def test_config_prompts_and_task_are_frozen(project):
    project.write({".loop/prompts/review.md": "As it was", "task.md": "The first task"})
    project.script(implement=["true", "echo two > app.txt"])
    project.loopd("run", "-f", "task.md", "-n", "job", "-y", code=3)
    project.write(
        {".loop/prompts/review.md": "Changed", "task.md": "Changed", "loopd.toml": "broken"}
    )
    project.resume()
    assert "As it was" in project.prompt("review")
    assert "The first task" in project.prompt("review")


def test_a_task_is_never_interpreted_as_a_template_shell_code_or_markup(project):
    task = "-x {{BRANCH}} $(touch hacked) `id` [red] <script> \x1b]0;title\x07 é"
    project.script(implement="echo two > app.txt; cat $LOOPD_RUN_DIR/task.md")
    output = project.loopd("run", f"--task={task}", "-y").out
    [run] = project.loopd("status", "--json").json
    assert task in project.prompt("implement")
    assert "{{BRANCH}} $(touch hacked) `id` [red] <script>" in output
    assert "\x1b" not in output
    assert not list(project.root.rglob("hacked"))
    assert re.fullmatch(r"loopd/[\w-]+", run["branch"])
    with open(run["pr_description"]) as description:  # noqa: PTH123
        assert not re.search(r"(?<!\\)<script", description.read())


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_read_the_same_however_they_were_saved(encoding, newline):
    text = "# Café\n\nnaïve “quotes”\n"
    assert textfile.decode(text.replace("\n", newline).encode(encoding), "x") == text


def test_a_binary_or_huge_file_is_refused():
    for data in (b"PK\x03\x04\0\0\0\0\x08\0", b"x" * (textfile.MAX_BYTES + 1)):
        with pytest.raises(InputError):
            textfile.decode(data, "x")


def test_windows_files_give_the_same_prompts(project):
    files = {"task.md": "# Café\nDo it.\n", ".loop/prompts/docs.md": "Docs for {{TASK}}\n"}
    project.write(files)

    def prompts():
        output = project.loopd("run", "-f", "task.md", "--dry-run", "--json").out
        return re.sub(r"(runs|worktrees)/\w{8}", "", output)

    clean = prompts()
    project.write({".loop/prompts/docs.md": "---\ntitle: x\n---\nDocs for {{TASK}}\n"})
    for name in (*files, "loopd.toml"):
        path = project.repo / name
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert prompts() == clean


def test_long_findings_are_bounded_and_say_where_the_rest_is(project):
    finding = '{\\"issue\\": \\"$(seq -s " " 600)\\"},'
    verdict = f'{{\\"verdict\\": \\"CHANGES_REQUESTED\\", \\"blocking\\": [$(for n in $(seq 200); do printf %s "{finding}"; done){{\\"issue\\": \\"last\\"}}]}}'  # noqa: E501
    project.script(
        review=f'echo "{verdict}" > $LOOPD_RESULT_FILE',
        address="cp $LOOPD_RUN_DIR/findings.md $CONTROL",
    )
    project.run("--max-rounds", "2", code=3)
    assert len(project.prompt("address")) < 40_000
    assert "left out for length" in project.prompt("address")
    assert "F200: 1 2 3" in (project.control / "findings.md").read_text()
