// keepfs:1 generated. `keepfs setup` or `keepfs generate agent opencode` rewrites this file.
// It hands opencode's events to `keepfs hook`. Version 1 of opencode calls `server`, and version 2 `setup`.
import { execFile } from "node:child_process";

const COMMAND = {{command}};
const TIMEOUTS = {{timeouts}};
const OUTPUT_CHARS = 100000;
const REQUEST = /(^|\n\n)keepfs: [^\n]*$/;
// These change nothing, so they need not wait for a warning.
const READERS = new Set(["read", "grep", "glob", "list"]);

// Never rejects: a memory that fails must not stop the agent.
function hook(event, input) {
  return new Promise((resolve) => {
    const options = { cwd: input.cwd, timeout: TIMEOUTS[event], killSignal: "SIGKILL", windowsHide: true };
    const child = execFile(COMMAND[0], [...COMMAND.slice(1), "hook", "opencode", event], options, (_, stdout) => {
      try {
        resolve(JSON.parse(stdout) ?? {});
      } catch {
        resolve({});
      }
    });
    child.stdin.on("error", () => {});
    child.stdin.end(JSON.stringify(input));
  }).catch(() => ({}));
}

// `opencode run` puts an argument in quotation marks, which would make it somebody else's word.
function unquoted(prompt) {
  const inside = process.argv.includes("run") && /^"((?:[^"]|\\")*)"$/.exec(prompt)?.[1];
  return inside ? inside.replaceAll('\\"', '"') : prompt;
}

function memoryOf(cwd, notify) {
  // For each session, a promise of what its system prompt gains. Chaining on it keeps events in order.
  const sessions = new Map();
  // For each subagent's session, the session of the person.
  const parents = new Map();
  // For each session, the agent's last message.
  const said = new Map();

  // opencode loads both a person's copy of this file and then a project's. Only the later one speaks.
  const speakers = (globalThis[Symbol.for("keepfs.speakers")] ??= new Map());
  speakers.set(cwd, sessions);

  async function ask(event, id, fields) {
    if (speakers.get(cwd) !== sessions) return undefined;
    const who = parents.has(id) ? { session_id: parents.get(id), agent_id: id } : { session_id: id };
    const { context, notice, deny } = await hook(event, { ...who, cwd, ...fields });
    if (notice) Promise.resolve(notice).then(notify).catch(() => {});
    if (deny) throw new Error(deny); // only before a tool, where this is how opencode is kept from running it
    return context;
  }

  function kept(id) {
    const start = parents.has(id) ? "subagent.created" : "session.created";
    if (!sessions.has(id)) sessions.set(id, ask(start, id).then((text) => (text ? [text] : [])));
    return sessions.get(id);
  }

  function update(id, change) {
    sessions.set(id, kept(id).then(change));
    return sessions.get(id);
  }

  return {
    system: async (id) => (id ? (await kept(id)).join("\n\n") : ""),
    async prompt(id, prompt) {
      await kept(id);
      return ask("chat.message", id, { prompt: unquoted(prompt) });
    },
    keep: (id, text) => update(id, (texts) => [...texts, text].filter(Boolean)),
    hear: (id, text) => void said.set(id, text),
    async before(id, tool_use_id, tool_name, tool_input) {
      if (READERS.has(tool_name)) return;
      await kept(id);
      await ask("tool.execute.before", id, { tool_use_id, tool_name, tool_input });
    },
    async after(id, tool_use_id, tool_name, tool_input, output, exit_code) {
      await kept(id);
      const tool_response = { output: output.slice(-OUTPUT_CHARS), exit_code };
      return ask("tool.execute.after", id, { tool_use_id, tool_name, tool_input, tool_response });
    },
    async event(type, id, parent) {
      if (!id) return;
      if (parent) parents.set(id, parents.get(parent) ?? parent);
      if (type === "session.created") await kept(id);
      if (type === "session.compacted" || type === "session.compaction.ended") {
        await update(id, async (texts) => {
          const briefing = await ask("session.compacted", id);
          return briefing ? [briefing] : texts;
        });
      }
      // A request to save is for one turn, and would otherwise stay in the system prompt.
      if (type === "session.idle" && sessions.has(id)) {
        update(id, (texts) => texts.map((text) => text.replace(REQUEST, "")).filter(Boolean));
      }
      if ((type === "session.idle" || type === "session.deleted") && !parents.has(id)) {
        await ask(type, id, { last_assistant_message: said.get(id) });
      }
      if (type === "session.deleted") for (const map of [sessions, parents, said]) map.delete(id);
    },
  };
}

export default {
  id: "keepfs",

  async server({ directory, client }) {
    const memory = memoryOf(directory, (message) => client.tui.showToast({ body: { message, variant: "info" } }));
    return {
      event({ event: { type, properties } }) {
        const parent = type === "session.created" ? properties?.info?.parentID : undefined;
        return memory.event(type, properties?.sessionID ?? properties?.info?.id, parent);
      },
      async "chat.message"({ sessionID }, { parts }) {
        const typed = parts.filter((part) => part.type === "text" && !part.synthetic);
        const text = await memory.prompt(sessionID, typed.map((part) => part.text).join("\n"));
        if (!text || !parts.length) return;
        // It goes with its prompt. A change to the system prompt would void the model's cache of the conversation.
        const { id, messageID } = parts.at(-1);
        parts.push({ id: `${id}k`, sessionID, messageID, type: "text", text, synthetic: true });
      },
      async "experimental.chat.system.transform"(input, output) {
        const text = await memory.system(input.sessionID);
        // Each entry becomes a message, and some models refuse a second system message.
        if (text) output.system[0] = [output.system[0], text].filter(Boolean).join("\n\n");
      },
      "experimental.text.complete": async (input, output) => memory.hear(input.sessionID, output.text),
      "tool.execute.before": (input, output) => memory.before(input.sessionID, input.callID, input.tool, output.args),
      async "tool.execute.after"({ sessionID, callID, tool, args }, output) {
        if (typeof output?.output !== "string") return;
        const text = await memory.after(sessionID, callID, tool, args, output.output, output.metadata?.exit);
        if (text) output.output += `\n\n${text}`;
      },
    };
  },

  async setup(ctx) {
    const memory = memoryOf(ctx.location.directory, console.error);
    await ctx.session.hook("prompt", async (e) => {
      await memory.keep(e.sessionID, await memory.prompt(e.sessionID, e.prompt.text));
    });
    await ctx.session.hook("context", async (e) => {
      const text = await memory.system(e.sessionID);
      const first = e.system[0];
      if (text) e.system[0] = first ? { ...first, text: `${first.text}\n\n${text}` } : { type: "text", text };
    });
    await ctx.tool.hook("execute.before", (e) => memory.before(e.sessionID, e.id, e.tool, e.input));
    await ctx.tool.hook("execute.after", async (e) => {
      const content = e.status === "completed" ? e.result.content : undefined;
      if (content === undefined) return;
      const output = typeof content === "string" ? content : content.map((part) => part.text ?? "").join("\n");
      const text = await memory.after(e.sessionID, e.id, e.tool, e.input, output, e.result.metadata?.exit);
      if (!text) return;
      const longer = typeof content === "string" ? `${content}\n\n${text}` : [...content, { type: "text", text }];
      e.result = { ...e.result, content: longer };
    });
    const stop = new AbortController();
    (async () => {
      for await (const event of ctx.event.subscribe({ signal: stop.signal })) {
        const here = (event.location?.directory ?? ctx.location.directory) === ctx.location.directory;
        const parent = event.type === "session.created" ? event.data?.parentID : undefined;
        if (here) await memory.event(event.type, event.data?.sessionID, parent);
      }
    })().catch(() => {});
    return () => stop.abort();
  },
};
