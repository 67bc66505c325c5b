import { errorFor, InvalidInputError, KeepfsError, UnavailableError } from "./errors.js";

export interface ClientOptions {
  /** The server's address: https, or http on this machine. */
  url: string;
  /** From `keepfs key create --project NAME --api`, or from `keys.create`. */
  key: string;
  /** How often a call is sent again if the server cannot be reached or is busy (4). */
  retries?: number;
  /** How long the server may be silent before an attempt is given up (60,000). */
  timeoutMs?: number;
  /** Allows plain http to another machine, on a network that you trust with the key. */
  allowHttp?: boolean;
  /** In place of the global one, such as a Worker's service binding. */
  fetch?: (url: string, init: RequestInit) => Promise<Response>;
}

export interface CallOptions {
  /** Ends the call, and its retries. A write that had been sent may still be stored. */
  signal?: AbortSignal;
}

export interface WriteOptions extends CallOptions {
  /** Makes your own retries safe for a day. By default each call has a new one, which its retries share. */
  idempotencyKey?: string;
}

const FIRST_WAIT_MS = 250;
const LONGEST_WAIT_MS = 10_000;
const LOOPBACK = /^(localhost|127(\.\d+){3}|\[::1\])$/;

/** Sends requests, each of which must be safe to repeat. */
export class Transport {
  readonly #url: string;
  readonly #key: string;
  readonly #retries: number;
  readonly #timeoutMs: number;
  readonly #fetch: NonNullable<ClientOptions["fetch"]>;

  constructor({ url, key, retries = 4, timeoutMs = 60_000, allowHttp = false, fetch: own }: ClientOptions) {
    if (typeof key !== "string" || !/^[!-~]+$/.test(key.trim())) {
      throw new InvalidInputError("The key is missing, or has a space or an odd character in it.", { argument: "key" });
    }
    if (!(Number.isInteger(retries) && retries >= 0 && timeoutMs > 0 && timeoutMs < 2 ** 31)) {
      throw new InvalidInputError("retries must be a whole number from 0, and timeoutMs from 1 to 2,147,483,647.");
    }
    this.#url = checkedAddress(url, allowHttp);
    this.#key = key.trim();
    this.#retries = retries;
    this.#timeoutMs = timeoutMs;
    // Workers refuse a `fetch` that is called as another object's method.
    this.#fetch = (address, init) => (own ?? fetch)(address, init);
  }

  async json<T>(route: string, request: object, options: WriteOptions): Promise<T> {
    const body = encoded(request);
    const text = await this.#retried(options, async () => {
      let all = "";
      for await (const chunk of this.#attempt(route, body, options)) all += chunk;
      return all;
    });
    return this.#understood(text);
  }

  /** A reply of JSON Lines. Once a part of it has come, a failure is thrown and not retried. */
  async *lines<T>(route: string, request: object, options: CallOptions): AsyncGenerator<T, void> {
    const body = encoded(request);
    const { chunks, first } = await this.#retried(options, async () => {
      const chunks = this.#attempt(route, body, options);
      return { chunks, first: await chunks.next() };
    });
    try {
      let rest = "";
      for (let chunk = first; !chunk.done; chunk = await chunks.next()) {
        const lines = (rest + chunk.value).split("\n");
        rest = lines.pop() ?? "";
        for (const line of lines) {
          options.signal?.throwIfAborted();
          yield this.#understood<T>(line);
        }
      }
      if (rest) throw new UnavailableError(`The reply of ${this.#url} was cut short.`);
    } finally {
      await chunks.return();
    }
  }

  async #retried<T>({ signal }: CallOptions, attempt: () => Promise<T>): Promise<T> {
    for (let failures = 0; ; failures++) {
      try {
        return await attempt();
      } catch (error) {
        if (!(error instanceof UnavailableError) || failures >= this.#retries) throw error;
        const wait = FIRST_WAIT_MS * 2 ** failures * (0.5 + Math.random() / 2);
        await sleep(Math.min(Math.max(wait, error.retryAfterMs ?? 0), LONGEST_WAIT_MS), signal);
      }
    }
  }

  /** Sends a request once, and gives the text of its reply as that comes. */
  async *#attempt(route: string, body: string, { signal, idempotencyKey }: WriteOptions): AsyncGenerator<string, void> {
    signal?.throwIfAborted();
    const controller = new AbortController();
    const abort = () => controller.abort();
    const inTime = async <T>(step: Promise<T>): Promise<T> => {
      const timer = setTimeout(abort, this.#timeoutMs);
      return step.finally(() => clearTimeout(timer));
    };
    const headers: Record<string, string> = {
      Authorization: `Bearer ${this.#key}`,
      "Content-Type": "application/json",
    };
    if (idempotencyKey) headers["Idempotency-Key"] = idempotencyKey;
    signal?.addEventListener("abort", abort);
    try {
      // The key never follows a redirect.
      const init = { method: "POST", headers, body, redirect: "manual", signal: controller.signal } as const;
      const response = await inTime(this.#fetch(`${this.#url}/v1/memory/${route}`, init));
      if (response.status !== 200) throw errorFor(response, await inTime(response.text()), idempotencyKey);
      const reader = response.body?.getReader();
      const decoder = new TextDecoder();
      for (let chunk; reader && !(chunk = await inTime(reader.read())).done;) {
        yield decoder.decode(chunk.value, { stream: true });
      }
    } catch (cause) {
      signal?.throwIfAborted();
      if (cause instanceof KeepfsError) throw cause;
      const what = controller.signal.aborted ? `did not answer in ${this.#timeoutMs} ms` : "cannot be reached";
      throw new UnavailableError(`${this.#url} ${what}.`, { cause, idempotencyKey });
    } finally {
      signal?.removeEventListener("abort", abort);
      abort(); // frees the connection of a reader who stopped early
    }
  }

  #understood<T>(text: string): T {
    try {
      return JSON.parse(text);
    } catch {
      throw new KeepfsError(`${this.#url} answered, but not as a keepfs server. Check the address.`);
    }
  }
}

function checkedAddress(given: string, allowHttp: boolean): string {
  const url = URL.canParse(given) ? new URL(given) : null;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search) {
    throw new InvalidInputError("The server's address must look like https://keepfs.example.com.", { argument: "url" });
  }
  if (url.protocol === "http:" && !allowHttp && !LOOPBACK.test(url.hostname)) {
    const fix = "Use https, or set allowHttp on a network you trust";
    throw new InvalidInputError(`A key sent to ${url.origin} could be read on the way. ${fix}.`, { argument: "url" });
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}

/** JSON would turn NaN into null, and a Map or a Set into an empty object. */
function encoded(request: object): string {
  try {
    return JSON.stringify(request, (_, value: unknown) => {
      const isLost = value instanceof Map || value instanceof Set;
      if (isLost || (typeof value === "number" && !Number.isFinite(value))) throw new TypeError("not JSON");
      return value;
    });
  } catch (cause) {
    throw new InvalidInputError("Arguments must be plain JSON: text, finite numbers, arrays and objects.", { cause });
  }
}

function sleep(ms: number, signal: AbortSignal | undefined): Promise<void> {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal?.aborted ? 0 : ms);
    signal?.addEventListener("abort", wake);
  });
}
