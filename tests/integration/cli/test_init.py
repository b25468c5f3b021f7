"""`loopd init`, and the gate of a run that has none in its config."""

import tomllib

FILES = {
    "package.json": '{"scripts": {"test": "jest", "lint": "eslint --fix ."}}',
    "package-lock.json": "{}",
    ".github/workflows/ci.yml": "on: push\njobs: {types: {steps: [{run: npx tsc --noEmit}]}}\n",
}


def init(project, files, *args):
    (project.repo / "loopd.toml").unlink()
    project.write(files)
    return project.loopd("init", *args), (project.repo / "loopd.toml").read_text()


def test_init_writes_a_config_that_works_and_overwrites_none(project):
    assert "exists" in project.loopd("init", code=2).err
    own = (project.repo / "loopd.toml").read_text()
    written = tomllib.loads(init(project, FILES)[1])
    assert written["gate"] == ["CI=true npm test", "CI=true npx tsc --noEmit"]
    assert written["setup"] == ["npm ci"]
    assert (written["prove_tests"], written["auto_clean"]) == (True, "7d")
    project.write({"home/.config/loopd/config.toml": own}, project.root)
    project.env["XDG_CONFIG_HOME"] = str(project.root / "home/.config")
    assert "npm test" in project.loopd("run", "-t", "x", "--dry-run", "-e", "scripted").out


def test_init_says_where_each_command_came_from_and_what_it_skipped(project):
    result, text = init(project, FILES, "--json")
    source = ".github/workflows/ci.yml, job types"
    assert result.json["detected"] == [
        {"kind": "setup", "command": "npm ci", "source": "package-lock.json"},
        {"kind": "test", "command": "CI=true npm test", "source": "package.json"},
        {"kind": "types", "command": "CI=true npx tsc --noEmit", "source": source},
    ]
    assert result.json["skipped"] == [
        {"command": "npm run lint", "source": "package.json", "reason": "it rewrites files"}
    ]
    for said in (
        "from package-lock.json",
        f"types, from {source}",
        "`npm run lint` from package.json: it rewrites files",
    ):
        assert said in text
        assert said in result.err


def test_a_name_that_is_not_valid_unicode_does_not_stop_init(project):
    workflow = 'on: push\njobs: {"a\\ud800\\nb": {steps: [{run: go test}]}}\n'
    _, text = init(project, {".github/workflows/ci.yml": workflow})
    assert tomllib.loads(text)["gate"] == ["CI=true go test"]


def test_lint_alone_is_not_taken_for_a_gate_in_silence(project):
    project.configure(gate=None)
    project.commit({"Makefile": "lint:\n\t./check-style\n"})
    assert "found no test command" in project.loopd("run", "-t", "x", "-y", code=2).err
    assert "found no test command" in init(project, {})[0].err


def test_a_guessed_gate_runs_with_ci_set(project):
    project.configure(gate=None)
    project.commit({"Makefile": 'test:\n\tprintenv CI | grep -x "true"\n'})
    assert project.run()["status"] == "done"
