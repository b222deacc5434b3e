"""Log formatting, and masking secrets."""

import json
import logging

from taskloom import logs
from taskloom.domain.masking import mask_secrets


def test_masking_covers_the_usual_encodings():
    assert mask_secrets('a"b c/1 a\\"b c/1 a%22b%20c%2F1 YSJiIGMvMQ', ['a"b c/1']) == " ".join(["[secret]"] * 4)


def test_a_json_log_line_has_the_task_and_no_secret(monkeypatch):
    monkeypatch.setattr(logs, "revealed_secrets", {"hunter2-hunter2"})
    token = logs.current_task.set("abc")
    line = logs.Formatter(as_json=True).format(
        logging.makeLogRecord({"msg": "sent hunter2-hunter2", "levelname": "INFO"})
    )
    logs.current_task.reset(token)
    assert json.loads(line).items() >= {"task_id": "abc", "message": "sent [secret]", "level": "info"}.items()
