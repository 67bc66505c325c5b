"""One shape for every error: `{"error": CODE, "error_description": TEXT}`.

A route may raise an ApiError, a KeepfsError or a FailureError, and each is answered in that shape.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from sqlalchemy.exc import InterfaceError, OperationalError, TimeoutError
from starlette.exceptions import HTTPException

from keepfs.errors import ConflictError, InvalidInputError, KeepfsError, NotFoundError, RefusedError
from keepfs.server.storage.database import cause_of
from keepfs.wire import messages as wire

_CODES = {
    401: "invalid_token",
    403: "forbidden",
    404: "not_found",
    409: "conflict",
    429: "rate_limited",
    500: "server_error",
    503: "unavailable",
}
_STATUSES = {InvalidInputError: 400, RefusedError: 403, NotFoundError: 404, ConflictError: 409}
_FAILURE_STATUSES = {wire.INVALID: 400, wire.DENIED: 404, wire.NOT_FOUND: 404, wire.FULL: 503, wire.UNAVAILABLE: 503}
OUTAGES = (OperationalError, InterfaceError, TimeoutError, OSError)
"""What the database and the chunk store raise when they are out of reach."""
_log = logging.getLogger("keepfs.http")


class Error(BaseModel):
    error: str
    error_description: str
    argument: str | None = Field(None, description="On the memory API: the field that was wrong")


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "The request is refused"},
    "5XX": {"model": Error, "description": "The server or its storage failed"},
}


class ApiError(HTTPException):
    def __init__(
        self, status: int, description: str, code: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        """If no `code` is given, it follows from the status."""
        super().__init__(status, description, headers)
        self.code = code or _CODES.get(status, "invalid_request")
        self.argument: str | None = None

    def response(self) -> JSONResponse:
        text = self.detail.encode(errors="replace").decode()
        about = {"argument": self.argument} if self.argument else {}
        return JSONResponse({"error": self.code, "error_description": text, **about}, self.status_code, self.headers)


def _over_quota(description: str) -> ApiError:
    return ApiError(409, description, "quota_exceeded")


def with_details(error: KeepfsError) -> ApiError:
    """The answer to an error, with all that a client needs to raise the same one as `Memory` did."""
    answer = as_api_error(error)
    answer.argument = error.argument
    if isinstance(error, RefusedError) and error.cause == "gate":
        answer.code = "refused"
    return answer


def handle_errors(app: FastAPI) -> None:
    async def answer(request: Request, error: Exception) -> JSONResponse:
        response = as_api_error(error).response()
        if response.status_code == 405:  # Starlette names the methods of only one of a path's routes
            methods = app.openapi()["paths"].get(getattr(request.scope.get("route"), "path", ""), ())
            response.headers["Allow"] = ", ".join(methods).upper() or response.headers.get("Allow", "")
        return response

    for kind in (HTTPException, RequestValidationError, KeepfsError, wire.FailureError, *OUTAGES):
        app.add_exception_handler(kind, answer)


def as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, HTTPException):
        return ApiError(error.status_code, f"{error.detail}. /openapi.json lists the routes.", headers=error.headers)
    if isinstance(error, RequestValidationError):
        return ApiError(400, _validation_message(error.errors()[0]))
    if isinstance(error, wire.FailureError):
        if error.code == wire.QUOTA:
            return _over_quota(str(error))
        return ApiError(_FAILURE_STATUSES.get(error.code, 409), str(error))
    if isinstance(error, RefusedError) and error.cause == "quota":
        return _over_quota(str(error))
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            if isinstance(error, KeepfsError) and error.argument:
                return ApiError(status, error.naming(error.argument))
            return ApiError(status, str(error))
    _log.error("Storage failed: %s", cause_of(error))
    return ApiError(503, "The server's storage failed, and its log says how. Retry.", headers={"Retry-After": "1"})


def _validation_message(problem: Mapping[str, Any]) -> str:
    """Says which field is wrong and why. It never quotes the value, which could be a secret."""
    field = ".".join(map(str, problem["loc"][1:]))[:100]
    if problem["type"] == "json_invalid" or (not field and problem["type"] != "value_error"):
        return "The body must be a JSON object, sent with Content-Type: application/json."
    return f"{field or 'The body'}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}."
