// Module hooks that supply the bundled SDK, transpile TypeScript, and resolve the import forms that
// TypeScript users write.
import {readFile} from 'node:fs/promises';
import {fileURLToPath} from 'node:url';

import {BUNDLED} from './bundled.mjs';

/** @type {import('node:worker_threads').MessagePort} */
let port;
/** @type {Map<number, (reply: {code?: string, error?: string, place?: number[]}) => void>} */
const waiting = new Map();
let nextId = 0;

/** @type {import('node:module').InitializeHook<typeof port>} */
export const initialize = (data) => {
  port = data;
  port.on('message', (reply) => waiting.get(reply.transpiled)?.(reply));
};

/** @type {import('node:module').ResolveHook} */
export const resolve = async (specifier, context, next) => {
  const bundled = BUNDLED.get(specifier);
  if (bundled) return {url: bundled.href, shortCircuit: true};
  if (specifier.startsWith('@dynobox/sdk/')) {
    throw new Error(`there is no ${specifier}, only ${[...BUNDLED.keys()].join(', ')}`);
  }
  try {
    return await next(specifier, context);
  } catch (error) {
    if (!/^[./]/.test(specifier)) throw error;
    const endings = ['.ts', '.mts', '.js', '.mjs', '/index.ts', '/index.js'];
    const spellings = [specifier.replace(/\.(m?)js$/, '.$1ts'), ...endings.map((end) => specifier + end)];
    for (const spelling of spellings) {
      try {
        return await next(spelling, context);
      } catch {
        // Try the next spelling. If all fail, report the error for the author's own spelling.
      }
    }
    throw error;
  }
};

/** @type {import('node:module').LoadHook} */
export const load = async (url, context, next) => {
  const path = url.startsWith('file:') ? fileURLToPath(url) : '';
  const module = (/** @type {string | undefined} */ source) =>
    /** @type {const} */ ({format: 'module', source, shortCircuit: true});
  if (/\.m?ts$/.test(path)) {
    const id = nextId++;
    const {code, error, place} = await new Promise((done) => {
      waiting.set(id, done);
      port.postMessage({id, transpile: path});
    });
    if (error) throw Object.assign(new SyntaxError(error), {at: `${path}:${place.join(':')}`});
    return module(code);
  }
  if (path.endsWith('.json') && !context.importAttributes?.type) {
    const text = (await readFile(path, 'utf8')).trimStart();
    return module(`export default JSON.parse(${JSON.stringify(text)});`);
  }
  // Treat a file with `import` or `export` as an ES module, whatever its package.json says.
  if (path.endsWith('.js') && !path.includes('/node_modules/')) {
    const source = await readFile(path, 'utf8');
    if (/^\s*(import|export)[\s{]/m.test(source)) return module(source);
  }
  return next(url, context);
};
