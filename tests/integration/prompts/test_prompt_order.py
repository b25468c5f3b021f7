"""What is asked comes first, also with templates that loopd has not written."""

import pytest

from loopd.config import templates
from support.project import approve, reject


@pytest.mark.parametrize(
    ("head", "rest"),
    [
        ("# Title\n## Task\n{{TASK}}\n### Part\n```sh\n# comment\n```\n", "## How\n{{TASK}}"),
        ("Do {{ TASK }} now.", ""),
        ("## No task\n## Here\n", ""),
    ],
)
def test_a_template_is_split_after_the_section_with_the_task(head, rest):
    assert templates.split(head + rest) == (head, rest)


def test_a_users_templates_follow_the_request_and_place_their_own_evidence(project):
    every = "\n".join(f"{name}={{{{{name}}}}}" for name in templates.PLACEHOLDERS)
    project.write({f".loop/prompts/{phase}.md": every for phase in ("address", "review")})
    keep_ours = "echo resolved > app.txt"
    project.script(
        address=["echo three > app.txt", keep_ours, "echo both > app.txt"],
        review=[approve(), approve(), reject("A side is lost."), approve()],
    )
    project.run()
    project.resume("--message", "Make it three")
    project.commit({"app.txt": "uno\n"})
    project.resume("--onto", "main")
    project.resume("--from", "review")

    for prompt in (project.prompt("address"), project.prompt("review", 2)):
        assert prompt.split("\n\n")[1:3] == ["## New guidance from the user", "Make it three"]
        assert "## Your part\n\nTASK=Make it two" in prompt and "{{" not in prompt
    assert project.prompt("address", 2).startswith("# loopd: address\n\n## Conflicts with main")
    assert project.prompt("address", 3).count("A side is lost.") == 1

    first, after_the_fix, after_the_approval = (project.prompt("review", n) for n in (3, 4, 5))
    for prompt in (first, after_the_fix):
        assert prompt.startswith("# loopd: review\n\n## Conflicts that were resolved")
        assert "\n-uno\n-=======\n-three\n" in prompt and "\n+resolved\n" in prompt
    assert "newer commits" in after_the_fix and "newer commits" not in first
    assert "Conflicts" not in after_the_approval
