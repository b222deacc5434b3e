"""Stopping a server process that a crash left running."""

import signal

from taskloom.embedded.process import stop_orphaned_server, supervise_server


async def test_a_leftover_server_is_stopped_and_a_reused_pid_is_not(tmp_path):
    (data := tmp_path / "server").mkdir()
    command = ["sh", "-c", "echo ready; exec sleep 600"]
    async with supervise_server("Server", data, lambda: command, ready="ready") as child:
        pid_file = data.with_suffix(".pid")
        pid, start_time = (recorded := pid_file.read_text()).split()
        for stale in (f"{pid} {float(start_time) - 1}", pid, "garbage"):
            pid_file.write_text(stale)
            await stop_orphaned_server(data)
            assert child.process.poll() is None
        pid_file.write_text(recorded)
        await stop_orphaned_server(data)
        assert child.process.wait(30) == -signal.SIGINT
