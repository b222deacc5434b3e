"""Loading the Temporal plugins that the `temporal_plugins` setting names."""

import inspect
from collections.abc import Awaitable, Callable, Iterable

from temporalio.client import Plugin
from temporalio.plugin import SimplePlugin
from temporalio.worker import Plugin as WorkerPlugin
from temporalio.worker import Worker, WorkerConfig

from taskloom.domain.errors import InvalidInput
from taskloom.settings.user_modules import describe_load_error, import_user_module


async def load_plugins(references: Iterable[str]) -> list[Plugin]:
    """Call the factory of each `module_or_file:factory`. Raises InvalidInput, since no codec may be skipped."""
    return [plugin for reference in references for plugin in await _call_factory(reference)]


async def _call_factory(reference: str) -> list[Plugin]:
    source, _, factory_name = reference.rpartition(":")
    try:
        result = getattr(import_user_module(source), factory_name)()
        result = await result if inspect.isawaitable(result) else result
    except (Exception, SystemExit) as error:
        raise InvalidInput(
            f"The Temporal plugin {reference} cannot be loaded ({describe_load_error(error)}). "
            "Fix it, or correct the temporal_plugins setting."
        ) from None
    plugins = list(result) if isinstance(result, list | tuple) else [result]
    for plugin in plugins:
        if not isinstance(plugin, Plugin | WorkerPlugin):
            raise InvalidInput(
                f"{reference} in temporal_plugins returned {type(plugin).__name__}, which is not a Temporal plugin. "
                "Return one, such as temporalio.plugin.SimplePlugin(name, data_converter=...)."
            )
    return [plugin if isinstance(plugin, Plugin) else _WorkerPluginCarrier(plugin) for plugin in plugins]


class _WorkerPluginCarrier(SimplePlugin):
    """Makes a plugin that only configures workers a client's plugin, which Temporal passes on to its workers."""

    def __init__(self, plugin: WorkerPlugin) -> None:
        super().__init__(plugin.name())
        self._plugin = plugin

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        return self._plugin.configure_worker(config)

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        await self._plugin.run_worker(worker, next)
