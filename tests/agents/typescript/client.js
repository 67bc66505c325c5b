// Usage: node client.js v1|legacy|modern KEEPFS_COMMAND...
// Uses the server as a host would, and prints what it saw as JSON.
import { execFileSync } from "node:child_process";

const [flavour, command, ...prefix] = process.argv.slice(2);
const identity = { name: "keepfs-test", version: "1" };
const server = { command, args: [...prefix, "mcp", "--agent", "typescript"], env: process.env };

async function connect() {
  if (flavour === "v1") {
    const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
    const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
    const { ResourceUpdatedNotificationSchema } = await import("@modelcontextprotocol/sdk/types.js");
    const client = new Client(identity);
    await client.connect(new StdioClientTransport(server));
    return [client, ResourceUpdatedNotificationSchema];
  }
  const { Client } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
  const mode = flavour === "modern" ? { pin: "2026-07-28" } : "legacy";
  const client = new Client(identity, { versionNegotiation: { mode } });
  await client.connect(new StdioClientTransport(server));
  return [client, "notifications/resources/updated"];
}

const [client, updatedNotification] = await connect();
const call = async (name, args) => {
  const result = await client.callTool({ name, arguments: args });
  return { text: result.content[0].text, isError: Boolean(result.isError) };
};

const seen = { era: client.getProtocolEra?.() ?? "legacy" };
seen.tools = (await client.listTools()).tools.map((tool) => tool.name);
seen.saved = await call("keepfs_remember", { text: "Use D1 for tenant metadata.", kind: "decision" });
seen.refused = await call("keepfs_remember", { text: "The user wants tabs.", channel: "user" });
seen.recalled = await call("keepfs_recall", { query: "tenant metadata" });
seen.prompt = (await client.getPrompt({ name: "brief", arguments: { task: "tenants" } })).messages[0].content.text;

const id = seen.saved.text.match(/\[(\w+)\]/)[1];
const uri = `keepfs://memory/${id}`;
seen.resources = (await client.listResources()).resources.map((resource) => resource.uri);
seen.read = (await client.readResource({ uri })).contents[0].text;

const updated = new Promise((resolve) => client.setNotificationHandler(updatedNotification, resolve));
await (flavour === "modern" ? client.listen({ resourceSubscriptions: [uri] }) : client.subscribeResource({ uri }));
execFileSync(command, [...prefix, "forget", id]);
seen.updated = (await updated).params.uri;
seen.afterForgetting = await call("keepfs_recall", { query: "tenant metadata" });

await client.close();
console.log(JSON.stringify(seen));
