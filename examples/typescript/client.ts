// Runs a command on a copy of a directory, through the local daemon's socket, and prints the
// command that applies its changes. docs/api.md says how to run this.

import { once } from "node:events";
import { connect } from "node:net";
import { resolve } from "node:path";

import { Code, ConnectError, createClient, type Transport } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";

import { ExecService } from "./gen/dynocap/v1/exec_pb.ts";
import { FinishService, type TaskResult } from "./gen/dynocap/v1/finish_pb.ts";
import { type Sandbox, SandboxService } from "./gen/dynocap/v1/sandbox_pb.ts";

async function clone(daemon: Transport, directory: string): Promise<Sandbox> {
  const location = { case: "localPath", value: Buffer.from(resolve(directory)) } as const;
  const events = createClient(SandboxService, daemon).createSandbox({ source: { location } });
  let task: Sandbox | undefined;
  for await (const { event } of events) {
    if (event.case === "warning") console.error(`warning: ${event.value}`);
    if (event.case === "sandbox") task = event.value;
  }
  return task ?? incomplete();
}

async function exec(daemon: Transport, sandbox: string, command: string[]): Promise<number> {
  // The end of the requests is the end of the command's input.
  async function* requests() {
    const argv = command.map((word) => Buffer.from(word));
    yield { input: { case: "start", value: { sandbox, argv } } } as const;
  }
  let code: number | undefined;
  for await (const { event } of createClient(ExecService, daemon).exec(requests())) {
    if (event.case === "exit") code = event.value.code;
    if (event.case === "stdout" || event.case === "stderr") {
      // Waiting slows the command down, so that its output never piles up here.
      if (!process[event.case].write(event.value)) await once(process[event.case], "drain");
    }
  }
  return code ?? incomplete();
}

async function finish(daemon: Transport, sandbox: string): Promise<TaskResult> {
  let result: TaskResult | undefined;
  for await (const { event } of createClient(FinishService, daemon).finish({ sandbox })) {
    if (event.case === "result") result = event.value;
    if (event.case === "sensitivePath") {
      // The guest chose the name, so it is quoted before it reaches a terminal.
      const path = JSON.stringify(Buffer.from(event.value.path).toString());
      console.error(`Read ${path} first: ${event.value.reason}`);
    }
  }
  return result ?? incomplete();
}

function incomplete(): never {
  throw new ConnectError("the daemon's answer is incomplete", Code.Internal);
}

const [socket, directory, ...command] = process.argv.slice(2);
if (command.length === 0) {
  console.error("usage: client.ts SOCKET DIRECTORY COMMAND...");
  process.exit(2);
}
const daemon = createGrpcTransport({
  baseUrl: "http://localhost",
  nodeOptions: { createConnection: () => connect({ path: socket }) },
});
try {
  const task = await clone(daemon, directory);
  console.error(`${task.id} runs ${task.runtime}`);
  process.exitCode = await exec(daemon, task.id, command);
  console.error(`Apply the changes with: ${(await finish(daemon, task.id)).applyCommand}`);
} catch (error) {
  if (!(error instanceof ConnectError)) throw error;
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
}
