// Holds a handler's use of `node:fs` to some directories while it answers a sandboxed agent.
//
// The handler is trusted and its input is not: `join(cwd, argv[0])` must not reach the host's
// files when the agent passes `../../.ssh/id_ed25519`.
import {AsyncLocalStorage} from 'node:async_hooks';
import fs from 'node:fs';
import {syncBuiltinESMExports} from 'node:module';
import {join, resolve} from 'node:path';
import {unescape} from 'node:querystring';
import {fileURLToPath} from 'node:url';

/** @typedef {{read: string[], write: string[]}} Roots */
/** @typedef {Roots & {cwd: string, words: string[]}} Confinement */

/** Each function's leading path parameters: `r` is read, `w` is written, `o` depends on flags. */
const ACCESS = Object.entries({
  r: 'access createReadStream glob openAsBlob opendir readFile readdir readlink stat statfs watch',
  w: 'appendFile chmod chown createWriteStream lchown lutimes mkdir mkdtemp rm rmdir truncate unlink utimes writeFile',
  rw: 'copyFile cp',
  ww: 'link rename symlink',
  o: 'open',
});

/** @type {AsyncLocalStorage<Confinement | undefined>} */
const current = new AsyncLocalStorage();

/**
 * @param {unknown} target
 * @param {boolean} writes
 */
function check(target, writes) {
  const confinement = current.getStore();
  const named = target instanceof URL ? fileURLToPath(target) : target;
  if (!confinement || !(typeof named === 'string' || Buffer.isBuffer(named))) return;
  // The kernel follows a link before it takes `..`, so a path that still holds one may go anywhere.
  const paths = [resolve(String(named))];
  if (String(named).split('/').includes('..')) paths.push(followed(String(named)));
  const isIn = (/** @type {string[]} */ roots) => paths.every((path) => roots.some((root) => holds(root, path)));
  if (isIn(confinement.write)) return;
  if (!writes && isIn(confinement.read) && !paths.some((path) => isLed(path, confinement))) return;
  const verb = writes ? 'write' : 'read';
  throw new Error(`a handler for a sandboxed job cannot ${verb} ${named}, which is outside its work directory`);
}

const holds = (/** @type {string} */ directory, /** @type {string} */ path) => `${path}/`.startsWith(`${directory}/`);

/**
 * Whether the agent's own words name a path in the project, which only the handler may choose.
 * @param {string} path
 * @param {Confinement} confinement
 */
function isLed(path, {read, cwd, words}) {
  return words.some((word) => {
    const named = [resolve(cwd, word), join(cwd, word)];
    if (named.some((place) => read.some((root) => holds(root, place)) && holds(resolve(place), path))) return true;
    // From whatever directory the handler starts, climbing ends with what follows the last `..`.
    const parts = word.split('/');
    const tail = resolve('/', ...parts.slice(parts.lastIndexOf('..') + 1));
    return parts.includes('..') && tail !== '/' && path.includes(tail);
  });
}

/**
 * Every string in a handler's input, whole and in pieces.
 * @param {unknown} input
 * @returns {string[]}
 */
function wordsOf(input) {
  if (typeof input !== 'string') return Object.values(input ?? {}).flatMap(wordsOf);
  return [input, unescape(input)].flatMap((text) => [text, ...text.split(/[=&?"',]/), ...text.split(/[\s=&?"',:@]/)]);
}

/** @param {string} path */
function followed(path) {
  const parts = path.split('/');
  const end = parts.lastIndexOf('..') + 1;
  return resolve(fs.realpathSync.native(parts.slice(0, end).join('/')), ...parts.slice(end));
}

/**
 * @param {Record<string, any>} owner
 * @param {string} name
 * @param {string} access
 */
function guard(owner, name, access) {
  if (typeof owner[name] !== 'function') return;
  owner[name] = new Proxy(owner[name], {
    apply(original, self, parameters) {
      const flags = typeof parameters[1] === 'function' ? 'r' : (parameters[1] ?? 'r');
      [...access].forEach((kind, index) => {
        check(parameters[index], kind === 'w' || (kind === 'o' && flags !== 'r' && flags !== 0));
      });
      return Reflect.apply(original, self, parameters);
    },
  });
}

for (const [access, names] of ACCESS) {
  for (const name of names.split(' ')) {
    guard(fs, name, access);
    guard(fs, `${name}Sync`, access);
    guard(fs.promises, name, access);
  }
}
syncBuiltinESMExports();

/** @type {<T>(roots: Roots | null, input: any, handler: (input: any) => T) => T} */
export function confined(roots, input, handler) {
  if (!roots) return handler(input);
  const confinement = {...roots, cwd: input.cwd ?? input.workDir, words: [...new Set(wordsOf(input))]};
  return current.run(confinement, handler, input);
}
