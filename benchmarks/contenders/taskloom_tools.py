"""The function that every contender calls, as a taskloom tool."""

import workloads

from taskloom.agent import tool

lookup = tool(read_only=True)(workloads.lookup)
