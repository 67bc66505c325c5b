import { InvalidInputError, RefusedError } from "./errors.js";
import { type CallOptions, type ClientOptions, Transport, type WriteOptions } from "./transport.js";
import type { Added, Briefing, Entry, Hit, Job, Page, Purge, Review, Routes, Saved, UserKey } from "./types.js";

type Route = keyof Routes;
type Request<R extends Route> = Routes[R]["request"];
type Reply<R extends Route> = Routes[R]["reply"];
/** A route's fields, without those that its method takes on their own. */
export type Fields<R extends Route, Own extends string = never> = Omit<Request<R>, Own | "for_user">;
type Ids = string | readonly string[];
/** A text, a message, or a list of messages as OpenAI's, Anthropic's or LangChain's SDK has them. */
export type Messages = string | object | readonly (string | object)[];

const POLL_MS = 2000;

/** A project on a keepfs server. It holds no connection, so there is nothing to close. */
export class Memory {
  /** The user of a handle from `forUser`. */
  readonly user: string | undefined;
  readonly #transport: Transport;

  private constructor(transport: Transport, user?: string) {
    this.#transport = transport;
    this.user = user;
  }

  /** Checks the options, and sends nothing. */
  static connect(options: ClientOptions): Memory {
    return new Memory(new Transport(options));
  }

  /** A handle that writes only this user's memories, and recalls theirs with the shared ones. */
  forUser(user: string): Memory {
    return new Memory(this.#transport, this.#reached(user));
  }

  /** Takes a text through the gate. With no user, it is shared with every user. */
  remember(text: string, fields: Fields<"remember", "text"> = {}, options?: WriteOptions): Promise<Saved> {
    return this.#write("remember", { ...fields, text }, options);
  }

  /** Keeps chat messages as episodes. Those that were sent before are not doubled. */
  add(messages: Messages, fields: Fields<"add", "messages"> = {}, options?: WriteOptions): Promise<Added> {
    return this.#write("add", { ...fields, messages: messages as Request<"add">["messages"] }, options);
  }

  /** Supersedes a memory with a version that differs only in `changes`. The result has the new id. */
  update(id: string, changes: Fields<"update", "id">, options?: WriteOptions): Promise<Saved> {
    return this.#write("update", { ...changes, id }, options);
  }

  /** The memories that best answer a query, best first. */
  async recall(query: string, filters: Fields<"recall", "query"> = {}, options?: CallOptions): Promise<Hit[]> {
    return (await this.#read("recall", { ...filters, query }, options)).hits;
  }

  /** A briefing to put in a prompt. */
  context(
    query: string | null = null,
    filters: Fields<"context", "query"> = {},
    options?: CallOptions,
  ): Promise<Briefing> {
    return this.#read("context", { ...filters, query }, options);
  }

  show(id: string, options?: CallOptions): Promise<Entry> {
    return this.#read("show", { id }, options);
  }

  /** A memory with all its earlier and later versions, oldest first. */
  async history(id: string, options?: CallOptions): Promise<Entry[]> {
    return (await this.#read("history", { id }, options)).memories;
  }

  /** One page, newest first. Pass its `next` as `cursor`. */
  page(filters: Fields<"list"> = {}, options?: CallOptions): Promise<Page> {
    return this.#read("list", filters, options);
  }

  /** Every memory that passes, fetched `pageSize` at a time as you iterate. */
  async *list(
    { pageSize, ...filters }: Fields<"list", "limit" | "cursor"> & { pageSize?: number } = {},
    options?: CallOptions,
  ): AsyncGenerator<Entry, void> {
    let cursor: string | null = null;
    do {
      const page: Page = await this.page({ ...filters, limit: pageSize, cursor }, options);
      yield* page.memories;
      cursor = page.next;
    } while (cursor);
  }

  /** Takes memories out of recall, by ids or by filters. `restore` undoes it. */
  async forget(which: Ids | Fields<"forget", "ids">, options?: WriteOptions): Promise<Entry[]> {
    return (await this.#write("forget", selection(which), options)).memories;
  }

  async restore(ids: Ids, options?: WriteOptions): Promise<Entry[]> {
    return (await this.#write("restore", { ids: listed(ids) }, options)).memories;
  }

  /** Erases memories, or with `{ user }` a whole user, for good. */
  async purge(which: Ids | Fields<"purge">, options?: WriteOptions): Promise<Purge> {
    return this.#write("purge", selection(which), options);
  }

  /** Every memory with its history, as the lines that `keepfs import` reads. By default it has every user's. */
  async *export(
    filters: Fields<"export"> = {},
    options: CallOptions = {},
  ): AsyncGenerator<Record<string, unknown>, void> {
    yield* this.#transport.lines<Record<string, unknown>>("export", this.#own(filters), options);
  }

  /** The jobs that extract facts from what `add` kept, if the server has a model. */
  readonly jobs = {
    get: (id: string, options?: CallOptions): Promise<Job> => this.#read("job", { id }, options),
    /** The job once it has ended, or as it stands after `timeoutMs`. */
    wait: async (
      id: string,
      { timeoutMs = 60_000, signal }: CallOptions & { timeoutMs?: number } = {},
    ): Promise<Job> => {
      const deadline = Date.now() + timeoutMs;
      for (;;) {
        const left = Math.max(deadline - Date.now(), 0);
        const job = await this.#read("job", { id, wait: Math.min(left, POLL_MS) / 1000 }, { signal });
        if (!job.due || left <= POLL_MS) return job;
      }
    },
    /** Runs a job now that has failed, or that waits after a failure. */
    retry: (id: string, options?: CallOptions): Promise<Job> => this.#read("job/retry", { id }, options),
  };

  /** Held memories and conflicts. */
  readonly review = {
    /** All that waits. By default it has every user's. */
    list: async (filters: Fields<"review", "cursor"> = {}, options?: CallOptions): Promise<Omit<Review, "next">> => {
      const all: Omit<Review, "next"> = { held: [], conflicts: [], files: [] };
      let cursor: string | null = null;
      do {
        const page: Review = await this.#read("review", { ...filters, cursor }, options);
        all.held.push(...page.held);
        all.conflicts.push(...page.conflicts);
        all.files.push(...page.files);
        cursor = page.next;
      } while (cursor);
      return all;
    },
    /** Lets held memories into recall. It takes a member's own key. */
    approve: async (ids: Ids, options?: WriteOptions): Promise<Entry[]> =>
      (await this.#write("review/approve", { ids: listed(ids) }, options)).memories,
    reject: async (ids: Ids, options?: WriteOptions): Promise<Entry[]> =>
      (await this.#write("review/reject", { ids: listed(ids) }, options)).memories,
    /** Settles a conflict for one side, and gives the new copy of that. */
    resolve: async (id: string, fields: Fields<"review/resolve", "id"> = {}, options?: WriteOptions): Promise<Entry> =>
      (await this.#write("review/resolve", { ...fields, id }, options)).memories[0]!,
    keepBoth: async (
      id: string,
      fields: Fields<"review/keep-both", "id"> = {},
      options?: WriteOptions,
    ): Promise<Entry[]> => (await this.#write("review/keep-both", { ...fields, id }, options)).memories,
  };

  /** Keys for users' own devices and agents. */
  readonly keys = {
    /** Makes a key that reaches only this user. A retry may leave a second one, whose secret nobody has. */
    create: async (user: string, fields: Fields<"keys", "user"> = {}, options: CallOptions = {}): Promise<UserKey> =>
      this.#transport.json("keys", { ...fields, user: this.#reached(user) }, options),
    /** Ends all of a user's keys, or the one with this `id`. Gives the ids of those that were active. */
    revoke: async (
      user: string,
      fields: Fields<"keys/revoke", "user"> = {},
      options: CallOptions = {},
    ): Promise<string[]> => {
      const request = { ...defined(fields), user: this.#reached(user) };
      return (await this.#transport.json<Reply<"keys/revoke">>("keys/revoke", request, options)).revoked;
    },
  };

  async #read<R extends Route>(route: R, request: Request<R>, options: CallOptions = {}): Promise<Reply<R>> {
    return this.#transport.json(route, this.#own(request), options);
  }

  /** Every write has an idempotency key, so that a retry can never double it. */
  async #write<R extends Route>(route: R, request: Request<R>, options: WriteOptions = {}): Promise<Reply<R>> {
    const { signal, idempotencyKey = crypto.randomUUID() } = options;
    if (typeof idempotencyKey !== "string" || !/^[!-~]([ -~]{0,253}[!-~])?$/.test(idempotencyKey)) {
      throw new InvalidInputError("An idempotency key has 1 to 255 printable ASCII characters.", {
        argument: "idempotencyKey",
      });
    }
    return this.#transport.json(route, this.#own(request), { signal, idempotencyKey });
  }

  /** JSON drops what is undefined, and a memory with no user is everyone's. */
  #own(request: object): object {
    for (const [name, value] of Object.entries(request)) {
      if (name === "user") checkedUser(value);
      if (name === "for_user") this.#reached(value);
    }
    return this.user === undefined ? request : { ...request, for_user: this.user };
  }

  #reached(user: string): string {
    if (checkedUser(user) !== (this.user ?? user)) {
      throw new RefusedError("Refused: this handle is for another user.", { code: "forbidden" });
    }
    return user;
  }
}

function checkedUser(user: unknown): string {
  if (typeof user === "string" && user.trim()) return user;
  const message = "user must be a text that is not empty. Undefined or null usually means that nobody is logged in.";
  throw new InvalidInputError(message, { argument: "user" });
}

function listed(ids: Ids): string[] {
  return [ids].flat();
}

function selection<T extends object>(which: Ids | T): T | { ids: string[] } {
  return typeof which === "object" && which && !Array.isArray(which)
    ? defined(which as T)
    : { ids: listed(which as Ids) };
}

/** For a call that removes things, where a filter that went missing would remove more. */
function defined<T extends object>(filters: T): T {
  JSON.stringify(filters, (name, value: unknown) => {
    if (value === undefined || value === null) {
      throw new InvalidInputError(`${name} is ${value}. Give it a value, or leave it out.`, { argument: name });
    }
    return value;
  });
  return filters;
}
