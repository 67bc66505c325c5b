export {
  AuthenticationError,
  ConflictError,
  InvalidInputError,
  KeepfsError,
  NotFoundError,
  RateLimitError,
  RefusedError,
  UnavailableError,
} from "./errors.js";
export { type Fields, Memory, type Messages } from "./memory.js";
export type { CallOptions, ClientOptions, WriteOptions } from "./transport.js";
export type * from "./types.js";
