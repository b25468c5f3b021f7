"""Shell completion."""


def test_commands_runs_and_batches_are_completed_but_not_names_with_shell_syntax(project, night):
    for name in ("fix-login", "fix-logout"):
        night.task(name)
    night.task("odd", name="fix $(touch pwned)")
    runs = night.batch("--queue")

    def offered(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        project.env |= {"_LOOPD_COMPLETE": "bash_complete", **words}
        return sorted(item.removeprefix("plain,") for item in project.loopd().out.split())

    assert offered("loopd sta") == ["stats", "status"]
    for command in ("status", "resume fix-login", "logs", "cancel", "run --after"):
        assert offered(f"loopd {command} fix") == ["fix-login", "fix-logout"]
    odd = runs["fix $(touch pwned)"]["id"]
    assert offered("loopd history ") == sorted(["fix-login", "fix-logout", odd])
    assert offered(f"loopd diff {odd[:6]}") == [odd]
    assert offered("loopd report --batch t") == ["tasks"]
    assert offered("loopd nonsense fix") == []
