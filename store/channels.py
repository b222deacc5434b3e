"""The NOTIFY channels about tasks and accounts. Each comment lists the payload's fields, which spaces separate."""

CREDENTIALS = "taskloom_credentials"  # account id: one of its tokens or board sessions was revoked

CHANGED = "taskloom_tasks"  # task id, owner
SETTLED = "taskloom_settled"  # task id, group: the task ended or opened a question
STOPPED = "taskloom_stopped"  # task id, run index: a round that is still running must stop

WATCHING = "taskloom_watching"  # task id: a client subscribes to the next two channels
STEPS = "taskloom_steps"  # task id: a journal entry was appended
TEXT_DELTAS = "taskloom_text_deltas"  # task id, the JSON array [seq, offset, text]: part of the turn in progress

ROUND_PROBE = "taskloom_round_probe"  # task id, run index, token: asks whether any worker runs this round
ROUND_PROBE_REPLY = "taskloom_round_reply"  # task id, run index, token, `running` or `finished`
