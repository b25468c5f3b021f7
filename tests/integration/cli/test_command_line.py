"""The command line: input, configuration, prompts and what a person sees."""

import os
import pty
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from loopd.cli.main import COMMANDS, loopd
from loopd.common.errors import InputError
from loopd.config import detect
from loopd.workspace import textfile
from support.project import WAIT_FOR_RELEASE, wait_until

RUN = ("run", "-t", "x", "-y")


def refused(project, *args, **options):
    """One message, exit 2, and nothing left behind."""
    result = project.loopd(*args, code=2, **options)
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert not project.home.exists()
    assert project.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    return result.err


@pytest.mark.parametrize(
    ("args", "words"),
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
def test_bad_input(project, args, words):
    assert words in refused(project, *args)


@pytest.mark.parametrize(
    ("config", "words"),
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
def test_bad_config(project, config, words):
    project.configure(**config)
    assert words in refused(project, *RUN)


def test_a_repository_with_no_commits(project):
    project.git("init", "-q", "empty")
    assert "no commits yet" in refused(project, *RUN, cwd=project.repo / "empty")


def test_an_unknown_placeholder_is_refused_before_anything_runs(project):
    project.with_docs()
    project.write({".loop/prompts/docs.md": "Do {{TASKS}}"})
    assert "docs.md: unknown placeholder {{TASKS}}. Did you mean `TASK`?" in refused(project, *RUN)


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
    shown = project.loopd("--task", "Tidy up", "--dry-run", "--json").json
    assert list(shown["prompts"]) == ["implement", "review", "address", "docs"]
    assert "My own review of tidy-up on loopd/tidy-up" in shown["prompts"]["review"]
    assert "changes.diff" in shown["prompts"]["review"]
    assert "Do not push, stash" in shown["prompts"]["implement"]
    assert not any("{{" in prompt for prompt in shown["prompts"].values())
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


def test_a_task_stays_text(project):
    task = "-x {{BRANCH}} $(touch hacked) `id` [red] <script> \x1b]0;title\x07 é"
    project.script(implement="echo two > app.txt; cat $LOOPD_RUN_DIR/task.md")
    shown = project.loopd("run", f"--task={task}", "-y").out
    [run] = project.loopd("status", "--json").json
    assert task in project.prompt("implement")
    assert "{{BRANCH}} $(touch hacked) `id` [red] <script>" in shown
    assert "\x1b" not in shown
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
        shown = project.loopd("run", "-f", "task.md", "--dry-run", "--json").out
        return re.sub(r"(runs|worktrees)/\w{8}", "", shown)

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


def test_on_a_terminal_it_asks_before_each_phase(project):
    project.with_docs()

    def answer(args, *exchanges):
        terminal, device = pty.openpty()
        process = project.spawn(*args, stdin=device)
        for number, (question, reply) in enumerate(exchanges, start=1):
            wait_until(lambda n=number: process.log.read_text().count("Next is") == n)
            assert process.log.read_text().endswith(question)
            os.write(terminal, reply)
        code = process.wait()
        os.close(terminal)
        os.close(device)
        return code

    gate = "Next is gate. [R]un or [p]ause? "
    assert (
        answer(
            ("run", "-t", "x", "-n", "job"),
            ("implement. [R]un or [p]ause? ", b"\n"),
            (gate, b"s\n"),
            (gate, b"p\n"),
        )
        == 4
    )
    assert "Add -y" in project.loopd("resume", "job", code=2).err
    docs = "docs. [R]un, [s]kip or [p]ause? "
    assert (
        answer(("resume", "job"), (gate, b"r\n"), ("? ", b"\n"), (docs, b"skip\n"), ("? ", b"\n"))
        == 0
    )
    assert project.calls() == ["implement", "gate", "review"]
    assert "phase_skipped" in project.events()


def test_progress_is_readable_and_quiet_shows_only_transitions(project):
    project.with_docs()
    project.script(implement="echo 'editing app.txt'; echo two > app.txt")
    shown = project.loopd(*RUN).out
    assert "editing app.txt" in shown
    assert re.search(r"\d:\d\d  review, round 1", shown)
    quiet = project.loopd(*RUN, "--quiet", "--json").err.splitlines()[1:]
    assert len(quiet) == 7
    assert all("→" in line for line in quiet)


def test_a_stopped_run_says_what_why_and_what_to_type(project):
    project.script(implement="echo 'out of cheese'; exit 9")
    shown = project.loopd(*RUN, code=3).out.rpartition("\n\n")[2]
    for part in (
        "blocked in implement (engine_failed)",
        "exited with code 9",
        "out of cheese",
        "loopd resume",
    ):
        assert part in shown


def test_runs_are_found_by_id_name_or_prefix_and_listed_newest_first(project):
    done = project.run()
    project.script(implement="true")
    blocked = project.run(code=3)

    def listed(*args):
        return [run["id"] for run in project.loopd("status", "--json", *args).json]

    assert project.status(done["id"][:6]) == done
    assert listed() == listed("--all", "--repo", ".") == [blocked["id"], done["id"]]
    assert listed("--limit", "1") == [blocked["id"]]
    assert listed("--status", "done") == [done["id"]]
    assert listed("--repo", project.root) == []
    assert project.loopd("path", done["id"]).out == done["worktree"] + "\n"
    patch = project.loopd("diff", done["id"]).out
    subprocess.run(
        ["git", "apply"], input=patch, text=True, cwd=project.repo, env=project.env, check=True
    )
    assert (project.repo / "app.txt").read_text() == "two\n"
    several = project.loopd("resume", done["id"], blocked["id"], "--json", code=3).json
    assert [run["status"] for run in several] == ["blocked", "done"]


def test_logs_follow_a_live_run_to_its_end(project):
    project.script(
        implement=f"echo early; {WAIT_FOR_RELEASE}; echo late; echo two > app.txt",
        gate="echo tested",
    )
    run = project.run_until_waiting()
    follower = project.spawn("logs", "job", "-f")
    wait_until(lambda: "early" in follower.log.read_text())
    project.release()
    assert (run.wait(), follower.wait()) == (0, 0)
    assert follower.log.read_text() == project.loopd("logs", "job").out
    assert [step["text"] for step in project.loopd("logs", "job", "--json").json[:2]] == [
        "early\nlate\n",
        "tested\n",
    ]


def test_init_writes_a_config_that_works_and_overwrites_none(project):
    assert "exists" in project.loopd("init", code=2).err
    own = (project.repo / "loopd.toml").read_text()
    (project.repo / "loopd.toml").unlink()
    project.write({"package.json": '{"scripts": {"test": "jest"}}', "package-lock.json": "{}"})
    project.loopd("init")
    written = tomllib.loads((project.repo / "loopd.toml").read_text())
    assert (written["gate"], written["setup"]) == (["npm test"], ["npm ci"])
    project.write({"home/.config/loopd/config.toml": own}, project.root)
    project.env["XDG_CONFIG_HOME"] = str(project.root / "home/.config")
    assert "npm test" in project.loopd(*RUN, "--dry-run", "-e", "scripted").out


@pytest.mark.parametrize(
    ("files", "gate"),
    [
        ({"Makefile": "test: build\n", "go.mod": ""}, "make test"),
        ({"go.mod": ""}, "go test ./..."),
        ({"tests/unit/test_a.py": "", "uv.lock": ""}, "uv run pytest"),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, None),
    ],
)
def test_the_gate_is_guessed(project, files, gate):
    project.write(files)
    assert detect.guess(project.repo).gate == ([gate] if gate else [])


def test_every_command_has_help_with_an_example(project):
    assert re.fullmatch(r"loopd \d+\.\d+\.\d+\n", project.loopd("--version").out)
    for name in COMMANDS:
        assert re.search(rf"Examples?:\n.*loopd {name}", loopd.get_command(None, name).help)


def test_status_loads_no_heavy_library(project):
    project.run()
    command = [sys.executable, "-X", "importtime", "-m", "loopd.cli", "status"]
    loaded = subprocess.run(
        command, env=project.env, cwd=project.root, capture_output=True, text=True
    ).stderr
    assert "sqlite3" in loaded
    assert not re.search("sqlalchemy|pydantic|alembic|transitions", loaded)


@pytest.mark.slow
def test_the_demo_survives_a_real_kill(project):
    shutil.rmtree(project.repo)
    result = project.loopd("demo", "--json", cwd=project.root)
    assert (result.json["status"], result.json["round"]) == ("done", 2)
    for part in (
        "a script, not a model",
        "changes requested",
        "kill -9",
        "interrupted",
        "attached",
    ):
        assert part in result.err
