"""Which question a reply answers, and what its sender is told.

The SQL routine `answer_question` checks again under the row lock.
"""

from typing import Self

from taskloom.domain.approval import ApprovalOutcome, is_always_answer, is_approval_granted
from taskloom.domain.errors import Conflict, InvalidInput
from taskloom.domain.state import Question
from taskloom.domain.task import TaskRecord


class AnsweredTask(TaskRecord):
    """A task's record just after a reply, with what the reply did."""

    approval: ApprovalOutcome | None = None  # None if the question was not an approval
    added_rule: str | None = None  # the rule that `always` added to the thread

    @classmethod
    def from_answer(cls, task: TaskRecord, question: Question, text: str) -> Self:
        """The result of answering `question` of `task` with `text`."""
        answered = cls.model_validate({**dict(task), "question": None})
        if question.kind == "approval":
            answered.approval = "approved" if is_approval_granted(text) else "denied"
        if question.rule and is_always_answer(text):
            answered.added_rule, answered.allow = question.rule, [*task.allow, question.rule]
            answered.approved_rules = [*task.approved_rules, question.rule]
        return answered

    def format_confirmation(self) -> str:
        """The sentence that tells the sender what the reply did."""
        task_name = f"Task {self.id[:8]}"
        if self.approval is None:
            return f"{task_name} has your answer."
        if self.approval == "denied":
            return f"{task_name}: the call was denied. Only yes, y or always approves."
        scope = f" {self.added_rule} is now allowed in this thread." if self.added_rule else ""
        return f"{task_name}: the call was approved.{scope}"


def find_open_question(task: TaskRecord, question_id: str) -> Question | None:
    """The open question of `task` if its id is `question_id`, else None."""
    return task.question if task.question and task.question.id == question_id else None


def resolve_question(task: TaskRecord, question_id: str | None) -> Question:
    """The question that a reply to `task` answers. `question_id` is None if the sender named none.

    Raises `Conflict` if that question is not open, and `InvalidInput` if it is an approval that was not named.
    """
    question = task.question
    if question is None:
        raise Conflict(f"The task is {task.status} and has no open question.")
    if question_id not in (None, question.id):
        raise Conflict(f"That question is closed. The task now asks {question.id}: read it before you answer.")
    if question.kind == "approval" and question_id is None:
        raise InvalidInput(f"An answer to an approval must name it. Read it, then give question_id {question.id}.")
    return question
