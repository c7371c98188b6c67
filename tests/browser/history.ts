// The history: an order's way through its consumers, and the replay of a range.

import assert from 'node:assert/strict';
import { assertFitsWindow, click, main, page, rows, run, sees } from './browser.ts';

const [url, since] = process.argv.slice(2);
const fill = (label: string, text: string) => page.getByLabel(label, { exact: true }).fill(text);

await run({
  async 'a search shows what is known of each event in each consumer'() {
    await page.goto(url);
    await page.getByRole('link', { name: 'History' }).click();
    await fill('Id, key or correlation id', '<b>none');
    await click(main, 'Search');
    await sees('has the id, key or correlation id <b>none.');
    await fill('Id, key or correlation id', 'o-7');
    await click(main, 'Search');
    await sees('CARD_DECLINED', rows('Events').filter({ hasText: 'order.placed-17' }));
    assert.equal(await rows('Events').count(), 6);
    await assertFitsWindow();
  },

  async 'a range from before the history has no preview'() {
    await fill('Since', '2d');
    await click(main, 'Preview');
    await sees('reaches back only to');
  },

  async 'a preview counts by type, and says what is left out'() {
    await fill('Since', since);
    await fill('Rate', '5/s');
    await click(main, 'Preview');
    await sees('pay is AtMostOnce, and is left out');
    const cells = await rows('Preview').locator('td').allInnerTexts();
    assert.deepEqual(cells, ['order.placed', '30', '0', 'pay', '0', '30']);
  },

  async 'the replay shows its progress and its end'() {
    await click(main, /^Send 30 events to/);
    await sees(/of 30 sent, about/);
    await sees('30 events sent to billing');
  },
});
