// Imports one dyno and runs its handlers. `script.rs` is the other end of the socket on stdin.
import {spawnSync} from 'node:child_process';
import {realpathSync} from 'node:fs';
import modules from 'node:module';
import {Socket} from 'node:net';
import {createInterface} from 'node:readline';
import {pathToFileURL} from 'node:url';
import {MessageChannel} from 'node:worker_threads';

import {confined} from './confine.mjs';

const ORIGIN = Symbol.for('@dynobox/sdk/origin');
const MAX_DEPTH = 64;

const socket = new Socket({fd: 0, readable: true, writable: true});
const hooks = new MessageChannel();
/** @type {((input: unknown) => unknown)[]} */
const handlers = [];
let file = '';

/** JSON may hold half of a surrogate pair, and Rust's strings cannot. */
const wellFormed = (/** @type {string} */ _, /** @type {unknown} */ value) =>
  typeof value === 'string' ? value.toWellFormed() : value;
const send = (/** @type {object} */ message) => socket.write(`${JSON.stringify(message, wellFormed)}\n`);

/**
 * The line and column of the innermost frame in the dyno's own file.
 * @param {unknown} stack
 */
function placeIn(stack) {
  for (const name of [pathToFileURL(file).href, file]) {
    const place = /^(\d+):(\d+)/.exec(String(stack).split(`${name}:`)[1] ?? '');
    if (place) return [Number(place[1]), Number(place[2])];
  }
  return undefined;
}

/**
 * Makes a value fit for JSON. What JSON cannot say goes under keys that start with NUL.
 * @param {any} value
 * @returns {unknown}
 */
function encode(value, depth = 0) {
  const other = (/** @type {string} */ words) => ({'\0other': words});
  if (depth > MAX_DEPTH) throw new Error(`values may be nested ${MAX_DEPTH} deep at most, and not in a cycle`);
  if (value === null || ['string', 'boolean'].includes(typeof value) || Number.isFinite(value)) return value;
  if (typeof value === 'function') return {'\0function': handlers.push(value) - 1};
  if (typeof value !== 'object') return other(String(value));
  if (value instanceof RegExp) return {'\0regex': [value.source, value.flags]};
  if (Array.isArray(value)) return Array.from(value, (item) => encode(item, depth + 1));
  if (value instanceof Date) return value.toJSON();
  const kind = Object.prototype.toString.call(value).slice(8, -1);
  if (kind !== 'Object' && kind !== 'Module') return other(`a ${kind}`);
  const members = Object.entries(value).filter(([, member]) => member !== undefined);
  const encoded = members.map(([key, member]) => [key, encode(member, depth + 1)]);
  return {...Object.fromEntries(encoded), '\0place': value[ORIGIN] && placeIn(value[ORIGIN])};
}

/** @param {string} path */
async function load(path) {
  if (!modules.register) throw new Error(`this dyno needs Node 20.6 or later, not ${process.version}`);
  modules.register('./hooks.mjs', import.meta.url, {data: hooks.port2, transferList: [hooks.port2]});
  file = realpathSync(path);
  const exports = await import(pathToFileURL(file).href).catch((error) => {
    // Node keeps the place of a module's syntax error to itself, except when asked to check.
    if (error instanceof SyntaxError && /\.m?js$/.test(file)) {
      const {stderr} = spawnSync(process.execPath, ['--check', file], {encoding: 'utf8'});
      const [, line, indent] = /:(\d+)\n.*\n(\s*)\^/.exec(stderr) ?? [];
      if (line && stderr.includes(error.message)) Object.assign(error, {at: `${file}:${line}:${indent.length + 1}`});
    }
    throw error;
  });
  if (exports.default === undefined) throw new Error('the file has no default export');
  const config = encode(exports.default?.default ?? exports.default);
  return {config, handlers: handlers.length};
}

/** @param {any} request */
async function answer(request) {
  if (request.load) return load(request.load);
  if (request.handler === undefined) return 'alive';
  return encode(await confined(request.confinement, request.input, handlers[request.handler]));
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
      const place = placeIn(error?.at ?? error?.stack);
      const elsewhere = error?.at && !place ? `${error.at}: ` : '';
      send({id: message.id, error: elsewhere + String(error?.message ?? error), place});
    }
  });
