# /// script
# requires-python = ">=3.15"
# dependencies = ["langchain", "langchain-openai", "langgraph-checkpoint-postgres", "psycopg[binary,pool]"]
# ///
"""LangGraph in the caller's own process, with a checkpoint in Postgres before each step."""

import asyncio
import os
from uuid import uuid4

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from workloads import lookup, print_speeds


async def main():
    connection = {"autocommit": True, "row_factory": dict_row}
    async with AsyncConnectionPool(os.environ["PEER_POSTGRES"], max_size=20, kwargs=connection) as pool:
        await (checkpointer := AsyncPostgresSaver(pool)).setup()
        graph = create_agent(ChatOpenAI(model="scripted", use_responses_api=False), [lookup], checkpointer=checkpointer)

        async def run_task(intent, _rounds):
            thread = {"configurable": {"thread_id": uuid4().hex}, "recursion_limit": 100}
            state = await graph.ainvoke({"messages": [("user", intent)]}, thread, durability="sync")
            return state["messages"][-1].content

        await print_speeds(run_task)


asyncio.run(main())
