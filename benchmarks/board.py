"""How fast the board's pages answer with many tasks stored, and how soon a change shows in Chromium.

uv run python benchmarks/board.py [--tasks 100000] [--repeats 30]
"""

import argparse
import asyncio
import shutil
import statistics
import time

import httpx2
from common import store_copies
from playwright.sync_api import sync_playwright

from taskloom.testing import ScriptedModel, Stack, call, ok, say, script

PAGE_MS, CHANGE_MS = 100, 300
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def populate_stack(stack, count):
    """Store the tasks and some of everything else, and return the pages to time."""
    api = stack.api
    long_task = api.finish(call("send_message", text="Step {i}") | {"repeat": 25}, say("**Done.**"))["id"]
    asyncio.run(store_copies(stack.runtime.database_url, long_task, count))
    for _ in range(10):
        api.reach(api.create(script(call("ask_user", question="Which?", choices=["a", "b"]))), "waiting_input")
        api.create("Later", delay_seconds=86_400)
        body = {"name": "Digest", "prompt": script(say("done")), "rrule": "FREQ=DAILY;BYHOUR=8", "agent_id": "default"}
        schedule = ok(api.post("/scheduled-tasks", json=body))["id"]
    return {
        "Tasks": "/",
        "One state": "/?status=completed",
        "Search, many matches": "/?search=incident",
        "Search, no match": "/?search=zebra",
        "A task of 26 rounds": f"/tasks/{long_task}",
        "Inbox": "/inbox",
        "Schedules": "/schedules",
        "A schedule": f"/schedules/{schedule}",
        "New schedule": "/schedules/new",
        "Spend": "/spend?days=90",
    }


def create_sign_in_link(api):
    return api.url + ok(api.post(f"{api.url}/sign-in/link"))["path"]


def time_pages(api, pages, repeats):
    with httpx2.Client(base_url=api.url, trust_env=False, timeout=60) as browser:
        browser.get(create_sign_in_link(api))
        for name, path in pages.items():
            responses = [browser.get(path).raise_for_status() for _ in range(repeats + 1)]
            print_timings(name, [response.elapsed.total_seconds() for response in responses[1:]], PAGE_MS)


def time_changes(api, chromium, repeats):
    """From just before the request that creates a task until its card is in the page, with no rest between."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=[LOOPBACK_ONLY]).new_page()
        page.goto(create_sign_in_link(api))
        page.evaluate(
            """() => { window.shown = {};
            const note = (card) => shown[card.id] ??= Date.now();
            new MutationObserver(() => document.querySelectorAll(".card").forEach(note))
                .observe(document.body, { subtree: true, childList: true }); }"""
        )
        delays = []
        for _ in range(repeats + 1):
            start = time.time()
            task_id = api.create("Later", delay_seconds=86_400)
            delays.append(page.wait_for_function(f"() => shown['task-{task_id}']").json_value() / 1000 - start)
        print_timings("A change shows in Chromium", delays[1:], CHANGE_MS)


def print_timings(name, seconds, target):
    print(f"{name:<28}{statistics.median(seconds) * 1000:>7.0f}{max(seconds) * 1000:>7.0f}{target:>8}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=30)
    options = parser.parse_args()
    with ScriptedModel() as model, Stack(model) as stack:
        pages = populate_stack(stack.up(), options.tasks)
        print(f"{f'{options.tasks:,} tasks; ms':<28}{'median':>7}{'worst':>7}{'target':>8}")
        time_pages(stack.api, pages, options.repeats)
        if chromium := shutil.which("chromium"):
            time_changes(stack.api, chromium, options.repeats)
        else:
            print("Chromium is not installed, so changes were not timed.")
