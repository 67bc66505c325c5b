// Generated from the server's OpenAPI document by scripts/regenerate.py. Do not edit.

/** Each route of the memory API, with what it takes and gives. */
export interface Routes {
  /** Takes a text through the gate. Once this answers, every server has it. A secret is refused. */
  "remember": { request: RememberRequest; reply: Saved };
  /** Keeps chat messages as episodes, with their secrets withheld. Those that were sent before are not doubled. */
  "add": { request: AddRequest; reply: Added };
  /** The job that extracts facts from what `add` kept. */
  "job": { request: JobRequest; reply: Job };
  /** Runs a job now that has failed, or that waits after a failure. */
  "job/retry": { request: IdRequest; reply: Job };
  /** The memories that best answer a query, best first. */
  "recall": { request: RecallRequest; reply: Hits };
  /** A briefing to put in a prompt. */
  "context": { request: ContextRequest; reply: Briefing };
  /** One memory, whatever its status. */
  "show": { request: IdRequest; reply: Entry };
  /** Supersedes a memory with a version that differs only in what is given. The answer has the new id. */
  "update": { request: UpdateRequest; reply: Saved };
  /** A memory with all its earlier and later versions, oldest first. */
  "history": { request: IdRequest; reply: Memories };
  /** A page of memories, newest first, or with `all_users` user by user. Go on until `next` is null. */
  "list": { request: ListRequest; reply: Page };
  /** Takes memories out of recall. Their texts stay, and `restore` undoes it. */
  "forget": { request: ForgetRequest; reply: Memories };
  /** Brings back memories that were forgotten. */
  "restore": { request: IdsRequest; reply: Memories };
  /** Erases memories, or a whole user, for good. */
  "purge": { request: PurgeRequest; reply: Purge };
  /** Every memory with its history, as the JSON Lines that `keepfs import` reads. By default it has every user's. */
  "export": { request: ExportRequest; reply: string };
  /** Held memories and conflicts. By default it has every user's: go on until `next` is null. */
  "review": { request: ReviewRequest; reply: Review };
  /** Lets held memories into recall. It takes a member's own key. */
  "review/approve": { request: IdsRequest; reply: Memories };
  /** Keeps held memories out of recall, and takes them off the list. */
  "review/reject": { request: IdsRequest; reply: Memories };
  /** Settles a conflict for one side. The answer has the new copy of it, which supersedes them all. */
  "review/resolve": { request: ResolveRequest; reply: Memories };
  /** Says that the sides of a conflict hold together. */
  "review/keep-both": { request: KeepBothRequest; reply: Memories };
  /** Makes a key that reaches one user, for their device or agent. It ends with the key that made it. */
  "keys": { request: UserKeyRequest; reply: UserKey };
  /** Ends the keys that are bound to a user, at once and on every server. The answer has their ids. */
  "keys/revoke": { request: RevokeKeysRequest; reply: Revoked };
}

export interface AddRequest {
  for_user?: string;
  /** A text, a message, or a list of messages as OpenAI's and Anthropic's APIs take it, or of [role, text]. */
  messages: string | Record<string, unknown> | (string | Record<string, unknown> | unknown[])[];
  /** Whose conversation it is. */
  user?: string;
  thread?: string | null;
  namespace?: string | null;
  tags?: string | string[];
  channel?: "user" | "agent" | "tool" | "external" | null;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  created?: string | null;
  extra?: Record<string, unknown> | null;
  /** False keeps the turns, and has no model extract facts from them. */
  extract?: boolean;
}

/** What became of some messages. */
export interface Added {
  turns: Saved[];
  thread: string | null;
  skipped: number;
  notices: string[];
  job: string | null;
}

/** The code that a memory is about. `hash` is of that code when the memory was written. */
export interface Anchor {
  file: string;
  symbol: string | null;
  hash: string | null;
}

export interface Briefing {
  text: string;
  tokens: number;
  ids: string[];
  sections: Section[];
  handovers: string[];
}

export interface ContextRequest {
  for_user?: string;
  user?: string;
  all_users?: boolean;
  kind?: "decision" | "constraint" | "goal" | "preference" | "reference" | "summary" | "note" | "episode" | ("decision" | "constraint" | "goal" | "preference" | "reference" | "summary" | "note" | "episode")[] | null;
  tag?: string | string[] | null;
  namespace?: string | string[] | null;
  author?: string | string[] | null;
  ref?: string | string[] | null;
  thread?: string | null;
  extra?: Record<string, string | boolean | number | (string | boolean | number)[]> | null;
  file?: string | string[] | null;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  since?: string | null;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  until?: string | null;
  query?: string | null;
  task_type?: "general" | "coding" | "debug" | "refactor" | "docs";
  /** The most tokens that the briefing may take. */
  budget?: number | null;
  section?: "core" | "constraints" | "relevant" | "recent" | null;
  offset?: number;
  mode?: "lexical" | "hybrid" | "rerank" | null;
}

/** A memory, and how it stands now. Its anchors are those last verified, in the files that hold them now. */
export interface Entry {
  id: string;
  text: string;
  kind: string;
  created: string;
  namespace: string;
  path: string;
  author: string | null;
  worked_for: string | null;
  shared_by: string | null;
  source: string | null;
  channel: string;
  confidence: number;
  importance: number;
  tags: string[];
  entities: string[];
  anchors: Anchor[];
  applies_to: string[];
  code_evidence: string[];
  supersedes: string[];
  cites: string[];
  valid_until: string | null;
  ref: string | null;
  thread: string | null;
  position: number | null;
  note_name: string | null;
  session: string | null;
  held: string | null;
  extra: Record<string, unknown>;
  status: Status;
  user: string | null;
  place: "shared" | "local" | "personal";
  affirmed: string;
  asks_first: boolean;
  superseded_by: string[];
  conflicts_with: string[];
  drift_reason: string | null;
  drifted_files: string[];
  newer: MemoryRecord[];
  events: MemoryEvent[];
  banners: string[];
}

/** Something that happened to a memory. Its file is never rewritten, so two branches cannot conflict. */
export interface MemoryEvent {
  memory: string;
  action: string;
  at: string;
  by: string | null;
  other: string | null;
  names: string[];
  anchors: Anchor[] | null;
  code_evidence: string[];
}

export interface ExportRequest {
  for_user?: string;
  user?: string;
  all_users?: boolean;
  kind?: "decision" | "constraint" | "goal" | "preference" | "reference" | "summary" | "note" | "episode" | ("decision" | "constraint" | "goal" | "preference" | "reference" | "summary" | "note" | "episode")[] | null;
  tag?: string | string[] | null;
  namespace?: string | string[] | null;
  author?: string | string[] | null;
  ref?: string | string[] | null;
  thread?: string | null;
  extra?: Record<string, string | boolean | number | (string | boolean | number)[]> | null;
  file?: string | string[] | null;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  since?: string | null;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  until?: string | null;
  /** Leave out the superseded, expired, forgotten and held. */
  live?: boolean;
}

/** The core or a file of settings, which two teammates changed differently. */
export interface FileConflict {
  path: string;
  text: string;
  copy: string;
  copy_text: string;
}

/** Give either `ids` or filters. No filter never means everything. */
export interface ForgetRequest {
  for_user?: string;
  user?: string;
  all_users?: boolean;
  kind?: "decision" | "constraint" | "goal" | "preference" | "reference" | "summary" | "note" | "episode" | ("decision" | "constraint" | "goal" | "preference" | "reference" | "summary" | "note" | "episode")[] | null;
  tag?: string | string[] | null;
  namespace?: string | string[] | null;
  author?: string | string[] | null;
  ref?: string | string[] | null;
  thread?: string | null;
  extra?: Record<string, string | boolean | number | (string | boolean | number)[]> | null;
  file?: string | string[] | null;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  since?: string | null;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  until?: string | null;
  ids?: string[];
}

/** A memory that answers a query. */
export interface Hit {
  id: string;
  text: string;
  kind: string;
  created: string;
  namespace: string;
  path: string;
  author: string | null;
  worked_for: string | null;
  shared_by: string | null;
  source: string | null;
  channel: string;
  confidence: number;
  importance: number;
  tags: string[];
  entities: string[];
  anchors: Anchor[];
  applies_to: string[];
  code_evidence: string[];
  supersedes: string[];
  cites: string[];
  valid_until: string | null;
  ref: string | null;
  thread: string | null;
  position: number | null;
  note_name: string | null;
  session: string | null;
  held: string | null;
  extra: Record<string, unknown>;
  status: Status;
  user: string | null;
  place: "shared" | "local" | "personal";
  affirmed: string;
  asks_first: boolean;
  superseded_by: string[];
  conflicts_with: string[];
  drift_reason: string | null;
  drifted_files: string[];
  newer: MemoryRecord[];
  events: MemoryEvent[];
  banners: string[];
  score: number;
  relevance: number;
  excerpt: boolean;
  signals: Record<string, number>;
}

export interface Hits {
  hits: Hit[];
}

export interface IdRequest {
  for_user?: string;
  id: string;
}

export interface IdsRequest {
  for_user?: string;
  ids: string[];
}

/** The extraction of facts from the turns of one `add`. */
export interface Job {
  id: string;
  state: "waiting" | "running" | "done" | "failed";
  turns: string[];
  read: number;
  facts: string[];
  attempts: number;
  failures: number;
  error: string | null;
  created: string;
  updated: string;
  due: string | null;
}

export interface JobRequest {
  for_user?: string;
  id: string;
  /** Answer when the job has ended, or after this many seconds. */
  wait?: number;
}

export interface KeepBothRequest {
  for_user?: string;
  id: string;
  /** The memories that it holds together with. By default, all that it conflicts with. */
  beside?: string[];
}

export interface ListRequest {
  for_user?: string;
  user?: string;
  all_users?: boolean;
  kind?: "decision" | "constraint" | "goal" | "preference" | "reference" | "summary" | "note" | "episode" | ("decision" | "constraint" | "goal" | "preference" | "reference" | "summary" | "note" | "episode")[] | null;
  tag?: string | string[] | null;
  namespace?: string | string[] | null;
  author?: string | string[] | null;
  ref?: string | string[] | null;
  thread?: string | null;
  extra?: Record<string, string | boolean | number | (string | boolean | number)[]> | null;
  file?: string | string[] | null;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  since?: string | null;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  until?: string | null;
  cursor?: string | null;
  /** The most memories on the page (100). */
  limit?: number;
  /** Add the superseded, expired, forgotten and held. */
  all?: boolean;
}

export interface Memories {
  memories: Entry[];
}

export interface Page {
  memories: Entry[];
  next: string | null;
}

/** A file or an imported line that could not be used. */
export interface Problem {
  path: string;
  message: string;
  line: number | null;
}

export interface Purge {
  clean: boolean;
  ids: string[];
  changed: string[];
  searched: number;
  remaining: Problem[];
  out_of_reach: string[];
}

/** Give either `ids` or `user`. */
export interface PurgeRequest {
  for_user?: string;
  ids?: string[];
  /** Erase all that is kept of this user. */
  user?: string;
  dry_run?: boolean;
}

export interface RecallRequest {
  for_user?: string;
  user?: string;
  all_users?: boolean;
  kind?: "decision" | "constraint" | "goal" | "preference" | "reference" | "summary" | "note" | "episode" | ("decision" | "constraint" | "goal" | "preference" | "reference" | "summary" | "note" | "episode")[] | null;
  tag?: string | string[] | null;
  namespace?: string | string[] | null;
  author?: string | string[] | null;
  ref?: string | string[] | null;
  thread?: string | null;
  extra?: Record<string, string | boolean | number | (string | boolean | number)[]> | null;
  file?: string | string[] | null;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  since?: string | null;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  until?: string | null;
  query: string;
  /** How many hits, at most (10). */
  k?: number | null;
  /** As many hits as fit this many tokens. */
  budget?: number | null;
  mode?: "lexical" | "hybrid" | "rerank" | null;
  /** Add the superseded and the expired. */
  history?: boolean;
  /** Add the forgotten and the held too. */
  all?: boolean;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  as_of?: string | null;
  min_relevance?: number;
  explain?: boolean;
}

export interface MemoryRecord {
  id: string;
  text: string;
  kind: string;
  created: string;
  namespace: string;
  path: string;
  author: string | null;
  worked_for: string | null;
  shared_by: string | null;
  source: string | null;
  channel: string;
  confidence: number;
  importance: number;
  tags: string[];
  entities: string[];
  anchors: Anchor[];
  applies_to: string[];
  code_evidence: string[];
  supersedes: string[];
  cites: string[];
  valid_until: string | null;
  ref: string | null;
  thread: string | null;
  position: number | null;
  note_name: string | null;
  session: string | null;
  held: string | null;
  extra: Record<string, unknown>;
}

export interface RememberRequest {
  for_user?: string;
  kind?: "decision" | "constraint" | "goal" | "preference" | "reference" | "summary" | "note" | "episode" | null;
  tags?: string | string[] | null;
  importance?: number | null;
  confidence?: number | null;
  source?: string | null;
  entities?: string | string[] | null;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  valid_until?: string | null;
  ref?: string | null;
  thread?: string | null;
  extra?: Record<string, unknown> | null;
  text: string;
  /** Whom it is about. With neither this nor `for_user`, it is shared with every user. A null is refused. */
  user?: string;
  namespace?: string | null;
  channel?: "user" | "agent" | "tool" | "external" | null;
  supersedes?: string | string[];
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  created?: string | null;
  /** Keep it even if it looks like chatter. */
  durable?: boolean;
}

export interface ResolveRequest {
  for_user?: string;
  id: string;
  /** The memories that it wins over. By default, all that it conflicts with. */
  over?: string[];
}

export interface Review {
  held: Entry[];
  conflicts: Entry[][];
  files: FileConflict[];
  next: string | null;
}

export interface ReviewRequest {
  for_user?: string;
  user?: string;
  all_users?: boolean;
  kind?: "decision" | "constraint" | "goal" | "preference" | "reference" | "summary" | "note" | "episode" | ("decision" | "constraint" | "goal" | "preference" | "reference" | "summary" | "note" | "episode")[] | null;
  tag?: string | string[] | null;
  namespace?: string | string[] | null;
  author?: string | string[] | null;
  ref?: string | string[] | null;
  thread?: string | null;
  extra?: Record<string, string | boolean | number | (string | boolean | number)[]> | null;
  file?: string | string[] | null;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  since?: string | null;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  until?: string | null;
  /** The `next` of the page before. Give the same filters with it. */
  cursor?: string | null;
}

export interface RevokeKeysRequest {
  user: string;
  /** Only this one of their keys. */
  id?: string;
}

export interface Revoked {
  revoked: string[];
}

/** What the gate did with a text. A transient one has no id and no file. */
export interface Saved {
  outcome: "stored" | "duplicate" | "transient" | "held";
  id: string | null;
  path: string | null;
  place: "shared" | "local" | "personal" | null;
  reason: string | null;
  applies_to: string[];
  anchors: Anchor[];
  valid_until: string | null;
  rivals: Entry[];
  replaced: Entry[];
  similar: Entry[];
}

export interface Section {
  name: string;
  ids: string[];
  omitted: number;
  expand: string | null;
}

/** Four independent dimensions. It is computed from the files on every read, and never stored. */
export interface Status {
  validity: "current" | "superseded" | "expired";
  dispute: "none" | "conflicted";
  drift: "none" | "changed" | "stale";
  lifecycle: "active" | "unverified" | "pending_verification" | "archived";
}

/** What is left out stays as it was, and null clears it. `extra` is merged, and there null removes a field. */
export interface UpdateRequest {
  for_user?: string;
  kind?: "decision" | "constraint" | "goal" | "preference" | "reference" | "summary" | "note" | "episode" | null;
  tags?: string | string[] | null;
  importance?: number | null;
  confidence?: number | null;
  source?: string | null;
  entities?: string | string[] | null;
  /** A date, or a time in RFC 3339. With no zone, it is in the server's */
  valid_until?: string | null;
  ref?: string | null;
  thread?: string | null;
  extra?: Record<string, unknown> | null;
  id: string;
  text?: string | null;
  namespace?: string;
  channel?: "user" | "agent" | "tool" | "external";
}

/** A key to a server's memory API that reaches one user. */
export interface UserKey {
  key: string;
  id: string;
  user: string;
  read_only: boolean;
  expires_at: string;
}

export interface UserKeyRequest {
  user: string;
  read_only?: boolean;
  /** A day, if it is not given. */
  expires_in_seconds?: number;
}
