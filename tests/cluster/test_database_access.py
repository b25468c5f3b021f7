"""Reaching the shared database: its URL, its password, and a restart of the server."""

from pathlib import Path

import pytest

from support import postgres_server
from support.project import WAIT_FOR_RELEASE, approve, wait_until

pytestmark = pytest.mark.team


def test_a_run_in_the_foreground_survives_a_restart_of_the_database(project):
    project.script(implement=f"{WAIT_FOR_RELEASE}; echo two > app.txt")
    process = project.run_until_waiting()
    project.server.stop()
    try:
        project.release()
        wait_until(lambda: "Trying again" in process.log.read_text())
        assert "Check that the server is up" in project.loopd("status", code=1).err
    finally:
        project.server.start()
    assert process.wait() == 0
    assert project.calls().count("implement") == 1
    assert "run_resumed" not in project.events()


@pytest.mark.parametrize("variable", ["LOOPD_DATABASE_URL", "PGPASSWORD"])
def test_the_password_reaches_no_child_process_file_or_row(project, variable):
    if variable == "PGPASSWORD":
        bare = project.database.replace(f":{postgres_server.QUOTED_PASSWORD}", "")
        project.env |= {"LOOPD_DATABASE_URL": bare, "PGPASSWORD": postgres_server.PASSWORD}
    spy = f"env >> {project.control}/seen"
    project.configure(
        notify=[{"command": spy}], setup=[spy], phases=["implement", "gate", "review"]
    )
    project.hook("pre-commit", spy)
    project.script(implement=f"{spy}; echo two > app.txt", gate=spy, review=f"{spy}; {approve()}")
    output = project.loopd(
        "run", "-t", f"The password is {postgres_server.PASSWORD}", "-n", "job", "-y"
    ).text
    output += project.loopd("doctor", code=None).text
    seen = (project.control / "seen").read_text()
    assert seen.count("LOOPD_HOME=") == 8  # the clean check runs setup and the gate again
    rows = [project.sql(f"SELECT * FROM {table}") for table in ("runs", "journal", "tails")]
    assert "hunter2" not in f"{seen} {output} {rows}"


@pytest.mark.parametrize(
    ("url", "code", "expected"),
    [
        ("postgresql://loopd:hunter2-wrong@127.0.0.1:{port}/postgres", 1, "authentication failed"),
        ("postgres://loopd:{password}@127.0.0.1:{port}/missing", 1, "does not exist"),
        ("postgresql://loopd:a@hunter2@127.0.0.1:{port}/x", 2, "%40"),
        ("postgresql://loopd:hunter2/b@127.0.0.1:{port}/x", 2, "%2F"),
        ("postgresql://loopd:hunter2%zz@127.0.0.1:{port}/x", 2, "%25"),
        ("mysql://loopd:hunter2@127.0.0.1:{port}/x", 2, "postgresql://USER"),
    ],
)
def test_a_bad_url_is_a_clear_error_without_the_password(project, url, code, expected):
    project.env["LOOPD_DATABASE_URL"] = url.format(
        port=project.server.port, password=postgres_server.QUOTED_PASSWORD
    )
    for command in ("status", "serve"):
        output = project.loopd(command, code=code).text
        assert expected in output
        assert "hunter2" not in output


def test_a_database_that_is_unsuitable_or_someone_elses_is_refused(project):
    project.env["LOOPD_WORKER_TIMEOUT"] = "soon"
    assert "1s to 12h" in project.loopd("serve", code=2).err
    del project.env["LOOPD_WORKER_TIMEOUT"]
    project.env["LOOPD_DATABASE_URL"] = project.server.new_database("template0", "ENCODING LATIN1")
    assert "Unicode" in project.loopd("serve", code=2).err
    project.database = project.env["LOOPD_DATABASE_URL"] = project.server.new_database("empty")
    project.sql("CREATE TABLE alembic_version AS SELECT 'ae1027a6acf' AS version_num")
    assert "another program's" in project.loopd("serve", code=2).err
    assert project.loopd("status", "--json").json == []


def test_the_service_gets_the_url_from_a_file_that_only_the_user_can_read(project):
    service = project.loopd("serve", "--install", "--json").json
    assert "hunter2" not in Path(service["path"]).read_text()
    env = Path(service["env"])
    assert env.read_text() == f"LOOPD_DATABASE_URL='{project.database}'\n"
    assert env.stat().st_mode & 0o777 == 0o600
