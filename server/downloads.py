"""Sending a file that a task attached."""

from urllib.parse import quote

from fastapi import Response


def to_download_response(name: str, content: bytes) -> Response:
    """Never shown in the browser: an agent's file must not become a page of this site."""
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(content, media_type="application/octet-stream", headers=headers)
