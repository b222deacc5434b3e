"""Importing the user's code that a setting names."""

import importlib
import importlib.util
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType


def import_user_module(source: str) -> ModuleType:
    """Import `source`: a path that ends in `.py`, or a module's name, which may be in the working directory."""
    if not source.endswith(".py"):
        sys.path.append(str(Path.cwd()))
        return importlib.import_module(source)
    path = Path(source).expanduser().resolve(strict=True)
    name = "taskloom_tools_" + re.sub(r"\W", "_", str(path))
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.path.append(str(path.parent))  # so that it can import sibling modules, as a script could
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def describe_load_error(error: BaseException) -> str:
    """One line with the type of `error`, its line in the user's module, and its message."""
    line_numbers = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    location = f", line {line_numbers[0]}" if line_numbers else ""
    return f"{type(error).__name__}{location}: {str(error).partition('\n')[0]}"


def resolve_factory_reference(reference: str, home: Path) -> str:
    """Check `module_or_file:factory`, and make a file's path absolute, from `home` or else the working directory.

    Commands that run in other directories then load the same file.
    """
    source, _, factory_name = (part.strip() for part in reference.rpartition(":"))
    if not (source and factory_name.isidentifier()):
        raise ValueError(f'{reference!r} must be written as module_or_file:factory, such as "codec.py:create_plugin"')
    if source.endswith(".py"):
        path = Path(source).expanduser()
        source = str((home / path if (home / path).is_file() else path).absolute())
    return f"{source}:{factory_name}"
