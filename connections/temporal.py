"""Connecting to Temporal."""

import dataclasses
import functools
import operator
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json
from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client, ClientConfig, Plugin
from temporalio.converter import (
    BinaryNullPayloadConverter,
    BinaryPlainPayloadConverter,
    CompositePayloadConverter,
    DataConverter,
    DefaultFailureConverter,
    DefaultFailureConverterWithEncodedAttributes,
    EncodingPayloadConverter,
)
from temporalio.exceptions import ApplicationError
from temporalio.service import ConnectConfig, GrpcCompression, RPCError, RPCStatusCode, ServiceClient
lazy from tenacity import AsyncRetrying, retry_if_result, stop_after_attempt, wait_fixed

from taskloom.connections.temporal_config import DEFAULT_ADDRESS, load_connect_config
from taskloom.domain.errors import InvalidInput, Unavailable
from taskloom.domain.temporal_names import OWNER_SEARCH_ATTRIBUTE, STATUS_SEARCH_ATTRIBUTE
from taskloom.network import is_loopback_url
lazy from taskloom.connections.temporal_plugins import load_plugins

SETUP_TIMEOUT = timedelta(seconds=10)
_AUTHENTICATION_FAILURE = re.compile("unauthenticated|unauthorized|permission ?denied|authentication", re.IGNORECASE)
_TLS_FAILURE = re.compile("certificate|tls|handshake|AlertReceived|InvalidMessage|PrivateKey", re.IGNORECASE)
_get_type_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


class _JsonPayloadConverter(EncodingPayloadConverter):
    """Unlike the SDK's pydantic converter, builds each type's validator once a process, not once a workflow."""

    @property
    def encoding(self) -> str:
        return "json/plain"

    def to_payload(self, value: Any) -> Payload:
        return Payload(metadata={"encoding": b"json/plain"}, data=to_json(value))

    def from_payload(self, payload: Payload, type_hint: type | None = None) -> Any:
        if isinstance(type_hint, type) and issubclass(type_hint, BaseModel):
            return type_hint.model_validate_json(payload.data, extra="ignore")  # a newer worker may have added fields
        try:
            return _get_type_adapter(type_hint or Any).validate_json(payload.data)
        except ValidationError as error:
            if type_hint not in (None, Any):
                raise
            # Another client's input. With any other exception, Temporal would retry its workflow task forever.
            message = f"The input cannot be read ({error.errors()[0]['msg']})."
            raise ApplicationError(message, type=InvalidInput.code, non_retryable=True) from None


class _PayloadConverter(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(BinaryNullPayloadConverter(), BinaryPlainPayloadConverter(), _JsonPayloadConverter())


DATA_CONVERTER = dataclasses.replace(DataConverter.default, payload_converter_class=_PayloadConverter)


class _ConverterPlugin(Plugin):
    """Applied last, so that any converter that a user gives keeps its codec and gets taskloom's JSON format."""

    def configure_client(self, config: ClientConfig) -> ClientConfig:
        converter = dataclasses.replace(config["data_converter"], payload_converter_class=_PayloadConverter)
        if converter.payload_codec and converter.failure_converter_class is DefaultFailureConverter:
            # A codec does not see a failure's message, which may quote the model.
            converter = dataclasses.replace(
                converter, failure_converter_class=DefaultFailureConverterWithEncodedAttributes
            )
        return config | {"data_converter": converter}

    async def connect_service_client(
        self, config: ConnectConfig, next: Callable[[ConnectConfig], Awaitable[ServiceClient]]
    ) -> ServiceClient:
        return await next(config)


async def adopt_client(client: Client, plugin_references: Sequence[str]) -> Client:
    """A client on the connection of the user's `client`, with its options and the named plugins that it lacks."""
    config, plugins = client.config(), await load_plugins(plugin_references)
    own_names = {plugin.name() for plugin in config["plugins"]}
    added = [plugin for plugin in plugins if plugin.name() not in own_names]
    config["plugins"] = [*config["plugins"], *added, _ConverterPlugin()]
    return Client(**config)


async def connect(address: str | None, plugin_references: Sequence[str] = ()) -> Client:
    """Connect to `address`, an embedded server's, or with None as the `TEMPORAL_*` variables and profiles specify."""
    plugins = await load_plugins(plugin_references) if plugin_references else []
    config = {"target_host": address} if address else dict(load_connect_config())
    options: dict[str, Any] = {"target_host": DEFAULT_ADDRESS} | config
    with suppress(InvalidInput):  # `Client.connect` reports an invalid address
        if is_loopback_url(f"//{options['target_host']}"):
            options["grpc_compression"] = GrpcCompression.NONE  # gzip takes a tenth of a round and saves nothing here
    try:
        return await Client.connect(**options, data_converter=DATA_CONVERTER, plugins=[*plugins, _ConverterPlugin()])
    except (RuntimeError, ValueError) as error:
        raise _explain_failure(options["target_host"], str(error).removeprefix("Failed client connect: ")) from None


def explain_rpc_error(client: Client, error: RPCError) -> Unavailable:
    if error.status is RPCStatusCode.NOT_FOUND:
        return Unavailable(f"Temporal has no namespace {client.namespace!r}. Check TEMPORAL_NAMESPACE.")
    status = error.status.name.lower().replace("_", " ")
    return _explain_failure(client.service_client.config.target_host, f"{status}: {error.message}")


def _explain_failure(address: str, cause: str) -> Unavailable:
    """The SDK reports a failed connection only as text."""
    if _AUTHENTICATION_FAILURE.search(cause):
        problem, fix = "Authentication failed with", "Check TEMPORAL_API_KEY and TEMPORAL_NAMESPACE, or the profile."
    elif _TLS_FAILURE.search(cause):
        problem = "TLS failed with"
        fix = "Check TEMPORAL_TLS, TEMPORAL_TLS_SERVER_CA_CERT_PATH and the client certificate, or the profile."
    else:
        problem, fix = "Cannot reach", "Check TEMPORAL_ADDRESS and TEMPORAL_TLS, or start `taskloom up`."
    return Unavailable(f"{problem} Temporal at {address} ({' '.join(cause.split())[:400]}). {fix}")


async def register_search_attributes(temporal: Client) -> bool:
    """Whether the attributes can be used. Temporal Cloud takes them only through its own console."""
    if await _has_search_attributes(temporal):
        return True
    keywords = dict.fromkeys(
        (STATUS_SEARCH_ATTRIBUTE, OWNER_SEARCH_ATTRIBUTE), IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD
    )
    try:
        request = AddSearchAttributesRequest(namespace=temporal.namespace, search_attributes=keywords)
        await temporal.operator_service.add_search_attributes(request, timeout=SETUP_TIMEOUT)
    except RPCError:
        return False
    # The server's caches pick up the attributes seconds later.
    retrying = AsyncRetrying(
        retry=retry_if_result(operator.not_),
        wait=wait_fixed(0.2),
        stop=stop_after_attempt(75),
        retry_error_callback=lambda _: False,
    )
    return await retrying(_has_search_attributes, temporal)


async def _has_search_attributes(temporal: Client) -> bool:
    try:
        query = f"{STATUS_SEARCH_ATTRIBUTE} = '' and {OWNER_SEARCH_ATTRIBUTE} = ''"
        await temporal.count_workflows(query, rpc_timeout=SETUP_TIMEOUT)
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND:
            raise explain_rpc_error(temporal, error) from None
        return False
    return True
