import {artifact, defineDyno, finalMessage, tool} from '@dynobox/sdk';

export default defineDyno({
  name: 'example',
  harnesses: ['claude-code'],
  scenarios: [
    {
      name: 'inspects package.json',
      setup: [
        `cat > package.json <<'JSON'
{"name": "example", "scripts": {"test": "echo ok"}}
JSON`,
      ],
      prompt: 'Read package.json with a shell command, and tell me whether it has a test script.',
      assertions: [
        tool.called('shell'),
        tool.called('shell', {includes: 'package.json'}),
        tool.notCalled('edit_file'),
        artifact.contains('package.json', 'echo ok'),
        finalMessage.contains('test'),
      ],
    },
  ],
});
