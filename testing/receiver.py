"""A local webhook receiver."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, TypedDict


class ReceivedPost(TypedDict):
    headers: dict[str, str]  # names in lower case
    raw: bytes
    json: Any
    status: int  # of the response


class Receiver(ThreadingHTTPServer):
    """Appends each POST to `url` to `posts`. It responds with each of `statuses` in order, then with 200."""

    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _RecordingHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.statuses: list[int] = []
        self.posts: list[ReceivedPost] = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _RecordingHandler(BaseHTTPRequestHandler):
    server: Receiver

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        if len(raw := self.rfile.read(length)) < length:  # the sender disconnected
            return
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.posts.append({"headers": headers, "raw": raw, "json": json.loads(raw), "status": status})
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass
