import {command} from '@dynobox/sdk';

const calling = (name, handler) => ({
  name,
  prompt: 'tool; true',
  cliMocks: {tool: {handler}},
  assertions: [command.called('tool')],
});

export default {
  scenarios: [
    calling('exits', () => process.exit(0)),
    calling('after exit', () => ({exitCode: 0})),
    {...calling('spins', () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)), timeout: 4},
    calling('after spin', () => ({exitCode: 0})),
  ],
};
