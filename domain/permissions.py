"""The permission policy: whether a tool call runs, needs a person's approval, or is denied.

A tool describes a call as a `PermissionRequest`, and `decide_permission` alone decides it, from the mode and the rules.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from taskloom.domain.errors import Forbidden
from taskloom.domain.host import PermissionMode
from taskloom.domain.rules import MAX_RULES, Rules
lazy from taskloom.domain.rule_matching import CallTarget, find_deny_rule, is_allowed, suggest_rule

type Effect = Literal["allow", "ask", "deny"]
type HostCapability = Literal["read", "write", "shell"]
# `ask`: request approval for a capability that the mode lacks. `confined`: use the whole workspace, hidden paths
# included, and run commands that cannot leave it.
type Capability = HostCapability | Literal["ask", "confined"]

_CAPABILITIES: dict[PermissionMode, frozenset[Capability]] = {
    "dontAsk": frozenset({"read"}),
    "default": frozenset({"read", "ask"}),
    "acceptEdits": frozenset({"read", "write", "ask"}),
    "workspaceWrite": frozenset({"read", "write", "confined"}),
    "bypassPermissions": frozenset({"read", "write", "confined", "shell", "ask"}),
}
_ACTIONS: dict[HostCapability, str] = {
    "read": "Reading a file",
    "write": "Changing a file",
    "shell": "Running a command",
}


@dataclass(frozen=True, kw_only=True)
class AgentEscalation:
    """The call schedules an agent that has permissions which the calling task's current agent lacks."""

    requested_name: str
    current_name: str
    is_current_default: bool


@dataclass(frozen=True, kw_only=True)
class PermissionRequest:
    """Facts about one tool call. A request with no field set is always allowed."""

    tool_name: str = ""
    target: CallTarget | None = None  # what a rule's pattern is matched against

    capability: HostCapability | None = None  # what a file or shell call needs
    is_sandboxed: bool = False
    is_hidden_path: bool = False
    changes_git_control_file: bool = False  # known only in workspaceWrite, the one mode in which it matters

    is_tainted: bool = False  # text from a host can have reached the task
    is_untrusted_domain: bool = False  # fetches from a domain that no person chose
    is_other_stream: bool = False  # schedules messages for a stream that the task does not write to

    outside_thread: Literal["task", "scheduled task"] | None = None  # changes one that its thread did not create
    agent_escalation: AgentEscalation | None = None
    outlasts_recurring_run: bool = False  # a scheduled or cron run creates or changes work beyond that run
    steers_other_permissions: bool = False  # instructs or resumes a task whose permissions differ from its own
    is_other_owner: bool = False
    bypasses_cost_limit: bool = False  # a task with `max_cost_usd` changes a scheduled task's budget

    tool_requires_approval: bool = False  # `@tool(approval=True)`, or an MCP server's `approval`


@dataclass(frozen=True)
class Decision:
    effect: Effect
    reason: str = ""  # the error message of a denial

    def raise_if_denied(self) -> None:
        if self.effect == "deny":
            raise Forbidden(self.reason)


_ALLOW, _ASK = Decision("allow"), Decision("ask")
_NO_RULES = Rules()
_PRECEDENCE: tuple[Effect, ...] = ("deny", "ask", "allow")


def decide_permission(request: PermissionRequest, mode: PermissionMode | None, rules: Rules = _NO_RULES) -> Decision:
    """Decide `request` for a task in `mode` that has `rules`.

    A `deny` rule wins. Otherwise the most restrictive requirement applies, and of equal ones the first. An `allow`
    rule lifts every requirement except those that prevent privilege escalation.
    """
    mode, name = mode or "default", request.tool_name
    if rules.deny and (rule := find_deny_rule(rules.select_deny(name), request.target)):
        return Decision("deny", f"This call is refused by the deny rule {rule}.")
    decision = _select_strictest([*_evaluate_requirements(request, mode), *_evaluate_escalations(request, mode)])
    if decision.effect == "allow" or not rules.allow:
        return decision
    is_hidden_path = request.is_hidden_path or request.changes_git_control_file
    if is_allowed(rules.select_allow(name), request.target, is_hidden_path=is_hidden_path):
        return _select_strictest(list(_evaluate_escalations(request, mode)))
    return decision


def build_narrow_rule(request: PermissionRequest, mode: PermissionMode | None, rules: Rules) -> str | None:
    """The narrowest rule with which `request` would not ask, added to `rules` in `mode`. None if there is none."""
    rule = suggest_rule(request.tool_name, request.target, rules.select_allow(request.tool_name))
    if rule is None or len(rules.allow) >= MAX_RULES:
        return None
    decision = decide_permission(request, mode, replace(rules, allow=(*rules.allow, rule)))
    return rule if decision.effect == "allow" else None


def restrict_permissions(mode: PermissionMode | None, ceiling: PermissionMode | None) -> PermissionMode:
    """The mode with the most capabilities that `mode` and `ceiling` both have. None means `default`."""
    shared = _CAPABILITIES[mode or "default"] & _CAPABILITIES[ceiling or "default"]
    subsets = (candidate for candidate, capabilities in _CAPABILITIES.items() if capabilities <= shared)
    return max(subsets, key=lambda candidate: len(_CAPABILITIES[candidate]))


def _select_strictest(decisions: list[Decision]) -> Decision:
    return min(decisions, key=lambda decision: _PRECEDENCE.index(decision.effect), default=_ALLOW)


def _evaluate_requirements(request: PermissionRequest, mode: PermissionMode) -> Iterator[Decision]:
    if request.changes_git_control_file:
        yield _require_capability(mode, "shell", "Changing git's own files")
    if not request.is_sandboxed and "confined" not in _CAPABILITIES[mode]:
        if request.is_hidden_path:
            yield _require_capability(mode, "shell", "A hidden path")
        if request.capability:
            yield _require_capability(mode, request.capability, _ACTIONS[request.capability])
    if request.outside_thread:
        yield _require_capability(mode, "shell", f"Changing a {request.outside_thread} that this task did not create")
    if request.is_tainted and request.is_untrusted_domain:
        action = "Fetching a domain that is in neither a URL of the intent nor fetch_allow"
        yield _require_capability(mode, "shell", action)
    if request.is_tainted and request.is_other_stream:
        yield _require_capability(mode, "shell", "Scheduling for another stream after reading from a host")
    if request.tool_requires_approval or request.outlasts_recurring_run:
        yield _require_approval(mode)


def _evaluate_escalations(request: PermissionRequest, mode: PermissionMode) -> Iterator[Decision]:
    if request.agent_escalation:
        yield _decide_agent_escalation(request.agent_escalation, mode)
    if request.steers_other_permissions or request.is_other_owner or request.bypasses_cost_limit:
        yield _require_approval(mode)


def _require_approval(mode: PermissionMode) -> Decision:
    if mode == "workspaceWrite":
        return Decision("deny", f"A call that needs approval is refused: this task's permission_mode is {mode}.")
    return _ASK


def _require_capability(mode: PermissionMode, capability: HostCapability, action: str) -> Decision:
    if capability in _CAPABILITIES[mode]:
        return _ALLOW
    if "ask" in _CAPABILITIES[mode]:
        return _ASK
    return Decision("deny", f"{action} is refused: this task's permission_mode is {mode}.")


def _decide_agent_escalation(escalation: AgentEscalation, mode: PermissionMode) -> Decision:
    """Only a task on the default agent, which nobody restricted, may ask."""
    if escalation.is_current_default and "ask" in _CAPABILITIES[mode]:
        return _ASK
    return Decision(
        "deny",
        f"The agent {escalation.requested_name} has tools, MCP servers, fetch_allow domains, checks or allow rules "
        f"that this task does not. Set agent_id to {escalation.current_name}, "
        "or ask the user to do this with `taskloom schedule`.",
    )
