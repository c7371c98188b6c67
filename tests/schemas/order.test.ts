// Fails once the zod schema and events.yaml have drifted apart.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { parseAllDocuments } from 'yaml';
import { reads } from './order.ts';

test('the manifest has the schema of the type', () => {
  const resources = parseAllDocuments(readFileSync('events.yaml', 'utf8')).map((it) => it.toJS());
  const consumer = resources.find((it) => it.metadata.name === 'notifications');
  assert.deepEqual(consumer.spec.events[0].schemas[0].schema, reads);
});
