"""The permission policy's decision for each kind of call in each mode."""

import pytest

from taskloom.domain.errors import Forbidden
from taskloom.domain.permissions import AgentEscalation, PermissionRequest, decide_permission, restrict_permissions

MODES = ("dontAsk", "default", "acceptEdits", "bypassPermissions")


def create_escalation(current_name):
    return AgentEscalation(
        requested_name="deployer", current_name=current_name, is_current_default=current_name == "default"
    )


@pytest.mark.parametrize(
    "facts, expected_effects",  # one effect for each of MODES
    [
        ({}, "allow allow allow allow"),
        ({"capability": "read"}, "allow allow allow allow"),
        ({"capability": "write"}, "deny ask allow allow"),
        ({"capability": "shell"}, "deny ask ask allow"),
        ({"capability": "read", "is_hidden_path": True}, "deny ask ask allow"),
        ({"capability": "write", "is_hidden_path": True}, "deny ask ask allow"),
        ({"capability": "shell", "is_sandboxed": True}, "allow allow allow allow"),
        ({"capability": "write", "is_hidden_path": True, "is_sandboxed": True}, "allow allow allow allow"),
        ({"is_tainted": True}, "allow allow allow allow"),
        ({"is_untrusted_domain": True, "is_other_stream": True}, "allow allow allow allow"),
        ({"is_tainted": True, "is_untrusted_domain": True}, "deny ask ask allow"),
        ({"is_tainted": True, "is_other_stream": True}, "deny ask ask allow"),
        ({"outside_thread": "task"}, "deny ask ask allow"),
        ({"outside_thread": "task", "outlasts_recurring_run": True}, "deny ask ask ask"),
        ({"agent_escalation": create_escalation("default")}, "deny ask ask ask"),
        ({"agent_escalation": create_escalation("reader")}, "deny deny deny deny"),
        ({"agent_escalation": create_escalation("reader"), "outside_thread": "scheduled task"}, "deny deny deny deny"),
        ({"outlasts_recurring_run": True}, "ask ask ask ask"),
        ({"steers_other_permissions": True}, "ask ask ask ask"),
        ({"is_other_owner": True}, "ask ask ask ask"),
        ({"bypasses_cost_limit": True}, "ask ask ask ask"),
        ({"tool_requires_approval": True}, "ask ask ask ask"),
        ({"tool_requires_approval": True, "is_sandboxed": True}, "ask ask ask ask"),
    ],
)
def test_effect_in_each_mode(facts, expected_effects):
    request = PermissionRequest(**facts)
    assert [decide_permission(request, mode).effect for mode in MODES] == expected_effects.split()
    assert decide_permission(request, None) == decide_permission(request, "default")


@pytest.mark.parametrize(
    "facts, action",
    [
        ({"capability": "write"}, "Changing a file"),
        ({"capability": "shell"}, "Running a command"),
        ({"capability": "write", "is_hidden_path": True}, "A hidden path"),
        (
            {"is_tainted": True, "is_untrusted_domain": True},
            "Fetching a domain that is in neither a URL of the intent nor fetch_allow",
        ),
        ({"is_tainted": True, "is_other_stream": True}, "Scheduling for another stream after reading from a host"),
        ({"outside_thread": "task"}, "Changing a task that this task did not create"),
        (
            {"outside_thread": "scheduled task", "agent_escalation": create_escalation("reader")},
            "Changing a scheduled task that this task did not create",
        ),
    ],
)
def test_a_denial_names_the_action_and_the_mode(facts, action):
    with pytest.raises(Forbidden) as raised:
        decide_permission(PermissionRequest(**facts), "dontAsk").raise_if_denied()
    assert raised.value.message == f"{action} is refused: this task's permission_mode is dontAsk."


def test_a_denied_escalation_names_both_agents():
    reason = decide_permission(PermissionRequest(agent_escalation=create_escalation("reader")), None).reason
    assert reason.startswith("The agent deployer has tools") and "Set agent_id to reader," in reason


@pytest.mark.parametrize(
    "mode, ceiling, expected",
    [
        *((mode, mode, mode) for mode in MODES),
        *((mode, "bypassPermissions", mode) for mode in MODES),
        *((mode, "dontAsk", "dontAsk") for mode in MODES),
        ("bypassPermissions", None, "default"),
        (None, "acceptEdits", "default"),
    ],
)
def test_a_restricted_mode_has_only_capabilities_that_both_modes_have(mode, ceiling, expected):
    assert restrict_permissions(mode, ceiling) == restrict_permissions(ceiling, mode) == expected


@pytest.mark.parametrize(
    "facts, expected_effect",
    [
        ({"capability": "shell"}, "allow"),
        ({"capability": "write", "is_hidden_path": True}, "allow"),
        ({"capability": "write", "is_hidden_path": True, "changes_git_control_file": True}, "deny"),
        ({"is_tainted": True, "is_untrusted_domain": True}, "deny"),
        ({"outside_thread": "task"}, "deny"),
        ({"tool_requires_approval": True}, "deny"),
        ({"outlasts_recurring_run": True}, "deny"),
        ({"steers_other_permissions": True}, "deny"),
        ({"agent_escalation": create_escalation("default")}, "deny"),
    ],
)
def test_workspace_write_never_asks(facts, expected_effect):
    assert decide_permission(PermissionRequest(**facts), "workspaceWrite").effect == expected_effect


def test_workspace_write_is_within_only_itself_and_bypass_permissions():
    restricted = [restrict_permissions("workspaceWrite", mode) for mode in (*MODES, "workspaceWrite")]
    assert restricted == ["dontAsk", "dontAsk", "dontAsk", "workspaceWrite", "workspaceWrite"]
