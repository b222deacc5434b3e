"""References to stored bytes."""

from taskloom.domain.base import Model


class BlobRef(Model):
    """Identifies a blob in `store/blobs.py`. Only a task that holds a reference to the blob can read it."""

    id: str
    size: int  # bytes
    media_type: str = "application/octet-stream"
    name: str | None = None
