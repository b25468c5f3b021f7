"""`LOOPD_LOG`, warnings, and the log file for unexpected errors."""

import logging

from loopd.common import log
from loopd.common.redaction import Secrets

SECRET = "correct-horse-battery"


def test_the_debug_log_is_masked_and_leaves_stdout_alone(project):
    project.write({".env": f"DB_PASSWORD={SECRET}\n"})
    project.configure(copy=[".env"], gate=[f"test -n {SECRET}"])
    project.env["LOOPD_LOG"] = "debug"
    result = project.loopd("run", "-t", "Make it two", "-n", "job", "-y", "--json")
    assert result.json["status"] == "done"
    assert "workspace.git: git commit" in result.err
    assert " in implement: StartStep with " in result.err
    assert " starts step 2 in " in result.err and "step 2: exited, codes (0,)" in result.err
    assert "phase_completed, git to done" in result.err
    assert "***" in result.err and SECRET not in result.err


def test_a_secret_with_a_quote_is_masked_in_a_logged_command(project):
    project.env |= {"LOOPD_LOG": "debug", "API_TOKEN": "hunter2'hunter3"}
    project.configure(gate=['test -n "hunter2\'hunter3"'])
    logged = project.loopd("run", "-t", "Make it two", "-y", "--json").err
    assert "/bin/sh -c 'test -n \"***\"'" in logged and "hunter" not in logged


def test_an_unknown_level_is_refused(project):
    project.env["LOOPD_LOG"] = "loud"
    assert "Set it to `debug`" in project.loopd("status", code=2).err


def test_a_file_that_is_not_utf_8_is_named_once_with_its_encoding(project):
    task = project.root / "task.md"
    task.write_bytes("Ändere die Größe des Menüs für alle Geräte.\n".encode("cp1252"))
    result = project.loopd("run", "--task-file", task, "-n", "job", "-y")
    [warning] = [line for line in result.err.splitlines() if "UTF-8" in line]
    assert warning.startswith("warning: ")
    assert "task.md" in warning and "Windows-1252" in warning


def break_the_history():
    from loopd.storage import chain

    def fail(*_):
        raise KeyError(f"no {SECRET}")

    chain.read_rows = fail


def test_an_unexpected_error_leaves_its_traceback_in_the_file_that_it_names(project):
    project.run()
    project.env["API_TOKEN"] = SECRET
    process = project.fork("history", "job", prelude=break_the_history)
    assert process.wait() == 1
    [line] = process.log.read_text().splitlines()
    log_file = project.home / "loopd.log"
    assert f"(KeyError: 'no ***'). Its traceback is in {log_file}." in line
    assert "Traceback" in log_file.read_text() and ", in fail" in log_file.read_text()
    assert SECRET not in log_file.read_text()
    log_file.unlink()


def test_a_log_file_that_cannot_be_written_is_no_second_error(tmp_path):
    (tmp_path / "loopd.log").mkdir()
    message = log.report_unexpected(ValueError("bad"), tmp_path / "loopd.log")
    assert "ValueError: bad" in message and "LOOPD_LOG=debug" in message


def test_a_repeated_error_does_not_fill_the_disk(tmp_path):
    for _ in range(30):
        log.report_unexpected(ValueError("x " * 100_000), tmp_path / "loopd.log")
    assert {path.name for path in tmp_path.iterdir()} == {"loopd.log", "loopd.log.1"}
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 3_000_000


def test_a_program_with_its_own_handler_gets_masked_records(caplog):
    log.hide(Secrets({"DB_PASSWORD": "from-an-env-file"}))
    caplog.set_level(logging.DEBUG, "loopd.example")
    log.get_logger("loopd.example").debug(
        "%s", "from-an-env-file", exc_info=KeyError("ghp_" + "a" * 36)
    )
    assert caplog.messages == ["***\nKeyError: '***'"]
