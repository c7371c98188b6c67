// Letters that a replay does not simply settle: risky, dying again, unrouted or orphaned.

import assert from 'node:assert/strict';
import {
  ask,
  click,
  complaints,
  consumer,
  dialog,
  group,
  main,
  page,
  panel,
  rows,
  run,
  sees,
} from './browser.ts';

const [url, home, team] = process.argv.slice(2);
const visit = (path: string) => page.goto(new URL(path, url).href);
const open = async (id: string) => {
  await page.getByRole('link', { name: id, exact: true }).click();
  await sees(id, panel);
};

await run({
  async 'a publisher that is not Ready says why in the flow'() {
    await page.goto(url);
    await sees(`EventPublisher ${home}/stray: Not ready`);
    await visit(`/flow?q=${home}/stray`);
    await sees('ExchangeMissing', page.locator('.node.source'));
  },

  async 'poison in a selection does not hide that work may be done'() {
    await visit(`/consumers/${home}/billing`);
    await click(main, 'Scan');
    await page.getByRole('checkbox', { name: 'Select this page' }).check();
    await page.keyboard.press('r');
    await sees('1 poison', dialog);
    await sees('1 of an AtMostOnce type', dialog);
  },

  async 'the editor warns of it too'() {
    await click(dialog, 'Cancel');
    await click(main, 'Clear');
    await open('payout-1');
    await page.keyboard.press('e');
    await sees('of an AtMostOnce type', dialog);
  },

  async 'a replay whose letters all die again has failed'() {
    await click(dialog, 'Cancel');
    await page.keyboard.press('Escape');
    await click(group('CARD_DECLINED'), 'Replay');
    await click(dialog, 'Replay 3 letters');
    await sees('Replay failed');
    await sees('Of 3: 3 replayed, 0 left, 0 in doubt. 3 died again.');
    await group('rejected').getByText('3', { exact: true }).waitFor();
  },

  async 'unrouted events are reached from the overview'() {
    await page.keyboard.press('o');
    await page
      .locator('.notice', { hasText: home })
      .getByRole('link', { name: '3 unrouted events' })
      .click();
    await click(main, 'Scan');
    await open('typo');
    await sees('No queue took it', panel);
  },

  async 'one is edited, and of the rest the one with no taker stays'() {
    await page.keyboard.press('e');
    const field = dialog.getByRole('textbox');
    await field.fill((await field.inputValue()).replace('4111', '4112'));
    await click(dialog, 'Replay 1 edited event');
    await sees('1 event edited and replayed');
    await click(main, 'Replay all 2');
    await click(dialog, 'Replay 2 events');
    await sees('Replay succeeded in part');
    await sees('Of 2: 1 replayed, 1 left, 0 in doubt.');
  },

  async 'a replay that skips all has failed'() {
    await sees('1–1 of 1');
    await click(group('unheard'), 'Replay');
    await click(dialog, 'Replay 1 event');
    await sees('every selected letter was skipped');
    await sees('Replay failed');
  },

  async 'it is purged'() {
    await click(group('unheard'), 'Purge');
    await click(dialog, 'Purge 1 event');
    await sees('1 event purged');
    await sees('No unrouted events');
  },

  async 'a deleted consumer keeps its namespace, its name and its page'() {
    await visit(`/consumers/${team}/warehouse`);
    await sees('2 dead letters');
    await ask('its deletion');
    await sees('Deleted', page.getByRole('heading', { level: 1 }));
    await page.keyboard.press('o');
    await consumer('warehouse').filter({ hasText: team }).getByRole('link').click();
    await click(main, 'Scan');
    await sees('1–2 of 2');
  },

  async 'letters that are gone are no longer shown'() {
    await ask('a purge by a colleague');
    await sees('Those of the last scan have left the queue since');
    assert.equal(await rows('Letters').count(), 0);
    assert.deepEqual(complaints, []);
  },
});
