"""RFC 5545 recurrence rules, expanded on a time zone's wall clock."""

from taskloom.domain.recurrence.description import describe_series
from taskloom.domain.recurrence.rule import Rule, parse_rule
from taskloom.domain.recurrence.series import Series

__all__ = ["Rule", "Series", "describe_series", "parse_rule"]
