export interface ErrorDetails {
  status?: number;
  code?: string;
  argument?: string;
  requestId?: string;
  idempotencyKey?: string;
  retryAfterMs?: number;
  cause?: unknown;
}

/** Every error of this package. An aborted call throws its signal's reason instead, as `fetch` does. */
export class KeepfsError extends Error {
  override name = "KeepfsError";
  /** The HTTP status, if the server answered. */
  readonly status: number | undefined;
  /** The server's name for it, such as `refused` or `quota_exceeded`. */
  readonly code: string | undefined;
  /** The field that was wrong. */
  readonly argument: string | undefined;
  /** What to look for in the server's log. */
  readonly requestId: string | undefined;
  /** A write's key. Send the write again with it, and it is stored once whatever became of this attempt. */
  readonly idempotencyKey: string | undefined;
  /** How long the server asked to be left alone. */
  readonly retryAfterMs: number | undefined;

  constructor(message: string, details: ErrorDetails = {}) {
    super(message, details.cause === undefined ? {} : { cause: details.cause });
    this.status = details.status;
    this.code = details.code;
    this.argument = details.argument;
    this.requestId = details.requestId;
    this.idempotencyKey = details.idempotencyKey;
    this.retryAfterMs = details.retryAfterMs;
  }
}

/** An argument is wrong. */
export class InvalidInputError extends KeepfsError {
  override name = "InvalidInputError";
}

/** The key is unknown, expired or revoked. */
export class AuthenticationError extends KeepfsError {
  override name = "AuthenticationError";
}

/** `code` says by what: the gate (`refused`), the key or policy (`forbidden`), or a quota (`quota_exceeded`). */
export class RefusedError extends KeepfsError {
  override name = "RefusedError";
}

export class NotFoundError extends KeepfsError {
  override name = "NotFoundError";
}

/** The memory has changed since, or the idempotency key was used for another request. */
export class ConflictError extends KeepfsError {
  override name = "ConflictError";
}

/** The server could not be reached, or stayed busy, through every retry. A write may have been stored. */
export class UnavailableError extends KeepfsError {
  override name = "UnavailableError";
}

export class RateLimitError extends UnavailableError {
  override name = "RateLimitError";
}

const BY_STATUS: Record<number, typeof KeepfsError> = {
  400: InvalidInputError,
  401: AuthenticationError,
  403: RefusedError,
  404: NotFoundError,
  408: UnavailableError,
  409: ConflictError,
  413: InvalidInputError,
  429: RateLimitError,
  502: UnavailableError,
  503: UnavailableError,
  504: UnavailableError,
};

export function errorFor(response: Response, body: string, idempotencyKey: string | undefined): KeepfsError {
  const { status, headers } = response;
  const wait = Number(headers.get("Retry-After"));
  const requestId = headers.get("X-Request-ID") ?? undefined;
  const details = { status, idempotencyKey, requestId, retryAfterMs: wait > 0 ? wait * 1000 : undefined };
  const Kind = BY_STATUS[status] ?? KeepfsError;
  const said = parsed(body);
  if (typeof said?.error_description === "string") {
    const Exact = said.error === "quota_exceeded" ? RefusedError : Kind;
    return new Exact(said.error_description, { ...details, code: said.error, argument: said.argument });
  }
  if (Kind === UnavailableError || Kind === RateLimitError) return new Kind(`The server answered ${status}.`, details);
  // A proxy's own 404 must not pass for a memory that is gone.
  return new KeepfsError(`The answer (${status}) is not a keepfs server's. Check the address.`, details);
}

function parsed(body: string): { error?: string; error_description?: unknown; argument?: string } | null {
  try {
    return JSON.parse(body);
  } catch {
    return null;
  }
}
