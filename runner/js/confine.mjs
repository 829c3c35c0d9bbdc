// Holds a handler's use of `node:fs` to some directories while it answers a sandboxed agent.
//
// The handler is trusted and its input is not: `join(cwd, argv[0])` must not reach the host's
// files when the agent passes `../../.ssh/id_ed25519`.
import {AsyncLocalStorage} from 'node:async_hooks';
import fs from 'node:fs';
import {syncBuiltinESMExports} from 'node:module';
import {resolve} from 'node:path';
import {fileURLToPath} from 'node:url';

/** @typedef {{read: string[], write: string[]}} Confinement */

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
  const roots = writes ? confinement.write : [...confinement.write, ...confinement.read];
  // The kernel follows a link before it takes `..`, so a path that still holds one may go anywhere.
  const paths = [resolve(String(named))];
  if (String(named).split('/').includes('..')) paths.push(followed(String(named)));
  if (paths.every((path) => roots.some((root) => `${path}/`.startsWith(`${root}/`)))) return;
  const verb = writes ? 'write' : 'read';
  throw new Error(`a handler for a sandboxed job cannot ${verb} ${named}, which is outside its work directory`);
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

/** @type {<T>(confinement: Confinement | null, handler: () => T) => T} */
export const confined = (confinement, handler) => current.run(confinement ?? undefined, handler);
