"""One round: a model turn and its tool calls.

The next step is always derived from the journal, so a first attempt, one after a crash and one after an answer
take the same path, and none repeats a step.
"""

import secrets

from taskloom.agent.checks import CheckRunner
from taskloom.agent.completion import DECLARATION_TOOLS, Completion, Feedback
from taskloom.agent.concurrent_calls import execute_concurrently, group_calls
from taskloom.agent.input_files import append_input_files
from taskloom.agent.limit_notice import create_limit_notice
from taskloom.agent.model_call import ModelCall
from taskloom.agent.session import Session
from taskloom.agent.text_deltas import TextDeltaPublisher
from taskloom.agent.tool_executor import ToolExecutor
from taskloom.agent.trigger_budget import check_trigger_budget
from taskloom.agent.workspace import commit_worktree
from taskloom.domain.base import truncate_text
from taskloom.domain.faults import fault_point
from taskloom.domain.journal import (
    AssistantEntry,
    TaskOutcome,
    ToolCall,
    ToolResultEntry,
    UserEntry,
)
from taskloom.domain.round import RoundCompleted, RoundContinued, RoundFailed, RoundReport, RoundResult, RoundWaiting
from taskloom.domain.wait import WaitingCall
from taskloom.llm import prices
from taskloom.llm.endpoint import Endpoint
from taskloom.store import journal, spend
from taskloom.tools.core import ask_user, finish_task
from taskloom.tools.planner import waits_for_subtask
from taskloom.tools.tool import ToolFailure
from taskloom.tools.waiting import wait_for_event

_MAX_ERROR_CHARS = 16_000


class Round:
    def __init__(
        self,
        session: Session,
        snapshot: journal.RoundSnapshot,
        text_deltas: TextDeltaPublisher,
        executor: ToolExecutor,
        endpoint: Endpoint,
    ) -> None:
        self._session, self._snapshot, self._text_deltas = session, snapshot, text_deltas
        self._task, self._backend = session.task, session.backend
        self._executor, self._endpoint = executor, endpoint
        self._checks = CheckRunner(session, executor, self._ask_judge)
        self._completion = Completion(session)
        self._round_count, self._usage = snapshot.rounds, snapshot.usage  # the run's totals, including this round

    async def run(self) -> RoundReport:
        result = await self._run_steps()
        if isinstance(result, RoundCompleted) and self._task.list_checks():
            result = self._build_result(await self._verify_outcome())
        if isinstance(result, RoundCompleted | RoundFailed) and self._task.worktree:
            await commit_worktree(self._session)
        return RoundReport(result, self._round_count, self._usage)

    async def _verify_outcome(self) -> TaskOutcome | None:
        """Run the checks on the declared outcome, and store it if they pass. None if the model must continue."""
        declared = self._find_outcome()
        assert declared
        outcome = await self._checks.verify_outcome(declared)
        if outcome and outcome.checks_passed:
            await journal.propose_outcome(self._backend.db, self._task.id, self._session.last_seq, outcome)
        return outcome

    async def _ask_judge(self, instructions: str, text: str) -> AssistantEntry | TaskOutcome:
        model_call = ModelCall(self._session, self._snapshot.model_holds, self._text_deltas)
        turn = await model_call.call_with_retries(lambda model: self._endpoint.ask(model, instructions, text))
        if isinstance(turn, AssistantEntry):
            self._usage += turn.usage
        return turn

    async def _run_steps(self) -> RoundResult:
        session = self._session
        if open_calls := self._list_open_calls():
            if waiting_calls := await self._execute_open_calls():
                return RoundWaiting(waiting_calls)
            # Any other call may have been slow, so a new round reads the row again before the model call.
            is_quick = all(call.name in (ask_user.name, wait_for_event.name) for call in open_calls)
            if not is_quick and not self._find_outcome():
                return self._build_result(None)
        await self._send_feedback()
        for instruction_id, text in self._snapshot.instructions.items():
            await session.append(UserEntry(kind="instruction", content=text, instruction_id=instruction_id))
        await append_input_files(session, self._executor.mask_secrets)
        if outcome := self._find_outcome():
            await journal.propose_outcome(self._backend.db, self._task.id, session.last_seq, outcome)
            return self._build_result(outcome)
        if outcome := session.loop_detector.create_failure() or await self._check_limits():
            return self._build_result(outcome)
        if self._round_count == 0 and (outcome := await self._checks.find_unusable_check()):
            return self._build_result(outcome)
        if notice := create_limit_notice(session, self._round_count):
            await session.append(notice)
        if warning := session.loop_detector.create_warning():
            await session.append(warning)
        if outcome := await self._request_turn():
            return self._build_result(outcome)
        if waiting_calls := await self._execute_open_calls():
            return RoundWaiting(waiting_calls)
        return self._build_result(self._find_outcome())

    def _build_result(self, outcome: TaskOutcome | None) -> RoundResult:
        if outcome and outcome.error_code:
            return RoundFailed(outcome.error_code, truncate_text(outcome.result, _MAX_ERROR_CHARS))
        if outcome:
            return RoundCompleted(outcome.result)
        tool_names = dict.fromkeys(call.name for call in self._session.turn.tool_calls) if self._session.turn else {}
        return RoundContinued(truncate_text(", ".join(tool_names), 80) or "text with no call")

    def _find_outcome(self) -> TaskOutcome | None:
        """The outcome that the newest turn declared, unless a user message follows that turn."""
        turn, later_entries = self._session.turn, self._session.entries_since_turn
        if turn is None or any(entry.role == "user" for entry in later_entries):
            return None
        entries = (entry for entry in (turn, *later_entries) if isinstance(entry, AssistantEntry | ToolResultEntry))
        return next((entry.outcome for entry in entries if entry.outcome), None)

    def _list_open_calls(self) -> list[ToolCall]:
        """The newest turn's calls that have no result. Declarations are last: they depend on the other results."""
        turn = self._session.turn
        closed_ids = {
            entry.tool_call_id for entry in self._session.entries_since_turn if isinstance(entry, ToolResultEntry)
        }
        open_calls = [call for call in turn.tool_calls if call.id not in closed_ids] if turn else []
        return sorted(open_calls, key=lambda call: call.name in DECLARATION_TOOLS)

    async def _execute_open_calls(self) -> list[WaitingCall]:
        """Run the newest turn's open calls in order. A call that waits is returned, and later calls stay open.

        Adjacent read-only calls run concurrently, and so do the subtasks of adjacent calls that wait for them.
        """
        waiting_calls: list[WaitingCall] = []
        for group in group_calls(self._session, self._list_open_calls()):
            call = group[0]
            if waiting_calls and not (waiting_calls[-1].condition.kind == "subtask" and waits_for_subtask(call)):
                break
            if self._find_outcome():
                for call in group:
                    await self._executor.record_result(call, "Not run: an earlier call ended the task.")
            elif len(group) > 1:
                if waiting_call := await execute_concurrently(self._executor, group):
                    return [waiting_call]
            elif call.name in DECLARATION_TOOLS and (objection := self._completion.find_objection()):
                await self._executor.record_result(call, ToolFailure(objection))
            elif call.name == finish_task.name and self._session.requires_finish:
                await self._record_finish_call(call)
            elif condition := await self._executor.execute_call(call, is_result_deferred=bool(waiting_calls)):
                waiting_calls.append(WaitingCall(tool_call_id=call.id, condition=condition))
        return waiting_calls

    async def _record_finish_call(self, call: ToolCall) -> None:
        entry = ToolResultEntry(tool_call_id=call.id, tool_name=call.name)
        match await self._completion.evaluate_finish_call(call, self._round_count):
            case Feedback(text, kind):
                entry.content, entry.feedback_kind, entry.is_error = text, kind, True
            case TaskOutcome(error_code=None) as outcome:
                entry.content, entry.outcome = "Received.", outcome
            case TaskOutcome() as outcome:
                entry.content, entry.outcome, entry.is_error = outcome.result, outcome, True
        await self._session.append(entry)

    async def _send_feedback(self) -> None:
        """Tell the model why its text turn did not end the task."""
        session, turn = self._session, self._session.turn
        is_newest = all(entry.role == "workspace" for entry in session.entries_since_turn)
        if turn and not turn.tool_calls and not turn.outcome and is_newest:
            match await self._completion.evaluate_text_turn(turn):
                case Feedback(text, kind):
                    await session.append(UserEntry(kind=kind, content=text))
                case TaskOutcome() as outcome:  # `require_finish` was turned off after the turn was stored
                    turn.outcome = outcome

    async def _check_limits(self) -> TaskOutcome | None:
        task, turn = self._task, self._session.turn
        # Only a final answer gets an extra round. Otherwise a model could exceed `max_rounds` by instructing itself.
        is_answer = turn is not None and all(call.name in DECLARATION_TOOLS for call in turn.tool_calls)
        has_extra_round = is_answer and any(
            isinstance(entry, UserEntry) and entry.kind in ("instruction", "reminder")
            for entry in self._session.entries_since_turn
        )
        if task.max_rounds and self._round_count >= task.max_rounds and not has_extra_round:
            reason = f"It was not done after its limit of {task.max_rounds} rounds. Raise max_rounds."
            return TaskOutcome(result=reason, error_code="round_limit")
        if failure := await check_trigger_budget(self._session):
            return failure
        if not (task.max_total_tokens or task.max_cost_usd):
            return None
        tokens, cost_usd = await spend.get_task_tree_usage(self._backend.db, task.id)
        if task.max_total_tokens and tokens >= task.max_total_tokens:
            reason = f"It used {tokens:,} tokens of its {task.max_total_tokens:,}. Raise max_total_tokens."
        elif task.max_cost_usd and cost_usd >= task.max_cost_usd:
            limit = f"its ${task.max_cost_usd:g}"
            if task.cost_limit_source == "monthly_budget_usd":
                limit = f"the ${task.max_cost_usd:.4g} that remained of its scheduled task's monthly budget"
            reason = f"It cost ${cost_usd:.4g} of {limit}. Raise {task.cost_limit_source}."
        elif task.max_cost_usd and not prices.has_price(self._backend.settings, self._session.model):
            reason = f"Its cost cap cannot be kept: {self._session.model} has no price. Add one to model_prices."
        else:
            return None
        return TaskOutcome(result=reason, error_code="budget_exceeded")

    async def _request_turn(self) -> TaskOutcome | None:
        """Journal the model's next turn, or return the failure that ends the task."""
        session = self._session
        turn = await ModelCall(session, self._snapshot.model_holds, self._text_deltas).request_turn()
        if isinstance(turn, TaskOutcome):
            return turn
        turn.nonce = secrets.token_hex(8)
        self._completion.detach_finish_call(turn)
        if not turn.tool_calls and isinstance(outcome := await self._completion.evaluate_text_turn(turn), TaskOutcome):
            turn.outcome = outcome
        await session.append(turn)
        self._round_count, self._usage = self._round_count + 1, self._usage + turn.usage
        fault_point("turn_journalled")
        return None
