"""A local server that plays scripts over OpenAI's and Anthropic's APIs. `python -m taskloom.testing` runs it."""

import asyncio
import json
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Coroutine
from typing import Self

import orjson
from aiohttp import web

from taskloom.llm.reasoning import split_reasoning
from taskloom.llm.wire import WireJson
from taskloom.testing import dialects
from taskloom.testing.dialects import RequestMessage, ScriptedTurn
from taskloom.testing.scripts import Failure, Step, find_script, get_step, say

TITLE = "Scripted title"


class ScriptedModel:
    """Serves on its own thread for the duration of a `with` block. `taskloom.testing.scripts` lists the steps.

    A prompt with no script is answered "ok", and a request with no tools (a title) by the step `plain`.
    Like a real endpoint, it rejects a transcript whose calls and results do not pair.
    `port` 0 selects a free port. With `record=False`, `requests` stays empty.
    """

    def __init__(self, *, port: int = 0, record: bool = True, plain: Step | None = None) -> None:
        self.base_url = ""
        self._port, self._record, self._plain = port, record, plain or say(TITLE)
        self._scripts: dict[str, list[Step]] = {}
        self._requests: list[WireJson] = []
        self._attempts: Counter[tuple[str, str, int]] = Counter()
        self._released: set[str] = set()
        self._held: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def on(self, text: str, *steps: Step) -> None:
        """Play `steps` for any prompt that contains `text`."""
        self._scripts = {**self._scripts, text: list(steps)}

    def requests(self, text: str = "", *, titles: bool = False) -> list[WireJson]:
        """The requests whose prompt contains `text`. Those with no tools are included only if `titles` is true.

        Each has `time`, `prompt`, `step`, `path`, `headers`, `body` and `dropped`: true if the caller disconnected.
        """
        matching = (request for request in self._requests[:] if text in request["prompt"])
        return [request for request in matching if titles or request["step"] != "title"]

    def release(self, text: str) -> None:
        """Answer the current and future `hold` steps of any prompt that contains `text`."""

        async def release_held() -> None:
            self._released.add(text)
            for prompt in [prompt for prompt in self._held if text in prompt]:
                self._held.pop(prompt).set()

        self._run_in_loop(release_held())

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="scripted-model", daemon=True)
        self._thread.start()
        self._run_in_loop(self._start_server())
        return self

    def __exit__(self, *_: object) -> None:
        self._run_in_loop(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run_in_loop(self, coroutine: Coroutine[object, object, None]) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start_server(self) -> None:
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/v1/{api:chat/completions|responses|messages}", self._handle_completion)
        app.router.add_get("/v1/models", self._list_models)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=4096).start()
        self.base_url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _list_models(self, _: web.Request) -> web.Response:
        model = {"id": "scripted", "object": "model", "created": 0, "owned_by": "taskloom"}
        return web.json_response({"object": "list", "data": [model]})

    async def _handle_completion(self, request: web.Request) -> web.StreamResponse:
        raw_body = await request.read()
        body = orjson.loads(raw_body)
        api = request.path.rpartition("/")[2]
        is_chat, history = api == "completions", dialects.REQUEST_PARSERS[api](body)
        prompt, steps = self._find_script(history)
        step_index = _get_step_index(history)
        step = get_step(steps, step_index)
        recorded = {"time": time.time(), "prompt": prompt, "step": step_index, "body": body, "dropped": False}
        if not body.get("tools"):
            recorded["step"], step = "title", self._plain | {"delay": steps[0].get("title_delay", 0)}
        if self._record:
            recorded |= {
                "path": request.path,
                "headers": {key.lower(): value for key, value in request.headers.items()},
            }
            self._requests.append(recorded)

        if not _has_paired_calls(history):
            return _build_error_response(
                {"status": 400, "message": "Each tool call needs a distinct id and exactly one result."}
            )
        if len(raw_body) > step.get("max_bytes", len(raw_body)):
            return _build_error_response(
                {"status": 400, "message": "The prompt is too long.", "code": "context_length_exceeded"}
            )
        if "fail" in step and self._should_inject_fault("fail", prompt, step_index, step["fail"].get("times", 1)):
            return _build_error_response(step["fail"])
        turn = _build_turn(step, step_index, body["model"], history[-1].text, len(raw_body))
        if _should_declare(step, turn, body):
            turn.calls.append({"id": f"step_{step_index}_0", "name": "finish_task", "arguments": "{}", "extra": {}})
        if is_chat and not body.get("stream"):
            return web.json_response(dialects.build_chat_completion(turn))
        events = step.get("events") or list(dialects.EVENT_BUILDERS[api](turn))
        lines = [_encode_event(event, is_named=api == "messages") for event in events]
        if "cut" in step and self._should_inject_fault("cut", prompt, step_index, step["cut"]):
            lines = lines[: len(lines) // 2]
        elif is_chat:
            lines.append(b"data: [DONE]\n\n")
        try:
            if step.get("hold") and not any(text in prompt for text in self._released):
                await self._held[prompt].wait()
            await asyncio.sleep(step.get("delay", 0))
            return await _send_stream(request, lines, step.get("word_delay", 0))
        except asyncio.CancelledError, ConnectionError:
            recorded["dropped"] = True
            raise

    def _find_script(self, history: list[RequestMessage]) -> tuple[str, list[Step]]:
        prompts = [message.text for message in history if message.role == "user"]
        for prompt in reversed(prompts):
            registered = (steps for text, steps in reversed(self._scripts.items()) if text in prompt)
            if steps := find_script(prompt) or next(registered, None):
                return prompt, steps
        return "".join(prompts[:1]), [say("ok")]

    def _should_inject_fault(self, fault: str, prompt: str, step_index: int, times: int) -> bool:
        self._attempts[fault, prompt, step_index] += 1
        return self._attempts[fault, prompt, step_index] <= times


def _get_step_index(history: list[RequestMessage]) -> int:
    """Call ids contain their step's index, so the script continues when compaction drops earlier turns."""
    step_index = 0
    for message in history:
        if message.role == "assistant":
            id_match = re.match(r"step_(\d+)_", "".join(message.call_ids[:1]))
            step_index = (int(id_match[1]) if id_match else step_index) + 1
    return step_index


def _has_paired_calls(history: list[RequestMessage]) -> bool:
    unanswered: list[str] = []
    for message in history:
        if message.role == "tool" and message.call_ids[0] in unanswered:
            unanswered.remove(message.call_ids[0])
        elif message.role == "tool" or unanswered or len(set(filter(None, message.call_ids))) < len(message.call_ids):
            return False
        else:
            unanswered = list(message.call_ids)
    return not unanswered


def _build_turn(step: Step, step_index: int, model: str, last_text: str, request_bytes: int) -> ScriptedTurn:
    calls = []
    for call_index, call in enumerate(step.get("calls") or ([step] if "call" in step else [])):
        arguments = call.get("args", {})
        arguments_text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        made = {
            "id": call.get("id", f"step_{step_index}_{call_index}"),
            "extra": {} if call is step else call.get("extra", {}),
        }
        calls.append(made | {"name": call["call"], "arguments": arguments_text.replace("{i}", str(step_index))})
    tokens = (min(request_bytes // 4, step.get("window", request_bytes)), 10) if step.get("usage", True) else None
    text = step.get("say", "").replace("{last}", last_text)
    return ScriptedTurn(model, text, calls, step.get("extra", {}), step.get("finish"), tokens)


def _should_declare(step: Step, turn: ScriptedTurn, body: WireJson) -> bool:
    """Whether to add `finish_task()`: `turn` is whole text with no call, and the request offers the tool."""
    is_answer = not turn.calls and turn.finish in (None, "stop") and bool(split_reasoning(turn.text)[1].strip())
    offered_names = (tool.get("function", tool).get("name") for tool in body.get("tools") or ())
    return is_answer and step.get("declare", True) and "finish_task" in offered_names


def _encode_event(event: object, *, is_named: bool) -> bytes:
    """Anthropic's SDK ignores an event that has no name."""
    name = f"event: {event.get('type')}\n" if is_named and isinstance(event, dict) else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _build_error_response(fail: Failure) -> web.Response:
    error = {"message": fail.get("message", "A scripted failure."), "type": "error", "code": fail.get("code")}
    headers = {"Retry-After": str(fail["retry_after"])} if "retry_after" in fail else {}
    return web.json_response({"error": error}, status=fail["status"], headers=headers)


async def _send_stream(request: web.Request, lines: list[bytes], delay_seconds: float) -> web.StreamResponse:
    if not delay_seconds:
        return web.Response(body=b"".join(lines), content_type="text/event-stream")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for line in lines:
        await response.write(line)
        await asyncio.sleep(delay_seconds)
    return response
