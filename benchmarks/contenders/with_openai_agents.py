# /// script
# requires-python = ">=3.15"
# dependencies = ["temporalio-openai-agents==1.1.0", "openai==3.51.0"]
# ///
"""The OpenAI Agents SDK on Temporal. Each model call and each tool call is an activity."""

import asyncio
import os
from datetime import timedelta
from uuid import uuid4

import agents
import workloads
from temporalio import activity, openai_agents, workflow
from temporalio.client import Client
from temporalio.openai_agents.workflow import activity_as_tool
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

TIMEOUT = {"start_to_close_timeout": timedelta(minutes=1)}
lookup = activity.defn(workloads.lookup)


@workflow.defn
class Loop:
    @workflow.run
    async def run(self, intent: str) -> str:
        agent = agents.Agent(name="benchmark", model="scripted", tools=[activity_as_tool(lookup, **TIMEOUT)])
        return (await agents.Runner.run(agent, intent, max_turns=40)).final_output


async def main():
    plugin = openai_agents.OpenAIAgentsPlugin(
        model_params=openai_agents.ModelActivityParameters(**TIMEOUT),
        model_provider=agents.OpenAIProvider(use_responses=False),
    )
    client, queue = await Client.connect(os.environ["PEER_TEMPORAL"], plugins=[plugin]), uuid4().hex
    runner = UnsandboxedWorkflowRunner()
    async with Worker(client, task_queue=queue, workflows=[Loop], activities=[lookup], workflow_runner=runner):
        agents.set_trace_processors([])
        await workloads.print_speeds(
            lambda text, _: client.execute_workflow(Loop.run, text, id=uuid4().hex, task_queue=queue)
        )


asyncio.run(main())
