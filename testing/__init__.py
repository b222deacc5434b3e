"""Test your own agents and tools against a real stack and a scripted model. Nothing here needs pytest.

    with ScriptedModel() as model, Stack(model, tools="my_tools.py").up() as stack:
        model.on("the weather", call("forecast", city="Oslo"), say("It is {last}"))
        task = stack.api.reach(stack.api.create("Tell me the weather"), "completed")

`taskloom.testing.plugin` offers the same as pytest fixtures.
"""

from taskloom.testing.api import Api, ok, until
from taskloom.testing.model import ScriptedModel
from taskloom.testing.receiver import Receiver
from taskloom.testing.scripts import call, say, script
from taskloom.testing.stack import Stack

__all__ = ["Api", "Receiver", "ScriptedModel", "Stack", "call", "ok", "say", "script", "until"]
