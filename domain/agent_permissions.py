"""What an agent's definition allows, and whether one agent allows more than another."""

import re
from fnmatch import fnmatchcase

from taskloom.domain.agent import Agent, McpServer
from taskloom.domain.urls import normalize_domain

ALWAYS_SELECTED_TOOLS = ("ask_user", "fail_task", "finish_task", "read_output", "sys_*")


def covers_domain(allowed: str, domain: str) -> bool:
    """Whether an entry of `fetch_allow`, written as a domain, `*.domain` or a URL, covers `domain`."""
    allowed = _parse_allowed_domain(allowed)
    return allowed in ("*", domain) or (bool(allowed) and domain.endswith(f".{allowed}"))


def is_within_permissions(agent: Agent, ceiling: Agent) -> bool:
    domains = filter(None, map(_parse_allowed_domain, agent.fetch_allow))
    return (
        _are_globs_within(agent.tools, None if ceiling.tools is None else [*ALWAYS_SELECTED_TOOLS, *ceiling.tools])
        and all(any(_is_server_within(server, limit) for limit in ceiling.mcp_servers) for server in agent.mcp_servers)
        and all(check.judge or check in ceiling.checks for check in agent.checks)  # a check never asks
        and all(any(covers_domain(allowed, domain) for allowed in ceiling.fetch_allow) for domain in domains)
        and (ceiling.web_search or not agent.web_search)
        and set(agent.allow) <= set(ceiling.allow)
    )


def _parse_allowed_domain(allowed: str) -> str:
    authority = re.split(r"[/?#]", re.sub(r"^[\w*]+://", "", allowed.strip()))[0].rpartition("@")[2]
    host = re.sub(r":[^:\]]*$", "", authority).removeprefix("*.").strip(".")
    return host if host == "*" else normalize_domain(host)


def _is_server_within(server: McpServer, ceiling: McpServer) -> bool:
    glob_fields = {"tools", "approval"}
    # Unset, `approval` depends on what the server marks read-only, which is not known here.
    keeps_approvals = server.approval == ceiling.approval or _are_globs_within(ceiling.approval, server.approval or [])
    is_same = server.model_dump(exclude=glob_fields) == ceiling.model_dump(exclude=glob_fields)
    return is_same and keeps_approvals and _are_globs_within(server.tools, ceiling.tools)


def _are_globs_within(globs: list[str] | None, ceiling: list[str] | None) -> bool:
    """Whether every name that `globs` match is sure to be matched by `ceiling`. None matches all."""
    own_globs, ceiling_globs = (
        [glob.strip().lower() for glob in (["*"] if patterns is None else patterns)] for patterns in (globs, ceiling)
    )
    return all(any(_glob_includes(ceiling_glob, glob) for ceiling_glob in ceiling_globs) for glob in own_globs)


def _glob_includes(ceiling_glob: str, glob: str) -> bool:
    # `*` matches everything that another glob's wildcard can match. `?` and `[...]` do not.
    is_comparable = not set(glob) & set("*?[") or ("[" not in glob and not set(ceiling_glob) & set("?["))
    return ceiling_glob in ("*", glob) or (is_comparable and fnmatchcase(glob, ceiling_glob))
