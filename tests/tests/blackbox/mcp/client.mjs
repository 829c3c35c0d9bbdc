// The official MCP client, driven by lines of JSON. Usage: client.mjs legacy|auto COMMAND...
//
// It first prints what the server offers. A line in is a tool call, or "cancel" for all that run.
// A line out is that call's outcome.

import { createInterface } from "node:readline";

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

/** @param {object} value */
const print = (value) => console.log(JSON.stringify(value));

const [mode, command, ...args] = process.argv.slice(2);
const versionNegotiation = /** @type {const} */ ({ mode: mode === "auto" ? "auto" : "legacy" });
const client = new Client({ name: "test", version: "1" }, { versionNegotiation });
// Such as a line on the server's stdout that is no message.
// oxlint-disable-next-line unicorn/prefer-add-event-listener
client.onerror = (error) => print({ broken: error.message });
const env = /** @type {Record<string, string>} */ (process.env);
const transport = new StdioClientTransport({ command, args, env });
await client.connect(transport);
const { tools } = await client.listTools();
const version = client.getNegotiatedProtocolVersion();
print({ tools, version, instructions: client.getInstructions(), pid: transport.pid });

let running = new AbortController();
for await (const line of createInterface({ input: process.stdin })) {
  const call = JSON.parse(line);
  if (call === "cancel") {
    running.abort();
    running = new AbortController();
    continue;
  }
  /** @param {object} progress */
  const onprogress = (progress) => print({ progress });
  client
    .callTool(call, { signal: running.signal, timeout: 900_000, onprogress })
    .then(print, (error) => print({ rejected: String(error) }));
}
await client.close();
