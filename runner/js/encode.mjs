// Encodes a dyno's values as JSON. `decode` in `script.rs` reads them.
const ORIGIN = Symbol.for('@dynobox/sdk/origin');
const MAX_DEPTH = 64;

/** Replaces lone surrogates, which JSON may hold but Rust's strings cannot. */
const wellFormed = (/** @type {string} */ _, /** @type {unknown} */ value) =>
  typeof value === 'string' ? value.toWellFormed() : value;

export const toLine = (/** @type {unknown} */ message) => `${JSON.stringify(message, wellFormed)}\n`;

/**
 * Values that JSON cannot represent, such as functions, go under keys that start with NUL.
 * @param {unknown} root
 * @param {Function[]} handlers collects the functions; each is encoded as its index in this list
 * @param {(stack: unknown) => number[] | undefined} [locationIn]
 */
export function encode(root, handlers, locationIn) {
  const other = (/** @type {string} */ words) => ({'\0other': words});
  /** @type {(value: any, depth: number) => unknown} */
  const visit = (value, depth) => {
    if (depth > MAX_DEPTH) throw new Error(`values may be nested ${MAX_DEPTH} deep at most, and not in a cycle`);
    if (value === null || ['string', 'boolean'].includes(typeof value) || Number.isFinite(value)) return value;
    if (typeof value === 'function') return {'\0function': handlers.push(value) - 1};
    if (typeof value !== 'object') return other(String(value));
    if (value instanceof RegExp) return {'\0regex': [value.source, value.flags]};
    if (Array.isArray(value)) return Array.from(value, (item) => visit(item, depth + 1));
    if (value instanceof Date) return value.toJSON();
    const kind = Object.prototype.toString.call(value).slice(8, -1);
    if (kind !== 'Object' && kind !== 'Module') return other(`a ${kind}`);
    const members = Object.entries(value).filter(([, member]) => member !== undefined);
    const encoded = members.map(([key, member]) => [key, visit(member, depth + 1)]);
    return {...Object.fromEntries(encoded), '\0place': value[ORIGIN] && locationIn?.(value[ORIGIN])};
  };
  return visit(root, 0);
}
