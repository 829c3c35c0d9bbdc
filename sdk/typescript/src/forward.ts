// A forwarded port.

import type { Running } from "./program.js";

interface Ports {
  hostPort: number;
  guestPort: number;
}

/** Both ends are on the loopback. The port is open until this or its sandbox is closed. */
export interface Forward extends Ports, AsyncDisposable {
  close(): Promise<void>;
}

export async function forwardOf({ child, result, ended }: Running<Ports>): Promise<Forward> {
  const { hostPort, guestPort } = await result;
  const close = async () => {
    child.kill();
    await ended.catch(() => {});
  };
  return { hostPort, guestPort, close, [Symbol.asyncDispose]: close };
}
