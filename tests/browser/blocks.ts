// Settles the events that block the keys of an ordered consumer.

import assert from 'node:assert/strict';
import { assertFitsWindow, click, complaints, dialog, page, run, sees } from './browser.ts';

const [url, readOnlyUrl] = process.argv.slice(2);
const block = (key: string) =>
  page.getByRole('article').filter({ has: page.getByText(key, { exact: true }) });

await run({
  async 'read-only shows a block, and no way to settle it'() {
    await page.setViewportSize({ width: 400, height: 860 });
    await page.goto(readOnlyUrl);
    await page.getByRole('link', { name: 'billing' }).click();
    await sees('Frnace', block('account-a'));
    assert.equal(await page.getByRole('button', { name: /Skip|Edit/ }).count(), 0);
    await assertFitsWindow();
  },

  async 'each block shows its key, what waits behind it and its payload'() {
    await page.setViewportSize({ width: 1360, height: 860 });
    await page.goto(url);
    await page.getByRole('link', { name: 'billing' }).click();
    await sees('1 event', block('account-a'));
    await sees('UNKNOWN_COUNTRY', block('account-b'));
  },

  async 'an edit that changes the key is refused, and keeps its text'() {
    await click(block('account-a'), 'Edit');
    const field = dialog.getByRole('textbox');
    await field.fill(
      (await field.inputValue()).replace('Frnace', 'France').replace('account-a', 'other'),
    );
    await click(dialog, 'Run in its place');
    await sees('it must keep its key', dialog);
    assert.match(complaints.pop() ?? '', /422/);
  },

  async 'an edit ends its block'() {
    const field = dialog.getByRole('textbox');
    await field.fill((await field.inputValue()).replace('other', 'account-a'));
    await click(dialog, 'Run in its place');
    await sees('Its pod has the new body of a-1');
    await block('account-a').waitFor({ state: 'detached' });
  },

  async 'a large body is fetched on request, and a skip asks first'() {
    await click(block('account-b'), 'Ask the pod for its large body');
    await sees('Atlantis', block('account-b'));
    await click(block('account-b'), 'Skip');
    await sees('Skip b-1?', dialog);
  },

  async 'a skip makes it a dead letter'() {
    await click(dialog, 'Skip 1 event');
    await sees('b-1 was skipped');
    await sees('No pod announces a block');
    await sees('1 dead letter');
    assert.deepEqual(complaints, []);
  },
});
