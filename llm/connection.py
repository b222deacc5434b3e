"""The HTTP connection to one provider. It sends that provider's key, and no other."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, Iterator
from functools import cached_property

import aiohttp
import httpx2
import openai

from taskloom.domain.base import sanitize_text, truncate_text
from taskloom.domain.limits import MB
from taskloom.llm.api import ModelApi
from taskloom.llm.errors import ModelError, ProviderError
from taskloom.llm.registry import MODEL_APIS
from taskloom.llm.reply import MAX_REPLY_CHARS, Reply
from taskloom.settings import ApiName, Provider, ResolvedModel

MAX_CONCURRENT_CALLS = 4096
READ_TIMEOUT_SECONDS = 600  # reasoning models think for minutes before their first token
CALL_TIMEOUT_SECONDS = 3600
_LIST_TIMEOUT_SECONDS = 10
_MAX_ERROR_BYTES = MB


class ProviderConnection:
    """It never retries: Temporal does, so that the attempt counts do not multiply.

    The SDKs' clients would copy the whole transcript each round, and add credentials from the environment to a
    request for any address. So only their HTTP transport is used.
    """

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.learned_apis: dict[str, ApiName] = {}  # by model name, where the provider rejected its usual API

    def get_api(self, model_name: str) -> ModelApi:
        return MODEL_APIS[self.learned_apis.get(model_name, self.provider.api)]

    async def send_request(self, model_name: str, api: ModelApi, body: bytes, reply: Reply) -> None:
        """POST `body` to `api` and fill `reply`. Raises `ModelError`."""
        with self._translate_errors(model_name):
            async with asyncio.timeout(CALL_TIMEOUT_SECONDS):
                request = self._build_request("POST", api.path, api, body, READ_TIMEOUT_SECONDS)
                response = await self._send(request)
                async with contextlib.aclosing(response), contextlib.aclosing(self._read_events(response)) as events:
                    try:
                        await api.read_stream(events, reply)
                    except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
                        message = f"{self.provider.display_url} sent a stream that cannot be read"
                        raise ModelError(f"{message} ({type(error).__name__}).", retryable=True) from error

    async def list_models(self) -> list[str]:
        """The provider's models, or none where it has no such list. Raises `ModelError` if it rejects the key."""
        with self._translate_errors(""):
            try:
                return await self._fetch_models(MODEL_APIS[self.provider.api])
            except ProviderError:
                if self.provider.api == "anthropic" or self.provider.kind not in (None, "anthropic"):
                    raise
                # Anthropic takes a bearer token for Chat Completions, but its list of models needs its own header.
                return await self._fetch_models(MODEL_APIS["anthropic"])

    async def aclose(self) -> None:
        if client := self.__dict__.pop("_client", None):
            await client.aclose()

    @cached_property
    def _client(self) -> httpx2.AsyncClient:
        if problem := self.provider.find_configuration_error():
            raise ModelError(problem)
        url = httpx2.URL(self.provider.base_url)
        headers = {"User-Agent": "taskloom", "Content-Type": "application/json"}
        return openai.DefaultAioHttpClient(
            limits=httpx2.Limits(max_connections=MAX_CONCURRENT_CALLS, keepalive_expiry=15),
            auth=(url.username, url.password) if url.userinfo else None,  # aiohttp rejects them in the URL
            headers=headers | (_read_openai_headers() if self.provider.key_source == "OPENAI_API_KEY" else {}),
        )

    def _build_request(
        self, method: str, path: str, api: ModelApi, body: bytes | None, timeout_seconds: float
    ) -> httpx2.Request:
        base_url, separator, query = self.provider.display_url.partition("?")
        return self._client.build_request(
            method,
            base_url.rstrip("/") + path + separator + query,
            content=body,
            headers=api.build_headers(self.provider.api_key),
            timeout=httpx2.Timeout(timeout_seconds, connect=15),
        )

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        """Return the open response if it is a success. Raises `ProviderError` otherwise."""
        try:
            # A redirect to another host drops the Authorization header, but would keep x-api-key.
            follows_redirects = "x-api-key" not in request.headers
            response = await self._client.send(request, stream=True, follow_redirects=follows_redirects)
        except httpx2.HTTPError, aiohttp.ClientError, OSError:
            hint = f"Check that it is running and that {self.provider.url_source} is right."
            message = f"Could not get an answer from {self.provider.display_url}. {hint}"
            raise ModelError(message, retryable=True) from None
        if response.is_success:
            return response
        async with contextlib.aclosing(response):
            body = await anext(response.aiter_bytes(_MAX_ERROR_BYTES), b"")
        raise ProviderError(body, response.status_code, response.headers)

    async def _read_events(self, response: httpx2.Response) -> AsyncGenerator[str]:
        content_type = response.headers.get("content-type", "no content type")
        if "text/event-stream" not in content_type.lower():
            raise ModelError(
                f"{self.provider.display_url} answered with {truncate_text(content_type, 60)}, not a stream. "
                f"Check {self.provider.url_source}, which usually ends in /v1."
            )
        async for event in httpx2.EventSource(response, max_event_size=4 * MAX_REPLY_CHARS):
            if event.data:
                yield event.data

    async def _fetch_models(self, api: ModelApi) -> list[str]:
        try:
            response = await self._send(self._build_request("GET", "/models", api, None, _LIST_TIMEOUT_SECONDS))
        except ProviderError as error:
            if error.status == 401 and "scope" not in str(error.details):  # a restricted key may not list models
                raise
            return []
        async with contextlib.aclosing(response):
            await response.aread()
        with contextlib.suppress(ValueError, TypeError, LookupError):
            names = (sanitize_text(str(model["id"])) for model in response.json()["data"])
            return sorted(name.removeprefix("models/") for name in names)  # Gemini's prefix
        return []

    @contextlib.contextmanager
    def _translate_errors(self, model_name: str) -> Iterator[None]:
        try:
            yield
        except ProviderError as error:
            raise error.to_model_error(ResolvedModel(self.provider, model_name)) from None
        except httpx2.InvalidURL as error:
            raise ModelError(f"{self.provider.url_source} is not a valid address: {error}. Correct it.") from None
        except (httpx2.HTTPError, aiohttp.ClientError, OSError) as error:
            message = f"The stream from {self.provider.display_url} broke off ({type(error).__name__})."
            raise ModelError(message, retryable=True) from None


def _read_openai_headers() -> dict[str, str]:
    """The headers that OpenAI's SDK takes from the environment."""
    lines = [f"OpenAI-Organization:{os.environ.get('OPENAI_ORG_ID', '')}"]
    lines += [f"OpenAI-Project:{os.environ.get('OPENAI_PROJECT_ID', '')}"]
    lines += os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines) if value.strip()}
