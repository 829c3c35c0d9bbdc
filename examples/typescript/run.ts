// Runs a command on a copy of a directory, and applies its changes if it succeeds.

import { once } from "node:events";

import { DynocapError, Sandbox } from "dynocap";

async function main(directory: string, command: string[]): Promise<number> {
  await using box = await Sandbox.clone(directory);
  const running = await box.spawn(command);
  running.closeStdin();
  for await (const { stream, data } of running) {
    // Waiting slows the command down, so that its output never piles up here.
    if (!process[stream].write(data)) await once(process[stream], "drain");
  }
  const { exitCode } = await running.wait();
  const result = await box.finish();
  if (exitCode === 0) await box.apply();
  console.error(`Changed paths: ${result.changedPaths}. The patch is ${result.patch}`);
  return exitCode;
}

const [directory, ...command] = process.argv.slice(2);
if (command.length === 0) {
  console.error("Usage: tsx run.ts DIRECTORY COMMAND...");
  process.exit(1);
}
main(directory, command).then(
  (code) => (process.exitCode = code),
  (error) => {
    if (!(error instanceof DynocapError)) throw error;
    console.error(`${error.code}: ${error.message}\nhint: ${error.hint}`);
    process.exitCode = 1;
  },
);
