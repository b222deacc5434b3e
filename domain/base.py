"""What all models share: strict keys, readable validation errors, and text that is safe to store."""

import re
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from taskloom.domain.errors import WrongShape

_UNSTORABLE_CHARACTERS = re.compile("[\x00\ud800-\udfff]")


class Model(BaseModel):
    # Built on first use, so that a command pays only for the models it touches.
    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False, use_attribute_docstrings=False)

    @classmethod
    def parse(cls, values: object) -> Self:
        """Validate `values` from a user. Raises WrongShape with a one-line message."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise WrongShape(format_validation_errors(error.errors())) from None


def format_validation_errors(errors: Sequence[ErrorDetails]) -> str:
    """Pydantic's first five `errors` as one line, without the input, which may be huge or secret."""
    lines = []
    for error in errors[:5]:
        location = ".".join(str(part)[:60] for part in error["loc"] if part != "body") or "input"
        message = "unknown key; remove it or check its spelling" if error["type"] == "extra_forbidden" else error["msg"]
        lines.append(f"{location}: {message.removeprefix('Value error, ')}")
    return sanitize_text("; ".join(lines))


def sanitize_text(text: str) -> str:
    """Replace NUL and lone surrogates, which Postgres and UTF-8 reject."""
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSTORABLE_CHARACTERS.sub("\ufffd", text)


def truncate_text(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
