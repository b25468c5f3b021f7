"""`init --from loop.config.mjs`, with the real node."""

import shutil
import tomllib

import pytest

from loopd.common.errors import InputError
from loopd.config import aloop
from loopd.config.aloop import node_module
from support.prerequisites import require

FROM = ("init", "--from", "loop.config.mjs")
HINT = "loopd init --from loop.config.mjs"
FULL = """
console.log('a banner');
setInterval(() => {}, 1000);
export default {
  baseBranch: 'main', branchPrefix: 'feat/', remote: null, worktrees: true, quiet: false,
  maxRounds: 2, timeoutMs: 30 * 60 * 1000, budget: { usd: 2.5, wallClockMs: 90_000, tokens: 0 },
  setup: [{ argv: ['npm', 'ci'] }],
  gate: ['echo "🙂"', { posix: 'make', windows: 'nmake' }, { windows: 'only' }],
  reviewRoles: ['security'],
  phases: [
    'implement',
    { name: 'tidy', kind: 'agent', prompt: 'sweep', permissions: ['write-worktree'] },
    { name: 'lint', kind: 'gate', commands: ['lint'], hermetic: true },
    'gate', 'review', 'address', 'pr-description', 'publish',
  ],
  engines: {
    default: { name: 'mine', agent: 'expert' },
    review: { name: 'gemini', effort: 'high' },
    'review-security': { model: 'big' },
    'pr-description': 'codex',
  },
  adapters: { mine: { command: () => ({}) } },
  'odd\\nkey = 1': true,
};
"""


@pytest.fixture
def node(project):
    require(shutil.which("node"), "node")
    (project.root / "bin/node").symlink_to(shutil.which("node"))
    (project.repo / "loopd.toml").unlink()


def converted(project, source):
    project.write({"loop.config.mjs": source})
    return aloop.convert(project.repo / "loop.config.mjs", project.repo)


def test_a_config_is_converted_and_the_rest_is_named_everywhere(project, node):
    prompts = {f".loop/prompts/{name}.md": f"My {name}" for name in ("sweep", "review-security")}
    project.write({"loop.config.mjs": FULL, **prompts})
    result = project.loopd(*FROM, "--json")
    text = (project.repo / "loopd.toml").read_text()
    written = tomllib.loads(text)
    del written["sandbox"]  # that depends on the machine
    assert written == {
        "base_branch": "main",
        "max_rounds": 2,
        "prove_tests": True,
        "auto_clean": "7d",
        "timeout": "30m",
        "budget": {"usd": 2.5, "time": "90s"},
        "setup": [["npm", "ci"]],
        "gate": ['echo "🙂"', "make"],
        "protect": ["/loopd.toml", "/.loop/"],
        "phases": ["implement", "tidy", "lint", "gate", "review", "security", "address", "git"],
        "phase": {
            "tidy": {"kind": "agent", "optional": False, "prompt": ".loop/prompts/sweep.md"},
            "lint": {"kind": "gate", "commands": ["lint"]},
            "security": {"kind": "review", "prompt": ".loop/prompts/review-security.md"},
        },
        "engines": {
            "default": {"name": "mine"},
            "review": {"name": "gemini"},
            "security": {"name": "gemini", "model": "big"},
        },
    }
    named = (
        "branchPrefix budget.tokens gate[2] phases.lint.hermetic phases.pr-description "
        "phases.publish adapters.mine engines.default.agent engines.review.effort "
        "engines.review-security.effort engines.pr-description"
    ).split()
    assert {item["key"] for item in result.json["left_out"]} == {*named, "odd\nkey = 1"}
    assert all(f"# - {key}: " in text and f"{key}: " in result.err for key in named)
    assert 'phases.lint.hermetic: Set kind = "container"' in text
    assert "[adapters.mine]" in project.loopd("run", "-t", "x", "--dry-run", code=2).err
    assert "exists" in project.loopd(*FROM, code=2).err


def test_a_shell_and_a_prompt_folder_carry_over_and_a_secret_does_not(project, node, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")
    project.write({"words/review.md": "{{UNRESOLVED_FINDINGS}}"})
    values, left_out = converted(
        project,
        "export default { shell: 'bash', gate: ['a'], promptDir: 'words', "
        "setup: [`login ${process.env.MY_TOKEN}`] }",
    )
    assert values == {
        "gate": [["bash", "-c", "a"]],
        "preset": "words",
        "engines": {"default": {"name": "claude"}},
    }
    assert list(left_out) == ["setup", "publish", "the prompt of review"]


def test_values_of_the_wrong_shape_are_named(project, node):
    values, left_out = converted(
        project,
        "export default { gate: () => 1, maxRounds: Infinity, timeoutMs: '5m', budget: 3, "
        "preset: 'gone', engines: { default: 7 }, phases: [7, 'odd', 'gate', 'gate'] }",
    )
    assert values == {"phases": ["gate", "git"]}
    assert set(left_out) == set(
        "gate[0] maxRounds timeoutMs budget preset engines.default "
        "phases[0] phases.odd phases[3]".split()
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("throw new Error('boom')", "does not load: Error: boom"),
        ("export default () => ({})", "type function"),
        ("export default Promise.resolve({})", "type promise"),
        ("export const gate = []", "type undefined"),
        ("process.exit(0)", "exited with 0 before"),
    ],
)
def test_a_file_that_gives_no_settings_is_refused(project, node, source, message):
    with pytest.raises(InputError, match=message):
        converted(project, source)


def test_a_file_that_hangs_is_ended(project, node, monkeypatch):
    monkeypatch.setattr(node_module, "TIMEOUT_SECONDS", 0.3)
    monkeypatch.setenv("LOOPD_HOME", str(project.home))  # so that a survivor fails the test
    with pytest.raises(InputError, match="still loading"):
        converted(project, "for (;;);")


def test_the_file_is_only_hinted_at_until_it_is_asked_for(project):
    own_config = (project.repo / "loopd.toml").rename(project.root / "own.toml")
    project.write({"loop.config.mjs": "(await import('fs')).writeFileSync('ran', '')"})
    dry = ("run", "-t", "x", "--dry-run")
    assert HINT in project.loopd(*dry, code=2).err
    assert HINT in project.loopd(*dry, "--config", own_config).err
    assert HINT in project.loopd("doctor", code=1).out
    assert HINT in project.loopd("init").err
    assert HINT not in project.loopd(*dry, "--config", own_config).err
    assert not (project.repo / "ran").exists()

    (project.repo / "loopd.toml").unlink()
    project.env["PATH"] = str(project.root / "bin")
    assert "needs `node`" in project.loopd(*FROM, code=2).err
    assert not (project.repo / "loopd.toml").exists()
