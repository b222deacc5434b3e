"""`PUT /v1/files`. Its body is raw bytes, so it is not made from a `@route`."""

from typing import Annotated

from fastapi import APIRouter, Header, Request, Security
from fastapi.security import HTTPBearer

from taskloom.domain.file import UploadedFile, normalize_file_name
from taskloom.server.auth import authenticate_request
from taskloom.server.errors import ErrorResponse

router = APIRouter(tags=["files"])
_REQUEST_BODY = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


@router.put(
    "/v1/files",
    operation_id="files_upload",
    responses={"4XX": {"model": ErrorResponse}, 503: {"model": ErrorResponse}},
    dependencies=[Security(HTTPBearer(auto_error=False))],
    openapi_extra={"requestBody": _REQUEST_BODY},
)
async def upload_file(
    request: Request, name: str = "", idempotency_key: Annotated[str | None, Header(alias="Idempotency-Key")] = None
) -> UploadedFile:
    """Store the body, of up to 25 MB, as the file `name`. List the `id` in a task's `files`."""
    files = (await authenticate_request(request)).files
    files.check_may_upload()  # before the body is read
    return await files.upload(normalize_file_name(name), await request.body(), idempotency_key=idempotency_key)
