// Imports one dyno and runs its handlers. `script.rs` is the other end of the socket on stdin.
import {spawnSync} from 'node:child_process';
import {realpathSync} from 'node:fs';
import modules from 'node:module';
import {Socket} from 'node:net';
import {createInterface} from 'node:readline';
import {fileURLToPath, pathToFileURL} from 'node:url';
import {MessageChannel} from 'node:worker_threads';

import {BUNDLED} from './bundled.mjs';
import {host} from './check.mjs';
import {confined} from './confine.mjs';
import {encode, toLine} from './encode.mjs';

const socket = new Socket({fd: 0, readable: true, writable: true});
const hooks = new MessageChannel();
/** @type {((input: unknown) => unknown)[]} */
const handlers = [];
let file = '';

const send = (/** @type {object} */ message) => socket.write(toLine(message));

/**
 * The line and column of the innermost frame in the dyno's own file.
 * @param {unknown} stack
 */
function locationIn(stack) {
  for (const name of [pathToFileURL(file).href, file]) {
    const place = /^(\d+):(\d+)/.exec(String(stack).split(`${name}:`)[1] ?? '');
    if (place) return [Number(place[1]), Number(place[2])];
  }
  return undefined;
}

/** Lets CommonJS files `require` the bundled SDK. Module hooks do not apply to `require`. */
function patchRequire() {
  const loader = /** @type {any} */ (modules);
  const resolve = loader._resolveFilename;
  loader._resolveFilename = (/** @type {string} */ name, /** @type {unknown[]} */ ...rest) => {
    const url = BUNDLED.get(name);
    return url ? fileURLToPath(url) : resolve.call(loader, name, ...rest);
  };
}

/** @param {{load: string, program: string}} request */
async function load({load: path, program}) {
  if (!modules.register) throw new Error(`this dyno needs Node 20.6 or later, not ${process.version}`);
  modules.register('./hooks.mjs', import.meta.url, {data: hooks.port2, transferList: [hooks.port2]});
  patchRequire();
  file = realpathSync(path);
  Object.assign(host, {program, file});
  const exports = await import(pathToFileURL(file).href).catch((error) => {
    // A module's SyntaxError has no location, so get the line and column from `node --check`.
    if (error instanceof SyntaxError && /\.m?js$/.test(file)) {
      const {stderr} = spawnSync(process.execPath, ['--check', file], {encoding: 'utf8'});
      const [, line, indent] = /:(\d+)\n.*\n(\s*)\^/.exec(stderr) ?? [];
      if (line && stderr.includes(error.message)) Object.assign(error, {at: `${file}:${line}:${indent.length + 1}`});
    }
    throw error;
  });
  if (exports.default === undefined) throw new Error('the file has no default export');
  const config = encode(exports.default?.default ?? exports.default, handlers, locationIn);
  return {config, handlers: handlers.length};
}

/** @param {any} request */
async function answer(request) {
  if (request.load) return load(request);
  if (request.handler === undefined) return 'alive';
  return encode(await confined(request.confinement, request.input, handlers[request.handler]), handlers, locationIn);
}

hooks.port1.on('message', send);
createInterface({input: socket})
  .on('close', () => process.exit())
  .on('line', async (line) => {
    const message = JSON.parse(line);
    if ('transpiled' in message) return hooks.port1.postMessage(message);
    try {
      send({id: message.id, result: await answer(message)});
    } catch (/** @type {any} */ error) {
      const place = locationIn(error?.at ?? error?.stack);
      const elsewhere = error?.at && !place ? `${error.at}: ` : '';
      send({id: message.id, error: elsewhere + String(error?.message ?? error), place});
    }
  });
