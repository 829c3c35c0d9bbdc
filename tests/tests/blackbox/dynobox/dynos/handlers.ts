import {readFile, rm, writeFile} from 'node:fs/promises';
import {join} from 'node:path';

import {CliMockHandlerContext, artifact, command, defineDyno, dyno, verify} from '@dynobox/sdk';

import {Greeting} from './helper.js';

console.log('loading');
let calls: number = 0;

async function greet({argv, cwd, env}: CliMockHandlerContext) {
  const name = await readFile(argv[0], 'utf8');
  await writeFile(join(cwd, `greeting-${++calls}`), `${Greeting.Plain} ${name.trim()}${env.MARK}`);
  await rm(join(cwd, 'stale'), {force: true});
  return {exitCode: 0, stdout: join(cwd, `greeting-${calls}`), ignored: true};
}

const calling = (name: string, handler: () => any) => ({
  name,
  prompt: 'tool; true',
  cliMocks: {tool: {handler}},
  assertions: [command.called('tool')],
});

export default defineDyno({
  scenarios: [
    {
      name: 'uses files',
      setup: ['mkdir sub; echo you > name; touch sub/stale'],
      prompt: 'cd sub; greet "$OLDPWD/name"\ncd sub; cat "$(MARK=? greet "$OLDPWD/name")" > ../seen',
      cliMocks: {greet: {handler: greet}},
      assertions: [
        artifact.contains('seen', 'hello you?'),
        artifact.notExists('sub/stale'),
        command.called('greet', {argsMatching: [/NAME$/i]}),
        verify.command(`node ${dyno.here(import.meta.url).q('check.mjs')}`, {
          stdout: {equals: 'greeting-1,greeting-2'},
        }),
      ],
    },
    calling('throws', () => Promise.reject(new Error('out of order'))),
    calling('invalid', () => ({exitCode: 256})),
  ],
});
