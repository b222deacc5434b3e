"""The top-level directories install under one name, so pyproject.toml lists each package."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_package_is_in_the_wheel():
    top_level = [init.parent for init in ROOT.glob("*/__init__.py")]
    directories = [init.parent.relative_to(ROOT) for package in top_level for init in package.rglob("__init__.py")]
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {"taskloom", *(".".join(("taskloom", *directory.parts)) for directory in directories)}
