"""Any commit or working tree of gpnas as a command, in an environment of its own."""

import os
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from io import BytesIO
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LOCK = "constraints.txt"
PRODUCT = ("gpnas", "primitives", "seeds", "configs", "setup.cfg", "pyproject.toml", LOCK)


@dataclass(frozen=True)
class Checkout:
    name: str  # the last commit that changed the product, and a digest of any changes since
    repository: Path
    tree: str
    home: Path  # where it is installed

    @classmethod
    def find(cls, given: str, home: Path) -> Checkout:
        """`given` is a folder, with its uncommitted changes, or a revision of this repository."""
        folder = Path(given).is_dir()
        repository, revision = (Path(given), "HEAD") if folder else (ROOT, given)
        name = _git(repository, "log", "-1", "--format=%H", revision, "--", *PRODUCT).decode()[:10]
        tree = _working_tree(repository) if folder else revision
        if changes := _git(repository, "diff-tree", "-r", revision, tree, "--", *PRODUCT):
            name += f"+{sha256(changes).hexdigest()[:6]}"
        return cls(name, repository, tree, home)

    @cached_property
    def command(self) -> list[str]:
        """Installs it, if need be. A commit that has no lock file takes the present one."""
        source, environment = self.home / self.name / "source", self.home / self.name / "environment"
        python = environment / "bin/python"
        if not (environment / "bin/gpnas").exists():
            with tarfile.open(fileobj=BytesIO(_git(self.repository, "archive", self.tree))) as archive:
                archive.extractall(source)
            lock = source / LOCK if (source / LOCK).exists() else ROOT / LOCK
            subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
            subprocess.run([python, "-m", "pip", "install", "-q", "-c", lock, source], check=True)
        return [str(python), "-I", "-m", "gpnas"]


def _working_tree(repository: Path) -> str:
    """Through an index of its own, which leaves what is staged alone."""
    with tempfile.TemporaryDirectory() as scratch:
        index = {"GIT_INDEX_FILE": f"{scratch}/index"}
        _git(repository, "add", "--all", **index)
        return _git(repository, "write-tree", **index).decode().strip()


def _git(repository: Path, *arguments: str, **variables: str) -> bytes:
    done = subprocess.run(["git", "-C", repository, *arguments], stdout=subprocess.PIPE, env=os.environ | variables)
    if done.returncode:
        sys.exit(f"git {' '.join(arguments)} failed in {repository}")
    return done.stdout
