"""`taskloom doctor`: checks each prerequisite of a task, and names the fix for each failure."""

import difflib
import os
import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal
lazy import tempfile

import typer

from taskloom.cli.connection import connect_client, find_local_runtime
from taskloom.cli.output import print_json, print_with_label, to_single_line
from taskloom.cli.typer_helpers import AsJson, async_command
from taskloom.domain.errors import InvalidInput, TaskloomError, Unavailable
lazy from taskloom.agent.model_trial import try_tool_call
lazy from taskloom.cli.model_checks import check_same_endpoint, get_runtime_url, is_configured_only_in_up
lazy from taskloom.client.readiness import check_readiness
lazy from taskloom.connections.cipher import SecretCipher
lazy from taskloom.connections.secret_key import check_secret_key
lazy from taskloom.connections.temporal import connect as connect_temporal
lazy from taskloom.connections.temporal_config import get_external_temporal_address
lazy from taskloom.embedded.direct import open_database
lazy from taskloom.embedded.postgres import check_postgres_data, has_postgres_data
lazy from taskloom.embedded.programs import TEMPORAL, check_platform
lazy from taskloom.embedded.sandboxes import open_sandboxes
lazy from taskloom.embedded.servers import list_required_programs
lazy from taskloom.embedded.temporal import can_isolate_temporal
lazy from taskloom.embedded.temporal_data import DATABASE_FILE, find_damage
lazy from taskloom.llm.endpoint import Endpoint
lazy from taskloom.llm.probe import PROBE_TOKENS, get_published_window, probe_context_window
lazy from taskloom.settings import Settings
lazy from taskloom.tools.registry import ToolRegistry

type CheckState = Literal["ok", "note", "fail"]
type CheckResult = tuple[CheckState, str]
LOW_DISK_BYTES = 500 * 1024**2
SMALL_WINDOW_TOKENS = 8192


@dataclass
class Finding:
    check: str
    state: CheckState
    detail: str


@async_command
async def doctor(
    probe: Annotated[
        bool | None,
        typer.Option(help="Find the model's real window with one long prompt. On for an http:// endpoint."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the set-up, and name the fix for each problem."""
    findings = []
    async for finding in _run_checks(probe):
        findings.append(finding)
        if not as_json:
            print_with_label(
                f"{finding.state.replace('fail', 'FAIL'):6}{finding.check:10}", to_single_line(finding.detail)
            )
    if as_json:
        print_json([asdict(finding) for finding in findings])
    raise typer.Exit(1 if any(finding.state == "fail" for finding in findings) else 0)


async def _run_checks(probe: bool | None) -> AsyncIterator[Finding]:
    try:
        settings = Settings.load()
    except TaskloomError as error:
        yield Finding("settings", "fail", error.message)
        return
    if (runtime := find_local_runtime(settings)) and not settings.model:
        settings = settings.model_copy(update={"model": runtime.settings.get("model")})
    checks: dict[str, Callable[[Settings], Awaitable[CheckResult]]] = {
        "settings": _check_settings,
        "server": _check_server,
    }
    if not settings.url:  # the other checks apply only to the server's machine
        checks |= {"home": _check_home, "programs": _check_programs, "data": _check_data, "secrets": _check_secrets}
        checks |= {"temporal": _check_temporal, "tools": _check_tools, "sandbox": _check_sandbox}
    for name, check in checks.items():
        yield await _run_check(name, check(settings))
    if settings.url:
        return
    async with aclosing(Endpoint(settings)) as endpoint:
        for index, model in enumerate(dict.fromkeys((settings.model, *settings.fallback_models))):
            async for finding in _run_model_checks(endpoint, model, probe):
                yield Finding("fallback", finding.state, finding.detail) if index else finding


async def _run_check(name: str, check: Awaitable[CheckResult], error_prefix: str = "") -> Finding:
    try:
        return Finding(name, *await check)
    except TaskloomError as error:
        return Finding(name, "fail", error_prefix + error.message)


async def _run_model_checks(endpoint: Endpoint, model: str | None, probe: bool | None) -> AsyncIterator[Finding]:
    """`model` is None for the default model when none is set."""
    settings, error_prefix = endpoint.settings, f"{model}: " if model else ""
    if (runtime := find_local_runtime(settings)) and is_configured_only_in_up(settings, runtime, model or ""):
        url = get_runtime_url(runtime, model or "")
        yield Finding("model", "note", f"`up` uses {url}. To check it, set the provider variables that `up` has.")
        return
    yield (finding := await _run_check("model", _check_model(endpoint, model), error_prefix))
    if finding.state != "fail":
        yield await _run_check("window", _check_window(endpoint, model, probe), error_prefix)


async def _check_settings(settings: Settings) -> CheckResult:
    known_variables = [f"TASKLOOM_{name.upper()}" for name in (*type(settings).model_fields, "host_token")]
    for name in sorted(name for name in os.environ if name.startswith("TASKLOOM_") and name not in known_variables):
        if close_matches := difflib.get_close_matches(name, known_variables, 1, 0.85):
            return "note", f"{name} is not a setting. Did you mean {close_matches[0]}?"
    config = settings.home / "config.toml"
    return "ok", f"From the environment and {config}{'' if config.exists() else ', which does not exist'}"


async def _check_server(settings: Settings) -> CheckResult:
    is_embedded = not settings.database_url or (
        (settings.home / "temporal").exists() and not get_external_temporal_address(settings)
    )
    if is_embedded and not (settings.url or find_local_runtime(settings)):
        return "note", "Not running. `taskloom up` starts it; `taskloom run` needs none."
    async with connect_client() as client:
        account = await client.accounts.whoami()
        target = client.remote.url if client.remote else "Postgres and Temporal"
        await (client.remote.request("GET", "/readyz") if client.remote else check_readiness(client.backend))
        workers = (await client.system.figures()).workers if account.is_admin else None
    if workers == 0:
        raise Unavailable(f"Connected to {target}, but no worker is running, so tasks wait. Start `taskloom worker`.")
    return "ok", f"Connected to {target} as {account.name} ({account.role}){f'; workers: {workers}' if workers else ''}"


async def _check_home(settings: Settings) -> CheckResult:
    nearest = next(directory for directory in (settings.home, *settings.home.parents) if os.path.exists(directory))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InvalidInput(f"{nearest} is not a directory that you can write to. Set TASKLOOM_HOME to one that is.")
    if (free_bytes := shutil.disk_usage(nearest).free) < LOW_DISK_BYTES:
        raise Unavailable(
            f"Only {free_bytes // 1024**2} MB are free for {settings.home}. Free more, or set TASKLOOM_HOME."
        )
    return "ok", f"{settings.home}, {free_bytes / 1024**3:.0f} GB free"


async def _check_programs(settings: Settings) -> CheckResult:
    if not (programs := list_required_programs(settings)):
        return "ok", "None are needed: both servers are your own"
    check_platform()
    if missing := [program.title for program in programs if not program.is_installed]:
        return "note", f"The next start downloads {' and '.join(missing)} into {TEMPORAL.directory.parent}."
    return "ok", f"{' and '.join(program.title for program in programs)} in {TEMPORAL.directory.parent}"


async def _check_data(settings: Settings) -> CheckResult:
    if not settings.database_url:
        check_postgres_data(settings.home)
    temporal_data = settings.home / "temporal"
    if not get_external_temporal_address(settings) and (damage := find_damage(temporal_data, thorough=True)):
        raise Unavailable(
            f"{temporal_data / DATABASE_FILE} is damaged ({damage}). "
            "The next start of `taskloom up` moves it aside, and open tasks continue."
        )
    if damaged_directories := sorted(settings.home.glob("temporal.damaged-*")):
        return (
            "note",
            f"A damaged {DATABASE_FILE} was moved to {damaged_directories[-1]}. You may delete that directory.",
        )
    return "ok", "No embedded data is missing or damaged"


async def _check_secrets(settings: Settings) -> CheckResult:
    if not (settings.database_url or has_postgres_data(settings.home)):
        return "ok", "None are stored"
    if (runtime := find_local_runtime(settings)) and runtime.has_secret_key_setting and not settings.secret_key:
        return "note", "`up` has a secret_key, which it checked at start. To check it here, set TASKLOOM_SECRET_KEY."
    async with open_database(settings) as db:
        await check_secret_key(db, SecretCipher(settings))
    return "ok", "Every stored secret can be decrypted"


async def _check_temporal(settings: Settings) -> CheckResult:
    if address := get_external_temporal_address(settings):
        if not (settings.database_url or find_local_runtime(settings)):  # otherwise the `server` check has connected
            await connect_temporal(None)
        return "ok", f"Your own, at {address}"
    if await can_isolate_temporal():
        return "ok", "Embedded, and closed to other OS users and to web pages"
    web_pages = "" if sys.platform == "linux" else ", and so can a web page that finds the Web UI's internal port"
    return "note", (
        "The embedded Temporal cannot be isolated without Linux user namespaces, so other OS users can read tasks, "
        f"answer questions and end workflows through its internal ports{web_pages}. "
        "On a shared machine, allow user namespaces or set TEMPORAL_ADDRESS to a Temporal with authentication."
    )


async def _check_tools(settings: Settings) -> CheckResult:
    await ToolRegistry(settings.tools).aclose()
    return "ok", f"Loaded {', '.join(settings.tools)}" if settings.tools else "None of your own"


async def _check_sandbox(settings: Settings) -> CheckResult:
    if settings.sandbox == "off":
        return "ok", "Off, as the settings say"
    try:
        with tempfile.TemporaryDirectory() as directory:
            await open_sandboxes(Path(directory))
    except Unavailable as error:
        return "fail" if settings.sandbox else "note", error.message
    return "ok", "Bubblewrap works"


async def _check_model(endpoint: Endpoint, model: str | None) -> CheckResult:
    settings = endpoint.settings
    if runtime := find_local_runtime(settings):
        check_same_endpoint(settings, runtime, model)
    model = model or await endpoint.get_default_model()
    if problem := await try_tool_call(endpoint, model):
        return "fail" if settings.require_finish else "note", problem
    return "ok", f"{model} calls tools at {settings.resolve_model(model).provider.display_url}"


async def _check_window(endpoint: Endpoint, model: str | None, probe: bool | None) -> CheckResult:
    settings, model = endpoint.settings, model or await endpoint.get_default_model()
    resolved = settings.resolve_model(model)
    is_free = get_published_window(resolved) or resolved.provider.base_url.lower().startswith("http://")
    if not (is_free if probe is None else probe):
        return "note", f"Not measured. `taskloom doctor --probe` sends one prompt of {PROBE_TOKENS:,} tokens."
    window = await probe_context_window(endpoint, model)
    is_set = settings.context_tokens is not None and settings.context_tokens <= window.tokens
    if window.how == "cut silently" and not is_set:
        return "fail", f"{window}. Set context_tokens = {window.tokens}, or give the server a longer context."
    if window.tokens < SMALL_WINDOW_TOKENS:
        return "note", f"{window}. That leaves a task little context: give the server a longer context."
    return "ok", str(window)
