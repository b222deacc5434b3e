"""This machine's bubblewrap and sandboxes."""

import shutil
import sys
from pathlib import Path

from taskloom.embedded.programs import BUBBLEWRAP
from taskloom.hosts.sandbox import Sandboxes


async def find_bubblewrap() -> Path:
    """The system's `bwrap`, else a downloaded one. Raises Unavailable if the download fails."""
    return Path(shutil.which("bwrap") or await BUBBLEWRAP.install() / "bwrap")


async def open_sandboxes(home: Path) -> Sandboxes:
    """Keep sandboxes below `home`. Raises Unavailable if this machine cannot run them."""
    program = await find_bubblewrap() if sys.platform == "linux" else "bwrap"
    return await Sandboxes.open(program, home / "sandboxes", [home])
