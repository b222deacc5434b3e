"""A stored agent: instructions, a model and the tools it may use."""

from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from taskloom.domain.base import Model
from taskloom.domain.checks import Checks
from taskloom.domain.errors import InvalidInput
from taskloom.domain.rules import RuleList

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra")
_SHELL_CHARACTERS = ";|&$`<>\"'"


def _split_model_names(names: object) -> object:
    return [name for name in names.split(",") if name.strip()] if isinstance(names, str) else names


def _normalize_model_names(names: list[str]) -> list[str]:
    try:
        return list(dict.fromkeys(filter(None, map(normalize_model_name, names))))
    except InvalidInput as error:
        raise ValueError(error.message.rstrip(".")) from None


ModelNames = Annotated[
    list[str], Field(max_length=10), BeforeValidator(_split_model_names), AfterValidator(_normalize_model_names)
]


class McpServer(Model):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,32}$")
    url: str | None = None
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    headers: dict[str, str] = {}
    tools: list[str] | None = None  # globs; None offers all
    approval: list[str] | None = None  # globs; None asks for every tool that is not marked read-only

    @model_validator(mode="after")
    def _check_one_transport(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("an MCP server needs either url or command")
        return self


class AgentDefinition(Model):
    name: str
    instructions: str = ""
    model: str | None = None
    fallback_models: ModelNames | None = None  # None uses the setting
    reasoning_effort: str | None = None
    web_search: bool = False
    tools: list[str] | None = Field(None, max_length=500)  # None offers all
    mcp_servers: list[McpServer] = Field([], max_length=50)
    fetch_allow: list[str] = Field([], max_length=500)
    allow: RuleList = []
    deny: RuleList = []
    polish: bool = False
    checks: Checks = []


class Agent(AgentDefinition):
    id: str
    owner: str | None = None


DEFAULT_AGENT_ID = "default"


def create_default_agent() -> Agent:
    return Agent(id=DEFAULT_AGENT_ID, name=DEFAULT_AGENT_ID)


def normalize_model_name(model: str | None) -> str | None:
    """Return `model` stripped. A gateway may pass it to a command line, so flags and shell syntax are rejected."""
    if model is None:
        return None
    if len(model.split()) != 1 or len(model) > 200:
        raise InvalidInput("A model's name is one word with no spaces. Check it, or leave it out.")
    name = model.strip()
    if name.startswith("-") or not name.isprintable() or set(name) & set(_SHELL_CHARACTERS):
        raise InvalidInput(
            f"{name!r} is not a model name: it cannot begin with a dash, or contain a control character or any of "
            f"{_SHELL_CHARACTERS}. Check it, or leave it out."
        )
    return name


def normalize_reasoning_effort(effort: str | None) -> str | None:
    if effort is not None and effort.strip().lower() not in EFFORTS:
        raise InvalidInput(f"Unknown reasoning effort {effort[:40]!r}. Use one of: {', '.join(EFFORTS)}.")
    return effort and effort.strip().lower()
