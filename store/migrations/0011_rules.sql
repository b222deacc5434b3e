-- Both routines have a new parameter, for the rule that the answer `always` adds.
drop function if exists taskloom.answer_question(text, text, text, text, text, boolean, timestamptz);
drop function if exists taskloom.append_answer(taskloom.tasks, text, text, text);
