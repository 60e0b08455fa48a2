"""The user's project: where its root is, and which installed packages are copies of its own."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

# Names the root for the program's processes.
VARIABLE = "FOOTHILL_PROJECT"
PACKAGE_FOLDERS = "site-packages", "dist-packages"
_MARKERS = ".git", "pyproject.toml", "setup.py"


def folders_above(starts: Sequence[Path]) -> Iterator[Path]:
    """Each start and its parents, as far as the top of its repository."""
    for start in starts:
        for folder in (start, *start.parents):
            yield folder
            if os.path.exists(folder / ".git"):
                break


def find_root(starts: Sequence[Path]) -> Path:
    marked = (
        folder
        for folder in folders_above(starts)
        if any(os.path.exists(folder / name) for name in _MARKERS)
    )
    return next(marked, starts[0])


def original_of(installed: Path, name: str, root: Path) -> Path | None:
    """The file of the checkout that `pip install .` copied to `name` in site-packages."""
    import filecmp

    originals = (folder / name for folder in (root / "src", root) if os.path.isfile(folder / name))
    if os.path.isfile(installed):
        return next((each for each in originals if filecmp.cmp(each, installed, False)), None)
    return None


def installed_copies(root: Path) -> Iterator[str]:
    """CI often tests an installed copy of the packages that a developer tests in place."""
    names = {
        str(file.relative_to(folder))
        for folder in (root / "src", root)
        for file in folder.glob("*/__init__.py")
    }
    for folder in (Path(entry) for entry in sys.path if str(entry).endswith(PACKAGE_FOLDERS)):
        for name in names:
            if original_of(folder / name, name, root):
                yield str((folder / name).absolute().parent)
