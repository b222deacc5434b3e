"""Which calls a host can execute, since it may run an older release than its server.

Capabilities are derived from the protocol's models: an operation's `kind`, `KIND.FIELD` for each of its fields, and
the name of each field of `Request`. A call needs a field's capability only if the value differs from the default.
"""

import functools
from collections.abc import Collection
from typing import get_args

from taskloom.domain.base import Model
from taskloom.domain.errors import InvalidInput
from taskloom.domain.host_call import CAPABILITIES, Request, Start

# What a host supports if its `Hello` lists only `CAPABILITIES`.
_BASELINE_CAPABILITIES = frozenset({
    "operation", "workspace", "hidden_allowed", "sandbox", "file_versions",
    "read", "read.path", "read.start_line", "read.end_line",
    "bytes", "bytes.path",
    "write", "write.path", "write.content", "write.convert_to_utf8",
    "edit", "edit.path", "edit.old_text", "edit.new_text", "edit.replace_all",
    "list", "list.path", "list.pattern",
    "run", "run.command", "run.timeout_seconds",
    "check",
})  # fmt: skip


@functools.cache
def list_capabilities() -> list[str]:
    """The capabilities of this release, for `Hello`."""
    names = {*CAPABILITIES, *Request.model_fields}
    for operation_type in get_args(Request.model_fields["operation"].annotation):
        kind = operation_type.model_fields["kind"].default
        names |= {kind, *(f"{kind}.{name}" for name in operation_type.model_fields if name != "kind")}
    return sorted(names)


def encode_start(start: Start, host_name: str, host_capabilities: Collection[str]) -> str:
    """`start` as JSON, without the fields that are not in `host_capabilities`, which the host would reject.

    Raises InvalidInput, which names `host_name`, if the call needs a capability that the host lacks.
    """
    request, operation = start.request, start.request.operation
    supported = _BASELINE_CAPABILITIES.union(host_capabilities)
    request_fields = Request.model_fields.keys() - supported
    operation_fields = {name for name in type(operation).model_fields if f"{operation.kind}.{name}" not in supported}
    operation_fields.discard("kind")
    missing = _list_changed_fields(request, request_fields)
    if operation.kind in supported:
        missing += [f"{operation.kind}.{name}" for name in _list_changed_fields(operation, operation_fields)]
    else:
        missing.append(operation.kind)
    if missing:
        raise InvalidInput(
            f"The host {host_name} is too old for this call, so nothing was done: it lacks the capability "
            f"{', '.join(missing)}. Upgrade taskloom on that host and restart it."
        )
    excluded: dict[str, bool | set[str]] = {**dict.fromkeys(request_fields, True), "operation": operation_fields}
    return start.model_dump_json(exclude={"request": excluded})


def _list_changed_fields(model: Model, field_names: Collection[str]) -> list[str]:
    return [
        name
        for name, field in type(model).model_fields.items()
        if name in field_names and getattr(model, name) != field.get_default(call_default_factory=True)
    ]
