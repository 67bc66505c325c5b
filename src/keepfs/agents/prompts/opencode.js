// keepfs:1 generated. `keepfs setup` or `keepfs generate agent opencode` rewrites this file.
// It hands opencode's events to `keepfs hook`. Version 1 of opencode calls `server`, and version 2 `setup`.
import { execFile } from "node:child_process";

const COMMAND = {{command}};
const TIMEOUTS = {{timeouts}};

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

function memoryOf(cwd, notify) {
  // For each session, a promise of what its system prompt gains. Chaining on it keeps events in order.
  const sessions = new Map();

  // opencode loads both a person's copy of this file and then a project's. Only the later one speaks.
  const speakers = (globalThis[Symbol.for("keepfs.speakers")] ??= new Map());
  speakers.set(cwd, sessions);

  async function ask(event, id, fields) {
    if (speakers.get(cwd) !== sessions) return undefined;
    const { context, notice } = await hook(event, { session_id: id, cwd, ...fields });
    if (notice) Promise.resolve(notice).then(notify).catch(() => {});
    return context;
  }

  function kept(id) {
    if (!sessions.has(id)) sessions.set(id, ask("session.created", id).then((text) => (text ? [text] : [])));
    return sessions.get(id);
  }

  function update(id, change) {
    sessions.set(id, kept(id).then(change));
    return sessions.get(id);
  }

  return {
    system: async (id) => (id ? (await kept(id)).join("\n\n") : ""),
    prompt: (id, prompt) =>
      update(id, async (texts) => [...texts, await ask("chat.message", id, { prompt })].filter(Boolean)),
    async tool(id, tool_name, tool_input) {
      await kept(id);
      return ask("tool.execute.after", id, { tool_name, tool_input });
    },
    async event(type, id) {
      if (!id) return;
      if (type === "session.created") await kept(id);
      if (type === "session.compacted" || type === "session.compaction.ended") {
        await update(id, async (texts) => {
          const briefing = await ask("session.compacted", id);
          return briefing ? [briefing] : texts;
        });
      }
      if (type === "session.idle" || type === "session.deleted") await ask(type, id);
      if (type === "session.deleted") sessions.delete(id);
    },
  };
}

export default {
  id: "keepfs",

  async server({ directory, client }) {
    const memory = memoryOf(directory, (message) => client.tui.showToast({ body: { message, variant: "info" } }));
    return {
      event: ({ event }) => memory.event(event.type, event.properties?.sessionID ?? event.properties?.info?.id),
      async "chat.message"(input, output) {
        const typed = output.parts.filter((part) => part.type === "text" && !part.synthetic);
        await memory.prompt(input.sessionID, typed.map((part) => part.text).join("\n"));
      },
      async "experimental.chat.system.transform"(input, output) {
        const text = await memory.system(input.sessionID);
        // Each entry becomes a message, and some models refuse a second system message.
        if (text) output.system[0] = [output.system[0], text].filter(Boolean).join("\n\n");
      },
      async "tool.execute.after"(input, output) {
        if (typeof output?.output !== "string") return;
        const text = await memory.tool(input.sessionID, input.tool, input.args);
        if (text) output.output += `\n\n${text}`;
      },
    };
  },

  async setup(ctx) {
    const memory = memoryOf(ctx.location.directory, console.error);
    await ctx.session.hook("prompt", async (e) => void (await memory.prompt(e.sessionID, e.prompt.text)));
    await ctx.session.hook("context", async (e) => {
      const text = await memory.system(e.sessionID);
      const first = e.system[0];
      if (text) e.system[0] = first ? { ...first, text: `${first.text}\n\n${text}` } : { type: "text", text };
    });
    await ctx.tool.hook("execute.after", async (e) => {
      const content = e.status === "completed" ? e.result.content : undefined;
      const text = content !== undefined && (await memory.tool(e.sessionID, e.tool, e.input));
      if (!text) return;
      const longer = typeof content === "string" ? `${content}\n\n${text}` : [...content, { type: "text", text }];
      e.result = { ...e.result, content: longer };
    });
    const stop = new AbortController();
    (async () => {
      for await (const event of ctx.event.subscribe({ signal: stop.signal })) {
        const here = (event.location?.directory ?? ctx.location.directory) === ctx.location.directory;
        if (here) await memory.event(event.type, event.data?.sessionID);
      }
    })().catch(() => {});
    return () => stop.abort();
  },
};
