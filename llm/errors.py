"""Classification of an endpoint's errors: retryable, a context overflow, a refusal, or final for that provider."""

import json
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from taskloom.domain.base import sanitize_text, truncate_text
from taskloom.domain.errors import TaskloomError
from taskloom.settings import ResolvedModel

_OVERFLOW = re.compile(
    r"context[_ ](length|size|window|limit)|prompt is too long|input is too long|maximum (prompt|model) length"
    r"|exceeds the maximum number of tokens|reduce the length of the messages",
    re.IGNORECASE,
)
_TOO_LARGE = re.compile(r"request too large", re.IGNORECASE)  # one request exceeds the whole per-minute token limit
_WINDOW = re.compile(
    r"(?:context (?:length|size|window)(?: is| of)? \(?|tokens > |\(TPM\): Limit )(\d{3,8})", re.IGNORECASE
)
_OUT_OF_CREDIT = re.compile(
    r"insufficient_quota|billing_(hard_limit_reached|not_active|error)|credit balance is too low", re.IGNORECASE
)
_SAFETY_CODE = re.compile(r"policy|safety|content_?filter|moderation|prohibited|invalid_prompt", re.IGNORECASE)
_BAD_KEY = re.compile(r"API key not valid|pass a valid API key", re.IGNORECASE)  # Gemini answers it with 400
_MALFORMED_CALL_CODES = {"tool_use_failed", "output_parse_failed"}
# An error inside a stream has no HTTP status of its own.
_STATUS_BY_CODE = {
    "invalid_api_key": 401,
    "authentication_error": 401,
    "permission_error": 403,
    "model_not_found": 404,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}
_INVALID_REQUEST_CODE = re.compile(r"invalid_\w+|\w*image\w*|context_length_exceeded|data_residency_mismatch")
_MAX_REJECTION_CHARS = 20_000


class Rejection(NamedTuple):
    """An endpoint's error, for choosing a workaround. `text` is never shown."""

    status: int
    text: str


class ModelError(TaskloomError):
    """A model call failed. `retry_after` is the wait in seconds that the endpoint asked for."""

    code, status = "model_error", 503
    rejection: Rejection | None = None

    def __init__(self, message: str, *, retryable: bool = False, retry_after: float | None = None) -> None:
        super().__init__(sanitize_text(message))
        self.retryable = retryable
        self.retry_after = retry_after


class ContextOverflowError(ModelError):
    """The prompt does not fit. `window_tokens` is the limit, where the endpoint names it."""

    def __init__(self, message: str, window_tokens: int | None = None) -> None:
        super().__init__(message)
        self.window_tokens = window_tokens


class RefusalError(ModelError):
    """The model or its provider refused for safety. No fallback model is tried."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The model refused: {truncate_text(reason, 600).rstrip('.')}. Reword the task.")


class MalformedCallError(ModelError):
    """The provider discarded a turn whose tool call was invalid. `generated_text` is what the model wrote."""

    def __init__(self, message: str, generated_text: str = "") -> None:
        super().__init__(message)
        self.generated_text = generated_text


class ProviderError(Exception):
    """An error as the endpoint sent it, which may quote the key."""

    def __init__(self, body: object, status: int | None = None, headers: Mapping[str, str] | None = None) -> None:
        self.details = _unwrap_error(body)
        self.headers = headers or {}
        metadata = self.details.get("metadata")
        self._metadata: dict[str, object] = metadata if isinstance(metadata, dict) else {}
        self._upstream = _unwrap_error(self._metadata.get("raw"))  # OpenRouter quotes the error of the model's host
        values = (error.get(key) for error in (self.details, self._upstream) for key in ("status_code", "code", "type"))
        self.codes = [str(value)[:60] for value in (*values, self._metadata.get("error_type")) if value]
        self.status = status or next(filter(None, map(_get_implied_status, self.codes)), 500)

    def to_model_error(self, model: ResolvedModel) -> ModelError:
        """Classify the error, and name its fix for `model`."""
        messages = (error.get("message") or error.get("detail") for error in (self.details, self._upstream))
        text, api_key = ": ".join(map(str, filter(None, messages))), model.provider.api_key
        text = " ".join((text.replace(api_key, "***") if len(api_key) >= 8 else text)[:_MAX_REJECTION_CHARS].split())
        text = text or ", ".join(self.codes) or "no reason given"
        error = self._classify(model, text)
        if not isinstance(error, RefusalError):
            error.rejection = Rejection(
                self.status, " ".join([text, *self.codes, str(self.details.get("param") or "")])
            )
        return error

    def _classify(self, model: ResolvedModel, text: str) -> ModelError:
        status, provider, text_and_codes = self.status, model.provider, " ".join([text, *self.codes])
        message = truncate_text(text, 400).rstrip(".")
        summary = f"{provider.display_url} answered {status} ({message})."
        safety_code = next(filter(_SAFETY_CODE.search, self.codes), None)
        if safety_code or "flagged_input" in self._metadata:
            return RefusalError(f"{provider.display_url} answered {safety_code or 'moderation'} ({message})")
        if _MALFORMED_CALL_CODES.intersection(self.codes):
            return MalformedCallError(f"{message}.", str(self.details.get("failed_generation") or ""))
        if status == 402 or _OUT_OF_CREDIT.search(text_and_codes):
            return ModelError(f"{summary} The account's quota is used up: add credit, or change {provider.key_source}.")
        if status == 413 or _TOO_LARGE.search(text) or (status != 429 and _OVERFLOW.search(text_and_codes)):
            stated_tokens, window_match = self.details.get("n_ctx"), _WINDOW.search(text)
            if isinstance(stated_tokens, int):
                return ContextOverflowError(summary, stated_tokens)
            return ContextOverflowError(summary, int(window_match[1]) if window_match else None)
        if status in (408, 409, 425, 429, 498) or (status >= 500 and status != 501):
            return ModelError(summary, retryable=True, retry_after=_parse_retry_after(self.headers))
        if status == 401 or _BAD_KEY.search(text):  # its message quotes part of the key
            advice = f"Set {provider.key_source} to a valid one."
            return ModelError(f"{provider.display_url} answered {status}: it does not accept the key. {advice}")
        if status == 403:
            return ModelError(f"{summary} Check that {provider.key_source} may use the model {model.name!r}.")
        if status < 400 or status in (404, 405, 501):
            sources = f"{provider.url_source} and {provider.api_source}"
            return ModelError(f"{summary} Check the model name {model.name!r}, {sources}.")
        is_about_effort = all(word in f"{text} {self.details.get('param')}" for word in ("reasoning", "effort"))
        if provider.api == "chat" and (is_about_effort or "/responses" in text):
            advice = ", or change or clear the reasoning effort" if is_about_effort else ""
            return ModelError(f"{summary} Set {provider.api_source} to responses{advice}.")
        return ModelError(f"{summary} Check that the model {model.name!r} supports tools and the agent's options.")


def _unwrap_error(body: object) -> dict[str, object]:
    if isinstance(body, str | bytes):
        try:
            body = json.loads(body)
        except ValueError, RecursionError:
            body = body.decode(errors="replace") if isinstance(body, bytes) else body
    if isinstance(body, list) and body:  # Gemini wraps its error in a list
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    return body if isinstance(body, dict) else {"message": body}


def _get_implied_status(code: str) -> int | None:
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    return _STATUS_BY_CODE.get(code, 400 if _INVALID_REQUEST_CODE.fullmatch(code) else None)


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) / per_second
    try:
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except ValueError:
        return None
