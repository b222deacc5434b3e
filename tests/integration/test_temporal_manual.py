"""The programs in docs/temporal.md and docs/workflows.md, run as a user would run them."""

import re
from pathlib import Path

from cryptography.fernet import Fernet
from support.cli import Cli
from support.common import run_python, say

DOCS = Path(__file__).parents[2] / "docs"


def read_example(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[0]


def test_the_workflow_gets_its_typed_result(stack, model, tmp_path):
    model.on("Review refund 17", say('{"amount": 24.5}'))
    (tmp_path / "orders.py").write_text(read_example("workflows.md", "python"))
    env = stack.env | {"TEMPORAL_ADDRESS": stack.runtime.temporal_address}
    assert run_python(tmp_path / "orders.py", env=env) == "24.5\n"


def test_the_codec_encrypts_what_temporal_stores(new_stack, model):
    model.on("Keep this private", say("It is private."))
    stack = new_stack(sandbox="off")
    (stack.home / "codec.py").write_text(read_example("temporal.md", "python"))
    (stack.home / "config.toml").write_text(read_example("temporal.md", "toml"))
    assert Cli(stack.env, CODEC_KEY=Fernet.generate_key().decode())("run", "Keep this private") == "It is private."
    stored = b"".join(path.read_bytes() for path in (stack.home / "temporal").glob("temporal.db*"))
    assert b"binary/encrypted" in stored and b"this private" not in stored and b"is private." not in stored
