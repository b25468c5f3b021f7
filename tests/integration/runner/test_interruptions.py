"""The cap on a step that keeps being interrupted is counted in the journal."""

from support.project import WAIT_FOR_RELEASE


def test_a_step_that_keeps_killing_its_supervisor_is_capped_across_resumes(project):
    project.script(implement=f"{WAIT_FOR_RELEASE}; echo two > app.txt")
    project.run_until_waiting()
    for _ in range(3):
        project.reboot()
        project.wait_for_step(project.fork("resume", "job"))
    project.reboot()
    run = project.resume(code=3)
    assert (run["reason"], project.calls()) == ("engine_failed", ["implement"] * 4)
    assert "keeps being interrupted" in run["detail"]

    project.release()
    assert project.resume()["status"] == "done"


def test_a_step_that_the_user_keeps_pausing_is_never_capped(project):
    project.script(implement=f"{WAIT_FOR_RELEASE}; echo two > app.txt")
    process = project.run_until_waiting()
    for _ in range(5):
        project.loopd("pause", "job", "--now")
        assert process.wait() == 4
        process = project.wait_for_step(project.fork("resume", "job"))
    project.release()
    assert process.wait() == 0
