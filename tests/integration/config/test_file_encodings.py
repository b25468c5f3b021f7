"""Files as people save them: each gives the clean file's result, or a refusal that says why."""

import codecs
import io
import re

import pytest

from loopd.common.errors import InputError
from loopd.common.titles import title
from loopd.config import loader, templates
from loopd.config.schema import Config
from loopd.config.taskfile import TaskFile
from loopd.runner.base import plans
from loopd.scheduler.batches import parse
from loopd.statemachine.verdict import MalformedVerdict, parse_verdict
from loopd.workspace import textfile
from support.plans import queue


def batch(path):
    listed = parse.read(path)
    if listed.problems:
        raise InputError(*listed.problems)
    return [
        (task.name, task.keys, title(task.text), TaskFile(task.text).status)
        for task in listed.tasks
    ]


def plan(path):
    found = plans.of_task(textfile.read(path, "task file"), "it")
    return [(scope.title, scope.commands) for scope in found.scopes]


def prompt(path):
    config = Config(phase={"own": {"kind": "review", "prompt": path.name}})
    template = templates.read_template(path.parent, config, "own")
    return templates.fill(template, {"TASK_FILE": "x"}).split()


def config(path):
    return loader.from_files(path.parent, path)


def verdict(path):
    return parse_verdict(textfile.decode(path.read_bytes(), "the verdict"))


KINDS = {
    "task.md": (batch, "---\nmax_rounds: 2\nmodel: big\nstatus: DONE\n---\n# The café\n\nDo it.\n"),
    "plan.md": (plan, queue("make test", "ls café").replace("Part 1", "Café")),
    "prompt.md": (prompt, "---\ntitle: Mine\n---\n# The café\n\nRead {{ TASK_FILE }}.\n"),
    "config.toml": (config, 'gate = "ls café"\nmax_rounds = 2\nsquash = true\n[budget]\nusd = 1.5'),
    "batch.toml": (batch, 'budget_usd = 1.5\n[[task]]\ntask = "ls café"\nrepeat = true\n'),
    "verdict.json": (verdict, '{\n"verdict": "APPROVED",\n"summary": "The café is open."\n}\n'),
}
MARKDOWN, TOML = ("task.md", "plan.md", "prompt.md"), ("config.toml", "batch.toml")


def swap(old, new):
    return lambda text: re.sub(old, new, text)


SAME = {
    "CRLF": (KINDS, swap("\n", "\r\n")),
    "CR": (KINDS, swap("\n", "\r")),
    "CRLF, converted twice": (KINDS, swap("\n", "\r\r\n")),
    "BOM": (KINDS, lambda text: text.encode("utf-8-sig")),
    "joined, each part with a BOM": (KINDS, swap("(?m)^", "\ufeff")),
    "UTF-16": (KINDS, lambda text: text.replace("\n", "\r\n").encode("utf-16")),
    "UTF-16 with no BOM": (KINDS, lambda text: text.encode("utf-16-be")),
    "Windows-1252": (KINDS, lambda text: text.encode("cp1252")),
    "blank lines around": (KINDS, lambda text: f"\n \n{text}\n\n"),
    "no last newline": (KINDS, str.rstrip),
    "spaces at line ends": (KINDS, swap("\n", " \t\n")),
    "non-breaking spaces": (MARKDOWN, swap("(?<!make)(?<!ls) ", "\xa0")),
    "a French colon": (MARKDOWN, swap("(?<!Shape):", "\xa0:")),
    "colours": (("task.md", "plan.md"), swap("(?m)^#.*", "\x1b[32m\\g<0>\x1b[0m")),
    "a key as words": (["task.md"], swap("max_rounds", "Max rounds")),
    "front matter": (["plan.md"], lambda text: f"---\ntitle: x\n---\n{text}"),
    "stars and bold labels": (["plan.md"], swap("- (.*?):", r"* **\1:**")),
    "headings in capitals": (["plan.md"], swap("## Exec.*", lambda match: match[0].upper())),
    "a heading in a fence": (["plan.md"], lambda text: f"{text}\n```\n### Scope 9: No\n```\n"),
    "an escaped underscore": (["prompt.md"], swap("_", r"\\_")),
    "a fence": (["verdict.json"], lambda text: f"```json\n{text}```\n"),
}
# Each key is a pattern that the error message must match.
REFUSED = {
    "not text.*Save it as UTF-8": (KINDS, lambda text: b"PK\x03\x04\0\0" + text.encode()),
    "not text that loopd": (KINDS, lambda text: codecs.BOM_UTF8 + text.encode("cp1252")),
    "loopd can read": (KINDS, lambda text: text.replace("\n", "\0\n", 1)),
    "curly quotes": ((*TOML, "task.md"), swap('"(.*)"|big', "“\\1”")),
    "non-breaking": (TOML, swap("= ", "=\xa0")),
    "code fence": (TOML, lambda text: f"```toml\n{text}\n```"),
    "merge conflict": (TOML, lambda text: f"<<<<<<< HEAD\n{text}"),
    "no colon": (TOML, swap(" =", ":")),
    "comment with #": (TOML, lambda text: f"// mine\n{text}"),
    "in lower case": (TOML, swap("true", "True")),
    "with a point": (TOML, swap(r"1\.5", "1,5")),
    'in "quotes"': (TOML, swap('"', "")),
    "single quotes": (TOML, swap("ls ", r"C:\\Users\\")),
    "twice": (TOML, swap(".*true\n", r"\g<0>\g<0>")),
    "not valid TOML": (TOML, swap(r"1\.5", "1" * 5000)),
    "with no quotes": (["config.toml"], swap("2", '"2"')),
    "between two lines of ---": (["task.md"], lambda text: "---\nMax rounds: 2\n\nDo it."),
    "Did you mean `TASK_FILE`": (["prompt.md"], swap("TASK_FILE", "task_file")),
    "Scope 2: Title": (["plan.md"], swap("Scope 2", "Scope 3")),
    "exactly one JSON object": (["verdict.json"], swap("\n}", ",\n}")),
}


def read(folder, kind, change=str):
    reader, clean = KINDS[kind]
    saved = change(clean)
    (folder / kind).write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    return reader(folder / kind)


@pytest.fixture(autouse=True)
def without_the_users_config(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))


@pytest.mark.parametrize("way", SAME)
def test_it_gives_the_clean_files_result(tmp_path, way):
    kinds, change = SAME[way]
    for kind in kinds:
        assert read(tmp_path, kind, change) == read(tmp_path, kind), kind


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_cause(tmp_path, message):
    kinds, change = REFUSED[message]
    for kind in kinds:
        with pytest.raises((InputError, MalformedVerdict), match=message):
            read(tmp_path, kind, change)


def test_western_text_that_looks_a_little_like_utf_8_is_read():
    text = "„Spaß“, «\xa0café\xa0», NÃO…"
    assert textfile.decode(text.encode("cp1252"), "it") == text


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("utf-16", "UTF-16"),
        ("utf-16-le", "UTF-16LE"),
        ("utf-16-be", "UTF-16BE"),
        ("cp1252", "Windows-1252"),
    ],
)
@pytest.mark.parametrize("kind", [*MARKDOWN, *TOML])
def test_a_warning_names_the_encoding_of_a_users_file(tmp_path, caplog, kind, encoding, name):
    read(tmp_path, kind, lambda text: text.encode(encoding))
    [warning] = caplog.messages
    assert f"{tmp_path / kind} is not UTF-8, and was read as {name}." in warning


def test_utf_8_with_a_stray_byte_is_read_as_windows_1252_with_a_warning(caplog):
    data = "# The café\n\nDo it.\n".encode() + b"# caf\xe9"
    assert textfile.read_stream(io.BytesIO(data), "the task") == data.decode("cp1252")
    [warning] = caplog.messages
    assert warning.startswith("the task is not UTF-8, and was read as Windows-1252.")


def test_text_in_the_code_page_of_another_script_is_refused():
    with pytest.raises(InputError, match="Save it as UTF-8"):
        textfile.decode("Исправь парсер, он падает\n".encode("cp1251"), "it")


def test_what_an_agent_wrote_gets_no_warning(tmp_path, caplog):
    assert read(tmp_path, "verdict.json", lambda text: text.encode("utf-16")).approved
    assert not caplog.messages


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("text", ["", "a", "Go", "é", "🎉", "\x1b[31mé\x1b[0m", "\x01\x02", "+/v8"])
def test_utf_8_is_read_as_it_is_with_no_warning(caplog, bom, text):
    assert textfile.read_stream(io.BytesIO((bom + text).encode()), "it") == text
    assert not caplog.messages


def test_a_prompt_whose_name_is_nearly_right_is_warned_of(project):
    wrong = {"implment.md": "implement", "review.md.txt": "review", "plan-review.md": "plan_review"}
    others = ("address.md", "address2.md", "docs.md.bak", "README.md", "security.md")
    project.write(dict.fromkeys([*wrong, *others], "Go"), project.repo / templates.OVERRIDES)
    message = project.loopd("run", "-t", "x", "--dry-run").err
    assert dict(re.findall(r"prompts/(\S+) matches no phase.*`(\w+).md`", message)) == wrong


@pytest.mark.parametrize(
    ("script", "mode", "command", "message"),
    [
        ("#!/bin/sh\r\ntrue\r\n", 0o755, ["./agent"], "Windows line endings"),
        ("\ufeff#!/bin/sh\n", 0o755, ["./agent"], "starts with a BOM"),
        ("true\n", 0o755, ["./agent"], "names no interpreter"),
        ("#!/bin/sh\n", 0o644, ["./agent"], "chmod +x"),
        ("#!/bin/sh\n", 0o755, ["./agent --yes"], "its own quotes"),
        ("#!/bin/sh\n", 0o755, "./agent --yes", "its own quotes"),
    ],
)
def test_a_command_that_cannot_start_is_refused_with_its_fix(
    project, script, mode, command, message
):
    project.write({"agent": script})
    (project.repo / "agent").chmod(mode)
    project.configure(adapters={"scripted": {"command": command}})
    assert message in project.loopd("run", "-t", "x", "-y", code=2).err


def test_a_guessed_placeholder_for_the_prompt_is_warned_of(project):
    command = ["sh", "{prompt}", "--file={prompt-file}", "{prompt_file}", "${task}", "{print}"]
    project.configure(adapters={"scripted": {"command": command}})
    message = project.loopd("run", "-t", "x", "--dry-run").err
    assert re.findall(r"(\S+) is not a placeholder", message) == ["{prompt}", "{prompt-file}"]
