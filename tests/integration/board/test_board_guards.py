"""Who gets into the board, from where, and what a page may load."""

import pytest
from support.common import DONE, PUBLIC_URL, call, ok, script

from taskloom.domain.limits import MAX_REQUEST_BYTES
from taskloom.server.board.markdown import render_markdown

PAGES = ["/", "/inbox", "/schedules", "/schedules/new", "/spend"]


def test_pages_need_a_sign_in_and_come_back_to_where_they_were(visitor, user):
    for path in (*PAGES[1:], "/live"):
        assert visitor.get(path).headers["location"] == f"/sign-in?next={path.replace('/', '%2F')}"
    assert visitor.post("/tasks", data={"intent": "x"}).status_code == 401
    assert visitor.post("/sign-in", data={"token": "wrong"}).status_code == 401

    signed_in = visitor.post("/sign-in", data={"token": f" {user.token}\r\n", "back": "/inbox"})
    assert signed_in.headers["location"] == "/inbox"
    cookie = signed_in.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and user.token not in cookie
    assert visitor.get("/v1/tasks").status_code == 401


@pytest.mark.parametrize("back", ["//other.example", "https://other.example", "/\\other.example", "/\r\nX: y"])
def test_a_sign_in_never_leads_to_another_site(visitor, api, back):
    assert visitor.post("/sign-in", data={"token": api.token, "back": back}).headers["location"] == "/"


def test_a_sign_in_link_works_once_and_not_late(visitor, user, sql):
    assert visitor.post("/sign-in/link").status_code == 401
    late = ok(user.post(f"{user.url}/sign-in/link"))["path"]
    sql("update taskloom.board_sessions set expires_at = now() where account = $1", user.account["id"])
    assert visitor.get(late).status_code == 401
    link = ok(user.post(f"{user.url}/sign-in/link"))["path"]
    assert [visitor.get(link).status_code for _ in range(2)] == [303, 401]


@pytest.mark.parametrize("ending", ["sign out", "new token", "account removed"])
def test_a_cookie_stops_working(board, user, api, ending):
    cookies = dict(board.cookies)
    if ending == "sign out":
        board.post("/sign-out")
    elif ending == "new token":
        ok(api.post(f"/accounts/{user.account['id']}/token"))
    else:
        ok(api.delete(f"/accounts/{user.account['id']}"))
    board.cookies = cookies
    assert board.get("/").headers["location"] == "/sign-in"


def test_forms_from_elsewhere_are_refused(board, user):
    del board.headers["Origin"]
    elsewhere = [
        {},
        {"Origin": "null"},
        {"Origin": "http://other.example"},
        {"Origin": f"{user.url}.other.example"},
        {"Origin": user.url, "Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
    ]
    for headers in elsewhere:
        for path in ("/tasks", "/sign-in", "/sign-out"):
            assert board.post(path, data={"intent": "x", "token": user.token}, headers=headers).status_code == 403
    assert ok(user.get("/tasks"))["tasks"] == []


def test_only_its_own_host_names_are_served(visitor, api):
    public = PUBLIC_URL.removeprefix("https://")
    hosts = {"localhost:1": 200, "[::1]:1": 200, public.upper(): 200, "other.example": 403, f"x.{public}": 403}
    assert {host: visitor.get("/sign-in", headers={"Host": host}).status_code for host in hosts} == hosts
    behind_a_proxy = visitor.post("/sign-in", data={"token": api.token}, headers={"Origin": PUBLIC_URL})
    assert "Secure" in behind_a_proxy.headers["set-cookie"]


def test_every_page_has_a_strict_policy(board):
    for path in (*PAGES, "/sign-in", "/tasks/0123456789", "/answer/nothing", "/spend?days=1"):
        response = board.get(path)
        policy = response.headers["content-security-policy"]
        assert response.headers["content-type"].startswith("text/html"), path
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_other_peoples_things_are_not_found(board, stack):
    other = stack.account()
    task_id = other.create(script(call("ask_user", question="Mine?"), DONE), title="Not yours")
    other.reach(task_id, "waiting_input")
    body = {"name": "Not yours", "prompt": "p", "rrule": "FREQ=YEARLY", "agent_id": "default"}
    schedule = f"/schedules/{ok(other.post('/scheduled-tasks', json=body))['id']}"
    for path in (*PAGES, "/?search=yours"):
        assert "Not yours" not in board.get(path).text
    for path in (f"/tasks/{task_id}", f"/tasks/{task_id}/file?name=a", f"/live?task={task_id}", schedule):
        assert board.get(path).status_code == 404
    for path in (f"/tasks/{task_id}/reply", f"/tasks/{task_id}/cancel", f"{schedule}/run", f"{schedule}/delete"):
        assert board.post(path, data={"text": "yes"}).status_code == 404


def test_a_guest_is_offered_nothing_to_create(visitor, stack):
    visitor.post("/sign-in", data={"token": stack.account("guest").token})
    assert "A guest cannot start tasks" in visitor.get("/").text
    assert visitor.post("/tasks", data={"intent": "x"}).status_code == 403


@pytest.mark.parametrize(
    ("markdown", "html"),
    [
        ("<b onclick=x>hi</b>", "&lt;b onclick=x&gt;hi&lt;/b&gt;"),
        ("![a](https://other.example/a.png)", '!<a href="https://other.example/a.png" rel="noopener'),
        ("[a](JavaScript:x) [b](data:text/html,x) [c](/sign-out)", "[a](JavaScript:x) [b](data:text/html,x) [c]("),
        ("|a|\n|-:|\n|1|", '<td class="right">1</td>'),
        ("<i>" * 20_000, '<p class="verbatim">&lt;i&gt;'),
    ],
    ids=["html", "image", "schemes", "table", "long"],
)
def test_markdown_runs_and_loads_nothing(markdown, html):
    assert html in render_markdown(markdown)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_an_oversized_body_gets_the_json_error(board, user, is_chunked):
    body = b"&".join([b"intent=" + b"x" * (MAX_REQUEST_BYTES // 4)] * 5)
    headers = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
    for session in (board, user):
        response = session.post("/tasks", content=iter([body]) if is_chunked else body, headers=headers)
        assert response.status_code == 413
        assert response.json()["error"] == {
            "code": "too_large",
            "message": f"The request is over the limit of {MAX_REQUEST_BYTES:,} bytes. Send less.",
        }
