"""The use cases over HTTP."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast
from urllib.parse import quote

import httpx2

from taskloom.client.routes import IDEMPOTENCY_KEY, Route
from taskloom.domain.base import Model
from taskloom.domain.errors import BY_STATUS, InvalidInput, Unavailable
from taskloom.domain.limits import MB
from taskloom.network import is_loopback_url


class Remote:
    # Only a RequestContext can have a calling task.
    task: None = None
    call_key: None = None

    def __init__(self, url: str, token: str | None) -> None:
        self.url = url = url.strip().rstrip("/")
        token = (token or "").strip()
        if not re.fullmatch(r"https?://[^\s/]+\S*", url, re.IGNORECASE):
            raise InvalidInput(f"{url!r} is not a server's address. Write it like https://taskloom.example.com.")
        if not re.fullmatch("[!-~]+", token):
            raise InvalidInput(f"There is no valid token for {url}. Set TASKLOOM_TOKEN to your account's.")
        with self._translate_transport_errors():
            self.http = httpx2.AsyncClient(
                base_url=url,
                headers={"Authorization": f"Bearer {token}"},
                timeout=httpx2.Timeout(90, connect=10),
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100),
                verify=url.lower().startswith("https"),  # loading certificates is slow, and plain HTTP uses none
                trust_env=not is_loopback_url(url),  # a proxy would see the token
            )

    async def call[R](self, route: Route[R], parameters: dict[str, Any], body: Model) -> R:
        path = route.path.format(**{name: quote(parameters[name], safe="") for name in route.path_names})
        headers = {"Idempotency-Key": key.encode()} if (key := parameters.get(IDEMPOTENCY_KEY)) else {}
        body_fields = body.model_dump(mode="json", exclude_unset=True)
        query = {name: value for name, value in body_fields.items() if value is not None}
        content: dict[str, Any] = {"params": query} if route.in_query else {"json": body_fields}
        response = await self.request(route.method, f"/v1{path}", headers=headers, **content)
        if route.return_type is bytes:
            return cast(R, response.content)
        if route.return_type is type(None):
            return cast(R, None)
        try:
            payload = response.json()
        except ValueError:
            raise self._create_unexpected_response_error(response) from None
        # A newer server may send more than this release knows.
        return route.response_adapter.validate_python(payload[route.wrap] if route.wrap else payload, extra="ignore")

    async def request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        with self._translate_transport_errors():
            response = await self.http.request(method, path, **options)
        self._raise_for_error(response)
        return response

    async def stream_events(self, path: str, after: str | None) -> AsyncIterator[str]:
        """Yield the data of each server-sent event at `path`, from the event id `after`."""
        with self._translate_transport_errors():
            async with self.http.stream("GET", path, headers={"Last-Event-ID": after} if after else {}) as response:
                if not response.is_success:
                    await response.aread()
                self._raise_for_error(response)
                async for event in httpx2.EventSource(response, max_event_size=64 * MB):
                    if event.data:
                        yield event.data

    async def aclose(self) -> None:
        await self.http.aclose()

    def _raise_for_error(self, response: httpx2.Response) -> None:
        if response.is_success:
            return
        with suppress(ValueError, LookupError, TypeError):
            error = response.json()["error"]
            raise BY_STATUS.get(response.status_code, Unavailable)(error["message"], reason=error.get("reason"))
        raise self._create_unexpected_response_error(response)

    def _create_unexpected_response_error(self, response: httpx2.Response) -> Unavailable:
        return Unavailable(f"{self.url} answered {response.status_code}, but not as taskloom does. Check the address.")

    @contextmanager
    def _translate_transport_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.TransportError, httpx2.InvalidURL) as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise Unavailable(f"Cannot reach taskloom at {self.url} ({cause}). Check that it is running.") from None
