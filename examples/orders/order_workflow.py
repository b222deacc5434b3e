"""An order workflow that has an agent review a refund, and pays what its typed decision says."""

from datetime import timedelta

from pydantic import BaseModel
from temporalio import activity, workflow

from taskloom.workflows import TaskFailedError, execute_task


class Decision(BaseModel):
    approved: bool
    amount: float
    reason: str


@activity.defn
async def pay_refund(order_id: int, amount: float) -> str:
    return f"Refunded {amount:.2f} for order {order_id}."  # a real one calls the payment provider


@workflow.defn
class RefundOrder:
    @workflow.run
    async def run(self, order_id: int, complaint: str) -> str:
        try:
            review = await execute_task(
                f"Review the refund of order {order_id}. Ask me for any amount that you do not know.\n\n{complaint}",
                output_type=Decision,
                execution_target="none",
                ask_timeout_min=3 * 24 * 60,
                metadata={"order_id": order_id},
            )
        except TaskFailedError as error:
            return f"Not reviewed ({error.error_code}). See task {error.task_id}."
        decision = review.output
        if not decision.approved:
            return f"Declined: {decision.reason}"
        return await workflow.execute_activity(
            pay_refund, args=[order_id, decision.amount], start_to_close_timeout=timedelta(seconds=30)
        )
