"""The programs that taskloom runs, downloaded from conda-forge into the user's cache on first use."""

import json
import platform
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import platformdirs
lazy import rattler

from taskloom.domain.errors import Unavailable
from taskloom.embedded.locks import acquire_lock

PLATFORMS = {("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "x86_64"), ("darwin", "arm64")}
EXTERNAL_SERVERS_HINT = "Use your own servers: set TASKLOOM_DATABASE_URL and TEMPORAL_ADDRESS."
# Executables, shared libraries and Postgres's catalog templates. Headers and manuals may be deleted.
_REQUIRED_FILE = re.compile(r"bin/[^/]+|lib/[^/]+\.(so|dylib)(\.\d+)*|share/[^/]+\.(bki|sql|sample)")


@dataclass(frozen=True)
class Program:
    title: str
    package: str
    major: str

    @property
    def directory(self) -> Path:
        return platformdirs.user_cache_path("taskloom") / f"{self.package}-{self.major}"

    @property
    def is_installed(self) -> bool:
        """Whether the download completed, and the required files in its packages' manifests still exist."""
        manifests = list(self.directory.glob("conda-meta/*.json"))
        if not (manifests and (self.directory / ".complete").exists()):
            return False
        try:
            names = [name for manifest in manifests for name in json.loads(manifest.read_bytes())["files"]]
            return all((self.directory / name).stat().st_size for name in filter(_REQUIRED_FILE.fullmatch, names))
        except FileNotFoundError, ValueError:
            return False

    async def install(self) -> Path:
        """Download the program unless it is installed, and return the directory of its executables."""
        if not self.is_installed:
            check_platform()
            async with acquire_lock(self.directory.with_name("download.lock")):
                if not self.is_installed:
                    await self._download()
        return self.directory / "bin"

    async def _download(self) -> None:
        reason = "files are missing there" if (self.directory / ".complete").exists() else "first use only"
        print(f"Downloading {self.title} into {self.directory} ({reason})", file=sys.stderr, flush=True)
        # The directory's path is written into its files, so it cannot be renamed. `.complete` marks success.
        shutil.rmtree(self.directory, ignore_errors=True)
        try:
            packages = await rattler.solve(
                ["conda-forge"],
                [f"{self.package} {self.major}.*"],
                gateway=rattler.Gateway(show_progress=True),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            await rattler.install(packages, self.directory, show_progress=True)
        except Exception as error:  # rattler's errors share no base class
            cause = " ".join(str(error).split())
            raise Unavailable(
                f"{self.title} could not be downloaded from conda-forge ({cause}). "
                "Check the network, HTTPS_PROXY and the free disk space, then try again."
            ) from error
        (self.directory / ".complete").touch()


TEMPORAL = Program("Temporal", "temporalio-cli", "1")
POSTGRES = Program("Postgres", "postgresql", "18")
BUBBLEWRAP = Program("bubblewrap", "bubblewrap", "0")
RIPGREP = Program("ripgrep", "ripgrep", "15")


async def find_ripgrep(search_path: str | None = None) -> Path:
    """The `rg` on `search_path`, which defaults to `PATH`, or else a downloaded one."""
    return Path(shutil.which("rg", path=search_path) or await RIPGREP.install() / "rg")


def check_platform() -> None:
    if (sys.platform, platform.machine()) not in PLATFORMS:
        raise Unavailable(
            f"The embedded servers do not run on {sys.platform} {platform.machine()}. {EXTERNAL_SERVERS_HINT}"
        )
    if sys.platform == "linux" and platform.libc_ver()[0] != "glibc":
        raise Unavailable(f"The embedded servers need a Linux with glibc, which Alpine lacks. {EXTERNAL_SERVERS_HINT}")
