"""Scripts for `ScriptedModel`: a list of steps, one for each model turn.

    say("Found {last}")                 final text, with finish_task() if it is offered; {last} is the newest message
    call("lookup", key="k{i}")          one tool call; {i} is the step's number
    {"calls": [call(...), call(...)]}   several; a call's "args" may be raw text, and it may set "id" and "extra"

Add options with `|`, as in `say("done") | {"delay": 2}`:

    repeat       play the step this many times
    declare      False: `say` does not call finish_task
    delay        seconds before the answer
    hold         True: no answer until `model.release(intent)`
    word_delay   seconds between the words of the text
    finish       "length" for a turn that was cut at the token limit
    extra        more fields on the assistant's message
    fail         {"status": 429, "times": 2, "retry_after": 1, "code": "...", "message": "..."}
    cut          the first this many streams break off halfway
    max_bytes    a larger request gets the context-length error
    window       the most prompt tokens that are reported, as when a prompt is cut silently
    usage        False: report none
    events       raw stream events, sent in place of the answer
    title_delay  on the first step: seconds before the title
"""

import json
import re
import uuid
from collections.abc import Sequence
from typing import Literal, Required, TypedDict


class Failure(TypedDict, total=False):
    """An HTTP error that the model returns `times` times (default 1) before it plays the step."""

    status: Required[int]
    times: int
    retry_after: float | str
    code: str
    message: str


class Step(TypedDict, total=False):
    """One model turn. The module's docstring describes each key."""

    say: str
    call: str
    args: dict[str, object] | str
    id: str
    calls: Sequence[Step]
    repeat: int
    declare: bool
    delay: float
    hold: bool
    word_delay: float
    finish: Literal["stop", "length", "content_filter"]
    extra: dict[str, object]
    fail: Failure
    cut: int
    max_bytes: int
    window: int
    usage: bool
    events: Sequence[object]
    title_delay: float


def say(text: str) -> Step:
    """A step that answers with `text`, in which `{last}` is replaced by the newest message."""
    return {"say": text}


def call(tool: str, /, **arguments: object) -> Step:
    """A step that calls `tool` with `arguments`, in which `{i}` is replaced by the step's index."""
    return {"call": tool, "args": arguments}


def script(*steps: Step) -> str:
    """An intent that contains `steps` as its script, after a unique tag."""
    return f"{uuid.uuid4().hex} script: {json.dumps(steps)}"


def find_script(text: str) -> list[Step] | None:
    if not (start := re.search(r"script:\s*(?=\[)", text)):
        return None
    try:
        steps: list[Step] = json.JSONDecoder().raw_decode(text, start.end())[0]
    except ValueError:
        return None
    return steps


def get_step(steps: list[Step], index: int) -> Step:
    """The step for turn `index`, counting from 0. The last step repeats indefinitely."""
    for step in steps:
        if (index := index - step.get("repeat", 1)) < 0:
            break
    return step
