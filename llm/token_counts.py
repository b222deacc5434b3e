"""The billable quantities of a model call."""

from typing import NamedTuple


class TokenCounts(NamedTuple):
    input: int = 0  # includes `cached` and `cache_write`; 0 if not reported
    output: int = 0  # includes reasoning
    cached: int = 0
    cache_write: int = 0
    web_searches: int = 0

    @classmethod
    def from_reported(cls, **counts: object) -> TokenCounts:
        """Build it from an endpoint's `counts`. A value that is not a plausible count becomes 0."""
        plausible = {name: count for name, count in counts.items() if isinstance(count, int | float)}
        return cls(**{name: int(count) for name, count in plausible.items() if 0 < count < 2**31})

    def add(self, other: TokenCounts) -> TokenCounts:
        return TokenCounts(*(own + others for own, others in zip(self, other, strict=True)))
