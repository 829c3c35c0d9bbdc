// `@dynobox/sdk/compiler`: checks a config, and merges what its scenarios inherit.
import {DynoboxConfigError, check, schema} from './check.mjs';
import {IR_VERSION, irAssertionFromNode} from './ir.mjs';

/** @typedef {typeof import('@dynobox/sdk/compiler')} Compiler */

export {DynoboxConfigError};

/** @type {Compiler['configSchema']} */
export const configSchema = schema(check);

/** @type {Compiler['resolveConfigModule']} */
export function resolveConfigModule(/** @type {any} */ module) {
  if (module?.default === undefined) throw new DynoboxConfigError('the module has no default export');
  return configSchema.parse(module.default?.default ?? module.default);
}

/** @type {<T extends object>(object: T) => T} */
const present = (object) =>
  /** @type {any} */ (Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined)));

/** @type {Compiler['compile']} */
export function compile(config) {
  const scenarios = check(config).map(({slug, assertions: ids}, index) => {
    const own = config.scenarios[index];
    const endpointId = (/** @type {string} */ key) => `endpoint.${slug}.${key}`;
    /** @type {(node: any) => any} */
    const linked = (node) => {
      if (node.steps) return {...node, steps: node.steps.map(linked)};
      return node.endpoint ? {...node, endpoint: endpointId(node.endpoint)} : node;
    };
    const harnesses = own.harnesses ?? config.harnesses ?? ['claude-code'];
    const packages = [config.with ?? [], own.with ?? []].flat();
    return present({
      id: `scenario.${slug}`,
      name: own.name,
      prompt: own.prompt,
      harnesses: harnesses.map((id) => (typeof id === 'string' ? {id} : id)),
      setup: [...(config.setup ?? []), ...(own.setup ?? [])],
      fixtures: [...new Set([own.fixtures ?? []].flat())],
      cliMocks: own.cliMocks ?? {},
      endpoints: Object.entries({...config.endpoints, ...own.endpoints}).map(([key, {method, url}]) => ({
        id: endpointId(key),
        key,
        method,
        url,
      })),
      assertions: (own.assertions ?? []).map((node, n) => irAssertionFromNode(ids[n], linked(node))),
      httpMocks: own.httpMocks,
      env: (config.env || own.env) && {...config.env, ...own.env},
      timeout: own.timeout ?? config.timeout,
      threshold: own.threshold ?? config.threshold,
      runtime: own.runtime ?? config.runtime,
      with: packages.length > 0 ? packages : undefined,
      memory: own.memory ?? config.memory,
    });
  });
  return present({version: IR_VERSION, scenarios, name: config.name, target: config.target});
}
