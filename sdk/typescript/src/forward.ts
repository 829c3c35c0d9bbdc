// A forwarded port.

import type { ChildProcess } from "node:child_process";

import type { Running } from "./program.js";

interface Ports {
  hostPort: number;
  guestPort: number;
}

/** Both ends are on the loopback. The port is open until this or its sandbox is closed. */
export interface Forward extends Ports, AsyncDisposable {
  close(): Promise<void>;
}

/** The programs that hold ports open, which would outlive `process.exit`. */
const children = new Set<ChildProcess>();
process.on("exit", () => children.forEach((child) => child.kill()));

export async function forwardOf({ child, result, ended }: Running<Ports>): Promise<Forward> {
  children.add(child.once("close", () => children.delete(child)));
  const { hostPort, guestPort } = await result;
  const close = async () => {
    child.kill();
    await ended.catch(() => {});
  };
  return { hostPort, guestPort, close, [Symbol.asyncDispose]: close };
}
