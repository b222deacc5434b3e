"""What a task has cost, alone and with its subtasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from taskloom.domain.task import TaskRecord
from taskloom.store import spend
from taskloom.store.spend import SubtaskCost
lazy from taskloom.store.database import Sql


@dataclass(frozen=True)
class TaskCost:
    own_usd: float | None
    subtasks: list[SubtaskCost]  # at any depth, each after its parent

    @property
    def total_usd(self) -> float | None:
        """None when no call had a known price."""
        costs = [cost for cost in (self.own_usd, *(subtask.cost_usd for subtask in self.subtasks)) if cost is not None]
        return sum(costs) if costs else None

    @property
    def unpriced_models(self) -> set[str]:
        """The models of the subtasks that `total_usd` leaves out."""
        return {
            subtask.model for subtask in self.subtasks if subtask.model and subtask.rounds and subtask.cost_usd is None
        }


async def get_task_costs(db: Sql, tasks: Sequence[TaskRecord]) -> dict[str, TaskCost]:
    """The cost of each of `tasks`, by id. The caller has checked that they are visible."""
    trees = await spend.list_tree_members(db, [task.id for task in tasks])
    return {task.id: TaskCost(task.usage.cost_usd, _select_subtasks(task, trees.get(task.id, []))) for task in tasks}


def _select_subtasks(task: TaskRecord, members: list[SubtaskCost]) -> list[SubtaskCost]:
    def walk_tree(parent_id: str) -> Iterator[SubtaskCost]:
        for member in members:
            if member.parent_id == parent_id:
                yield member
                yield from walk_tree(member.id)

    descendants = list(walk_tree(task.id))
    if task.parent_id:
        return descendants
    # A cap also counts the subtasks whose own parent has been deleted.
    reached_ids = {member.id for member in descendants}
    return descendants + [member for member in members if member.id not in reached_ids]
