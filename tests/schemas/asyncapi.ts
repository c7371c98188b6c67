// Reads an AsyncAPI document from standard input. Prints what its parser finds, or fails.

import { readFileSync } from 'node:fs';
import { Parser } from '@asyncapi/parser';

const { document, diagnostics } = await new Parser().parse(readFileSync(0, 'utf8'));
const errors = diagnostics.filter((it) => it.severity === 0);
if (!document || errors.length > 0) {
  console.error(errors);
  process.exit(1);
}
const operations = document.operations().map((operation) => ({
  title: operation.json().title,
  channel: operation.channels()[0].bindings().get('amqp')?.json(),
  bodies: operation.messages().map((message) => message.payload()?.json()),
}));
console.log(JSON.stringify(operations));
