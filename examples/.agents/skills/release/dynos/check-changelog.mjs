// Runs in the job's work directory, after the agent. The agent cannot see this file.
import assert from 'node:assert/strict';
import {readFileSync} from 'node:fs';

const newest = /^## (.+)$/m.exec(readFileSync('CHANGELOG.md', 'utf8'))?.[1];
assert.equal(newest, readFileSync('VERSION', 'utf8').trim());
