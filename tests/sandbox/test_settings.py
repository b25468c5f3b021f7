"""The table [sandbox]: its errors and warnings, how files merge, and how loopd adds to it."""

import tomllib

import pytest

from loopd.common.errors import InputError
from loopd.config import loader, sandbox_table
from loopd.config.pipelines import pipeline_of
from loopd.runner.operations import sandbox_warnings

ON = '[sandbox]\nkind = "bubblewrap"\n'


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LOOPD_HOME", str(tmp_path / "state/loopd"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    for name in ("home/.config/loopd", "home/data", "state/loopd", "repo/.git"):
        (tmp_path / name).mkdir(parents=True)
    return tmp_path / "repo"


def load(repo, text):
    (repo / "loopd.toml").write_text(text)
    return loader.validate(loader.from_files(repo, None), "the config")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sandbox = true", 'sandbox.kind = "bubblewrap"'),
        ('sandbox.kind = "docker"', 'should be "container"'),
        ('sandbox.kind = "bwrap"', "'bubblewrap'"),
        ('sandbox.kind = "container"', "needs an `image`"),
        ("sandbox.network = true", '"all"'),
        ('sandbox.network = "none"', "[] allows none"),
        ('sandbox.network = "a.test, b.test"', "should list hosts"),
        ('sandbox.network = ["https://a.test/simple"]', "not URLs"),
        ('sandbox.ports = ["5432:5432"]', "no quotes"),
        ("sandbox.ports = [0]", "from 1 to 65535"),
        ('sandbox.env = { A = "b" }', "with no values"),
        ('sandbox.env = ["A=b"]', "with no values"),
        ('sandbox.env = ["LOOPD_DATABASE_URL"]', "cannot have LOOPD_DATABASE_URL"),
        ("sandbox.read = [1]", "should list paths"),
        ("sandbox.port = [1]", "`ports`"),
    ],
)
def test_a_mistake_is_named_with_its_fix(repo, text, expected):
    with pytest.raises(InputError) as raised:
        load(repo, text)
    assert expected in str(raised.value)


def test_a_repositorys_lists_add_to_the_users_own(repo):
    loader.user_file().write_text('[sandbox]\nimage = "mine"\nnetwork = "a.test"\nports = 1\n')
    text = '[sandbox]\nkind = "container"\nnetwork = ["b.test", "a.test"]\nports = [2]\n'
    sandbox = load(repo, text).sandbox
    assert (sandbox.image, sandbox.network, sandbox.ports) == ("mine", ["a.test", "b.test"], [1, 2])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ON + 'env = ["G*"]', "GITHUB_TOKEN"),
        (ON + 'env = ["SSH_*"]', "SSH_AUTH_SOCK"),
        (ON + 'env = ["GH_TOKEN", "MYAPP_*"]', None),
        (ON + 'read = ["~/absent"]', "does not exist"),
        (ON + 'read = ["~"]', "your home folder"),
        (ON + 'read = ["../state"]', "loopd's records"),
        (ON + 'write = ["${LOOPD_REPO}"]', "your checkout"),
        (ON + 'read = ["."]\nwrite = ["$HOME/data"]', None),
        (ON + 'network = ["localhost"]', "`ports`"),
        ('setup = ["cp $LOOPD_REPO/a ."]\n' + ON, 'read = ["."]'),
        ('setup = ["cp $LOOPD_REPO/a ."]\n' + ON + 'read = "$LOOPD_REPO"', None),
        ('sandbox.network = ["a.test"]', "no `kind`"),
        ('sandbox = { kind = "none", network = ["a.test"] }', None),
    ],
)
def test_what_would_surprise_the_user_is_warned_of(repo, text, expected):
    config = load(repo, text)
    warnings = list(sandbox_warnings.of(repo, config, pipeline_of(config)))
    assert [expected in each for each in warnings] == ([True] if expected else [])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("gate = [] # mine", 'gate = [] # mine\n\n[sandbox]\nnetwork = ["b.test"]\n'),
        (
            f"{ON}# ports = [1]\n\n# Who works.\n[engines]\n",
            f'{ON}network = ["b.test"]\n# ports = [1]\n\n# Who works.\n[engines]\n',
        ),
        (
            "[sandbox]\nnetwork = [\n  'a.test',  # café\n]\n",
            "[sandbox]\nnetwork = [\n  'a.test',  # café\n  \"b.test\",\n]\n",
        ),
        ('sandbox.network = "a.test"\n', 'sandbox.network = ["a.test", "b.test"]\n'),
        (
            'sandbox.ports = [1]\ngate = []\nsandbox.env = ["A"]\n[engines]\n',
            None,
        ),
        ("sandbox.ports = [1]\n[engines]\n", None),
        (f'{ON}# network = ["packages.example.com"]\n', f'{ON}network = ["b.test"]\n'),
        ("sandbox = { ports = [1] }\n", None),
        ("[sandbox]", '[sandbox]\nnetwork = ["b.test"]\n'),
    ],
)
@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_adding_keeps_the_rest_of_the_file(tmp_path, before, after, encoding, end):
    path = tmp_path / "loopd.toml"
    before = f"# Mine.\n{before}"
    path.write_bytes(before.replace("\n", end).encode(encoding))
    sandbox_table.add(path, {"network": ["b.test"]})
    if after:
        assert path.read_bytes() == f"# Mine.\n{after}".replace("\n", end).encode(encoding)
    else:
        expected = tomllib.loads(before)
        expected["sandbox"]["network"] = ["b.test"]
        assert tomllib.loads(path.read_text(encoding)) == expected


def test_a_file_that_is_read_only_stays_as_it_is(tmp_path):
    path = tmp_path / "loopd.toml"
    path.write_text(ON)
    path.chmod(0o444)
    with pytest.raises(InputError, match="by hand"):
        sandbox_table.add(path, {"ports": [1]})
    assert path.read_text() == ON
