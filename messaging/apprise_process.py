"""Runs Apprise in a subprocess.

Apprise blocks, opens its own sockets and reads files that a URL names. A subprocess can be killed, and an audit hook
there checks every address that it connects to, including after a redirect or a DNS change.
"""

import asyncio
import json
import os
import re
import sys
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass
from typing import Any

lazy from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat
lazy from apprise.plugins import url_to_dict
lazy from apprise.utils.format import smart_split

from taskloom.domain.errors import InvalidInput, Unavailable
from taskloom.network import BlockedAddressError, is_allowed

type ProgressCallback = Callable[[int], Awaitable[None]]

# Services that use only the network. Others can reach the worker's desktop, logs, devices or programs.
_NETWORK_ONLY_SCHEME = re.compile(
    r"(discord|slack|tgram|gchat|workflows?|msteams|zulip|pover|pbul|twilio|sendgrid|mailgun|pagerduty|opsgenie"
    r"|mailto|ntfy|gotify|matrix|mmost|rocket|signal|json|form|xml)s?"
)
_FILE_OPTION = re.compile("template|file|path|pgp|cert")
_PART_TIMEOUT_SECONDS = 60
_RESERVED_CHARS = 50  # what a service may add around the text
_PROCESS_LIMIT = asyncio.Semaphore(8)  # bounds the worker's memory when many results are sent at once


@dataclass(frozen=True)
class _Request:
    url: str
    is_restricted: bool
    text: str = ""
    sent_part_count: int = 0


async def check_url(url: str, *, is_restricted: bool) -> None:
    """Raise `InvalidInput` if Apprise cannot use `url`. `is_restricted` forbids local services and files."""
    await _run_subprocess(_Request(url, is_restricted), None)


async def send_text(
    url: str, text: str, *, is_restricted: bool, sent_part_count: int, on_part_sent: ProgressCallback
) -> None:
    """Send the parts of `text` after the first `sent_part_count`, calling `on_part_sent` with each new count."""
    async with _PROCESS_LIMIT:
        await _run_subprocess(_Request(url, is_restricted, text, sent_part_count), on_part_sent)


async def _run_subprocess(request: _Request, on_part_sent: ProgressCallback | None) -> None:
    # A proxy would hide the final address from the audit hook, and .netrc contains this machine's passwords.
    env = os.environ | ({"no_proxy": "*", "NETRC": os.devnull} if request.is_restricted else {})
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL, env=env
    )
    assert process.stdin and process.stdout
    try:
        process.stdin.write(json.dumps(asdict(request)).encode() + b"\n")
        while line := await asyncio.wait_for(process.stdout.readline(), _PART_TIMEOUT_SECONDS):
            match json.loads(line):
                case {"sent": int(count)} if on_part_sent:
                    await on_part_sent(count)
                case {"rejected": str(reason)}:
                    raise InvalidInput(reason)
                case {"done": True}:
                    return
        raise Unavailable("The service did not accept the message. Check apprise_url, and that the service is up.")
    except TimeoutError:
        raise Unavailable(f"The service did not answer in {_PART_TIMEOUT_SECONDS} seconds.") from None
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


def _load_service(url: str, is_restricted: bool) -> NotifyBase:
    parsed = url_to_dict(url)  # type: ignore[no-untyped-call]
    if parsed and is_restricted:
        if not _NETWORK_ONLY_SCHEME.fullmatch(parsed["schema"]):
            raise InvalidInput(f"Only an admin may use {parsed['schema']}:// in apprise_url. Choose another service.")
        if any(_FILE_OPTION.search(option.lower()) for option in parsed.get("qsd", ())):
            raise InvalidInput("Only an admin may name a file in apprise_url. Remove that option.")
    asset = AppriseAsset(allow_path="" if is_restricted else None)
    service = Apprise.instantiate(url, asset=asset) if parsed else None
    if service is None:
        raise InvalidInput("Apprise cannot use apprise_url. Write it as its manual says, like ntfys://ntfy.sh/TOPIC.")
    return service


def _write_event(name: str, value: str | int | bool) -> None:
    print(json.dumps({name: value}), flush=True)


def _block_private_addresses(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.sendto"):
        address = arguments[1][0]
        if not is_allowed(address):  # raises for anything but an IP address, which also blocks the connection
            _write_event("rejected", BlockedAddressError(address).message)
            os._exit(1)  # Apprise would catch an exception and retry


def _main() -> None:
    request = _Request(**json.loads(sys.stdin.readline()))
    try:
        if request.is_restricted:
            sys.addaudithook(_block_private_addresses)
        service = _load_service(request.url, request.is_restricted)
    except InvalidInput as error:
        return _write_event("rejected", error.message)
    if text := request.text:
        # Split here and not in Apprise, so that a retry resumes from the part that failed.
        max_chars = max(service.body_maxlen - _RESERVED_CHARS, service.body_maxlen // 2) or len(text)
        parts = [part for part in smart_split(text, max_chars, NotifyFormat.TEXT) if part.strip()]
        for count, part in list(enumerate(parts, 1))[request.sent_part_count :]:
            if not service.notify(body=part, body_format=NotifyFormat.TEXT, overflow="split"):
                return None
            _write_event("sent", count)
    return _write_event("done", True)


if __name__ == "__main__":
    _main()
