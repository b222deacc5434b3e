"""A user's workflows that call `execute_task`, loaded in Temporal's sandbox."""

import asyncio
from typing import Any

from pydantic import BaseModel, field_validator
from temporalio import workflow

from taskloom.workflows import TaskFailedError, execute_task


class Decision(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def check_amount(cls, amount: int) -> int:
        if amount == 13:
            raise ValueError("13 is not paid")
        return amount


@workflow.defn
class RunTask:
    @workflow.run
    async def run(self, intent: str, fields: dict[str, Any]) -> Any:
        return await execute_task(intent, **{"title": f"Started at {workflow.now()}"} | fields)


@workflow.defn
class Decide:
    @workflow.run
    async def run(self, intent: str) -> str:
        try:
            return repr((await execute_task(intent, output_type=Decision)).output)
        except TaskFailedError as error:
            return f"{error.task_id} {error.error_code} {error.error}"


@workflow.defn
class RunConcurrently:
    @workflow.run
    async def run(self, intents: list[str], style: str) -> list[int]:
        calls = [asyncio.create_task(execute_task(intent)) for intent in intents]
        await (asyncio.gather(*calls) if style == "gather" else workflow.wait(calls))
        return [len(call.result().result) for call in calls]


WORKFLOWS = [RunTask, Decide, RunConcurrently]
