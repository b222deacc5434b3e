"""Formatting a task's question, and reading its answer from stdin."""

import asyncio
import os
import select
import sys
import termios

from taskloom.cli.output import print_status, shorten_id, to_single_line
lazy from taskloom.domain.state import Question

STDIN_FD = 0


def format_question(question: Question, *, numbered: bool = False) -> list[str]:
    choices = enumerate(question.choices or [] if question.kind == "question" else [], 1)
    choice_lines = [f"  {f'{number}.' if numbered else '-'} {to_single_line(choice)}" for number, choice in choices]
    rule_lines = [f"`always` also allows {question.rule} in this thread."] if question.rule else []
    return [*question.text.split("\n"), *choice_lines, *rule_lines]


def build_reply_command(task_id: str, question: Question) -> str:
    answer = "yes" if question.kind == "approval" else "TEXT"
    return f"taskloom task reply {shorten_id(task_id)} --question {question.id} {answer}"


async def read_answer(question: Question) -> str | None:
    """Prompt for the answer to `question`. Return None at the end of stdin."""
    if os.isatty(STDIN_FD):
        termios.tcflush(STDIN_FD, termios.TCIFLUSH)  # discard input that was typed before the question appeared
    prompt = "> " if question.kind != "approval" else "[y/N/always] " if question.rule else "[y/N] "
    while (line := await read_line(prompt)) is not None:
        if question.kind == "approval":
            return line or "no"
        if line:
            numbered = {str(number): choice for number, choice in enumerate(question.choices or [], 1)}
            return line if line in numbered.values() else numbered.get(line, line)
    return None


async def read_line(prompt: str) -> str | None:
    """Like `input(prompt)`, but cancellable and unbuffered. Return None at the end of stdin."""
    print(prompt, end="", file=sys.stderr, flush=True)
    line = bytearray()
    try:
        while not line.endswith(b"\n"):
            if not select.select([STDIN_FD], [], [], 0)[0]:
                await asyncio.sleep(0.03)
            elif byte := os.read(STDIN_FD, 1):
                line += byte
            else:
                break
    finally:
        if not (line.endswith(b"\n") and os.isatty(STDIN_FD)):
            print_status("")
    return line.decode("utf-8-sig", errors="replace").strip() if line else None
