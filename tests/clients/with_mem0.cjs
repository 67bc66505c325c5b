// An application's calls to mem0's TypeScript client, in which only the host and the key are keepfs's.
const assert = require("node:assert/strict");

const host = { host: process.env.HOST, apiKey: process.env.KEY };
const said = [{ role: "user", content: "I live in Lyon." }];
const tea = [{ role: "user", content: "Likes green tea" }];

async function byId(client, id) {
  await client.update(id, { text: "I live in Lille." });
  assert.equal((await client.get(id)).memory, "I live in Lille.");
  await client.delete(id);
  assert.deepEqual(
    (await client.history(id)).map((line) => line.event),
    ["ADD", "UPDATE", "DELETE"],
  );
  await assert.rejects(client.get(id), { name: "MemoryNotFoundError" });
  await assert.rejects(client.deleteAll(), { name: "ValidationError" });
}

async function version3() {
  const client = new (require("mem0ai").MemoryClient)(host);
  const filters = { user_id: "ann" };
  const [{ id }] = (await client.add(said, { userId: "ann", metadata: { seen_at: "home" } })).results;
  await client.add(tea, { userId: "ann", runId: "r1", infer: false });
  const [hit] = (await client.search("Where do I live?", { filters, topK: 1 })).results;
  assert.deepEqual([hit.id, hit.memory, hit.userId, hit.metadata], [id, said[0].content, "ann", { seen_at: "home" }]);
  const page = await client.getAll({ filters, page: 2, pageSize: 1 });
  assert.deepEqual([page.count, page.results[0].id], [2, id]);
  await assert.rejects(client.add(tea, { userId: "ann", customInstructions: "Be brief" }), /custom_instructions/);
  await byId(client, id);
  assert.equal((await client.getAll({ filters })).count, 1);
  await client.deleteAll({ userId: "ann" });
  assert.equal((await client.getAll({ filters })).count, 0);
}

async function version2() {
  const client = new (require("mem0ai-2").MemoryClient)(host);
  const v2 = { api_version: "v2", filters: { AND: [{ user_id: "bob" }] } };
  const [{ id }] = await client.add(said, { user_id: "bob" });
  await client.add(tea, { user_id: "bob", infer: false });
  for (const options of [{ user_id: "bob" }, v2]) {
    assert.equal((await client.search("Where do I live?", options))[0].id, id);
    assert.equal((await client.getAll(options)).length, 2);
    assert.equal((await client.getAll({ ...options, page: 2, page_size: 1 })).results[0].id, id);
  }
  await byId(client, id);
  await client.deleteAll({ user_id: "bob" });
  assert.deepEqual(await client.getAll(v2), []);
}

version3()
  .then(version2)
  .then(() => console.log("done"));
