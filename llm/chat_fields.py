"""The fields that a provider adds to a Chat Completions message, reassembled so that they can be sent back."""

from taskloom.llm.wire import WireJson

# OpenAI's own fields, and those that a provider streams but rejects in a request.
NOT_ECHOED = frozenset({
    "role", "content", "tool_calls", "refusal", "function_call", "annotations", "index", "audio",
    "channel", "executed_tools", "token_id", "token_ids", "logprobs", "obfuscation",
})  # fmt: skip
_CONCATENATED_DETAIL_KEYS = ("text", "summary")


def merge_fields(deltas_by_key: dict[str, list[object]]) -> WireJson:
    """Each field's value, from its deltas in the order of their arrival."""
    fields: WireJson = {key: _merge_deltas(deltas) for key, deltas in deltas_by_key.items()}
    if isinstance(details := fields.get("reasoning_details"), list):
        fields["reasoning_details"] = _merge_reasoning_details(details)
    return fields


def _merge_deltas(deltas: list[object]) -> object:
    if len(strings := [delta for delta in deltas if isinstance(delta, str)]) == len(deltas):
        return "".join(strings)
    if len(lists := [delta for delta in deltas if isinstance(delta, list)]) == len(deltas):
        return [item for delta in lists for item in delta]
    if len(objects := [delta for delta in deltas if isinstance(delta, dict)]) == len(deltas):
        return {key: value for delta in objects for key, value in delta.items()}
    return deltas[-1]


def _merge_reasoning_details(fragments: list[WireJson]) -> list[WireJson]:
    """Merge by type and index. An encrypted detail arrives whole, so two with different data stay apart."""
    groups: dict[str, list[WireJson]] = {}
    for fragment in fragments:
        identity = (fragment.get("id") or fragment["data"]) if fragment.get("data") else None
        groups.setdefault(repr((fragment.get("type"), fragment.get("index"), identity)), []).append(fragment)
    return [_merge_detail(group) for group in groups.values()]


def _merge_detail(fragments: list[WireJson]) -> WireJson:
    """Text is concatenated. Every other key, such as `signature`, gets its last value that is not empty."""
    detail = fragments[0] | {key: value for fragment in fragments for key, value in fragment.items() if value}
    for key in detail.keys() & _CONCATENATED_DETAIL_KEYS:
        if isinstance(detail[key], str):
            detail[key] = "".join(fragment.get(key) or "" for fragment in fragments)
    return detail
