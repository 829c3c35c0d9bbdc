// `@dynobox/sdk/ir`: the compiled form of a config. To check a compiled value, this module converts
// the value back to the config that an author would write, and checks that config.
import {DynoboxConfigError, check, schema} from './check.mjs';

/** @typedef {typeof import('@dynobox/sdk/ir')} Module */

/** @type {Module['IR_VERSION']} */
export const IR_VERSION = '0.3';

const STUB = {name: 'stub', prompt: 'stub'};

/** @type {(value: any) => any} */
function plain(value) {
  if (value instanceof RegExp) return {source: value.source, flags: value.flags};
  if (Array.isArray(value)) return value.map(plain);
  if (typeof value !== 'object' || value === null) return value;
  const members = Object.entries(value).filter(([, member]) => member !== undefined);
  return Object.fromEntries(members.map(([key, member]) => [key, plain(member)]));
}

/** @type {(node: any) => any} */
const compiled = ({endpoint, steps, json, input, ...rest}) => ({
  ...plain({...rest, endpointId: endpoint}),
  ...(json !== undefined && {json}),
  ...(input !== undefined && {input}),
  ...(steps && {steps: steps.map(compiled)}),
});

/** @type {Module['irAssertionFromNode']} */
export const irAssertionFromNode = (id, node) => ({...compiled(node), id});

/**
 * @param {any} value
 * @param {Record<string, 'string' | 'array' | 'object'>} kinds the members that it must have
 * @param {(string | number)[]} path
 */
function requireKeys(value, kinds, path) {
  for (const [key, kind] of Object.entries(kinds)) {
    const found = Array.isArray(value?.[key]) ? 'array' : typeof value?.[key];
    if (found !== kind || !value[key]) throw new DynoboxConfigError(`expected a value of type ${kind}`, [...path, key]);
  }
  return value;
}

/** @type {(node: any, keyOf: (id: string) => string) => any} */
function authoredNode(node, keyOf) {
  const authored = (/** @type {unknown} */ step) => authoredNode(step, keyOf);
  if (Array.isArray(node?.steps)) return {...node, steps: node.steps.map(authored)};
  if (!String(node?.type).startsWith('http.')) return node;
  return {...node, endpointId: undefined, endpoint: node.endpointId && keyOf(node.endpointId)};
}

/** @type {(value: any, keyOf: (id: string) => string, path: (string | number)[]) => any} */
function authoredAssertion(value, keyOf, path) {
  return {...authoredNode(requireKeys(value, {id: 'string'}, path), keyOf), id: undefined};
}

/** @type {(value: any, path: (string | number)[]) => [string, object]} */
function authoredEndpoint(value, path) {
  const {key, ...rest} = requireKeys(value, {id: 'string', key: 'string'}, path);
  return [key, {...rest, id: undefined}];
}

/** @type {(value: any, path: (string | number)[]) => object} */
function authoredScenario(value, path) {
  requireKeys(value, {id: 'string', setup: 'array', fixtures: 'array', cliMocks: 'object'}, path);
  requireKeys(value, {harnesses: 'array', endpoints: 'array', assertions: 'array'}, path);
  /** @type {{harnesses: any[], endpoints: any[], assertions: any[]}} */
  const {harnesses, endpoints, assertions} = value;
  const keyOf = (/** @type {string} */ id) => endpoints.find((endpoint) => endpoint.id === id)?.key ?? id;
  return {
    ...value,
    id: undefined,
    harnesses: harnesses.map((harness, n) => requireKeys(harness, {id: 'string'}, [...path, 'harnesses', n])),
    endpoints: Object.fromEntries(endpoints.map((each, n) => authoredEndpoint(each, [...path, 'endpoints', n]))),
    assertions: assertions.map((assertion, n) => authoredAssertion(assertion, keyOf, [...path, 'assertions', n])),
  };
}

/**
 * Checks a scenario that wraps the value under test. Removes the first `depth` parts of an error's
 * path, so that the path is relative to that value.
 * @param {object} scenario
 * @param {number} depth
 */
function checkWithin(scenario, depth) {
  try {
    check({scenarios: [scenario]});
  } catch (error) {
    if (!(error instanceof DynoboxConfigError)) throw error;
    throw new DynoboxConfigError(error.issues[0].message, error.issues[0].path.slice(depth));
  }
}

/** @type {(value: unknown, path: string[]) => void} */
function checkVersion(value, path) {
  if (value !== IR_VERSION) throw new DynoboxConfigError(`expected "${IR_VERSION}"`, path);
}

export const irVersionSchema = schema((value) => checkVersion(value, []));

export const irHarnessConfigSchema = schema((value) =>
  checkWithin({...STUB, harnesses: [requireKeys(value, {id: 'string'}, [])]}, 4),
);

export const irEndpointSchema = schema((value) =>
  checkWithin({...STUB, endpoints: Object.fromEntries([authoredEndpoint(value, [])])}, 4),
);

/**
 * Declares the MCP tools that an assertion names, so that the assertion can be checked by itself.
 * @param {any} assertion
 */
function stubMocks(assertion) {
  /** @type {Record<string, {tools: object}>} */
  const mcpMocks = {};
  for (const {type, server, tool} of [assertion, assertion?.steps].flat().filter(Boolean)) {
    if (!String(type).startsWith('mcp.')) continue;
    mcpMocks[server] = {tools: {...mcpMocks[server]?.tools, [tool]: {inputSchema: {type: 'object'}, response: {content: []}}}};
  }
  return Object.keys(mcpMocks).length > 0 ? {mcpMocks} : {};
}

export const irAssertionSchema = schema((value) => {
  const endpoints = {any: {method: 'GET', url: 'https://stub.invalid/'}};
  checkWithin({...STUB, endpoints, ...stubMocks(value), assertions: [authoredAssertion(value, () => 'any', [])]}, 4);
});

export const irScenarioSchema = schema((value) => checkWithin(authoredScenario(value, []), 2));

export const irSchema = schema((value) => {
  checkVersion(value?.version, ['version']);
  /** @type {any[]} */
  const scenarios = requireKeys(value, {scenarios: 'array'}, []).scenarios;
  check({...value, scenarios: scenarios.map((scenario, n) => authoredScenario(scenario, ['scenarios', n]))});
});
