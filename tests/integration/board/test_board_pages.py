"""What the board's pages and forms do, with no scripts."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from support.common import DONE, LOOKUP, PUBLIC_URL, call, ok, say, script, until

ASK = call("ask_user", question="Which?")
SCHEDULE = {
    "name": "Digest",
    "prompt": script(DONE),
    "rrule": "FREQ=YEARLY",
    "timezone": "UTC",
    "agent_id": "default",
    "execution_target": "none",
}


def parse_redirect_id(response):
    assert response.status_code == 303, response.text
    return response.headers["location"].rpartition("/")[2]


def test_a_form_sent_twice_makes_one_task(board, user):
    form = {"intent": f"{script(DONE)}\r\nmore ", "form_id": "f1", "model": " priced ", "max_cost_usd": "9.5"}
    task_id = parse_redirect_id(board.post("/tasks", data=form))
    assert parse_redirect_id(board.post("/tasks", data=form)) == task_id
    task = user.reach(task_id, "completed")
    assert (task["intent"][-6:], task["model"], task["max_cost_usd"]) == ("]\nmore", "priced", 9.5)
    assert f"${task['usage']['cost_usd']:.2f}" in board.get(f"/tasks/{task_id}").text
    spend = board.get("/spend?days=7").text
    assert "Cost by day" in spend and spend.count('class="bar"') == 1 and "<td>priced</td>" in spend


def test_the_controls_of_a_task(board, user):
    task_id = user.create(script(ASK, DONE))
    user.reach(task_id, "waiting_input")
    for verb, status in (("pause", "paused"), ("resume", "waiting_input"), ("cancel", "cancelled")):
        assert f"/tasks/{task_id}/{verb}" in board.get(f"/tasks/{task_id}").text
        assert parse_redirect_id(board.post(f"/tasks/{task_id}/{verb}")) == task_id
        user.reach(task_id, status)
    assert board.post(f"/tasks/{task_id}/pause").status_code == 409
    assert user.task(parse_redirect_id(board.post(f"/tasks/{task_id}/retry")))["retry_of"] == task_id
    assert board.post(f"/tasks/{task_id}/delete").headers["location"] == "/"
    assert user.get(f"/tasks/{task_id}").status_code == 404


def test_an_admin_is_offered_only_what_an_admin_may_do(visitor, api, user):
    task_id = user.create(script(ASK, DONE))
    user.reach(task_id, "waiting_input")
    visitor.post("/sign-in", data={"token": api.token})
    assert re.findall(rf'action="/tasks/{task_id}/(\w+)', visitor.get(f"/tasks/{task_id}").text) == ["cancel", "inject"]


def test_a_failed_model_call_shows_in_the_transcript(board, user):
    task_id = user.create(script(DONE | {"fail": {"status": 429, "times": 1, "retry_after": 0.1}}))
    user.reach(task_id, "completed")
    assert "Tried again after" in board.get(f"/tasks/{task_id}").text


def test_a_long_transcript_shows_its_end_and_a_file_only_downloads(board, user, sql):
    task_id = user.finish(LOOKUP | {"repeat": 3}, DONE)["id"]
    rounds = lambda query: re.findall(r"<h3>Round (\d+)", board.get(f"/tasks/{task_id}{query}").text)  # noqa: E731
    assert (rounds(""), rounds("?last=1")) == (["1", "2", "3", "4"], ["4"])
    assert "?last=4" in board.get(f"/tasks/{task_id}?last=1").text

    sql("select taskloom.put_blob($1, 'artifact', $2, '<b>')", task_id, 'é "x".html')
    [link] = re.findall(r'href="([^"]+)" download', board.get(f"/tasks/{task_id}").text)
    file = board.get(link)
    assert (file.content, file.headers["content-type"]) == (b"<b>", "application/octet-stream")
    assert file.headers["content-disposition"] == "attachment; filename*=UTF-8''%C3%A9%20%22x%22.html"


def test_editing_a_schedule_keeps_what_the_form_does_not_show(board, user):
    own = {"grace_min": 9, "model_override": "priced", "max_cost_usd": 3, "monthly_budget_usd": 30}
    before = ok(user.post("/scheduled-tasks", json=SCHEDULE | own))
    parse_redirect_id(
        board.post(
            f"/schedules/{before['id']}",
            data=SCHEDULE | {"name": "New", "model_override": "priced", "max_cost_usd": "3.0"},
        )
    )
    after = ok(user.get(f"/scheduled-tasks/{before['id']}"))
    changed = {name: value for name, value in after.items() if value != before[name] and name != "updated_at"}
    assert changed == {"name": "New", "monthly_budget_usd": None}


def test_a_run_shows_in_the_strip_and_a_schedule_can_be_deleted(board, user):
    schedule = f"/schedules/{parse_redirect_id(board.post('/schedules', data=SCHEDULE))}"
    parse_redirect_id(board.post(f"{schedule}/run"))
    until(lambda: '<a class="is-succeeded" href="/tasks/' in board.get("/schedules").text)
    assert "Succeeded" in board.get(schedule).text
    board.post(f"{schedule}/delete")
    assert "No schedules yet" in board.get("/schedules").text


def test_runs_and_firings_are_in_the_schedules_named_zone(board, user):
    schedule = (
        f"/scheduled-tasks/{parse_redirect_id(board.post('/schedules', data=SCHEDULE | {'timezone': 'Asia/Kolkata'}))}"
    )
    ok(user.post(f"{schedule}/run"))
    [run] = ok(user.get(f"{schedule}/runs"))["runs"]
    html = board.get(f"/schedules/{run['scheduled_task_id']}").text
    assert f"{datetime.fromtimestamp(run['scheduled_at'], ZoneInfo('Asia/Kolkata')):%b %Y, %H:%M}" in html
    assert re.findall(r"<h2>([\w ]+) <span[^>]*>Asia/Kolkata", html) == ["Runs", "Next firings"]


def test_bad_input_gets_a_page_that_says_why(board):
    paths = ["/?status=nope", "/?after=x", "/?after=" + "9" * 30, "/tasks/%00", "/tasks/abc?last=0", "/schedules/%00"]
    forms = [{}, {"intent": " "}, {"intent": "x" * 300_000}, {"intent": "x", "max_cost_usd": "lots"}]
    answers = [*map(board.get, paths), *(board.post("/tasks", data=form) for form in forms), board.post("/schedules")]
    answers.append(board.post("/tasks", files={"intent": ("a.txt", b"x")}))
    for answer in answers:
        assert 400 <= answer.status_code < 500 and 'role="alert"' in answer.text, answer.request.url
    assert "No tasks yet" in board.get("/?search=%00%25").text


class TestAnswerLinks:
    @pytest.fixture
    def link(self, api, receiver):
        """The address in the nth question that the receiver got."""
        ok(api.put("/streams/links", json={"webhook_url": receiver.url}))
        yield lambda n: until(lambda: receiver.posts[n:])[0]["json"]["answer_url"].removeprefix(PUBLIC_URL)
        ok(api.put("/streams/links", json={"webhook_url": None}))

    def test_a_link_is_good_for_its_own_question_alone(self, api, visitor, link):
        task_id = api.create(script(ASK, call("ask_user", question="Second?"), say("{last}")), stream_id="links")
        first = link(0)
        assert "Which?" in visitor.get(first, params={"text": "yes"}).text
        assert api.task(task_id)["question"]["text"] == "Which?"
        assert visitor.post(first, data={"text": " "}).status_code == 400
        assert visitor.post(first, data={"text": "one"}).status_code == 303

        second, open_now = link(1), api.task(task_id)["question"]["id"]
        closed = visitor.get(first)
        assert closed.status_code == 410 and "Second?" not in closed.text
        assert visitor.post(first, data={"text": "again", "question_id": open_now}).status_code == 409
        assert visitor.post(second[:-8] + "A" * 8, data={"text": "forged"}).status_code == 404
        assert visitor.get(f"/tasks/{task_id}").status_code == 303

        visitor.post(second, data={"text": "two"})
        assert api.reach(task_id, "completed")["result"] == "two"
