"""A local server that follows the Bot API's documentation, for the methods that taskloom calls."""

import contextlib
import itertools
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote

generate_id = itertools.count(1000).__next__


class ApiError(Exception):
    def __init__(self, status, description, **parameters):
        self.body = {"ok": False, "error_code": status, "description": description, "parameters": parameters}


class FakeBot:
    """One bot, with a private chat whose id is the user's, as in Telegram."""

    def __init__(self):
        self.token = f"{generate_id()}:{secrets.token_urlsafe(26)}"
        self.user = generate_id()
        self.chats = {self.user}
        self.sent = []  # each accepted message, with the request's fields
        self.errors = {}  # the number of a sendMessage call, from 1, to its ApiError
        self.attempts = []  # the time of each sendMessage call
        self.acknowledged = []  # callback query ids
        self.unconfirmed = []
        self.files = {}  # the content by file id
        self.polls = self.conflicts = 0
        self._changed = threading.Condition()

    @property
    def texts(self):
        return [message["text"] for message in self.sent]

    def send_text(self, text, *, user=None, chat=None, reply_to=None):
        message = self._build_message(chat or self.user, text) | {"from": _build_user(user or self.user)}
        if reply_to:
            message["reply_to_message"] = self._build_message(
                reply_to["chat"]["id"], reply_to["text"], reply_to["message_id"]
            )
        return self.push_update({"update_id": generate_id(), "message": message})

    def send_file(self, name, content, *, chat=None, **fields):
        """A document or, if `name` is None, a photo. A `content` of None cannot be downloaded."""
        file = {"file_id": (file_id := str(generate_id())), "file_unique_id": file_id}
        self.files[file_id] = content
        attachment = {"document": file | {"file_name": name}} if name else {"photo": [file | {"width": 9, "height": 9}]}
        message = self._build_message(chat or self.user, None) | {"from": _build_user(self.user)} | attachment | fields
        return self.push_update({"update_id": generate_id(), "message": message})

    def press_button(self, message, label, *, user=None):
        [data] = [row[0]["callback_data"] for row in message["buttons"] if row[0]["text"].startswith(label)]
        original_message = self._build_message(message["chat"]["id"], message["text"], message["message_id"])
        callback_query = {
            "id": str(generate_id()),
            "from": _build_user(user or self.user),
            "chat_instance": "1",
            "data": data,
        }
        return self.push_update(
            {"update_id": generate_id(), "callback_query": callback_query | {"message": original_message}}
        )

    def push_update(self, update):
        with self._changed:
            self.unconfirmed.append(update)
            self._changed.notify_all()
        return update

    def getUpdates(self, offset=0, timeout=0, **_):
        with self._changed:
            self.polls += 1
            poll_number = self.polls
            self.unconfirmed = [update for update in self.unconfirmed if update["update_id"] >= int(offset)]
            self._changed.notify_all()
            self._changed.wait_for(lambda: self.unconfirmed or self.polls != poll_number, float(timeout))
            if self.polls != poll_number:
                self.conflicts += 1
                raise ApiError(409, "Conflict: terminated by other getUpdates request")
            return self.unconfirmed[:100]

    def sendMessage(self, chat_id, text="", reply_markup="{}", **fields):
        self.attempts.append(time.monotonic())
        buttons = json.loads(reply_markup).get("inline_keyboard", [])
        if error := self.errors.get(len(self.attempts)):
            raise error
        if int(chat_id) not in self.chats:
            raise ApiError(400, "Bad Request: chat not found")
        if not text.strip():
            raise ApiError(400, "Bad Request: message text is empty")
        if len(text.encode("utf-16-le")) > 2 * 4096:
            raise ApiError(400, "Bad Request: message is too long")
        if not all(1 <= len(button["callback_data"].encode()) <= 64 for row in buttons for button in row):
            raise ApiError(400, "Bad Request: BUTTON_DATA_INVALID")
        message = self._build_message(int(chat_id), text)
        self.sent.append(message | fields | {"buttons": buttons})
        return message

    def getFile(self, file_id, **_):
        if self.files[file_id] is None:
            raise ApiError(400, "Bad Request: file is too big")
        return {"file_id": file_id, "file_unique_id": file_id, "file_path": file_id}

    def answerCallbackQuery(self, callback_query_id, **_):
        self.acknowledged.append(callback_query_id)
        return True

    def _build_message(self, chat, text, message_id=None):
        chat_fields = {"id": chat, "type": "private" if chat > 0 else "group"}
        return {"message_id": message_id or generate_id(), "date": int(time.time()), "chat": chat_fields, "text": text}


def _build_user(user_id):
    return {"id": user_id, "is_bot": False, "first_name": "User"}


class TelegramServer(ThreadingHTTPServer):
    block_on_close = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bots = {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def new_bot(self):
        bot = FakeBot()
        self.bots[bot.token] = bot
        return bot

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        token, _, file_id = unquote(self.path).removeprefix("/file/bot").partition("/")
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.bots[token].files[file_id])

    def do_POST(self):
        token, _, method = self.path.removeprefix("/bot").partition("/")
        fields = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
        try:
            if token not in self.server.bots:
                raise ApiError(401, "Unauthorized")
            body = {"ok": True, "result": getattr(self.server.bots[token], method)(**fields)}
        except ApiError as error:
            body = error.body
        with contextlib.suppress(ConnectionError):  # a poller that has been stopped
            self.send_response(body.get("error_code", 200))
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
