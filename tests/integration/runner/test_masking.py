"""Masking changes what is shown, never what is decided. Here a password is also a folder's name."""

import re
import shlex

import pytest

from loopd.common.redaction import Secrets, could_be
from loopd.statemachine.masked_paths import label, stands_for
from support.plans import WRITE_SCOPE, findings, queue
from support.project import approve

SETTINGS = "shopfront/settings.py"
OTHER_SETTINGS = "warehouse/settings.py"


@pytest.fixture
def shop(project):
    """A project whose passwords are also folder names. Neither may reach the database."""
    project.commit({".gitignore": ".env\n", SETTINGS: "old\n", OTHER_SETTINGS: "old\n"})
    project.write({".env": "POSTGRES_PASSWORD=shopfront\nREDIS_PASSWORD=warehouse\n"})
    project.configure(copy=[".env"], protect=["settings.py"])
    project.script(implement=f"echo two > app.txt; echo new > {SETTINGS}")
    yield project
    stored = str(project.sql("SELECT * FROM journal") + project.sql("SELECT * FROM runs"))
    assert "shopfront" not in stored and "warehouse" not in stored
    project.loopd("verify")


def test_a_protected_path_stays_protected_until_it_is_restored(shop):
    assert shop.run(code=3)["reason"] == "protected_path"
    assert shop.resume(code=3)["reason"] == "protected_path"
    assert SETTINGS in shop.prompt("address")
    shop.script(address=f"echo old > {SETTINGS}")
    assert shop.resume()["status"] == "done"
    assert shop.show(SETTINGS) == "old"


@pytest.mark.parametrize("given", ["the real path", "the suggested flag", "an older suggestion"])
def test_a_protected_path_can_be_allowed(shop, given):
    suggested = re.search(r"--allow=\S+", shop.run(code=3)["detail"])[0]
    flag = {
        "the real path": f"--allow={SETTINGS}",
        "the suggested flag": shlex.split(suggested)[0],
        "an older suggestion": "--allow=***/settings.py",
    }[given]
    assert shop.resume(flag)["status"] == "done"
    assert shop.show(SETTINGS) == "new"


def test_allowing_one_path_does_not_allow_another_that_is_masked_alike(shop):
    shop.script(implement=f"echo new | tee {SETTINGS} {OTHER_SETTINGS}")
    shop.run(code=3)
    assert shop.resume("--allow", SETTINGS, code=3)["reason"] == "protected_path"
    assert OTHER_SETTINGS in shop.prompt("address") and SETTINGS not in shop.prompt("address")


def test_a_path_stays_protected_when_its_secret_is_no_longer_known(project):
    project.commit({SETTINGS: "old\n"})
    project.configure(protect=["settings.py"])
    project.script(implement=f"echo new > {SETTINGS}")
    project.env["DB_PASSWORD"] = "shopfront"
    assert "***/settings.py" in project.run(code=3)["detail"]
    del project.env["DB_PASSWORD"]
    assert project.resume(code=3)["reason"] == "protected_path"
    assert project.resume("--allow", SETTINGS)["status"] == "done"


@pytest.mark.parametrize("name", ["shopfront/generated.py", "'x***y'", "$(printf 'caf\\351.db')"])
def test_what_setup_leaves_is_not_committed(shop, name):
    shop.configure(setup=[f"touch {name}"])
    shop.script(implement="echo two > app.txt")
    shop.run()
    assert shop.git("diff", "--name-only", "main", "loopd/job") == "app.txt"
    assert "Ignored files" not in shop.prompt("review")


def test_conflict_marks_are_not_committed(shop):
    shop.configure(protect=None, max_gate_fixes=1)
    shop.run()
    shop.commit({SETTINGS: "theirs\n"})
    run = shop.resume("--onto", "main", code=3)
    assert "conflict marks" in run["detail"]
    assert "<<<<<<<" not in shop.show(SETTINGS, run["branch"])


def test_a_finding_keeps_its_id_from_round_to_round(shop):
    finding = {"file": SETTINGS, "issue": "It is wrong."}
    shop.configure(protect=None)
    shop.script(review=[findings(finding), findings(finding), approve()])
    assert [finding["id"] for finding in shop.run()["findings"]] == ["F1"]


def test_plan_commands_that_differ_only_in_a_secret_both_run(shop):
    checked = shop.control / "checked"
    shop.script(implement=WRITE_SCOPE)
    shop.run(task=queue(f"echo shopfront >> {checked}", f"echo warehouse >> {checked}"))
    assert checked.read_text().split() == ["shopfront", *["shopfront", "warehouse"] * 2]


def test_messages_that_differ_only_in_a_secret_both_reach_the_coder(shop):
    shop.script(implement="echo two > app.txt")
    shop.run()
    for name in ("shopfront", "warehouse"):
        shop.resume("--message", f"Look at {name}.")
    new, earlier = shop.prompt("address", 2).split("## Task")
    assert "Look at warehouse." in new and "Look at shopfront." in earlier


def test_a_label_stands_for_its_own_path_alone():
    secrets = Secrets({"A_PASSWORD": "shopfront", "B_PASSWORD": "warehouse"})
    journaled = label(SETTINGS, secrets)
    assert stands_for(journaled, SETTINGS) and stands_for(SETTINGS, journaled)
    assert not stands_for(journaled, OTHER_SETTINGS)
    assert not stands_for(journaled, label(OTHER_SETTINGS, secrets))
    assert stands_for(label(journaled, Secrets({"NEW_PASSWORD": "settings"})), SETTINGS)
    assert label("app.py#12345678", secrets) == "app.py#12345678"


def test_a_released_journal_has_no_digest_and_its_paths_are_still_recognised():
    journaled = "***/settings.py"
    assert stands_for(journaled, SETTINGS)
    assert stands_for(journaled, label(SETTINGS, Secrets({"A_PASSWORD": "shopfront"})))
    assert not stands_for(journaled, "shopfront/urls.py")
    assert not stands_for(label(SETTINGS, Secrets({"A_PASSWORD": "shopfront"})), "***")


@pytest.mark.parametrize(
    ("masked", "text", "possible"),
    [
        ("a *** c ***", "a b c d", True),
        ("a *** c", "a *** c", True),
        ("ab***ba", "aba", False),
        ("a *** c *** e", "a b e", False),
        ("a", "b", False),
    ],
)
def test_which_texts_a_masked_one_could_be(masked, text, possible):
    assert could_be(masked, text) == possible
