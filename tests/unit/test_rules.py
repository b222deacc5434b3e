"""The syntax of rules, and which commands, paths and domains they allow and deny."""

import pytest

from taskloom.domain.agent import Agent
from taskloom.domain.agent_permissions import is_within_permissions
from taskloom.domain.errors import InvalidInput
from taskloom.domain.path_rules import ResolvedPath
from taskloom.domain.permissions import AgentEscalation, PermissionRequest, build_narrow_rule, decide_permission
from taskloom.domain.rule_matching import CommandTarget, DomainTarget, PathTarget
from taskloom.domain.rules import Rules
from taskloom.domain.task import NewTask, TaskRecord, validate_new_task


def describe_command(line):
    return PermissionRequest(tool_name="run_command", capability="shell", target=CommandTarget(line))


def describe_path(path, tool_name="write_file"):
    is_write = tool_name in ("write_file", "edit_file")
    resolved = ResolvedPath(
        path=f"/home/user/.work/app/{path}",
        workspace="/home/user/.work/app",
        home="/home/user",
        workspace_aliases=["/app"],
    )
    return PermissionRequest(
        tool_name=tool_name,
        capability="write" if is_write else "read",
        is_hidden_path="/." in f"/{path}",
        target=PathTarget(resolved, is_write=is_write),
    )


def describe_fetch(domain):
    return PermissionRequest(
        tool_name="fetch_url", target=DomainTarget(domain), is_tainted=True, is_untrusted_domain=True
    )


def is_allowed(request, *rules):
    return decide_permission(request, "dontAsk", Rules(allow=rules)).effect == "allow"


def is_denied(request, rule):
    return decide_permission(request, "bypassPermissions", Rules(allow=("*", rule), deny=(rule,))).effect == "deny"


@pytest.mark.parametrize(
    ("rule", "expected_message"),
    [
        ("", "is malformed"),
        ("run_command(rm *", "is malformed"),
        ("run_command rm *", "is malformed"),
        ("(rm *)", "is malformed"),
        ("run_command(a\nb)", "is malformed"),
        ("read_file, write_file", "is malformed"),
        ("run_command( )", "empty pattern"),
        ("run_command(make && ls)", "one command"),
        ("run_command(echo 'a)", "balanced quotes"),
        ("run_command(ls), run_command(pwd)", "one command"),
        ("run_command(rm:*)", "Write ` \\*`"),
        ("run_command(CI=1 make)", "variable assignment"),
        ("Bash(ls)", "only these tools"),
        ("mcp_git_*(x)", "only these tools"),
        ("write_file(docs**)", "after the start of a name"),
        ("write_file(../x)", "has `..`"),
        ("write_file(docs\\x)", "backslash"),
        ("write_file(*.{js,ts})", "one path"),
        ("write_file('docs/**')", "one path"),
        ("write_file(a) write_file(b)", "separate item"),
        ("fetch_url(github.com/org/*)", "without a path"),
        ("finish_task", "has no effect"),
        ("run-command", "Did you mean 'run_command'"),
        ("x" * 1001, "over the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_malformed_rule_is_rejected_with_its_cause(rule, expected_message):
    with pytest.raises(InvalidInput, match=expected_message):
        validate_new_task(NewTask.parse({"intent": "Work", "deny": [rule]}))


def test_rules_are_stored_normalized_and_once():
    task = NewTask.parse({"intent": "Work", "allow": [" Run_Command ( make lint ) ", "run_command(make lint)"]})
    assert task.allow == ["run_command(make lint)"]


@pytest.mark.parametrize(
    ("pattern", "allowed_lines", "other_lines"),
    [
        (
            "make lint",
            ["make lint", " make\t'lint' ", 'm"ak"e l\\int'],
            ["make", "make lint x", "./make lint", "make l*"],
        ),
        (
            "pytest *",
            ["pytest", "pytest -k 'a or b' t/*.py", "pytest {a,b} ~/x"],
            ["pytest-x", "pytest$x", "'pytest x'"],
        ),
        ("git * --dry-run", ["git --dry-run", "git push origin --dry-run"], ["git push", "git --dry-run x"]),
        ("rm build/*", ["rm build/a/b", "rm build/*"], ["rm build/a b", "rm build/../a", "rm build/{a,../b}"]),
        ("rm '*'", ["rm '*'", "rm \\*"], ["rm *", "rm a"]),
        ("./scripts/*", ["./scripts/test", "./scripts/test -v"], ["./scripts/../x", "./scripts/*"]),
        ("printf *", ["printf '%s' a"], ["printf -v PATH x", "printf -vx y", "printf {-v,x} y"]),
        ("test *", ["test -e x"], ["test -v 'a[$(x)]'"]),
        ("*", ["a | b"], ["eval a", "export A=1", "read a", "a > b", "", "# comment"]),
    ],
)
def test_a_command_pattern_allows_only_what_it_names(pattern, allowed_lines, other_lines):
    lines = [*allowed_lines, *other_lines]
    assert [line for line in lines if is_allowed(describe_command(line), f"run_command({pattern})")] == allowed_lines


@pytest.mark.parametrize(
    "line",
    [
        "ls && ls a || ls b; ls c | ls d & ls", "ls\n\nls # rm x", "(ls; ls) | ls", "ls 2>&1 | ls >&2",
        "ls 2>/dev/null", "ls \\\n  -l", "ls '$(rm x)' \"a$\" \"\\$x\" 'a\nb'", "ls 'a; rm x' \\; é a=b", "ls;",
        'ls "a$|b$"', 'ls "(a$)" "s/a$/b/" "5$ each"',
    ],
)  # fmt: skip
def test_a_line_of_allowed_commands_is_allowed(line):
    assert is_allowed(describe_command(line), "run_command(ls *)")


@pytest.mark.parametrize(
    "line",
    [
        "ls; rm x", "ls | rm x", "ls\nrm x", "ls\n\\rm x", "ls & rm x", "(ls; rm x)", "ls \\ #; rm x", "ls\rrm x",
        "ls > x", "ls >> x", "ls 2> x", "ls &> x", "ls >& x", "ls < x", "ls <<< x", "ls <<E\nE", "ls >/dev/null x",
        "ls $(ls)", "ls `ls`", 'ls "$(ls)"', "ls <(ls)", "ls $x", 'ls "${x}"', "ls $((1))", "ls $'a'", "ls $[1]",
        "x=1 ls", "x=1; ls", "ls {x}>&1", "ls() { ls; }; ls", "for x in a; do ls; done", "((ls))", "time ls", "! ls",
        "l\\\ns", "ls\\\nx", "ls 'a", "ls &&", "ls\0", "ls\xa0x",
    ],
)  # fmt: skip
def test_any_other_line_asks(line):
    assert decide_permission(describe_command(line), "default", Rules(allow=("run_command(ls *)",))).effect == "ask"


@pytest.mark.parametrize(
    "line",
    [
        "rm", "ls; rm x", "ls | rm x", "ls\n\\rm x", "r\\\nm x", "/bin/rm x", "'r'm x", "$'r\\x6d' x", "x=1 rm x",
        ">y rm x", "ls $(rm x)", "ls `rm x`", 'ls "$(rm x)"', "ls <(rm x)", "ls ${x:-`rm x`}", "cat <<E\n`rm x`\nE",
        "(rm x)", "{ rm x; }", "if ls; then rm x; fi", "for a in b; do rm x; done", "f() { rm x; }", "! rm x",
        "sudo -u root rm x", "env A=1 rm x", "timeout 5s nice rm x", "ls | xargs -n 1 rm", "find . -exec rm {} +",
        "bash -lc 'ls; rm x'", "eval 'rm x'", "$program x", "$(echo rm) x", "rm${IFS}x", "/bin/r? x", "{rm,x}",
        "rm x\nls 'a", "time rm x", "command rm x", "exec rm x", "bash <<E\nrm x\nE", "ls && sudo sh <<'E'\nrm x\nE",
        "bash <<< 'rm x'", "env -S 'rm x'", "watch -n 1 'rm x'", "su -c 'rm x'", "uv run rm x", "uv -q run --frozen rm",
        "npx rm x", "strace -f rm x", "find . -exec sh -c ls ';' -exec sh -c 'rm x' ';'",
    ],
)  # fmt: skip
def test_deny_finds_a_command_anywhere_in_a_line(line):
    assert is_denied(describe_command(line), "run_command(rm *)")


@pytest.mark.parametrize(
    "line",
    [
        "echo rm x", "rmdir x", "git rm x", "echo 'a; rm x'", "ls # rm x", "cat <<'E'\nrm x\n`rm x`\nE", "ls $x > y",
        "cat > f <<E\nrm $x\nE", "command -v rm", "timeout 5 grep rm *", "$HOME/bin/test x", "find . -name rm",
        'git commit -m "a\nrm x"', "ls \\\n  rm", "[ -f $x ] && export A=$x", "echo \"$(date)\" | sh",
        "uv run grep rm", "uv add rm", "cat > f <<'E'\nrm x\nE\nbash -n f",
    ],
)  # fmt: skip
def test_deny_leaves_other_lines_alone(line):
    assert not is_denied(describe_command(line), "run_command(rm *)")


@pytest.mark.parametrize(
    ("pattern", "denied_lines", "other_lines"),
    [
        ("git push *", ["git push", "git -C app push x", "git >/dev/null push", "git $x"], ["git add push", "git log"]),
        ("git push --force *", ["git push origin --force"], ["git push origin"]),
        ("make deploy", ["make deploy", "make -s deploy"], ["make", "make deploy docs"]),
        ("./ops/*", ["./ops/wipe now", "ops/wipe"], ["./test"]),
        ("*", ["ls", "> x"], []),
    ],
)
def test_deny_ignores_the_position_of_options(pattern, denied_lines, other_lines):
    lines = [*denied_lines, *other_lines]
    assert [line for line in lines if is_denied(describe_command(line), f"run_command({pattern})")] == denied_lines


@pytest.mark.parametrize(
    ("pattern", "allowed_paths", "only_denied_paths", "other_paths"),
    [
        ("docs/**", ["docs/a", "docs/a/b"], ["docs", "docs/.a", "docs/.a/b", "Docs/a"], ["docs2/a", "a/docs/b"]),
        ("./docs/", ["docs/a/b"], ["docs/.a"], ["a"]),
        ("docs", ["docs"], ["docs/a"], ["docs2"]),
        ("docs/*", ["docs/a"], ["docs/.a"], ["docs/a/b"]),
        ("*.md", ["a.md"], [".a.md"], ["docs/a.md"]),
        ("docs/**.md", ["docs/a.md", "docs/a/b.md"], ["docs/.a.md"], ["a.md"]),
        ("**/*.md", ["a.md", "a/b/c.md"], [".git/a.md"], ["a.mdx"]),
        (".github/**", [".github/a/b"], [".github/.a"], [".git/a"]),
        ("**/.env*", [".env", "a/.env.local"], [".a/.env"], ["env"]),
        ("app/[id]/*", ["app/[id]/page"], [], ["app/x/page"]),
        ("/home/**", ["a/b"], [".a"], []),
        ("/app/src/*", ["src/a"], [], ["a"]),
        ("~/.work/app/a", ["a"], [], ["b"]),
    ],
)
def test_a_path_pattern(pattern, allowed_paths, only_denied_paths, other_paths):
    rule, paths = f"write_file({pattern})", [*allowed_paths, *only_denied_paths, *other_paths]
    assert [path for path in paths if is_allowed(describe_path(path), rule)] == allowed_paths
    assert [path for path in paths if is_denied(describe_path(path), rule)] == allowed_paths + only_denied_paths


@pytest.mark.parametrize(
    ("rule_tool", "expected_tools"),
    [
        ("write_file", "write_file edit_file"),
        ("edit_file", "edit_file"),
        ("read_file", "read_file search_files list_files attach_file"),
    ],
)
def test_a_file_rule_covers_related_tools(rule_tool, expected_tools):
    tools, rule = (
        ["write_file", "edit_file", "read_file", "search_files", "list_files", "attach_file"],
        f"{rule_tool}(.a/**)",
    )
    assert [name for name in tools if is_allowed(describe_path(".a/b", name), rule)] == expected_tools.split()
    assert [name for name in tools if is_denied(describe_path(".a/b", name), rule)] == expected_tools.split()


def test_a_rule_without_a_pattern_allows_no_hidden_path():
    assert is_allowed(describe_path("a"), "write_file") and not is_allowed(describe_path(".a"), "write_file", "*")


def test_a_domain_rule_covers_its_subdomains():
    domains = ["python.org", "docs.python.org", "xpython.org", "python.org.example"]
    assert [each for each in domains if is_allowed(describe_fetch(each), "fetch_url(https://Python.org/)")] == domains[
        :2
    ]
    assert [each for each in domains if is_denied(describe_fetch(each), "fetch_url(python.org)")] == domains[:2]


def test_a_glob_matches_tool_names_but_never_those_that_end_a_task():
    assert is_allowed(PermissionRequest(tool_name="mcp_Git_push", tool_requires_approval=True), "mcp_git_*")
    names = ["ask_user", "finish_task", "fail_task"]
    assert [name for name in names if is_denied(PermissionRequest(tool_name=name), "*")] == ["ask_user"]


@pytest.mark.parametrize(
    "facts",
    [
        {"agent_escalation": AgentEscalation(requested_name="a", current_name="default", is_current_default=True)},
        {"steers_other_permissions": True},
        {"is_other_owner": True},
        {"bypasses_cost_limit": True},
    ],
)
def test_no_rule_lifts_an_approval_that_prevents_escalation(facts):
    request = PermissionRequest(tool_name="subagent_modify", **facts)
    assert decide_permission(request, "default", Rules(allow=("*",))).effect == "ask"
    assert build_narrow_rule(request, "default", Rules()) is None


@pytest.mark.parametrize(
    ("request_", "expected_rule"),
    [
        (describe_command("./tick"), "run_command(./tick)"),
        (describe_command('ls && find . -name "*.py" 2>&1'), "run_command(find . -name '*.py')"),
        (describe_command("echo \"it's\" ~/a '~'"), "run_command(echo 'it'\"'\"'s' ~/a './~')"),
        (describe_command("rm *"), None),
        (describe_command("a && b"), None),
        (describe_command("a > b"), None),
        (describe_command("a 'b\nc'"), None),
        (describe_path("a*/[b].md", "edit_file"), "write_file(a[*]/[[]b].md)"),
        (describe_path(".env", "read_file"), "read_file(.env)"),
        (describe_fetch("python.org"), "fetch_url(python.org)"),
        (PermissionRequest(tool_name="order", tool_requires_approval=True), "order"),
        (PermissionRequest(tool_name="write_file", capability="write"), None),
    ],
)
def test_the_narrow_rule_names_exactly_the_call(request_, expected_rule):
    assert build_narrow_rule(request_, "default", Rules(allow=("run_command(ls *)",))) == expected_rule


def test_a_subtask_gets_its_parents_rules_whatever_it_requests():
    parent = TaskRecord(intent="Parent", allow=["a"], deny=["b"])
    subtask = parent.build_subtask_request(NewTask(intent="Child", allow=["*"], deny=[]))
    assert (subtask.allow, subtask.deny) == (["a"], ["b"])


def test_an_agent_with_another_allow_rule_has_more_permissions():
    narrow, wide = Agent(id="a", name="a", allow=["a"]), Agent(id="b", name="b", allow=["a", "b"])
    assert is_within_permissions(narrow, wide) and not is_within_permissions(wide, narrow)
