"""Keeping a secret's mask from being written over the text that it hid.

The mask is never expanded, since the model could then copy a secret to wherever it chose.
"""

from collections import Counter

from taskloom.domain.errors import InvalidInput
from taskloom.domain.host_call import EditFile, WriteFile
from taskloom.domain.masking import MASK

LITERAL_MASK_NOTE = f" {MASK} was written literally: it is never replaced with a secret's value."


def contains_mask(change: WriteFile | EditFile) -> bool:
    return MASK in change.content if isinstance(change, WriteFile) else MASK in change.old_text + change.new_text


def adds_mask(change: WriteFile | EditFile, file_text: str) -> bool:
    """Whether the change has a mask that the file does not literally have."""
    if isinstance(change, WriteFile):
        return not _count_masked_lines(change.content) <= _count_masked_lines(file_text)
    if change.new_text.count(MASK) > change.old_text.count(MASK):
        return True
    return "\n".join(change.old_text.splitlines()) not in "\n".join(file_text.splitlines())


def build_refusal(path: str) -> InvalidInput:
    return InvalidInput(
        f"{path} was not changed: you were shown {MASK} in place of a secret value in it, and writing {MASK} would "
        f"destroy that value. Use edit_file on the text before or after it, without {MASK} in old_text or new_text."
    )


def _count_masked_lines(text: str) -> Counter[str]:
    return Counter(line for line in text.splitlines() if MASK in line)
