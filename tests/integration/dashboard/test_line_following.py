"""Following a line from the commit that was reviewed to a later one, with real git."""

import random

from loopd.cli.ui.notes import lines
from loopd.workspace.git import Git

NAMES = ["plain.txt", "with space.txt", ':(top)*"é\t.txt', "reindented.txt"]


def test_each_line_that_is_left_is_found_and_no_other(project):
    chance, git = random.Random(1), Git(project.repo, {"GIT_LITERAL_PATHSPECS": "1"})
    before = {
        name: [f"{index} {number}" for number in range(60)] for index, name in enumerate(NAMES)
    }
    after = {}
    for name, old in before.items():
        new = [line for line in old if chance.random() > 0.1]
        for number in range(8):
            new.insert(chance.randint(0, len(new)), f"@@ -{number} +1 @@")
        after["renamed.txt" if name == "plain.txt" else name] = new

    def commit(files, indent):
        for name, content in files.items():
            prefix = indent if name == "reindented.txt" else ""
            project.write({name: "".join(f"{prefix}{line}\n" for line in content)})
        project.git("add", "--all")
        return project.commit({".gitattributes": "* -diff\n"})

    old = commit(before | {"deleted.txt": ["x"]}, "")
    project.git("rm", "-q", "plain.txt", "deleted.txt")
    new = commit(after, "    ")
    found = lines.edits(git, old, new, [*NAMES, "deleted.txt", "app.txt"])
    for name, later in zip(before, after, strict=True):
        expected = [after[later].index(x) + 1 if x in after[later] else None for x in before[name]]
        assert found[name].path == later
        assert [found[name].follow(number) for number in range(1, 61)] == expected
    assert (found["deleted.txt"].follow(1), found["app.txt"].follow(1)) == (None, 1)

    odd = ["../outside", "./app.txt", "", "a\nb", "missing", "a@{u}", "nul\0"]
    read = lines.read(
        git, [*((old, name) for name in (*odd, *NAMES)), ("0" * 40, "app.txt"), ("", "app.txt")]
    )
    assert read == {(old, name): content for name, content in before.items()}
