"""Makes a project's repository. All but a process's first are copies, which is quicker."""

_contents = {}
"""The first repository's files by name, and None for each folder."""


def make(project):
    if _contents:
        _copy(project.repo)
        project.git("update-index", "--refresh")  # the index has the times of the originals
        return
    project.git("init", "-q", "--template=", "-b", "main")
    (project.repo / ".git/hooks").mkdir()
    project.commit({"app.txt": "one\n", "README.md": "# App\n"})
    for path in sorted(project.repo.rglob("*")):
        _contents[path.relative_to(project.repo)] = None if path.is_dir() else path.read_bytes()


def _copy(repo):
    for name, data in _contents.items():
        if data is None:
            (repo / name).mkdir()
        else:
            (repo / name).write_bytes(data)
