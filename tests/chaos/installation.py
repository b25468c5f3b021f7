"""A private installation of this checkout, from a wheel, which can be removed and put back."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PIP = ("-m", "pip", "--quiet", "--disable-pip-version-check")


class Installation:
    def __init__(self, folder):
        self.python = folder / "venv/bin/python"
        self.loopd = self.python.with_name("loopd")
        self._wheel = _build_wheel(folder)
        venv.create(folder / "venv", symlinks=True)
        [packages] = folder.glob("venv/lib/python*/site-packages")
        # The dependencies are shared with the tests. The editable loopd among them is left out.
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if "loopd" not in entry.name and entry.name != "__pycache__":
                (packages / entry.name).symlink_to(entry)
        self.install()

    def install(self):
        self._pip("install", "--no-deps", "--no-index", self._wheel)

    def uninstall(self):
        self._pip("uninstall", "--yes", "loopd")
        assert not self.loopd.exists()

    def _pip(self, *args):
        subprocess.run([self.python, "-I", *PIP, *args, "--root-user-action=ignore"], check=True)


def _build_wheel(folder):
    """Build from a copy, since setuptools leaves files in the source folder."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).split("\0"):
        if (CHECKOUT / name).is_file() and not name.startswith(("tests/", "docs/")):
            (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / "source" / name)
    build = [sys.executable, *PIP, "wheel", "--no-deps", "--wheel-dir", folder, folder / "source"]
    subprocess.run(build, check=True)
    [wheel] = folder.glob("loopd-*.whl")
    return wheel
