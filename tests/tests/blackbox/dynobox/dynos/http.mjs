import {writeFileSync} from 'node:fs';

import {anyOf, artifact, http} from '@dynobox/sdk';

const {REAL, PIN} = process.env;
const curl = `set -f; curl -sS ${PIN}`;

function order({method, path, headers, body, workDir}) {
  writeFileSync(`${workDir}/order`, body);
  return {status: 201, json: {method, path, size: headers['x-size']}};
}

export default {
  endpoints: {
    real: {method: 'GET', url: `${REAL}/page?q=1`},
    other: {method: 'GET', url: `${REAL}/page`},
    upload: {method: 'POST', url: `${REAL}/upload`},
    order: {method: 'POST', url: 'https://mock.test/orders?now'},
  },
  scenarios: [
    {
      name: 'requests',
      prompt: [
        `${curl} '${REAL}/page?q=1'`,
        `${curl} -d tea -H 'X-Size: large' 'https://mock.test/orders?now' > reply`,
        `${curl} -i http://fixed.test/any > fixed`,
      ].join('\n'),
      httpMocks: {
        'mock.test': {handler: order},
        'fixed.test': {response: {status: 200, headers: {'X-Kind': 'fixed'}, body: 'always'}},
      },
      assertions: [
        anyOf([http.called('real', {status: 200})]),
        http.called('order', {status: 201}),
        http.notCalled('upload'),
        artifact.contains('order', 'tea'),
        artifact.contains('reply', '{"method":"POST","path":"/orders","size":"large"}'),
        artifact.contains('fixed', 'x-kind: fixed'),
        artifact.contains('fixed', 'always'),
        anyOf([http.notCalled('real')]),
        http.called('order', {status: 200}),
        http.notCalled('other'),
        http.called('other'),
      ],
    },
    {
      name: 'bodies',
      prompt: [
        `${curl} -d '{"item": "tea", "count": 2}' https://mock.test/orders?now`,
        `seq 100000 | (${curl} -X POST -T - ${REAL}/upload)`,
        `${curl} -d 'short and sweet' ${REAL}/upload`,
        `${curl} '${REAL}/page?q=1'`,
        `echo tea | gzip | (${curl} -X GET --data-binary @- -H 'Content-Encoding: gzip' ${REAL}/page)`,
      ].join('\n'),
      httpMocks: {'mock.test': {response: {status: 201}}},
      assertions: [
        http.called('order', {status: 201, json: {item: 'tea'}}),
        http.notCalled('order', {json: {count: 3}}),
        http.called('upload', {bodyIncludes: '\n99999\n100000\n'}),
        http.called('upload', {bodyIncludes: 'and sweet'}),
        http.notCalled('real', {bodyIncludes: 'tea'}),
        http.notCalled('order', {bodyIncludes: 'tea'}),
        http.notCalled('other', {bodyIncludes: 'tea'}),
      ],
    },
    {
      name: 'bad handler',
      prompt: `${curl} https://mock.test/`,
      httpMocks: {'mock.test': {handler: () => ({status: 'fine'})}},
      assertions: [http.notCalled('order')],
    },
  ],
};
