"""Running `up` as a systemd user unit or a launchd agent. The service's file names the home and holds no key."""

import hashlib
import os
import plistlib
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from taskloom.domain.errors import InvalidInput, Unavailable
from taskloom.embedded.background import LOG_FILE
from taskloom.settings import Settings

_RESTART_DELAY_SECONDS = 10
_STOP_TIMEOUT_SECONDS = 60
_MANAGER_TIMEOUT_SECONDS = 2 * _STOP_TIMEOUT_SECONDS


class ServiceManager(ABC):
    """The service of one `home`. It restarts after a failure, and not after `taskloom down`."""

    def __init__(self, home: Path) -> None:
        self.home = home
        digest = hashlib.sha256(os.fsencode(home.resolve())).hexdigest()[:8]
        self.name = "taskloom" if home.resolve() == Settings().home.resolve() else f"taskloom-{digest}"

    @property
    @abstractmethod
    def path(self) -> Path:
        """The service's file."""

    @abstractmethod
    def format_file(self, command: Sequence[str]) -> str:
        """The text of the file that runs `command`."""

    @abstractmethod
    def describe_usage(self) -> str:
        """Where the log is, and when the service runs."""

    @abstractmethod
    def start(self) -> None:
        """Load the file, enable the service, and start or restart it."""

    @abstractmethod
    def remove(self) -> None:
        """Stop and disable the service, and delete its file."""


class Systemd(ServiceManager):
    @property
    def path(self) -> Path:
        config_directory = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return config_directory / "systemd" / "user" / f"{self.name}.service"

    def format_file(self, command: Sequence[str]) -> str:
        # In ExecStart, $ expands in the arguments and not in the program's path.
        words = [command[0], *(argument.replace("$", "$$") for argument in command[1:])]
        lines = (
            "[Unit]",
            "Description=taskloom",
            "",
            "[Service]",
            f"ExecStart={' '.join(map(_quote_systemd_word, words))}",
            f"Environment={_quote_systemd_word(f'TASKLOOM_HOME={self.home}')}",
            "Restart=on-failure",
            f"RestartSec={_RESTART_DELAY_SECONDS}",
            "KillMode=mixed",  # SIGTERM reaches only `up`, which stops its servers in order
            f"TimeoutStopSec={_STOP_TIMEOUT_SECONDS}",
            "",
            "[Install]",
            "WantedBy=default.target",
        )
        return "\n".join(lines) + "\n"

    def describe_usage(self) -> str:
        return (
            f"Its log: journalctl --user -u {self.name}\n"
            "It runs while you are logged in. To run it from boot: loginctl enable-linger"
        )

    def start(self) -> None:
        _run_manager("systemctl", "--user", "daemon-reload")
        _run_manager("systemctl", "--user", "enable", self.path.name)
        _run_manager("systemctl", "--user", "restart", self.path.name)

    def remove(self) -> None:
        _run_manager("systemctl", "--user", "disable", "--now", self.path.name)
        self.path.unlink()
        _run_manager("systemctl", "--user", "daemon-reload")


class Launchd(ServiceManager):
    @property
    def path(self) -> Path:
        return Path.home() / "Library" / "LaunchAgents" / f"{self._label}.plist"

    def format_file(self, command: Sequence[str]) -> str:
        agent = {
            "Label": self._label,
            "ProgramArguments": list(command),
            "EnvironmentVariables": {"TASKLOOM_HOME": str(self.home)},
            "WorkingDirectory": str(Path.home()),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": _RESTART_DELAY_SECONDS,
            "ExitTimeOut": _STOP_TIMEOUT_SECONDS,
            "StandardOutPath": str(self.home / LOG_FILE),
            "StandardErrorPath": str(self.home / LOG_FILE),
        }
        return plistlib.dumps(agent).decode()

    def describe_usage(self) -> str:
        return f"Its log: {self.home / LOG_FILE}\nIt runs while you are logged in."

    def start(self) -> None:
        self._unload()
        _run_manager("launchctl", "bootstrap", f"gui/{os.getuid()}", str(self.path))

    def remove(self) -> None:
        self._unload()
        self.path.unlink()

    @property
    def _label(self) -> str:
        return f"local.{self.name}"

    def _unload(self) -> None:
        with suppress(Unavailable):  # it is not loaded
            _run_manager("launchctl", "bootout", f"gui/{os.getuid()}/{self._label}")


def get_service_manager(home: Path) -> ServiceManager:
    return Launchd(home) if sys.platform == "darwin" else Systemd(home)


def _quote_systemd_word(word: str) -> str:
    if not word.isprintable():
        raise InvalidInput(f"A systemd unit cannot hold the control character in {word!r}. Use another path.")
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"' if any(character in word for character in " \"'\\;") else escaped


def _run_manager(*command: str) -> None:
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_MANAGER_TIMEOUT_SECONDS,
            check=False,
        )
        cause = result.returncode and (" ".join(result.stderr.split())[:300] or f"exit code {result.returncode}")
    except FileNotFoundError:
        cause = f"{command[0]} is not installed"
    except subprocess.TimeoutExpired:
        cause = f"no answer in {_MANAGER_TIMEOUT_SECONDS} seconds"
    if cause:
        raise Unavailable(
            f"`{' '.join(command)}` failed ({cause}). Without a user service manager, use `taskloom up --detach`."
        )
