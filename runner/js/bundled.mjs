// The modules that dynobox supplies itself, even if a package of the same name is installed.

/** @type {ReadonlyMap<string, URL>} */
export const BUNDLED = new Map([
  ['@dynobox/sdk', new URL('sdk.mjs', import.meta.url)],
  ['@dynobox/sdk/compiler', new URL('compiler.mjs', import.meta.url)],
  ['@dynobox/sdk/ir', new URL('ir.mjs', import.meta.url)],
]);
