// Checks a config by running dynobox, so that the SDK and `dynobox validate` never disagree.
import {spawnSync} from 'node:child_process';

import {encode, toLine} from './encode.mjs';

/** @typedef {import('@dynobox/sdk/compiler').Issue} Issue */

/** The paths of the dynobox program and of the dyno being loaded. `host.mjs` sets both. */
export const host = {program: '', file: ''};

export class DynoboxConfigError extends Error {
  name = 'DynoboxConfigError';

  /**
   * @param {string} message
   * @param {Issue['path']} path
   */
  constructor(message, path = []) {
    super(path.length > 0 ? `${path.join('.')}: ${message}` : message);
    this.issues = [{path, message}];
  }
}

/**
 * Throws for an invalid config. Returns each scenario's slug and its assertions' ids.
 * @param {unknown} config
 * @returns {{slug: string, assertions: string[]}[]}
 */
export function check(config) {
  const options = {input: toLine(encode(config, [])), maxBuffer: Infinity};
  const {error, status, stdout, stderr} = spawnSync(host.program, ['check-config', host.file], options);
  if (error || status !== 0) throw new Error(`dynobox could not check a config: ${error ?? stderr}`);
  /** @type {{scenarios?: ReturnType<typeof check>, field: string, message: string}} */
  const {scenarios, field, message} = JSON.parse(stdout.toString());
  if (scenarios) return scenarios;
  const parts = [...field.matchAll(/\[(\d+)\]|[^.[]+/g)];
  throw new DynoboxConfigError(message, parts.map(([key, index]) => (index ? Number(index) : key)));
}

/**
 * Builds an object with the `parse` and `safeParse` methods of a Zod schema.
 * @param {(value: any) => unknown} validate throws a `DynoboxConfigError`
 * @returns {import('@dynobox/sdk/compiler').Schema<any>}
 */
export function schema(validate) {
  const parse = (/** @type {unknown} */ value) => {
    validate(value);
    return value;
  };
  return {
    parse,
    safeParse(value) {
      try {
        return {success: true, data: parse(value)};
      } catch (error) {
        if (error instanceof DynoboxConfigError) return {success: false, error};
        throw error;
      }
    },
  };
}
