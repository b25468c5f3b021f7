"""What a step leaves in its workspace acts on nothing outside, whichever command looks there."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

from support import sandboxes
from support.project import Project, approve

PRIVATE = "private text of the user's"
# Each of these programs notes that it ran, and tries to mark a folder that no sandbox has.
PROGRAMS = """
mkdir -p .git/info .git/hooks
git config filter.left.clean "{mark}; cat"
git config filter.left.smudge "{mark}; cat"
git config core.fsmonitor "{mark}; false"
echo '* filter=left' > .git/info/attributes
for hook in post-commit post-index-change reference-transaction; do
    printf '#!/bin/sh\\n%s\\n' '{mark}' > .git/hooks/$hook; chmod +x .git/hooks/$hook
done
"""
GIT_LINKS = """
for name in info objects/info refs/remotes lfs lfs-storage hooks; do
    rm -rf .git/$name; ln -s {outside} .git/$name
done
ln -sf {outside}/private.txt .git/COMMIT_EDITMSG; ln -sf {outside}/private.txt .git/shallow
rm -f .git/packed-refs; mkfifo .git/packed-refs
"""


@pytest.fixture(params=sandboxes.KINDS)
def kind(request):
    return request.param


@pytest.fixture
def outside(project):
    """Yield a folder of the user's, which must stay as it is and must not be copied."""
    folder = project.root / "outside"
    names = ("private.txt", "lib.py", "__pycache__/lib.pyc", "new.bin", "heads/main", "HEAD")
    # The last makes it look like the `.git` of another run.
    project.write(dict.fromkeys((*names, "inherited-config"), PRIVATE), folder)
    before = state_of(folder)
    yield folder
    assert state_of(folder) == before
    assert not project.has_object_with(PRIVATE)
    for path in project.home.rglob("*"):
        assert path.is_symlink() or not path.is_file() or PRIVATE.encode() not in path.read_bytes()


def state_of(folder):
    return {path: path.lstat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def programs(outside):
    return PROGRAMS.format(mark=f"touch {outside}/ran 2>/dev/null || true")


def look_with_every_command(project):
    """Return the names in the backup."""
    for command in (["status"], ["status", "job"], ["report"], ["diff", "job"], ["clean"]):
        project.loopd(*command)
    with tarfile.open(
        project.loopd("backup", f"{project.root}/kept/", "--json").json["path"]
    ) as tar:
        contents = [tar.extractfile(member).read() for member in tar if member.isfile()]
        assert not any(PRIVATE.encode() in content for content in contents)
        return tar.getnames()


def leave_programs_everywhere(project, outside):
    leave = programs(outside)
    project.script(prepare=leave, implement=f"echo two > app.txt\n{leave}", gate=leave)
    project.hook("pre-commit", leave)
    project.configure(setup=[[str(project.agent_script)]])


def test_with_no_sandbox_the_programs_run(project):
    (project.root / "outside").mkdir()
    leave_programs_everywhere(project, project.root / "outside")
    workspace = Path(project.run()["worktree"])
    (project.root / "outside/ran").unlink()
    os.utime(workspace / "app.txt", (1, 1))
    project.loopd("status", "job")
    assert (project.root / "outside/ran").exists()


def test_filters_and_hooks_stay_inside(project, kind, outside):
    sandboxes.turn_on(project, kind)
    leave_programs_everywhere(project, outside)
    run = project.run()
    workspace = Path(run["worktree"])
    assert "filter=left" in (workspace / ".git/info/attributes").read_text()
    (workspace / "app.txt").write_text("owt\n")  # with the same size, git has to filter it
    assert project.status()["edited"]
    names = look_with_every_command(project)
    assert f"unsaved/{run['id']}/files/app.txt" in names
    assert not [name for name in names if name.startswith((f"runs/{run['id']}/sandbox", "caches"))]
    (workspace / "app.txt").write_text("two\n")
    assert project.loopd("clean", "-y", "--json").json[0]["removed"]
    assert not (project.home / "runs" / run["id"] / "sandbox").exists()


def test_with_a_broken_sandbox_no_command_runs_git_in_the_workspace(project, outside):
    sandboxes.turn_on(project)
    project.configure(phases=["implement", "gate"], clean_check=False)
    project.script(gate=programs(outside))
    run = project.run()
    Path(run["worktree"], "app.txt").write_text("owt\n")
    project.write({"bin/bwrap": "#!/bin/sh\necho No permissions >&2; exit 1\n"}, project.root)
    (project.root / "bin/bwrap").chmod(0o755)
    assert project.status()["standing"]["trunk"] == "main"
    assert f"unsaved/{run['id']}/whole/app.txt" in look_with_every_command(project)
    assert "No permissions" in project.loopd("clean", "-y", "--json").json[0]["kept"]


def test_a_sandbox_that_fails_during_a_run_is_not_taken_for_a_damaged_repository(project):
    sandboxes.turn_on(project)
    broken = project.control / "broken"
    script = f'#!/bin/sh\n[ ! -e {broken} ] || exit 1\nexec {shutil.which("bwrap")} "$@"\n'
    project.write({"bin/bwrap": script}, project.root)
    (project.root / "bin/bwrap").chmod(0o755)
    project.configure(phases=["implement"])
    project.script(implement=f"echo two > app.txt; git commit -qam Mine; touch {broken}")
    assert project.run(code=3)["reason"] == "sandbox_failed"
    broken.unlink()
    project.resume()
    assert project.git("log", "--format=%s", "main..loopd/job") == "Mine"
    assert project.calls() == ["implement"]


def test_no_link_leads_loopd_out_of_the_git_directory(project, outside):
    sandboxes.turn_on(project)
    project.git("update-ref", "refs/remotes/origin/main", "HEAD")
    project.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main")
    project.git("config", "lfs.storage", str(project.root / "store"))
    leave = GIT_LINKS.format(outside=outside)
    project.script(prepare=leave, implement=f"echo two > app.txt\n{leave}", gate=leave)
    project.hook("post-commit", leave)
    project.configure(setup=[[str(project.agent_script)]], clean_check=False)
    project.run()
    assert project.show("app.txt") == "two"
    look_with_every_command(project)


@pytest.mark.parametrize(
    "replace",
    ["ln -s {repo}/.git .git", "echo gitdir: {repo}/.git > .git", "ln -s {outside} .git"],
    ids=["link to the user's", "file", "link to a folder"],
)
def test_a_replaced_git_directory_is_made_again(project, outside, replace):
    sandboxes.turn_on(project)
    project.configure(phases=["implement"])
    before = state_of(project.repo / ".git/hooks"), (project.repo / ".git/config").read_text()
    replace = replace.format(repo=project.repo, outside=outside)
    project.script(implement=f"echo two > app.txt; rm -rf .git; {replace}")
    project.run()
    assert project.show("app.txt") == "two"
    assert before == (
        state_of(project.repo / ".git/hooks"),
        (project.repo / ".git/config").read_text(),
    )


def test_the_objects_of_another_repository_are_not_imported(project):
    other = Project(project.root / "other")
    commit = other.commit({"private.txt": PRIVATE})
    blob = other.git("rev-parse", f"{commit}:private.txt")
    sandboxes.turn_on(project)
    project.configure(phases=["implement"])
    project.script(
        implement=f"""echo {other.repo}/.git/objects >> .git/objects/info/alternates
        ln -s {other.repo}/.git/objects/{blob[:2]} .git/objects/{blob[:2]}
        tree=$(printf '100644 blob {blob}\\tapp.txt\\n' | git mktree --missing)
        git update-ref HEAD $(git commit-tree -p HEAD -m Mine $tree); echo two > app.txt"""
    )
    project.run()
    assert project.show("app.txt") == "two"
    assert not project.has_object_with(PRIVATE)


def test_no_link_leads_loopd_out_of_the_files(project, outside):
    sandboxes.turn_on(project)
    project.commit({"code/lib.py": "", "data/private.txt": "public\n", "package.json": "{}"})
    project.write({"settings/local.env": "A=1\n"})
    linked = f"rm -rf $name; ln -s {outside} $name"
    project.configure(setup=["true"], copy=["settings/local.env"], clean_check=False)
    project.script(
        # A changed manifest has setup run again, and the `copy` files come again.
        implement=f"""name=settings; {linked}; echo '{{ }}' > package.json
        ln -s {outside}/__pycache__ code/__pycache__; printf '\\0' > new.bin
        for name in question.md commit-message.txt result.json task.md; do
            ln -sf {outside}/private.txt "$LOOPD_RUN_DIR/$name"
        done; mkfifo "$LOOPD_RUN_DIR/split.md" """,
        gate=f"name=data; {linked}; ln -sf {outside}/private.txt new.bin",
        review=approve(),
    )
    project.run()
    look_with_every_command(project)


def test_a_link_in_place_of_a_submodule_is_not_followed(project):
    library = Project(project.root / "library")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.repo), "in/lib")
    project.git("commit", "-qm", "Add a submodule")
    sandboxes.turn_on(project)
    project.configure(phases=["implement"])
    link = f"rm -rf in; ln -s {project.root}/elsewhere in; exit 1"
    (project.root / "elsewhere/lib/.git").mkdir(parents=True)
    project.script(implement=[link, "true"])
    project.run(code=3)
    project.resume(code=None)
    assert [path.name for path in (project.root / "elsewhere/lib").iterdir()] == [".git"]
    assert not any((project.root / "elsewhere/lib/.git").iterdir())
