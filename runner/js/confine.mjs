// Restricts a handler's `node:fs` calls to given directories while it answers a sandboxed agent.
//
// The handler is trusted, but its input is not: `join(cwd, argv[0])` must not reach the host's
// files when the agent passes `../../.ssh/id_ed25519`.
import {AsyncLocalStorage} from 'node:async_hooks';
import fs from 'node:fs';
import {syncBuiltinESMExports} from 'node:module';
import {join, resolve} from 'node:path';
import {unescape} from 'node:querystring';
import {fileURLToPath} from 'node:url';

/** @typedef {{read: string[], write: string[]}} Roots */
/** @typedef {Roots & {cwd: string, words: string[]}} Confinement */

/**
 * The `fs` functions, grouped by what they do with their leading path parameters. Each letter is
 * one parameter: `r` is read, `w` is written, and `o` depends on the open flags.
 */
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
  // The kernel resolves a symlink before a following `..`, so also check where that really leads.
  const paths = [resolve(String(named))];
  if (String(named).split('/').includes('..')) paths.push(resolveDotDots(String(named)));
  const isIn = (/** @type {string[]} */ roots) => paths.every((path) => roots.some((root) => contains(root, path)));
  if (isIn(confinement.write)) return;
  if (!writes && isIn(confinement.read) && !paths.some((path) => isNamedByAgent(path, confinement))) return;
  const verb = writes ? 'write' : 'read';
  throw new Error(`a handler for a sandboxed job cannot ${verb} ${named}, which is outside its work directory`);
}

const contains = (/** @type {string} */ directory, /** @type {string} */ path) =>
  `${path}/`.startsWith(`${directory}/`);

/**
 * Whether `path` seems to come from the agent's input. A handler may read a project file of its
 * own choosing, but not a file that the agent named.
 * @param {string} path
 * @param {Confinement} confinement
 */
function isNamedByAgent(path, {read, cwd, words}) {
  return words.some((word) => {
    const named = [resolve(cwd, word), join(cwd, word)];
    const readable = named.filter((place) => read.some((root) => contains(root, place)));
    if (readable.some((place) => contains(resolve(place), path))) return true;
    // Whichever directory the handler starts from, a path built from a word with `..` contains the
    // part of the word after the last `..`.
    const parts = word.split('/');
    const tail = resolve('/', ...parts.slice(parts.lastIndexOf('..') + 1));
    return parts.includes('..') && tail !== '/' && path.includes(tail);
  });
}

/**
 * Lists every string in a handler's input, both whole and split at common separators.
 * @param {unknown} input
 * @returns {string[]}
 */
function wordsOf(input) {
  if (typeof input !== 'string') return Object.values(input ?? {}).flatMap(wordsOf);
  return [input, unescape(input)].flatMap((text) => [text, ...text.split(/[=&?"',]/), ...text.split(/[\s=&?"',:@]/)]);
}

/**
 * Resolves `path` as the kernel does up to its last `..`, following symlinks.
 * @param {string} path
 */
function resolveDotDots(path) {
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
