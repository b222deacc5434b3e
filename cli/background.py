"""`down`, `status` and `service`: the commands that manage an `up` in the background."""

from contextlib import suppress
from typing import Annotated

import typer
lazy import httpx2

from taskloom.cli.output import print_details, print_json, print_result, print_status
from taskloom.cli.services import DEFAULT_PORT, Port
from taskloom.cli.typer_helpers import AsJson, async_command, create_command_group
from taskloom.domain.errors import Conflict, Unavailable
lazy from taskloom.embedded.background import build_up_command, stop_up
lazy from taskloom.embedded.on_demand import is_on_demand
lazy from taskloom.embedded.servers import is_home_locked
lazy from taskloom.embedded.service_environment import ENVIRONMENT_FILE, save_environment
lazy from taskloom.embedded.service_managers import get_service_manager
lazy from taskloom.network import is_loopback_url
lazy from taskloom.settings import Runtime, Settings

service_app = create_command_group("Run taskloom as a service that starts when you log in.")

_READINESS_TIMEOUT_SECONDS = 10


@async_command
async def down() -> None:
    """Stop the running `up`. Open tasks continue at its next start."""
    home = Settings.load().home
    if home.is_dir() and is_on_demand(home):
        raise Conflict("The servers run for a command such as `taskloom run`, and stop with it. End that command.")
    print_result("Stopped." if await stop_up(home) else "taskloom is not running.")


@async_command
async def show_status(as_json: AsJson = False) -> None:
    """Show whether taskloom is up and ready. Exits 1 if it is not."""
    settings = Settings.load()
    home, runtime = settings.home, None if settings.url else Runtime.read(settings.home)
    url = settings.url or (runtime.api_url if runtime else None)
    if url is None:
        is_starting = home.is_dir() and is_home_locked(home)
        status, cause = ("starting", None) if is_starting else ("down", "Start it with `taskloom up --detach`.")
    elif runtime and is_on_demand(home):
        status, cause = "down", "Its servers run only for a command, so schedules wait for `taskloom up`."
    else:
        cause = await _get_readiness_error(url)
        status = "not ready" if cause else "up"
    service_path = get_service_manager(home).path
    details = {
        "status": status,
        "detail": cause,
        "url": url,
        "pid": runtime.pid if runtime else None,
        "home": None if settings.url else str(home),
        "service": str(service_path) if not settings.url and service_path.exists() else None,
    }
    (print_json if as_json else print_details)(details)
    raise typer.Exit(0 if status == "up" else 1)


@service_app.command("install")
def install_service(
    port: Port = DEFAULT_PORT,
    print_only: Annotated[bool, typer.Option("--print", help="Show the service's file, and install nothing.")] = False,
) -> None:
    """Install and start a systemd user unit or a launchd agent that runs `up`."""
    home = Settings.load().home
    manager = get_service_manager(home)
    text = manager.format_file(build_up_command("--service", "--port", str(port)))
    if print_only:
        return print(text, end="")  # not print_result: the output may be saved as the file
    is_installed = manager.path.exists()
    if not is_installed and Runtime.read(home) and not is_on_demand(home):
        raise Conflict(f"taskloom is already running on {home}. Stop it with `taskloom down`, then install.")
    variable_names = save_environment(home)
    manager.path.parent.mkdir(parents=True, exist_ok=True)
    manager.path.write_text(text, encoding="utf-8")
    try:
        manager.start()
    except Unavailable:
        if not is_installed:
            with suppress(Unavailable):
                manager.remove()
            manager.path.unlink(missing_ok=True)
            (home / ENVIRONMENT_FILE).unlink()
        raise
    print_result(f"Installed {manager.path}. `taskloom status` shows when it is ready.")
    return print_status(
        f"{manager.describe_usage()}\n"
        f"It gets these variables from {home / ENVIRONMENT_FILE}; install again to change them:\n"
        f"  {', '.join(variable_names)}"
    )


@service_app.command("uninstall")
def uninstall_service() -> None:
    """Stop and remove the service. Tasks and other data stay."""
    home = Settings.load().home
    manager = get_service_manager(home)
    if not manager.path.exists():
        return print_result(f"No service is installed for {home}.")
    manager.remove()
    (home / ENVIRONMENT_FILE).unlink(missing_ok=True)
    return print_result(f"Removed {manager.path}.")


async def _get_readiness_error(url: str) -> str | None:
    try:
        async with httpx2.AsyncClient(timeout=_READINESS_TIMEOUT_SECONDS, trust_env=not is_loopback_url(url)) as http:
            response = await http.get(f"{url.rstrip('/')}/readyz")
    except (httpx2.TransportError, httpx2.InvalidURL) as error:
        return f"It does not answer ({str(error) or type(error).__name__})."
    with suppress(ValueError, LookupError, TypeError):
        body = response.json()
        return None if response.is_success and body["status"] == "ok" else str(body["error"]["message"])
    return f"It answered {response.status_code}, but not as taskloom does. Check the address."
