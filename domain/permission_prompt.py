"""What the system prompt says about a task's permission mode and rules."""

from taskloom.domain.agent import Agent
from taskloom.domain.host import PermissionMode
from taskloom.domain.task import TaskRecord

_MODE_DESCRIPTIONS: dict[PermissionMode, str] = {
    "default": "writes, commands and hidden paths wait for the user's approval",
    "acceptEdits": "commands and hidden paths wait for the user's approval",
    "dontAsk": "writes, commands and hidden paths are denied",
    "workspaceWrite": (
        "nobody is asked. Commands can write only to the workspace and to a /tmp that is emptied after each, and "
        "have no network and none of the user's dot files. Git's hooks and config are read-only"
    ),
    "bypassPermissions": "writes and commands need no approval",
}


def describe_permissions(task: TaskRecord, agent: Agent) -> str:
    """The mode and the rules of `task` and `agent`. It omits `approved_rules`, which would change a cached prefix."""
    mode, lines = task.permission_mode, []
    if task.host_id:
        lines.append(f"Your permission mode is {mode}: {_MODE_DESCRIPTIONS[mode]}.")
    elif mode != "default":
        lines.append(f"Your permission mode is {mode}.")
    if allow := [*agent.allow, *(rule for rule in task.allow if rule not in task.approved_rules)]:
        lines += ["These calls are allowed without approval:", *(f"- {rule}" for rule in dict.fromkeys(allow))]
        if any(rule.startswith("run_command") for rule in allow):
            lines.append(
                "A command line is allowed only if each of its commands is, and it has no redirection to a file, "
                "variable or substitution."
            )
    if deny := dict.fromkeys([*agent.deny, *task.deny]):
        lines += ["These calls are always denied; do not work around that:", *(f"- {rule}" for rule in deny)]
    return "\n".join(lines)
