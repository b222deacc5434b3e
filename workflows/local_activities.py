"""Running short database writes as local activities, which avoids a round trip through the task queue."""

from collections.abc import Awaitable, Callable
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

UNLIMITED_RETRY_POLICY = RetryPolicy(initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=5))


async def execute_write[*Arguments, Result](
    stub: Callable[[*Arguments], Awaitable[Result]], *arguments: *Arguments
) -> Result:
    """Retry `stub(*arguments)` until it succeeds or raises a non-retryable `ApplicationError`, which is raised here."""
    try:
        return await workflow.execute_local_activity(
            stub, args=arguments, start_to_close_timeout=timedelta(seconds=15), retry_policy=UNLIMITED_RETRY_POLICY
        )
    except (ActivityError, ApplicationError) as error:
        raise unwrap_rejection(error) from None


def unwrap_rejection(error: ActivityError | ApplicationError) -> BaseException:
    """A local activity's own failure, without the stack trace that would bury its message in `temporal`'s output."""
    rejection = error.cause if isinstance(error, ActivityError) and error.cause else error
    if isinstance(rejection, ApplicationError) and rejection.failure:
        rejection.failure.ClearField("stack_trace")
    return rejection
