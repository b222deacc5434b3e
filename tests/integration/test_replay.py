"""Tasks that were started by an earlier release must continue under this one.

If a replay fails, guard the change with `workflow.patched`. `python tests/record_histories.py` records anew.
"""

import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

import taskloom.workflows
from taskloom.connections.temporal import DATA_CONVERTER

HISTORY_PATHS = sorted((Path(__file__).parents[1] / "histories").glob("*.json"))
WORKFLOWS = {
    definition.name: workflow_class
    for module in pkgutil.iter_modules(taskloom.workflows.__path__, "taskloom.workflows.")
    for _, workflow_class in inspect.getmembers(importlib.import_module(module.name), inspect.isclass)
    if (definition := getattr(workflow_class, "__temporal_workflow_definition", None))
}


def load_history(path):
    return WorkflowHistory.from_json(path.stem, path.read_text())


def test_every_workflow_type_has_a_recorded_history():
    starts = (load_history(path).events[0].workflow_execution_started_event_attributes for path in HISTORY_PATHS)
    assert {start.workflow_type.name for start in starts} == set(WORKFLOWS)


@pytest.mark.parametrize("path", HISTORY_PATHS, ids=lambda path: path.stem)
async def test_a_recorded_history_replays(path):
    replayer = Replayer(
        workflows=list(WORKFLOWS.values()), data_converter=DATA_CONVERTER, workflow_runner=UnsandboxedWorkflowRunner()
    )
    assert (await replayer.replay_workflow(load_history(path))).replay_failure is None
