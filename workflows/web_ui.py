"""What the Temporal Web UI shows of a task."""

import re
from typing import TypedDict, assert_never

from temporalio import workflow
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from taskloom.domain import temporal_names
from taskloom.domain.base import truncate_text
from taskloom.domain.round import RoundContinued, RoundResult, RoundWaiting
from taskloom.domain.task import TaskRecord, get_workflow_id
from taskloom.domain.wait import WaitCondition

_STATUS_KEY = SearchAttributeKey.for_keyword(temporal_names.STATUS_SEARCH_ATTRIBUTE)
_OWNER_KEY = SearchAttributeKey.for_keyword(temporal_names.OWNER_SEARCH_ATTRIBUTE)


class StartOptions(TypedDict):
    memo: dict[str, str] | None
    static_summary: str
    search_attributes: TypedSearchAttributes | None


def escape_markdown(text: str, length: int = 200) -> str:
    """`text` on one line of at most `length` characters, escaped because the Web UI renders Markdown."""
    return re.sub(r"([\\`*_\[\]<>#!|~&])", r"\\\1", " ".join(truncate_text(text, length).split()))


def build_start_options(task: TaskRecord, searchable: bool) -> StartOptions:
    attributes = TypedSearchAttributes(
        [SearchAttributePair(_STATUS_KEY, task.status.value), SearchAttributePair(_OWNER_KEY, task.owner)]
    )
    return {
        "memo": _build_memo(task),
        "static_summary": escape_markdown(task.title),
        "search_attributes": attributes if searchable else None,
    }


def label_workflow(task: TaskRecord, searchable: bool) -> None:
    """Give a workflow that was started directly the memo and search attributes of `build_start_options`."""
    if memo := _build_memo(task):
        workflow.upsert_memo(memo)
    if searchable:
        workflow.upsert_search_attributes([_STATUS_KEY.value_set(task.status.value), _OWNER_KEY.value_set(task.owner)])


def _build_memo(task: TaskRecord) -> dict[str, str] | None:
    """Names the task of a workflow whose id does not. The name is the key, which a payload codec leaves readable."""
    return {get_workflow_id(task.id): task.id} if task.workflow_id != get_workflow_id(task.id) else None


def build_round_summary(round_number: int, previous_round: RoundResult | None) -> str:
    """An activity's summary is set before it runs, so this describes `previous_round`."""
    match previous_round:
        case None:
            return f"Round {round_number}"
        case RoundContinued(summary) if summary:
            description = escape_markdown(summary, 80)
        case RoundWaiting(calls):
            description = _describe_condition(calls[0].condition)
        case _:
            description = "an instruction or a pause"
    return f"Round {round_number}, after {description}"


def _describe_condition(condition: WaitCondition) -> str:
    match condition.kind:
        case "question":
            return "a question"
        case "approval":
            return "an approval"
        case "subtask":
            return "a subtask"
        case "sleep":
            return "a sleep"
        case "event":
            return "waiting for an event"
        case _:
            assert_never(condition)


def update_details(task: TaskRecord) -> None:
    lines = [f"**{escape_markdown(task.title)}**", f"Status: `{task.status}`"]
    if question := task.question:
        choices = f" ({' / '.join(question.choices)})" if question.choices else ""
        reply_method = (
            "the `reply` update or the `user_reply` signal" if question.kind == "question" else "`taskloom task reply`"
        )
        lines += [f"Open {question.kind} `{question.id}`: {escape_markdown(question.text + choices, 2000)}"]
        lines += [f"Answer it with {reply_method}."]
    elif (wait := task.wait_condition) and wait.deadline:
        lines += [f"{escape_markdown(wait.describe())} until {wait.deadline:%Y-%m-%d %H:%M:%S} UTC"]
    if task.error_code:
        lines += [f"Error `{task.error_code}`: {escape_markdown(task.error or '', 2000)}"]
    workflow.set_current_details("\n\n".join(lines))
    # The attribute is absent where the server refused to register it.
    if workflow.info().typed_search_attributes.get(_STATUS_KEY) not in (None, task.status.value):
        workflow.upsert_search_attributes([_STATUS_KEY.value_set(task.status.value)])
