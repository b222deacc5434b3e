"""A task's page shows its warnings, checks and changed files."""

from support.common import DONE, call


def test_the_page_shows_warnings_checks_and_changes(stack, api, visitor, tmp_path):
    steps = [call("write_file", path="<b>.txt", content="x\n"), call("run_command", command="date"), DONE]
    fields = {"permission_mode": "acceptEdits", "deny": ["run_command"], "checks": [{"command": "test -e '<b>.txt'"}]}
    task = api.finish(*steps, workspace=str(tmp_path), **fields)
    visitor.post("/sign-in", data={"token": stack.runtime.token})
    page = visitor.get(f"/tasks/{task['id']}").text
    for text in ("A call to run_command was denied.", "Check passed", "Changed files", "&lt;b&gt;.txt"):
        assert text in page
    assert "<b>" not in page
