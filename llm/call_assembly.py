"""Tool calls assembled from a stream, which may repeat a call or resend its arguments whole as they grow."""

import json
from dataclasses import dataclass, field

_NO_ARGUMENTS = "{}"  # some servers repeat a call with it in their closing chunk
_MIN_SNAPSHOT_CHARS = 256  # two shorter deltas could begin alike by chance


@dataclass(slots=True)
class RawCall:
    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)  # of the arguments: deltas, or snapshots of all so far
    fields: dict[str, object] = field(default_factory=dict)  # provider-specific
    problem: str | None = None  # why the provider rejected the call
    _is_cumulative: bool = True  # each fragment so far begins with the one before it

    def add_fragment(self, fragment: str) -> int:
        """Return the growth in characters. A long snapshot replaces the last, or their total would be quadratic."""
        if not fragment:
            return 0
        previous = self.fragments[-1] if self.fragments else ""
        self._is_cumulative &= fragment.startswith(previous)
        if self._is_cumulative and len(previous) >= _MIN_SNAPSHOT_CHARS:
            self.fragments[-1] = fragment
            return len(fragment) - len(previous)
        self.fragments.append(fragment)
        return len(fragment)

    def replace_arguments(self, snapshot: str) -> int:
        """Return the growth in characters."""
        growth = len(snapshot) - sum(map(len, self.fragments))
        self.fragments = [snapshot]
        return max(growth, 0)

    def join_arguments(self) -> str:
        """The arguments' text. Fragments are read as snapshots only when they are not valid as deltas."""
        text = "".join(self.fragments)
        if len(self.fragments) < 2 or _canonicalize_json(text):
            return text
        if self.fragments[-1] == _NO_ARGUMENTS and _canonicalize_json(earlier_text := text.removesuffix(_NO_ARGUMENTS)):
            return earlier_text
        parts: list[str] = []
        char_count = 0
        for fragment in self.fragments:
            # The length test keeps this linear. A snapshot is shorter only by its spacing and escapes.
            may_be_snapshot = fragment.lstrip().startswith("{") and char_count <= 8 * len(fragment)
            if may_be_snapshot and is_snapshot_of(fragment, "".join(parts)):
                parts, char_count = [], 0
            parts.append(fragment)
            char_count += len(fragment)
        return "".join(parts)

    def has_whole_arguments(self) -> bool:
        last_fragment = next((fragment for fragment in reversed(self.fragments) if fragment.strip()), "")
        return last_fragment.rstrip().endswith("}") and bool(_canonicalize_json(self.join_arguments()))


def merge_repeated_calls(calls: list[RawCall]) -> list[RawCall]:
    """Merge calls that have the same non-empty id and name, and equal arguments or an unfinished prefix of them."""
    merged: list[tuple[RawCall, str, str | None]] = []
    for call in calls:
        text = call.join_arguments().strip()
        canonical = _canonicalize_json(text)
        for index, (earlier, earlier_text, earlier_canonical) in enumerate(merged):
            if not call.id.strip() or (call.id, call.name) != (earlier.id, earlier.name):
                continue
            if earlier_text.startswith(text) or (canonical and canonical in (earlier_canonical, _NO_ARGUMENTS)):
                earlier.fields = call.fields | earlier.fields
                break
            if not earlier_canonical and text.startswith(earlier_text):
                earlier.fragments, earlier.fields = call.fragments, earlier.fields | call.fields
                merged[index] = (earlier, text, canonical)
                break
        else:
            merged.append((call, text, canonical))
    return [call for call, _, _ in merged]


def is_snapshot_of(fragment: str, earlier_text: str) -> bool:
    """Whether `fragment` restates `earlier_text`. Some servers close each snapshot's JSON, or serialize it again."""
    if "".join(fragment.split()).startswith("".join(earlier_text.split()).rstrip('"]}')):
        return True
    canonical = _canonicalize_json(fragment)
    return canonical is not None and canonical == _canonicalize_json(earlier_text)


def _canonicalize_json(text: str) -> str | None:
    """`text` with normalized key order, spacing and escapes, or None if it is not JSON."""
    try:
        return json.dumps(json.loads(text), sort_keys=True)
    except ValueError, RecursionError:
        return None
