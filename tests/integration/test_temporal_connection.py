"""The errors of connecting to a Temporal, and a database's binding to it."""

import asyncio
import re
import socketserver
import ssl
import subprocess
import threading
from contextlib import closing, suppress

import pytest
from support.cli import Cli
from support.common import DONE, find_free_port, script
from support.temporal_config import write_default_config

from taskloom.connections import temporal
from taskloom.domain.errors import TaskloomError


@pytest.fixture
def config_file(tmp_path, monkeypatch):
    return write_default_config(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("name", "value"), [("TEMPORAL_PROFILE", "taem"), ("TEMPORAL_CONFIG_FILE", "/nonexistent/temporal.toml")]
)
def test_a_misspelled_profile_or_file_gives_one_line(config_file, new_stack, name, value):
    cli = Cli(new_stack().env | {name: value})
    for command in (["run", "hello"], ["migrate"]):
        error = cli.run_failing(*command)
        assert name in error and value in error


def create_certificate(directory):
    """The paths of a self-signed certificate for 127.0.0.1, and of its key."""
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run([*f"{request} {extensions}".split(), "-out", certificate, "-keyout", key], check=True)
    return certificate, key


def create_server_context(certificate, key):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.set_alpn_protocols(["h2"])
    return context


@pytest.fixture
def rejecting_server(tmp_path):
    """A TLS server with a self-signed certificate, which answers each gRPC call with UNAUTHENTICATED."""
    certificate, key = create_certificate(tmp_path)
    context = create_server_context(certificate, key)
    fields = {":status": "200", "content-type": "application/grpc", "grpc-status": "16", "grpc-message": "bad key"}
    trailers = "".join(f"\0{chr(len(name))}{name}{chr(len(value))}{value}" for name, value in fields.items()).encode()

    def handle_connection(connection, *_):
        with suppress(OSError), context.wrap_socket(connection, server_side=True) as tls, tls.makefile("rb") as stream:
            stream.read(24)  # the HTTP/2 preface
            tls.sendall(b"\0\0\0\4\0\0\0\0\0")  # SETTINGS
            while frame_header := stream.read(9):
                stream.read(int.from_bytes(frame_header[:3]))
                if frame_header[3] == 1:  # HEADERS
                    tls.sendall(len(trailers).to_bytes(3) + b"\1\5" + frame_header[5:] + trailers)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handle_connection) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_address[1]}", certificate
        server.shutdown()


async def test_a_failed_connection_names_its_cause(config_file, rejecting_server, monkeypatch):
    async def get_error(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"TEMPORAL_{name}", str(value))
        with pytest.raises(TaskloomError) as failure:
            await temporal.connect(None)
        return failure.value.message

    address, certificate = rejecting_server
    assert (await get_error(ADDRESS=f"127.0.0.1:{find_free_port()}")).startswith("Cannot reach Temporal")
    assert re.match("TLS failed.*UnknownIssuer", await get_error(ADDRESS=address, API_KEY="sk-private"))
    error = await get_error(TLS_SERVER_CA_CERT_PATH=certificate)
    assert re.match("Authentication failed.*bad key.*TEMPORAL_API_KEY", error) and "sk-private" not in error
    assert "missing.pem" in await get_error(TLS_SERVER_CA_CERT_PATH="missing.pem")


def test_a_shared_database_accepts_a_profile_and_rejects_another_homes_temporal(stack, new_stack, tmp_path):
    other = new_stack(database_url=stack.runtime.database_url)
    (tmp_path / "temporal.toml").write_text(f'[profile.team]\naddress = "{stack.runtime.temporal_address}"')
    cli = Cli(other.env, TEMPORAL_CONFIG_FILE=tmp_path / "temporal.toml", TEMPORAL_PROFILE="team")
    assert cli("run", script(DONE), "--target", "none") == "done"
    assert not (other.home / "temporal").exists()

    error = Cli(other.env).run_failing("run", script(DONE), "--target", "none")
    assert str(stack.home) in error and "taskloom migrate --move-temporal" in error


def test_a_database_moves_to_another_temporal_only_on_purpose(stack, new_stack):
    env = new_stack().env
    external, embedded = Cli(env, TEMPORAL_ADDRESS=stack.runtime.temporal_address), Cli(env)
    assert "the embedded Temporal" in embedded("migrate", "--move-temporal")
    assert "--move-temporal" in external.run_failing("task", "list")
    assert stack.runtime.temporal_address in external("migrate", "--move-temporal")
    assert external.json("task", "list") == []


@pytest.fixture
async def mutual_tls_server(stack, tmp_path):
    """The address of a proxy to the stack's Temporal that requires a client certificate, and that certificate."""
    certificate, key = create_certificate(tmp_path)
    context = create_server_context(certificate, key)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(certificate)

    async def copy_bytes(reader, writer):
        with suppress(OSError), closing(writer):
            while chunk := await reader.read(65536):
                writer.write(chunk)

    async def forward_connection(reader, writer):
        upstream_reader, upstream_writer = await asyncio.open_connection(*stack.runtime.temporal_address.split(":"))
        await asyncio.gather(copy_bytes(reader, upstream_writer), copy_bytes(upstream_reader, writer))

    async with await asyncio.start_server(forward_connection, "127.0.0.1", ssl=context) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", certificate, key
        server.abort_clients()


async def test_commands_connect_with_a_client_certificate(stack, new_stack, mutual_tls_server):
    address, certificate, key = mutual_tls_server
    env = new_stack(database_url=stack.runtime.database_url).env
    env |= {"TEMPORAL_ADDRESS": address, "TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(certificate)}
    assert address in await asyncio.to_thread(Cli(env).run_failing, "task", "list")
    cli = Cli(env, TEMPORAL_TLS_CLIENT_CERT_PATH=certificate, TEMPORAL_TLS_CLIENT_KEY_PATH=key)
    assert await asyncio.to_thread(cli, "run", script(DONE), "--target", "none") == "done"
    assert "search attributes" in await asyncio.to_thread(cli, "migrate")
