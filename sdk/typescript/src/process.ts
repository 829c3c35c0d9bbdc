// A command that runs in a sandbox.

import { PassThrough } from "node:stream";

import type { MessageInitShape } from "@bufbuild/protobuf";

import { chunks, type Daemon } from "./daemon.js";
import { DynocapError, rethrow } from "./errors.js";
import { type ExecRequestSchema, type ExecResponse, ExecService } from "./gen/dynocap/v1/exec_pb.js";
import type { ExecOptions } from "./options.js";

const MAX_OUTPUT_BYTES = 256 << 20;
const KILLED: Exit = { code: 128 + 9, timedOut: false, note: "" };

type Exit = { code: number; timedOut: boolean; note: string };

export interface Output {
  stream: "stdout" | "stderr";
  data: Buffer;
}

/** How a command ended. A command that fails or passes its deadline throws no error. */
export interface Completed {
  exitCode: number;
  timedOut: boolean;
  /** What the daemon knows about this end, such as that memory ran out. */
  note: string;
  /** Whether a stream passed `maxOutputBytes`, so that only its end is here. */
  truncated: boolean;
  stdout: string;
  stderr: string;
  stdoutBytes: Buffer;
  stderrBytes: Buffer;
}

/**
 * Iterating gives the output as it comes. Output that nobody reads slows the command.
 * Disposing kills the command and its descendants, unless it has ended.
 */
export class Process implements AsyncIterable<Output>, AsyncDisposable {
  readonly #requests = new PassThrough({ objectMode: true }).on("error", () => {});
  readonly #killed = new AbortController();
  readonly #daemon: Daemon;
  readonly #sandbox: string;
  readonly #options: ExecOptions;
  readonly #responses: AsyncIterator<ExecResponse>;
  #index = 0;
  #exit?: Exit;
  #background?: Promise<undefined>;

  /** @internal */
  static async start(
    daemon: Daemon,
    sandbox: string,
    command: string | string[],
    options: ExecOptions & { background?: boolean },
  ): Promise<Process> {
    options.signal?.throwIfAborted();
    const process = new Process(daemon, sandbox, command, options);
    const first = await process.#next();
    if (first?.case === "started") process.#index = first.value.index;
    if (options.background) {
      process.#background = process.#dropOutput();
      // The error reaches only a caller who waits for the command.
      process.#background.catch(() => {});
    }
    return process;
  }

  private constructor(
    daemon: Daemon,
    sandbox: string,
    command: string | string[],
    options: ExecOptions,
  ) {
    const { cwd = "", env = {}, user = "", timeoutMs, terminal } = options;
    if (Object.keys(env).some((name) => name.includes("="))) {
      const hint = "Give the value apart from the name.";
      throw new DynocapError("invalid_usage", "A variable's name has a `=`.", hint);
    }
    const argv = typeof command === "string" ? ["/bin/sh", "-c", command] : command;
    this.#send({
      case: "start",
      value: {
        sandbox,
        argv: argv.map((word) => Buffer.from(word)),
        cwd: Buffer.from(cwd),
        env: Object.entries(env).map((entry) => Buffer.from(entry.join("="))),
        userName: String(user),
        timeoutMs: timeoutMs === undefined ? undefined : BigInt(Math.max(1, Math.ceil(timeoutMs))),
        terminal,
      },
    });
    [this.#daemon, this.#sandbox, this.#options] = [daemon, sandbox, options];
    const { signal } = this.#killed;
    options.signal?.addEventListener("abort", () => this.kill(), { signal });
    const responses = daemon.client(ExecService).exec(this.#requests, { signal });
    this.#responses = responses[Symbol.asyncIterator]();
  }

  /** The command's number in its sandbox, for `Sandbox.logs`. */
  get index(): number {
    return this.#index;
  }

  /** Queues input, and does not wait for the command to read it. */
  write(data: Uint8Array | string): void {
    for (const value of chunks(data)) this.#send({ case: "stdin", value });
  }

  closeStdin(): void {
    this.#send({ case: "closeStdin", value: {} });
  }

  resize(rows: number, columns: number): void {
    this.#send({ case: "resize", value: { rows, columns } });
  }

  /** Sends a signal, by its number on Linux, to the command's process group. */
  async signal(signal: number): Promise<void> {
    const request = { sandbox: this.#sandbox, index: this.#index, signal };
    await this.#daemon.client(ExecService).signalExec(request).catch(rethrow);
  }

  /** Kills the command and all its descendants. Unread output is lost. */
  kill(): void {
    this.#exit ??= KILLED;
    this.#killed.abort();
    this.#requests.destroy();
  }

  /** Returns the next piece of output, or undefined once the command has ended. */
  read(): Promise<Output | undefined> {
    return this.#background ?? this.#receive();
  }

  async *[Symbol.asyncIterator](): AsyncIterator<Output> {
    for (let output; (output = await this.read()); ) yield output;
  }

  /** Waits for the command's end. The result has the output that was not read before. */
  async wait(): Promise<Completed> {
    const limit = this.#options.maxOutputBytes ?? MAX_OUTPUT_BYTES;
    const kept = { stdout: new Tail(limit), stderr: new Tail(limit) };
    for await (const { stream, data } of this) kept[stream].add(data);
    const { code, timedOut, note } = this.#exit ?? KILLED;
    const [stdoutBytes, stderrBytes] = [kept.stdout.bytes(), kept.stderr.bytes()];
    return {
      exitCode: code,
      timedOut,
      note,
      truncated: kept.stdout.total > limit || kept.stderr.total > limit,
      stdout: stdoutBytes.toString(),
      stderr: stderrBytes.toString(),
      stdoutBytes,
      stderrBytes,
    };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.kill();
  }

  #send(input: MessageInitShape<typeof ExecRequestSchema>["input"]): void {
    if (!this.#exit) this.#requests.write({ input });
  }

  /** Returns undefined if the command was killed. */
  async #next(): Promise<ExecResponse["event"] | undefined> {
    try {
      const next = await this.#responses.next();
      if (!next.done) return next.value.event;
      throw new DynocapError("daemon_unavailable", "The daemon's answer is incomplete.");
    } catch (error) {
      this.#options.signal?.throwIfAborted();
      return this.#exit ? undefined : rethrow(error);
    }
  }

  async #receive(): Promise<Output | undefined> {
    while (!this.#exit) {
      const event = await this.#next();
      if (event?.case === "stdout" || event?.case === "stderr") {
        return { stream: event.case, data: Buffer.from(event.value) };
      }
      if (event?.case === "exit") {
        this.#exit = event.value;
        this.kill();
      }
    }
    if (this.#exit === KILLED) this.#options.signal?.throwIfAborted();
    return undefined;
  }

  async #dropOutput(): Promise<undefined> {
    while (await this.#receive());
  }
}

/** The last `limit` bytes of a stream. */
class Tail {
  total = 0;
  #pieces: Buffer[] = [];
  #size = 0;

  constructor(readonly limit: number) {}

  add(data: Buffer): void {
    this.#pieces.push(data);
    this.total += data.length;
    this.#size += data.length;
    if (this.#size > 2 * this.limit) [this.#pieces, this.#size] = [[this.bytes()], this.limit];
  }

  bytes(): Buffer {
    return Buffer.concat(this.#pieces).subarray(Math.max(0, this.#size - this.limit));
  }
}
