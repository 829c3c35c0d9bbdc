// Runs the `dynocap` program, which does all work on this machine's files and settings.
//
// The program starts the daemon, decides which of a project's files may leave this machine, and
// unpacks and applies what a guest made. Those rules protect the user, so they have one
// implementation.

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

import { DynocapError } from "./errors.js";
import { type DaemonOptions, flags } from "./options.js";

const BUNDLED = fileURLToPath(new URL("../bin/dynocap", import.meta.url));
const WARNING = "warning: ";
/** A forwarded port logs each failed connection, so only the end of stderr is kept. */
const MAX_STDERR_CHARACTERS = 1 << 20;

export interface Running<T> {
  child: ChildProcess;
  /** The line of JSON that the command prints. */
  result: Promise<T>;
  ended: Promise<unknown>;
}

export class Program {
  readonly #env: Record<string, string>;
  readonly #flags: string[];

  // The options are fixed now, so that a sandbox keeps its daemon if the environment changes.
  constructor({ home, host, credential }: DaemonOptions) {
    const absolute = (path?: string) => (path ? resolve(path) : "");
    this.#flags = flags({ host });
    this.#env = {
      DYNOCAP_HOME: absolute(home ?? process.env.DYNOCAP_HOME),
      DYNOCAP_HOST: process.env.DYNOCAP_HOST ?? "",
      DYNOCAP_CREDENTIAL: absolute(credential ?? process.env.DYNOCAP_CREDENTIAL),
    };
  }

  start<T>(...words: string[]): Running<T> {
    const program = existsSync(BUNDLED) ? BUNDLED : "dynocap";
    const child = spawn(program, ["--json", ...this.#flags, ...words], {
      env: { ...process.env, ...this.#env },
      stdio: ["ignore", "pipe", "pipe"],
    });
    let [stdout, stderr] = ["", ""];
    child.stderr.setEncoding("utf8").on("data", (text) => {
      stderr = (stderr + text).slice(-MAX_STDERR_CHARACTERS);
    });
    const line = new Promise((printed) => {
      child.stdout.setEncoding("utf8").on("data", (text) => {
        stdout += text;
        if (stdout.endsWith("\n")) printed(stdout);
      });
    });
    const ended = once(child, "close").then(
      ([code, signal]) => check(code ?? signal, stderr.trimEnd().split("\n")),
      (cause) => {
        const hint = "Install the package for this platform, or put dynocap on PATH.";
        throw new DynocapError("daemon_unavailable", `Cannot run dynocap: ${cause.message}`, hint);
      },
    );
    return { child, ended, result: Promise.race([line, ended]).then(() => JSON.parse(stdout)) };
  }

  /** Waits for a command's end, and returns the JSON that it printed. */
  async run<T>(...words: string[]): Promise<T> {
    const { result, ended } = this.start<T>(...words);
    return (await Promise.all([result, ended]))[0];
  }
}

/** Emits a command's warnings, and throws its error. */
function check(status: number | string, stderr: string[]): void {
  for (const line of stderr.filter((it) => it.startsWith(WARNING))) {
    process.emitWarning(line.slice(WARNING.length), "DynocapWarning");
  }
  if (status === 0) return;
  const last = stderr.at(-1) ?? "";
  if (last.startsWith('{"error":')) {
    const { code, message, recovery } = JSON.parse(last).error;
    throw new DynocapError(code, message, recovery);
  }
  const message = [`dynocap ended with status ${status}.`, ...stderr].join("\n");
  throw new DynocapError("operation_failed", message);
}
