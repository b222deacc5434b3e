"""Running until SIGINT or SIGTERM."""

import gc
import os
import signal
import time
from collections.abc import Iterable
from typing import Any
lazy import asyncio

from taskloom.cli.output import print_status

# `timeout` and process managers send one signal twice, to the process and to its group.
_DUPLICATE_SIGNAL_SECONDS = 1


async def wait_for_shutdown(background_tasks: Iterable[asyncio.Future[Any]] = ()) -> None:
    """Wait for a signal, or for one of `background_tasks` to end, and raise its error. A second signal exits."""
    gc.freeze()  # start-up objects are permanent, and main()'s threshold is too high for a long-running process
    gc.set_threshold(5000)
    loop = asyncio.get_running_loop()
    first_signal_time: asyncio.Future[float] = loop.create_future()

    def handle_signal(signal_number: int) -> None:
        if not first_signal_time.done():
            first_signal_time.set_result(time.monotonic())
            if os.isatty(2):
                print_status("\nStopping. Press Ctrl-C again to stop at once; no task is lost either way.")
        elif time.monotonic() - first_signal_time.result() > _DUPLICATE_SIGNAL_SECONDS:
            os._exit(128 + signal_number)

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(signal_number, handle_signal, signal_number)
    done, _ = await asyncio.wait([first_signal_time, *background_tasks], return_when=asyncio.FIRST_COMPLETED)
    for future in done:
        future.result()
