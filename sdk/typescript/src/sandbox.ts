// A sandbox's operations.

import { chunks, Daemon, gather } from "./daemon.js";
import { DynocapError, rethrow } from "./errors.js";
import { type Forward, forwardOf } from "./forward.js";
import { ExecService } from "./gen/dynocap/v1/exec_pb.js";
import { FileService } from "./gen/dynocap/v1/file_pb.js";
import { FinishService } from "./gen/dynocap/v1/finish_pb.js";
import { NetworkMode as Mode, NetworkService } from "./gen/dynocap/v1/network_pb.js";
import { SandboxService } from "./gen/dynocap/v1/sandbox_pb.js";
import {
  type CloneOptions,
  type DaemonOptions,
  type ExecOptions,
  flags,
  type MachineOptions,
  type NetworkMode,
  type NetworkOptions,
  type UserOption,
} from "./options.js";
import { type Completed, type Output, Process } from "./process.js";
import type { Applied, Change, Connection, Info, Result } from "./records.js";
import { connectionOf, infoOf, resultOf } from "./records.js";

const MODES = { none: Mode.NONE, filtered: Mode.FILTERED, nat: Mode.NAT };

/**
 * A machine that runs commands. One with a project at /workspace is a task.
 * `await using` calls `close`.
 */
export class Sandbox implements AsyncDisposable {
  readonly #daemon: Daemon;
  readonly #forwards: Forward[] = [];
  #isOwned: boolean;

  private constructor(
    daemon: Daemon,
    readonly id: string,
    readonly isTask: boolean,
    isOwned: boolean,
  ) {
    this.#daemon = daemon;
    this.#isOwned = isOwned;
  }

  /** Starts a sandbox without a project. */
  static run(options: MachineOptions & { waitForRoom?: boolean } = {}): Promise<Sandbox> {
    return Sandbox.#create(["run"], options);
  }

  /** Starts a task on a copy of a directory or a Git URL. */
  static clone(source: string, options: CloneOptions = {}): Promise<Sandbox> {
    return Sandbox.#create(["task", "start"], options, source);
  }

  static async #create(command: string[], options: MachineOptions, source?: string) {
    const { home, host, credential, ...own } = options;
    // The connection comes first, so that nothing can fail once the sandbox exists.
    const daemon = await Daemon.reach({ home, host, credential });
    const operands = source === undefined ? [] : ["--", source];
    const { id } = await daemon.program.run<{ id: string }>(...command, ...flags(own), ...operands);
    return new Sandbox(daemon, id, source !== undefined, true);
  }

  /** Opens a sandbox by its name or id. Closing it leaves the sandbox as it is. */
  static async connect(name: string, options: DaemonOptions = {}): Promise<Sandbox> {
    const daemon = await Daemon.reach(options);
    try {
      const { id, isTask } = await describe(daemon, name);
      return new Sandbox(daemon, id, isTask, false);
    } catch (error) {
      daemon.close();
      throw error;
    }
  }

  /** Lists live sandboxes and kept tasks, oldest first. */
  static async list(options: DaemonOptions = {}): Promise<Info[]> {
    const daemon = await Daemon.reach(options);
    try {
      const found = [];
      for (let pageToken = ""; ; ) {
        const page = await daemon.client(SandboxService).listSandboxes({ pageToken });
        found.push(...page.sandboxes.map(infoOf));
        pageToken = page.nextPageToken;
        if (!pageToken) return found;
      }
    } catch (error) {
      return rethrow(error);
    } finally {
      daemon.close();
    }
  }

  info(): Promise<Info> {
    return describe(this.#daemon, this.id);
  }

  /** Runs a list of arguments, or a string in /bin/sh, and waits for its end. */
  async exec(
    command: string | string[],
    options: ExecOptions & { input?: Uint8Array | string } = {},
  ): Promise<Completed> {
    await using process = await this.spawn(command, options);
    process.write(options.input ?? "");
    process.closeStdin();
    return await process.wait();
  }

  /**
   * Starts a command, which lives at most as long as this object's connection.
   * With `background`, nobody need read the output, which only `logs` has.
   */
  spawn(
    command: string | string[],
    options: ExecOptions & { background?: boolean } = {},
  ): Promise<Process> {
    return Process.start(this.#daemon, this.id, command, options);
  }

  /** The stored output of a command, by default the latest. A long log lacks its middle. */
  async logs(index?: number): Promise<Output[]> {
    const log = await gather(this.#daemon.client(ExecService).readLog({ sandbox: this.id, index }));
    return log.flatMap(({ event }) =>
      event.case === "stdout" || event.case === "stderr"
        ? { stream: event.case, data: Buffer.from(event.value) }
        : [],
    );
  }

  async readFile(path: string, options: UserOption & { maxBytes?: number } = {}): Promise<Buffer> {
    const { maxBytes = 1 << 30 } = options;
    const [request, done] = [{ target: this.#target(path, options) }, new AbortController()];
    const call = this.#daemon.client(FileService).readFile(request, { signal: done.signal });
    const pieces = [];
    let size = 0;
    try {
      for await (const { data } of call) {
        pieces.push(data);
        size += data.length;
        if (size > maxBytes) {
          const message = `${path} has more than ${maxBytes} bytes.`;
          throw new DynocapError("file_too_large", message, "Raise maxBytes, or use copyOut.");
        }
      }
    } catch (error) {
      done.abort();
      rethrow(error);
    }
    return Buffer.concat(pieces);
  }

  /** Writes a file in place, and makes its missing parents. */
  async writeFile(path: string, content: Uint8Array | string, options: UserOption = {}) {
    const [target, data] = [this.#target(path, options), chunks(content)];
    async function* parts() {
      yield { part: { case: "target", value: target } } as const;
      for (const value of data) yield { part: { case: "data", value } } as const;
    }
    await this.#daemon.client(FileService).writeFile(parts()).catch(rethrow);
  }

  /** Copies a local file or directory into the sandbox, as `cp -r` does. */
  async copyIn(source: string, destination: string, { user }: UserOption = {}): Promise<void> {
    await this.#run("cp", { user }, local(source), `${this.id}:${destination}`);
  }

  /** Copies out as `cp -r` does. Repositories, devices and set-user-id bits are left out. */
  async copyOut(source: string, destination: string, { user }: UserOption = {}): Promise<void> {
    await this.#run("cp", { user }, `${this.id}:${source}`, local(destination));
  }

  /** A task's changes so far, as a Git patch. */
  async diff(...paths: string[]): Promise<Buffer> {
    const request = { sandbox: this.id, paths: paths.map((path) => Buffer.from(path)) };
    const pieces = await gather(this.#daemon.client(FinishService).diff(request));
    return Buffer.concat(pieces.flatMap(({ event }) => (event.case === "patch" ? [event.value] : [])));
  }

  async changes(): Promise<Change[]> {
    const call = this.#daemon.client(FinishService).listChanges({ sandbox: this.id });
    return (await gather(call)).map(({ path, kind, sensitiveReason }) => ({
      path: Buffer.from(path).toString(),
      kind,
      sensitiveReason: sensitiveReason || undefined,
    }));
  }

  /**
   * Waits for running commands, or ends them with `force`, and publishes a task's result.
   * `keep` has patterns of ignored paths to put in the patch. A second call gives the same result.
   */
  async finish(options: { force?: boolean; keep?: string[] } = {}): Promise<Result> {
    return resultOf(await this.#run("finish", options, this.id));
  }

  /** Applies a task's changes, all or nothing, by default where it was cloned from. */
  apply(options: { directory?: string; allowSensitive?: boolean } = {}): Promise<Applied> {
    const where = options.directory === undefined ? [] : [local(options.directory)];
    const words = [...flags({ yes: options.allowSensitive }), this.id, ...where];
    return this.#daemon.program.run("apply", ...words);
  }

  async setNetwork(mode: NetworkMode): Promise<void> {
    const request = { sandbox: this.id, mode: MODES[mode] };
    await this.#daemon.client(NetworkService).setNetworkMode(request).catch(rethrow);
  }

  /** Allows and denies hosts. `replace` drops the earlier lists and the package registries. */
  async changeHosts(change: { allow?: string[]; deny?: string[]; replace?: boolean }) {
    const request = { ...change, sandbox: this.id };
    await this.#daemon.client(NetworkService).changeHosts(request).catch(rethrow);
  }

  /** The latest connections, allowed and refused. */
  async connections(): Promise<Connection[]> {
    const listed = this.#daemon.client(NetworkService).listConnections({ sandbox: this.id });
    return (await listed.catch(rethrow)).connections.map(connectionOf);
  }

  /** Opens a guest's port on this machine, or the reverse. The end that listens may be 0. */
  async forward(ports: { guestPort?: number; hostPort?: number; reverse?: boolean }) {
    const { guestPort = 0, hostPort = 0, reverse } = ports;
    const words = [...flags({ reverse }), this.id, `${hostPort}:${guestPort}`];
    const forward = await forwardOf(this.#daemon.program.start("forward", ...words));
    this.#forwards.push(forward);
    return forward;
  }

  /** Starts a copy with the same files and none of the processes. */
  async fork(name = ""): Promise<Sandbox> {
    const { sandbox } = await this.#sandboxes.forkSandbox({ sandbox: this.id, name }).catch(rethrow);
    return new Sandbox(this.#daemon.connectAgain(), sandbox!.id, this.isTask, true);
  }

  /** Lets the sandbox live at least this many seconds from now. */
  async extend(ttlSeconds: number): Promise<void> {
    await this.#sandboxes.extendSandbox({ sandbox: this.id, ttlSeconds }).catch(rethrow);
  }

  /** Ends the commands, frees the machine and keeps the disk. */
  async stop(): Promise<void> {
    await this.#sandboxes.stopSandbox({ sandbox: this.id }).catch(rethrow);
  }

  /** Resumes a stopped sandbox. Secrets are never stored, so give them again. */
  async start(options: NetworkOptions & { ttl?: number } = {}): Promise<void> {
    await this.#run("start", options, this.id);
  }

  /** Discards the sandbox with its changes, logs and result. */
  async remove(): Promise<void> {
    const request = { sandbox: this.id, force: true, purge: true };
    await this.#sandboxes.removeSandbox(request).catch(rethrow);
    // Another sandbox may take the name, which is also a raw sandbox's id.
    this.#isOwned = false;
  }

  /** Frees the machine and disconnects. A task is stopped and keeps its changes. */
  async close(): Promise<void> {
    const isOwned = this.#isOwned;
    this.#isOwned = false;
    try {
      if (isOwned) await (this.isTask ? this.stop() : this.remove());
    } catch (error) {
      // A sandbox that was finished, removed or stopped has no machine to free.
      const code = error instanceof DynocapError && error.code;
      if (code !== "not_found" && code !== "invalid_phase") throw error;
    } finally {
      this.#daemon.close();
      await Promise.all(this.#forwards.map((forward) => forward.close()));
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  get #sandboxes() {
    return this.#daemon.client(SandboxService);
  }

  #target(path: string, { user = "" }: UserOption) {
    return { sandbox: this.id, path: Buffer.from(path), userName: String(user) };
  }

  #run<T>(command: string, options: object, ...operands: string[]): Promise<T> {
    return this.#daemon.program.run(command, ...flags(options), "--", ...operands);
  }
}

async function describe(daemon: Daemon, sandbox: string): Promise<Info> {
  const found = await daemon.client(SandboxService).getSandbox({ sandbox }).catch(rethrow);
  return infoOf(found.sandbox!);
}

/** A path that starts with `/` or `./` is never read as NAME:PATH or a flag. */
function local(path: string): string {
  return path.startsWith("/") ? path : `./${path}`;
}
