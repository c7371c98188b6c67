// Looks up who writes and who reads a type.

import assert from 'node:assert/strict';
import { assertFitsWindow, complaints, page, run, sees } from './browser.ts';

const [url] = process.argv.slice(2);
const party = (side: string, name: string) =>
  page.getByRole('region', { name: side }).getByRole('article').filter({ hasText: name }).first();

await run({
  async 'a type shows its writers and its readers, with their schemas'() {
    await page.goto(url);
    await page.getByRole('link', { name: 'Flow' }).click();
    await page.getByRole('link', { name: 'Open order.placed' }).click();
    await sees('order.placed, version 1', party('Writers', 'shop'));
    await sees('"amount"', party('Writers', 'shop'));
    await sees('<b>cents</b>', party('Readers', 'billing'));
    await sees('No schema', party('Readers', 'audit'));
  },

  async 'both sides say what does not fit, on a narrow screen too'() {
    await page.setViewportSize({ width: 400, height: 860 });
    await page.reload();
    await sees('does not fit', party('Writers', 'shop'));
    await sees('does not fit', party('Readers', 'billing'));
    await assertFitsWindow();
    assert.deepEqual(complaints, []);
  },
});
