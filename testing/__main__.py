"""`python -m taskloom.testing [PORT]`: a scripted model in a process of its own. Prints its base URL."""

import contextlib
import sys
import threading

from taskloom.testing.model import ScriptedModel

if __name__ == "__main__":
    port = int(sys.argv[1]) if sys.argv[1:] else 0
    with ScriptedModel(port=port, record=False) as model, contextlib.suppress(KeyboardInterrupt):
        print(model.base_url, flush=True)
        threading.Event().wait()
