"""The journal as evidence: history, verify, secrets and forks."""

import csv
import hashlib
import io
import itertools
import json
import shutil
import sqlite3

import pytest

from support.project import approve, reject

FIELDS = "run_id, seq, at, event, from_state, to_state, actor, data, prev_hash"


def digest(values):
    return hashlib.sha256(json.dumps(values, separators=(",", ":")).encode()).hexdigest()


def drop_append_only_triggers(project):
    for action in ("update", "delete", "insert"):
        project.sql(f"DROP TRIGGER journal_guards_{action}")


def first_problem(project):
    [report] = project.loopd("verify", "--json", code=1).json
    return report["problems"][0]


def test_an_auditor_can_recompute_the_chain_and_git_anchors_it(project):
    run = project.run(task="Zähl bis zwei ✓")
    rows = project.sql(f"SELECT {FIELDS}, hash FROM journal ORDER BY seq")
    previous = ""
    for seq, (*values, stored) in enumerate(rows, start=1):
        assert (values[1], values[8], digest(values)) == (seq, previous, stored)
        previous = stored
    seq, anchored = project.git(
        "log", "-1", "--format=%(trailers:key=Loopd-Journal,valueonly)", run["head"]
    ).split()
    assert rows[int(seq) - 1][-1][:48] == anchored


def test_history_in_three_formats(project):
    project.with_docs()
    project.run(task="=HYPERLINK(1) \x1b[31m[red]")
    entries = project.history()
    assert list(entries[0]) == ["seq", "at", "event", "from", "to", "actor", "data", "hash"]
    assert entries[0]["at"].endswith("+00:00")
    assert all(before["to"] == after["from"] for before, after in itertools.pairwise(entries))
    rows = list(csv.DictReader(io.StringIO(project.loopd("history", "job", "--format", "csv").out)))
    assert [
        row | {"seq": int(row["seq"]), "data": json.loads(row["data"])} for row in rows
    ] == entries
    table = project.loopd("history", "job").out
    assert "review → docs" in table
    assert "approved" in table


def test_the_database_refuses_to_change_the_journal(project):
    project.run()
    for statement in (
        "UPDATE journal SET actor = 'x'",
        "DELETE FROM journal",
        "INSERT OR REPLACE INTO journal SELECT * FROM journal",
    ):
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            project.sql(statement)


# The statements that do the damage, the entry that `verify` must name, and words of its message.
DAMAGE = [
    ("UPDATE journal SET actor = 'someone' WHERE seq = 5", 5, "edited"),
    ("UPDATE journal SET data = 'not json' WHERE seq = 5", 5, "edited"),
    ("UPDATE journal SET data = CAST(x'ff' AS TEXT) WHERE seq = 5", 5, "edited"),
    ("DELETE FROM journal WHERE seq = 7", 7, "removed"),
    (
        "UPDATE journal SET seq = -seq WHERE seq IN (4, 5);"
        "UPDATE journal SET seq = 9 + seq WHERE seq < 0",
        4,
        "moved",
    ),
    ("DELETE FROM journal WHERE seq > 10", 11, "cut off"),
    ("DELETE FROM journal", 1, "cut off"),
    ("UPDATE runs SET state = 'blocked'", 16, "`runs.state` is 'blocked'"),
    ("DELETE FROM runs", 16, "missing"),
]


def test_verify_names_the_first_bad_entry(project):
    project.with_docs()
    project.run()
    drop_append_only_triggers(project)
    for table in ("runs", "journal"):
        project.sql(f"CREATE TABLE intact_{table} AS SELECT * FROM {table}")
    for statements, seq, words in DAMAGE:
        for statement in statements.split(";"):
            project.sql(statement)
        found = first_problem(project)
        assert (found["seq"], words in found["problem"]) == (seq, True), statements
        if statements != "DELETE FROM runs":
            assert "damaged" in project.loopd("resume", "job", code=1).err
            project.loopd("history", "job")
            project.loopd("logs", "job", code=None)
        for table in ("runs", "journal"):
            project.sql(f"DELETE FROM {table}")
            project.sql(f"INSERT INTO {table} SELECT * FROM intact_{table}")
    project.loopd("verify")


def test_a_chain_that_was_completely_rewritten_disagrees_with_git(project):
    project.run()
    drop_append_only_triggers(project)
    project.sql("UPDATE journal SET actor = 'someone' WHERE seq = 10")
    previous = ""
    for *values, _ in project.sql(f"SELECT {FIELDS} FROM journal ORDER BY seq"):
        current = digest([*values, previous])
        project.sql(
            "UPDATE journal SET prev_hash = ?, hash = ? WHERE seq = ?", previous, current, values[1]
        )
        previous = current
    project.sql("UPDATE runs SET hash = ?", previous)
    assert "rewritten" in first_problem(project)["problem"]


def test_verify_finds_a_changed_artifact_but_a_cleaned_folder_is_no_damage(project):
    records = project.home / "runs" / project.run()["id"]
    assert project.loopd("verify", "job", "--json").json["ok"]
    (records / "steps/002/prompt.md").write_text("Something else")
    assert first_problem(project) == {
        "seq": 5,
        "problem": f"the file {records}/steps/002/prompt.md was changed",
    }
    shutil.rmtree(records)
    assert project.loopd("verify", "job", "--json").json["absent"] == [str(records)]


def test_commits_survive_a_deleted_branch_and_a_missing_one_is_found(project):
    run = project.run()
    shutil.rmtree(run["worktree"])
    project.git("worktree", "prune")
    project.git("branch", "-D", "loopd/job")
    project.git("gc", "-q", "--prune=now")
    project.loopd("verify")
    for ref in project.git("for-each-ref", "--format=%(refname)", "refs/loopd").split():
        project.git("update-ref", "-d", ref)
    project.git("gc", "-q", "--prune=now")
    assert first_problem(project)["seq"] == 6


def test_secrets_reach_the_steps_but_not_the_database_or_the_screen(project):
    secrets = [
        "env-value-123",
        "urlpassword",
        "adapter-value-123",
        "dotenv-value-123",
        "sk-ant-api03-" + "a1" * 20,
    ]
    project.env["SERVICE_API_KEY"] = secrets[0]
    project.write({".env": f"DB_PASSWORD='{secrets[3]}' # a comment\n"})
    adapter = project.config["adapters"]["scripted"] | {"env": {"MY_TOKEN": secrets[2]}}
    gate = (
        f"echo postgres://u:{secrets[1]}@db/x | tee {project.control}/url; {project.agent_script}"
    )
    project.configure(adapters={"scripted": adapter}, gate=[gate], copy=[".env"], max_rounds=1)
    project.configure(max_gate_fixes=1)
    leak = 'echo "$SERVICE_API_KEY $MY_TOKEN"; cat .env'
    project.script(
        implement=f"({leak}) | tee app.txt $LOOPD_RUN_DIR/commit-message.txt",
        gate=[f"{leak}; false", f"{leak}; false", "true"],
        review=[reject(" ".join(secrets)), approve()],
        address="echo $MY_TOKEN > $CONTROL/token; echo x >> app.txt",
    )
    shown = project.loopd("run", "-t", f"Use {secrets[4]}", "-y", code=3).text
    [(run_id, reason)] = project.sql("SELECT id, reason FROM runs")
    assert reason == "unsafe_commit"
    shown += project.loopd("resume", run_id, "--allow", "app.txt", code=3).text
    shown += project.loopd("resume", run_id, "--max-rounds", "2", "--message", secrets[0]).text
    for command in ("status", "history", "logs", "diff"):
        shown += project.loopd(command, run_id).text + project.loopd(command, run_id, "--json").text
    shown += project.loopd("run", "-t", secrets[4], "--dry-run").text + project.git("log", "--all")
    stored = b"".join(path.read_bytes() for path in project.home.glob("loopd.db*"))
    for secret in secrets:
        assert secret not in shown
        assert secret.encode() not in stored
    assert secrets[1] in (project.control / "url").read_text()
    assert secrets[2] in (project.control / "token").read_text()
    assert secrets[4] in project.prompt("address", 3)
    assert secrets[0] in project.prompt("address", 3).partition("## Task")[0]
    project.loopd("verify")


@pytest.mark.slow
def test_a_fork_from_any_entry_repeats_no_earlier_step(project):
    project.script(
        review=f"if grep -q three app.txt; then {approve()}; else {reject()}; fi",
        address="echo three > app.txt",
    )
    project.configure(phases=["implement", "gate", "review", "address"])
    parent = project.run()
    history = project.history()
    tree = project.git("rev-parse", "loopd/job^{tree}")
    for entry in history:
        before = len(project.calls())
        fork = project.loopd("fork", parent["id"], "--at", entry["seq"], "--json").json
        later = [e["from"] for e in history[entry["seq"] :] if e["event"] == "phase_completed"]
        assert project.calls()[before:] == [
            phase for phase in later if phase not in ("prepare", "git")
        ]
        assert project.git("rev-parse", f"{fork['branch']}^{{tree}}") == tree
    assert project.history(parent["id"]) == history
    assert project.git("rev-parse", "loopd/job") == parent["head"]
    project.loopd("verify")
    assert "entries 1 to" in project.loopd("fork", "job", "--at", "999", code=2).err


def test_a_fork_takes_another_engine_and_new_guidance(project):
    other = project.config["adapters"]["scripted"] | {"env": {"WHO": "other"}}
    project.configure(adapters=project.config["adapters"] | {"other": other})
    project.script(review=[reject(), approve()], address="echo $WHO > app.txt")
    parent = project.run("--max-rounds", "1", code=3)
    seq = len(project.history())
    changes = ("--engine", "other", "--message", "Think again", "--max-rounds", "2", "-n", "second")
    project.loopd("fork", "job", "--at", seq, *changes)
    assert project.show("app.txt", "loopd/second") == "other"
    assert "Think again" in project.prompt("address")
    assert "It is wrong." in project.prompt("address")
    origin = project.history("second")[0]["data"]["origin"]
    assert (origin["run"], origin["hash"]) == (parent["id"], project.history()[-1]["hash"])
