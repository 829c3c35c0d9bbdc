// Its job waits until the test writes the file `open` beside this one.
import {existsSync} from 'node:fs';

import {dyno, verify} from '@dynobox/sdk';

function gate() {
  console.error('at the gate');
  return {exitCode: existsSync(new URL('open', import.meta.url)) ? 0 : 1};
}

export default {
  scenarios: [
    {
      name: 'gated',
      prompt: 'until gate; do sleep 1; done',
      cliMocks: {gate: {handler: gate}},
      assertions: [
        verify.command(`wc -c < ${dyno.here(import.meta.url).q('large')}`, {stdout: {equals: '3000000'}}),
      ],
    },
  ],
};
