"""Finding the rows under a table's header that are not data: units, totals and footnotes."""

import re
from collections.abc import Sequence
from typing import Literal

type AnnotationKind = Literal["units", "totals", "notes"]
type _Cells = Sequence[str]

_MAX_TRAILING_ROWS = 10
_MIN_COLUMN_VALUES = 2  # with fewer, a column's type is unknown
_LETTER = re.compile(r"[^\W\d]")
_TOTAL_LABEL = re.compile(r"(grand )?(total|sum)s?:?", re.IGNORECASE)
_UNIT = re.compile(r"[^\d]{1,20}|[^\d]{0,8}m[23]\W?")  # such as kg, km/h or m2
_UNIT_IN_ANY_COLUMN = re.compile(r"[-\u2013\u2014]|\([^()]{1,20}\)|\[[^][]{1,20}\]")
_SENTENCE = re.compile(r"[^\W\d]{2}.* .*\w")


def find_annotation_rows(rows: Sequence[_Cells]) -> dict[int, AnnotationKind]:
    """By index, those of `rows` that are not data. All of `rows` have the same length, and one always remains."""
    kinds: dict[int, AnnotationKind] = {}
    end = len(rows)
    while end > max(1, len(rows) - _MAX_TRAILING_ROWS) and _may_follow_data(rows[end - 1]):
        end -= 1
    if rows and _is_units(rows[0], rows[1:end]):
        kinds[0] = "units"
    data_rows = rows[len(kinds) : end]
    for index in reversed(range(end, len(rows))):
        if _is_total(rows[index]):
            kinds[index] = "totals"
        elif _is_numeric_column(data_rows, _list_filled_indexes(rows[index])[0]):
            kinds[index] = "notes"
        else:
            break
    return kinds


def _may_follow_data(cells: _Cells) -> bool:
    """Whether `cells` are totals, or a sentence alone in a row of several cells."""
    values = [cell for cell in cells if cell]
    return _is_total(cells) or (len(cells) > 1 and len(values) == 1 and bool(_SENTENCE.search(values[0][:200])))


def _is_total(cells: _Cells) -> bool:
    """Whether `cells` are a label such as `Total`, and numbers."""
    label, *values = [cell for cell in cells if cell] or [""]
    return bool(_TOTAL_LABEL.fullmatch(label) and values) and not any(map(_LETTER.search, values))


def _is_units(cells: _Cells, data_rows: Sequence[_Cells]) -> bool:
    """Whether `cells` have a unit over a numeric column of `data_rows`, and nothing that may be data."""
    filled_indexes = _list_filled_indexes(cells)
    if len(cells) == 1 or not all(_UNIT.fullmatch(cells[index]) for index in filled_indexes):
        return False
    text_indexes = [index for index in filled_indexes if not _is_numeric_column(data_rows, index)]
    return text_indexes != filled_indexes and all(_UNIT_IN_ANY_COLUMN.fullmatch(cells[index]) for index in text_indexes)


def _is_numeric_column(rows: Sequence[_Cells], index: int) -> bool:
    """Whether the column `index` of `rows` has only values without letters, such as numbers and dates."""
    values = [cells[index] for cells in rows if cells[index]]
    return len(values) >= _MIN_COLUMN_VALUES and not any(map(_LETTER.search, values))


def _list_filled_indexes(cells: _Cells) -> list[int]:
    return [index for index, cell in enumerate(cells) if cell]
