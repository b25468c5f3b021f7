"""`loopd backup` and `loopd restore`."""

import copy
import gzip
import io
import json
import os
import resource
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from loopd.runner.operations.backups.backup_archive import FORMAT
from loopd.storage.revision import REVISION
from support import damage, plans, postgres_server
from support.project import LOOPD, WAIT_FOR_RELEASE, answer, approve, wait_until
from support.team import notes, remote_with_notes

# It leaves a commit, an edit, a deletion, a new file, a link, and a file that git ignores.
UNFINISHED_CODER = f"""echo two > app.txt; git commit -qam "Part one"
echo more >> app.txt; rm README.md; mkdir new; echo '#!/bin/sh' > new/tool; chmod +x new/tool
ln -s ../app.txt new/link; echo built > output.o
(while :; do echo working; sleep 0.01; done) &
{WAIT_FOR_RELEASE}"""


def back_up(project):
    path = project.root / "saved.tar.gz"
    project.loopd("backup", path)
    return path


def other_home(project, name="restored"):
    """Return the project with another LOOPD_HOME."""
    other = copy.copy(project)
    other.home = project.root / name
    other.env = project.env | {"LOOPD_HOME": str(other.home)}
    return other


def restored_elsewhere(project, path):
    other = other_home(project)
    other.loopd("restore", path)
    other.loopd("verify")
    return other


def names_in(path):
    with tarfile.open(path) as archive:
        return archive.getnames()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_coders_work_in_progress_continues_at_another_path_and_the_original_is_untouched(project):
    project.commit({".gitignore": "*.o\n", "unchanged.txt": "as it was\n"})
    project.configure(setup=[["touch", "installed.o"]])
    project.script(implement=[UNFINISHED_CODER, "test -e installed.o"])
    original = project.run_until_waiting()
    (project.home / "reserve").write_bytes(bytes(1000))
    refs = project.git("for-each-ref")
    path = back_up(project)
    assert path.stat().st_mode & 0o777 == 0o600
    left_out = ("locks", "reserve", "output.o", "unchanged.txt")
    assert not [name for name in names_in(path) if set(name.split("/")) & set(left_out)]

    restored = restored_elsewhere(project, path)
    assert restored.home.stat().st_mode & 0o777 == 0o700
    assert project.git("for-each-ref") == refs
    assert "is being driven in" in restored.loopd("resume", "job", code=5).err

    original.kill()
    original.wait()
    workspace = Path(project.status()["worktree"])
    before = contents(workspace)
    run = restored.resume()
    assert run["worktree"] == str(restored.home / "worktrees" / run["id"])
    assert project.files() == [".gitignore", "app.txt", "new/link", "new/tool", "unchanged.txt"]
    assert project.show("app.txt") == "two\nmore"
    modes = project.git("ls-tree", "-r", "--format=%(objectmode)", "loopd/job", "new").split()
    assert modes == ["120000", "100755"]
    assert "Part one" in project.git("log", "--format=%s", "loopd/job")
    restored.loopd("verify")
    assert project.status()["step_alive"]
    assert contents(workspace) == before
    project.reboot()


@pytest.mark.parametrize("phase", [pytest.param("implement", marks=pytest.mark.slow), "review"])
def test_a_backup_verifies_and_resumes_after_the_original_has_gone_further(project, phase):
    scripts = {
        "implement": f"echo half > app.txt; {WAIT_FOR_RELEASE}; echo two > app.txt",
        "review": f"{WAIT_FOR_RELEASE}; {approve()}",
    }
    project.script(**{phase: scripts[phase]})
    original = project.run_until_waiting()
    path = back_up(project)
    project.release()
    assert original.wait() == 0
    shutil.rmtree(project.home)

    restored = restored_elsewhere(project, path)
    assert restored.resume()["status"] == "done"
    assert project.show("app.txt") == "two"
    restored.loopd("verify")


@pytest.mark.slow
def test_a_coders_result_that_nobody_has_collected_is_not_paid_for_again(project):
    project.script(implement=f"{WAIT_FOR_RELEASE}; echo two > app.txt")
    project.crash_while_waiting()
    project.release()
    wait_until(lambda: not project.processes())
    restored_elsewhere(project, back_up(project)).resume()
    assert project.calls().count("implement") == 1


def test_an_edited_plan_and_a_planners_open_step_are_restored(project):
    plan = plans.ONE_SHOT
    project.script(plan=answer(plan), plan_review=f"{WAIT_FOR_RELEASE}; {approve()}")
    project.with_database()
    project.write({"task.md": "Make it two\n"})
    project.wait_for_step(project.fork("plan", "task.md", "-n", "job", "-y"))
    project.reboot()
    with Path(project.status()["plan"]).open("a") as file:
        file.write("\nA line by hand.\n")
    restored = restored_elsewhere(project, back_up(project))
    shutil.rmtree(project.home)
    project.release()
    assert restored.resume()["status"] == "done"
    assert "A line by hand." in (project.repo / "task.md").read_text()


def test_a_run_on_a_url_keeps_its_unpushed_commits(project):
    url = remote_with_notes(project)
    project.script(review=["exit 1", approve()])
    project.configure(retries=0)
    run = project.run("--repo", url, "--config", project.repo / "loopd.toml", code=3)
    path = back_up(project)
    shutil.rmtree(project.home)
    restored = restored_elsewhere(project, path)
    assert restored.resume()["head"] == run["head"]
    assert [phase for _, phase, *_ in notes(project)].count("implement") == 1
    assert not project.home.exists()


def test_cleaning_a_restored_home_leaves_the_originals_workspace(project):
    workspace = Path(project.run()["worktree"])
    path = back_up(project)
    assert not [name for name in names_in(path) if name.endswith("app.txt")]
    restored = restored_elsewhere(project, path)
    assert Path(restored.status()["pr_description"]).is_relative_to(restored.home)
    restored.loopd("clean", "-y")
    assert restored.status()["cleaned"]
    assert (workspace / "app.txt").exists()


def test_a_backup_repairs_a_zeroed_page_and_loses_nothing_newer(project):
    old = project.run()["id"]
    project.write({"tasks/one.md": "A task\n"})
    project.loopd("schedule", "add", "gone", "--cron", "0 3 * * *", "--batch", "tasks")
    path = back_up(project)
    project.loopd("schedule", "remove", "gone")
    project.loopd("run", "-t", "Another", "-n", "newer", "-y")
    tables = ("SELECT * FROM journal ORDER BY 1, 2", "SELECT id, state FROM runs ORDER BY 1")
    before = list(map(project.sql, tables))
    assert "never overwrites runs" in project.loopd("restore", path, code=2).err

    damage.zero_page(project, damage.page_with_entry(project, old, 4))
    damage.zero_page(project, damage.root_page(project, "runs"))
    damaged = (project.home / "loopd.db").read_bytes()
    assert "is damaged" in project.loopd("backup", project.root / "bad", code=1).err
    summary = project.loopd("restore", path, "--json").json
    assert summary["warnings"] == []
    assert Path(summary["old_database"], "loopd.db").read_bytes() == damaged
    assert list(map(project.sql, tables)) == before
    assert project.sql("SELECT * FROM schedules") == []
    assert project.loopd("verify").err == ""


def test_without_a_backup_salvage_keeps_the_other_runs_and_the_start_of_the_damaged_one(project):
    run = project.run()["id"]
    project.loopd("run", "-t", "Another", "-n", "other", "-y")
    assert "is sound" in project.loopd("restore", "--salvage", code=2).err
    damage.zero_page(project, damage.page_with_entry(project, run, 8))
    assert f"run {run} has lost its entries" in project.loopd("restore", "--salvage").err
    project.loopd("verify")
    assert project.status("other")["status"] == "done"
    assert project.resume()["status"] == "done"
    project.loopd("verify")


def test_a_deleted_database_is_restored_beside_the_newer_files(project):
    project.script(implement=f"{WAIT_FOR_RELEASE}; echo two > app.txt")
    process = project.run_until_waiting()
    path = back_up(project)
    assert "is at work" in project.loopd("restore", path, code=5).err
    project.release()
    process.wait()
    newer = project.loopd("run", "-t", "Another", "-n", "newer", "-y", "--json").json["id"]
    logs = {file.read_bytes() for file in project.home.glob("runs/*/steps/*/*")}
    (project.home / "loopd.db").unlink()

    assert f"no journal is left of {newer}" in project.loopd("restore", path).err
    project.loopd("verify")
    assert project.resume()["status"] == "done"
    project.loopd("verify")
    assert logs <= set(contents(project.home / "runs").values())


def archive_of(revision, members, format=FORMAT):
    manifest = {"format": format, "revision": revision, "created_at": "", "home": "/gone"}
    manifest |= {"server": None, "entries": {}}
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, content in {
            "loopd-backup.json": json.dumps(manifest).encode(),
            **members,
        }.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def test_a_bad_backup_is_a_clear_error_and_leaves_nothing(project):
    project.loopd("run", "-t", "Make it two", "--queue")
    good = back_up(project).read_bytes()
    other, path = other_home(project, "new/home"), project.root / "bad"
    for data, problem in (
        (good[: len(good) // 2], "cut off or damaged"),
        (good[:-4], "cut off or damaged"),
        (good[:-6] + bytes([good[-6] ^ 1]) + good[-5:], "cut off or damaged"),
        (b"", "not a backup"),
        (b"some text", "not a backup"),
        (gzip.compress(b"some text"), "not a backup"),
        (archive_of("9999", {}), "newer loopd"),
        (archive_of("0001", {}, format=FORMAT + 1), "newer loopd"),
        (archive_of("0001", {"loopd.db": b"no database" * 99}), "missing or damaged"),
        (archive_of("0001", {"../../outside": b"x"}), "leads out of the home"),
    ):
        path.write_bytes(data)
        assert problem in other.loopd("restore", path, code=2).err
        assert not (project.root / "new").exists()


def test_a_backup_of_an_older_schema_is_upgraded(project):
    with tarfile.open(
        min((Path(__file__).parents[2] / "compat/releases").glob("*.tar*"))
    ) as stored:
        old = stored.extractfile("state/loopd.db").read()
    path = project.root / "old"
    path.write_bytes(archive_of("0001", {"loopd.db": old}))
    restored = project.loopd("restore", path, "--json").json
    assert len(project.loopd("status", "--all", "--json").json) == restored["runs"] > 0
    assert project.sql("SELECT * FROM alembic_version") == [(REVISION,)]


def test_a_backup_overwrites_nothing_and_leaves_nothing_if_it_fails(project):
    folder = project.root / "backups"
    assert "nothing to back up" in project.loopd("backup", folder, code=2).err
    project.loopd("run", "-t", "Make it two", "--queue")
    project.write({"mine": "precious"}, folder)
    for path, problem in (
        (folder / "mine", "exists already"),
        (folder / "no/such", "not a folder"),
        (project.home / "inside", "would be lost with it"),
    ):
        assert problem in project.loopd("backup", path, code=2).err
    project.write({"repos/large": os.urandom(1 << 19).hex()}, project.home)
    assert project.fork("backup", folder, prelude=limit_file_size).wait() == 1
    assert contents(folder) == {folder / "mine": b"precious"}

    assert Path(project.loopd("backup", folder, "--json").json["path"]).parent == folder
    assert len(restored_elsewhere(project, folder).loopd("status", "--json").json) == 1


def test_a_new_folder_takes_backups_in_quick_succession_and_the_last_is_restored(project):
    folder = project.root / "backups"
    project.loopd("run", "-t", "Make it two", "--queue")
    saved = [project.loopd("backup", f"{folder}/", "--json").json for _ in range(3)]
    assert len(list(folder.iterdir())) == 3
    assert folder.stat().st_mode & 0o777 == 0o700
    restored = other_home(project).loopd("restore", folder, "--json").json
    assert restored["created_at"] == saved[-1]["created_at"]


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))


@pytest.mark.team
def test_the_printed_commands_back_up_and_restore_a_team_member(project):
    project.script(implement=[f"echo two > app.txt; {WAIT_FOR_RELEASE}", "true"])
    project.run_until_waiting()
    printed = project.loopd("backup", project.root / "first").out.splitlines()
    dump, load = (line.replace("PATH", "saved") for line in printed if line.startswith("  pg_"))

    def shell(member, line):
        programs = f"{Path(LOOPD).parent}:{postgres_server.programs()}:{member.env['PATH']}"
        subprocess.run(
            line, shell=True, check=True, cwd=project.root, env=member.env | {"PATH": programs}
        )

    shell(project, dump)
    host = project.status()["host"]
    project.reboot()
    restored = other_home(project)
    assert "still sends heartbeats" in restored.loopd("restore", "../saved", code=5).err
    restored.env["LOOPD_DATABASE_URL"] = project.server.new_database("empty")
    assert "pg_restore" in restored.loopd("restore", "../saved", code=2).err
    shell(restored, load)
    assert restored.resume()["host"] == host
    assert project.show("app.txt") == "two"
    restored.loopd("verify")


@pytest.mark.slow
@pytest.mark.team
def test_a_lost_host_is_restored_under_a_journal_that_has_gone_further(project):
    project.script(implement=f"echo half > app.txt; {WAIT_FOR_RELEASE}; echo two > app.txt")
    process = project.run_until_waiting()
    path = back_up(project)
    project.release()
    process.wait()
    shutil.rmtree(project.home)
    project.sql("UPDATE workers SET timeout = 0")
    assert "its journal is newer" in project.loopd("restore", path).err
    assert "not here, so not checked" in project.loopd("verify").out
    project.script(address="echo three > app.txt")
    assert project.resume("--message", "Make it three")["status"] == "done"
    project.loopd("verify")


def test_saved_files_are_kept_if_the_repository_is_away(project):
    project.script(implement=[f"echo half > app.txt; {WAIT_FOR_RELEASE}", "echo two > app.txt"])
    project.run_until_waiting()
    project.reboot()
    path = back_up(project)
    project.repo.rename(project.root / "away")
    restored = other_home(project)
    assert "continues from its last commit" in restored.loopd("restore", path, cwd=project.root).err
    [kept] = restored.home.glob("runs/*/unsaved-work-*/files/app.txt")
    assert kept.read_text() == "half\n"
