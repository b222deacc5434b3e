"""What `taskloom --help` imports."""

import subprocess
import sys

# `-X importtime` omits a module that `importlib.import_module` loads, so read sys.modules.
PRINT_MODULES_AT_EXIT = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from taskloom.cli.main import main
main()
"""
SLOW_PACKAGES = {"pydantic", "temporalio", "httpx2", "asyncpg", "rich", "fastapi", "openai", "aiohttp", "genai_prices"}


def test_help_imports_no_slow_package():
    command = [sys.executable, "-P", "-c", PRINT_MODULES_AT_EXIT, "--help"]
    modules = set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())
    assert {"typer", "taskloom.cli.task"} <= modules
    assert modules & SLOW_PACKAGES == set()
