"""The model call of a round, with its retries and fallback models. Each choice is derived from the journal."""

import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from taskloom.agent.rate_limit import acquire_rate_limit
from taskloom.agent.session import Session
from taskloom.agent.text_deltas import TextDeltaPublisher
from taskloom.domain.journal import AssistantEntry, ModelFailureEntry, TaskOutcome
from taskloom.llm import prices
from taskloom.llm.errors import ModelError, RefusalError
from taskloom.store import spend

MAX_BACKOFF_SECONDS = 60
_ATTEMPTS_BEFORE_FALLBACK = 2


@dataclass
class RetryLaterError(Exception):
    """The model call failed, and the round must be attempted again after `delay_seconds`."""

    reason: str
    delay_seconds: float


class ModelCall:
    def __init__(self, session: Session, throttles: Mapping[str, float], text_deltas: TextDeltaPublisher) -> None:
        """`throttles` has the seconds for which each model's provider has asked every caller to wait."""
        self._session, self._throttles, self._text_deltas = session, dict(throttles), text_deltas
        self._backend, self._task = session.backend, session.task

    async def request_turn(self) -> AssistantEntry | TaskOutcome:
        """Return the next turn, or the failure that ends the task. Raises `RetryLaterError`."""
        return await self.call_with_retries(self._request_streamed_turn)

    async def _request_streamed_turn(self, model: str) -> AssistantEntry:
        session = self._session
        session.conversation.set_model(model)
        async with self._text_deltas.open_turn(self._task.id, session.last_seq + 1) as on_text:
            return await session.conversation.request_turn(on_text)

    async def call_with_retries(
        self, request: Callable[[str], Awaitable[AssistantEntry]]
    ) -> AssistantEntry | TaskOutcome:
        """Like `request_turn`, for any `request` that takes the model's name."""
        while True:
            model = select_model(self._list_models(), self._list_failures(), self._throttles) or self._session.model
            await acquire_rate_limit(self._backend, model, self._throttles.get(model, 0), self._task.id)
            started_at = time.monotonic()
            try:
                return await request(model)
            except ModelError as error:
                if outcome := await self._handle_error(model, error, time.monotonic() - started_at):
                    return outcome

    def _list_models(self) -> list[str]:
        """The task's model and its fallbacks, beginning with the one that wrote this task's last turn."""
        session, task, settings = self._session, self._task, self._backend.settings
        lists = (task.fallback_models, session.context.agent.fallback_models, settings.fallback_models)
        fallbacks = next(models for models in lists if models is not None)
        usable = (model for model in fallbacks if not task.max_cost_usd or prices.has_price(settings, model))
        models, turn = list(dict.fromkeys((session.model, *usable))), session.turn
        if turn and turn.model in models and turn.time and turn.time >= task.created_at:
            index = models.index(turn.model)
            return models[index:] + models[:index]
        return models

    def _list_failures(self) -> list[ModelFailureEntry]:
        return [entry for entry in self._session.entries_since_turn if isinstance(entry, ModelFailureEntry)]

    async def _handle_error(self, model: str, error: ModelError, elapsed_seconds: float) -> TaskOutcome | None:
        """Journal the failure. Return None if a model that has not failed is next, and the outcome if none is.

        Otherwise raise `RetryLaterError`, while `model_retry_min` lasts. Each failure entry's `duration` includes
        the delay after it, so time with no worker consumes no retries.
        """
        retry_minutes, earlier = self._backend.settings.model_retry_min, self._list_failures()
        remaining_seconds = retry_minutes * 60 - sum(entry.duration for entry in earlier) - elapsed_seconds
        retry_after = (error.retry_after or 0) if error.retryable else 0
        if retry_after:
            self._throttles[model] = min(retry_after, retry_minutes * 60)
            await spend.throttle_model(self._backend.db, model, self._throttles[model])
        failure = ModelFailureEntry(error=error.message, model=model, duration=elapsed_seconds)
        failures, next_model = [*earlier, failure], None
        if not isinstance(error, RefusalError):
            failure.is_final = not (error.retryable and retry_after < remaining_seconds)
            next_model = select_model(self._list_models(), failures, self._throttles)
        failure_count = sum(entry.model == next_model for entry in failures)
        if next_model and not failure_count:
            failure.waiting_reason = f"{error.message} Falling back to {next_model}."
            await self._session.append(failure)
            return None
        if next_model and remaining_seconds > 0:
            backoff = min(2 ** min(failure_count - 1, 10) * random.uniform(0.8, 1.2), MAX_BACKOFF_SECONDS)
            delay = max(retry_after if next_model == model else 0, min(backoff, remaining_seconds))
            failure.duration += delay
            failure.waiting_reason = f"{error.message} Trying again in {delay:.0f} s."
            await self._session.append(failure)
            raise RetryLaterError(failure.waiting_reason, delay)
        await self._session.append(failure)
        message = _describe_failures(failures)
        if error.retryable:
            message += f" It did not recover within model_retry_min ({retry_minutes:g}). Check the endpoint."
        return TaskOutcome(result=message, error_code="model_error")


def select_model(
    models: Sequence[str], failures: Sequence[ModelFailureEntry], throttles: Mapping[str, float]
) -> str | None:
    """The model for the next attempt, or None if each of `models` has a final failure.

    Each model gets two attempts in order, and then the cycle repeats. One whose `throttles` value exceeds the
    longest backoff comes last.
    """
    counts = Counter(failure.model for failure in failures)
    excluded = {failure.model for failure in failures if failure.is_final}
    return min(
        (model for model in models if model not in excluded),
        key=lambda model: (throttles.get(model, 0) > MAX_BACKOFF_SECONDS, counts[model] // _ATTEMPTS_BEFORE_FALLBACK),
        default=None,
    )


def _describe_failures(failures: Sequence[ModelFailureEntry]) -> str:
    """The last error of each model."""
    errors = {failure.model: failure.error for failure in failures}
    return failures[-1].error if len(errors) == 1 else " ".join(f"{model}: {error}" for model, error in errors.items())
