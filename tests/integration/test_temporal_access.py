"""Who can reach the embedded Temporal."""

import os
import pwd
import subprocess
import sys
from base64 import b64encode

import httpx2
import psutil
import pytest
from support.cli import Cli
from support.common import DONE, call, ok, run_blocking, script, until

from taskloom.embedded.programs import TEMPORAL
from taskloom.embedded.temporal import can_isolate_temporal

NAMESPACES_PATH = "/api/v1/namespaces"
# The server answers both an HTTP request and the HTTP/2 preface. The uid changes after the imports.
PRINT_RESPONSE_LENGTHS = r"""
import encodings.idna, os, socket, sys
os.setuid(int(sys.argv[1]))
requests = (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
for port, request in zip(sys.argv[2:], requests):
    with socket.create_connection(("127.0.0.1", int(port)), timeout=30) as connection:
        try:
            connection.sendall(request)
            print(len(connection.recv(1)))
        except ConnectionError:
            print(0)
"""


def get_public_ports(stack):
    return [
        int(address.rpartition(":")[2]) for address in (stack.runtime.temporal_address, stack.runtime.temporal_ui_url)
    ]


@pytest.mark.skipif(os.geteuid() != 0 or sys.platform != "linux", reason="only root can become another user")
@pytest.mark.parametrize(("user_name", "expected"), [("root", ["1", "1"]), ("nobody", ["0", "0"])])
def test_only_this_user_gets_a_response(stack, user_name, expected):
    arguments = [pwd.getpwnam(user_name).pw_uid, *get_public_ports(stack)]
    output = subprocess.check_output([sys.executable, "-c", PRINT_RESPONSE_LENGTHS, *map(str, arguments)], text=True)
    assert output.split() == expected


def test_the_server_is_in_its_own_network_namespace_or_doctor_says_why_not(stack):
    [finding] = [line for line in Cli(stack.env).run("doctor", "--no-probe").out.splitlines() if " temporal " in line]
    if not run_blocking(can_isolate_temporal()):
        assert finding.startswith("note") and "user namespaces" in finding
        return
    [server] = [child for child in psutil.Process(stack.server.pid).children(True) if child.name() == "temporal"]
    assert os.readlink(f"/proc/{server.pid}/ns/net") != os.readlink("/proc/self/ns/net")
    assert finding.startswith("ok")


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}, 200),  # a link on the board
        ({"Host": "rebound.invalid"}, 403),
        ({"Host": "localhost.rebound.invalid"}, 403),
        ({"Origin": "https://page.invalid"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
    ],
)
def test_the_web_ui_checks_every_request_of_a_client(stack, headers, expected):
    with httpx2.Client(base_url=stack.runtime.temporal_ui_url, trust_env=False, timeout=30) as browser:
        assert browser.get(NAMESPACES_PATH, headers={"Connection": "keep-alive"}).json()["namespaces"]
        assert browser.get(NAMESPACES_PATH, headers=headers).status_code == expected


def test_the_temporal_command_and_the_web_ui_answer_questions(stack, api):
    task_id = api.create(script(call("ask_user", question="First?"), call("ask_user", question="Second?"), DONE))
    workflow_id = api.reach(task_id, "waiting_input")["workflow_id"]
    command = [TEMPORAL.directory / "bin/temporal", "workflow", "signal", "--address", stack.runtime.temporal_address]
    subprocess.run([*command, "-w", workflow_id, "--name", "user_reply", "-i", '"one"'], check=True, env=stack.env)
    until(lambda: "Second?" in str(api.task(task_id)["question"]))

    url = stack.runtime.temporal_ui_url
    with httpx2.Client(base_url=url, trust_env=False, timeout=30) as browser:
        headers = {"Origin": url, "X-CSRF-Token": browser.get("/api/v1/settings").cookies["_csrf"]}
        path = f"{NAMESPACES_PATH}/default/workflows/{workflow_id}/signal/user_reply"
        payload = {"metadata": {"encoding": b64encode(b"json/plain").decode()}, "data": b64encode(b'"two"').decode()}
        ok(browser.post(path, json={"input": {"payloads": [payload]}}, headers=headers))
    api.reach(task_id, "completed")
