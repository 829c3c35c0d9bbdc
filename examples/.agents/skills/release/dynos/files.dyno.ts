import {readFileSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';

import {artifact, defineDyno, dyno, verify} from '@dynobox/sdk';
import type {CliMockHandlerContext, CliMockResponse} from '@dynobox/sdk';

/** Stands in for `publish`, and notes what `VERSION` held when it was called. */
function publish({cwd}: CliMockHandlerContext): CliMockResponse {
  writeFileSync(join(cwd, 'published.txt'), readFileSync(join(cwd, 'VERSION')));
  return {exitCode: 0, stdout: 'published\n'};
}

const here = dyno.here(import.meta.url);

export default defineDyno({
  name: 'release',
  harnesses: [{id: 'claude-code', permissionMode: 'dangerous'}],
  scenarios: [
    {
      name: 'updates the files before it publishes',
      prompt: 'Use the release skill to release 1.1.0.',
      cliMocks: {publish: {handler: publish}},
      assertions: [
        artifact.contains('published.txt', '1.1.0'),
        {...verify.succeeds(`node ${here.q('check-changelog.mjs')}`), label: 'the changelog agrees'},
      ],
    },
  ],
});
