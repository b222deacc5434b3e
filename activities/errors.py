"""Reporting taskloom's errors to a workflow."""

from collections.abc import Iterator
from contextlib import contextmanager

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from taskloom.domain.errors import TaskloomError, Unauthorized, Unavailable


@contextmanager
def fail_on_rejection() -> Iterator[None]:
    """Turn a `TaskloomError` into a non-retryable failure whose type is its `code`.

    An outage or a revoked token is still retried, since neither is the request's fault.
    """
    try:
        yield
    except Unavailable, Unauthorized:
        raise
    except TaskloomError as error:
        category = ApplicationErrorCategory.BENIGN
        raise ApplicationError(error.message, type=error.code, non_retryable=True, category=category) from None
