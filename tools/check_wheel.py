"""Builds the wheel and uses it as a stranger would: in a new environment, away from the checkout.

A wheel that passes is left in dist/. `make test-wheel` runs this, which needs no package.

To run any of the tests against that wheel, install it with their extras, and run `python -m pytest` in a copy
of the checkout without rosbuf/, depth/ and _rosbuf_commands.py. pytest's header says which rosbuf it found.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHIPPED = ("_rosbuf_commands.py", "rosbuf/**/*", "depth/**/*")
# The oldest NumPy that the core supports, which is Ubuntu 24.04's. It has no wheel for later Pythons.
OLDEST_NUMPY = ["numpy==1.26.*"] if sys.version_info < (3, 13) else []
PATIENCE_SEC = 300


def copy_checkout(target: Path) -> None:
    """Without what git ignores, because setuptools would pack the leftovers of an earlier build."""
    ignored = [line.strip("/") for line in (ROOT / ".gitignore").read_text().split()]
    shutil.copytree(ROOT, target, symlinks=True, ignore=shutil.ignore_patterns(".git", *ignored))


def check_contents(wheel: Path, source: Path) -> None:
    files = (path for pattern in SHIPPED for path in source.glob(pattern) if path.is_file())
    expected = {path.relative_to(source).as_posix() for path in files}
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    faults = [f"it lacks {name}" for name in sorted(expected - packed)]
    faults += [f"it holds the stray {name}" for name in sorted(packed - expected)]
    if faults:
        sys.exit(f"{wheel.name} is wrong: {', '.join(faults)}; see [tool.setuptools] in pyproject.toml")
    print(f"{wheel.name} holds the packages' {len(packed)} files and no others", flush=True)


class Stranger:
    """A new virtual environment, whose programs get an empty home and none of the caller's ROS settings."""

    def __init__(self, folder: Path) -> None:
        self._bin, self._home = folder / "venv" / "bin", folder / "home"
        self._home.mkdir()
        subprocess.run([sys.executable, "-m", "venv", self._bin.parent], check=True)
        self._environment = {
            "HOME": str(self._home),
            "PATH": os.defpath,
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),  # some builds of Python need it
            "ROSBUF_RUNTIME_DIR": str(folder / "graph"),
        }

    def pip(self, *arguments: str | Path) -> None:
        """With the caller's own settings, which say where packages come from."""
        pip = [str(self._bin / "python"), "-I", "-m", "pip", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, *arguments], cwd=self._home, check=True)

    def install(self, *requirements: str | Path) -> None:
        self.pip("install", "--no-compile", *requirements)

    def run(self, title: str, program: str, *arguments: str) -> None:
        print(f"\n{title}:", flush=True)
        done = subprocess.run(
            [self._bin / program, *arguments],
            cwd=self._home,
            env=self._environment,
            stdout=subprocess.PIPE,
            text=True,
            timeout=PATIENCE_SEC,
        )
        print(done.stdout, end="", flush=True)
        if done.returncode:
            sys.exit(f"{title} ended with status {done.returncode}")
        if not done.stdout:  # the example ends well even if its message never comes
            sys.exit(f"{title} printed nothing")


def readme_example() -> str:
    return (ROOT / "README.md").read_text("utf-8").split("```python\n")[1].partition("```")[0]


def check(folder: Path) -> None:
    source, stranger = folder / "source", Stranger(folder)
    copy_checkout(source)
    stranger.pip("wheel", "--no-deps", "--wheel-dir", folder, source)
    (wheel,) = folder.glob("*.whl")
    check_contents(wheel, source)
    shutil.rmtree(source)

    stranger.install(wheel, *OLDEST_NUMPY)
    stranger.run("NumPy", "python", "-c", "import numpy; print(numpy.__version__)")
    stranger.run("The README's example with no extras", "python", "-c", readme_example())
    stranger.run("The doctor with no extras", "rosbuf", "doctor")

    stranger.install(f"{wheel}[depth,opencv]")
    stranger.run("The demo", "rosbuf-depth", "demo")

    (ROOT / "dist").mkdir(exist_ok=True)
    shutil.copy(wheel, ROOT / "dist")
    print(f"\ndist/{wheel.name} passed")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="rosbuf-wheel-") as temporary:
        try:
            check(Path(temporary))
        except subprocess.SubprocessError as error:
            sys.exit(f"the wheel check failed: {error}")
