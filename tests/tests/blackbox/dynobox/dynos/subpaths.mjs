import assert from 'node:assert/strict';

import {anyOf, command, http} from '@dynobox/sdk';
import {DynoboxConfigError, compile, configSchema, resolveConfigModule} from '@dynobox/sdk/compiler';
import * as ir from '@dynobox/sdk/ir';

import helper from './helper.cjs';

const handler = () => ({exitCode: 0});
const config = {
  name: 'n',
  setup: ['first'],
  threshold: 0.5,
  endpoints: {ping: http.endpoint({method: 'GET', url: 'https://a.test/'})},
  scenarios: [
    {
      name: 'Sorts notes!',
      prompt: 'p',
      setup: ['second'],
      cliMocks: {git: {handler}},
      assertions: [
        {...command.called('git', {argsMatching: [/a/i]}), id: 'own', label: 'l'},
        anyOf([http.called('ping', {status: 200})]),
        helper.exists('a'),
      ],
    },
  ],
};
const compiled = compile(resolveConfigModule({default: config}));
const scenario = {
  id: 'scenario.sorts-notes',
  name: 'Sorts notes!',
  prompt: 'p',
  harnesses: [{id: 'claude-code'}],
  setup: ['first', 'second'],
  fixtures: [],
  cliMocks: {git: {handler}},
  endpoints: [{id: 'endpoint.sorts-notes.ping', key: 'ping', method: 'GET', url: 'https://a.test/'}],
  assertions: [
    {id: 'assertion.sorts-notes.own', label: 'l', type: 'command.called', executable: 'git', command: {argsMatching: [{source: 'a', flags: 'i'}]}},
    {id: 'assertion.sorts-notes.1', type: 'anyOf', steps: [{type: 'http.called', endpointId: 'endpoint.sorts-notes.ping', status: 200}]},
    {id: 'assertion.sorts-notes.2', type: 'artifact.exists', path: 'a'},
  ],
  threshold: 0.5,
};
assert.deepEqual(compiled, {version: '0.3', name: 'n', scenarios: [scenario]});

for (const [schema, good, bad, path] of [
  [configSchema, config, {scenarios: [{name: 's', prompt: 1}]}, ['scenarios', 0, 'prompt']],
  [ir.irSchema, compiled, {...compiled, version: '0.2'}, ['version']],
  [ir.irScenarioSchema, scenario, {...scenario, endpoints: []}, ['assertions', 1, 'steps', 0, 'endpoint']],
  [ir.irAssertionSchema, scenario.assertions[1], {...scenario.assertions[2], path: ''}, ['path']],
  [ir.irEndpointSchema, scenario.endpoints[0], {...scenario.endpoints[0], method: 'get'}, ['method']],
  [ir.irHarnessConfigSchema, {id: 'pi'}, 'pi', ['id']],
  [ir.irVersionSchema, ir.IR_VERSION, 3, []],
]) {
  assert.equal(schema.parse(good), good);
  assert.deepEqual(schema.safeParse(bad).error.issues[0].path, path);
  assert.throws(() => schema.parse(undefined), DynoboxConfigError);
}
assert.throws(() => resolveConfigModule({}), DynoboxConfigError);

export default config;
