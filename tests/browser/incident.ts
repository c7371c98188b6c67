// Settles an incident.

import assert from 'node:assert/strict';
import {
  assertFitsWindow,
  click,
  complaints,
  consumer,
  context,
  dialog,
  group,
  main,
  page,
  panel,
  rows,
  run,
  sees,
} from './browser.ts';

const [url, readOnlyUrl, markup] = process.argv.slice(2);
const shownMarkup = markup.replace('\u202e', '\\u{202e}');
const boxes = () => page.locator('.node .row-link');

await run({
  async 'without the token it says how to get in'() {
    await page.goto(new URL(url).origin);
    await sees('Open the address that kubectl garenne ui printed');
  },

  async 'read-only shows letters, and no way to change them'() {
    await page.goto(readOnlyUrl);
    await sees('Read-only');
    await page.getByRole('link', { name: 'billing' }).click();
    await click(main, 'Scan');
    await rows('Letters').first().getByRole('link').click();
    await sees('History', panel);
    assert.equal(await page.getByRole('button', { name: /Replay|Purge|Edit/ }).count(), 0);
    assert.equal(await page.getByRole('checkbox').count(), 0);
  },

  async 'the overview has the worst first, and the token leaves the address'() {
    await page.goto(url);
    await sees('1 consumer needs attention');
    assert.deepEqual(await rows('Consumers').getByRole('link').allInnerTexts(), [
      'billing',
      'audit',
    ]);
    assert.equal(new URL(page.url()).hash, '');
  },

  async 'the filter finds a type behind a wildcard, in spite of a space'() {
    await page.getByRole('searchbox').fill('order.refunded ');
    await consumer('billing').waitFor({ state: 'detached' });
    await sees('Healthy', consumer('audit'));
    await page.keyboard.press('Enter');
  },

  async 'the flow joins a publisher to each consumer of its type'() {
    await page.keyboard.press('f');
    await sees('124 dead', page.locator('.node.consumer', { hasText: 'billing' }));
    await page.locator('.edge').first().waitFor({ state: 'attached' });
    assert.equal(await page.locator('.edge').count(), 3);
    assert.equal(await page.locator('.edge.to-dead').count(), 1);
  },

  async 'the keyboard pins a box with its neighbours'() {
    for (const key of ['l', 'l', 'l', 'j', 'k', 'Enter']) {
      await page.keyboard.press(key);
    }
    await sees('Unpin');
    assert.deepEqual(await boxes().allInnerTexts(), ['shop', 'order.placed', 'audit']);
    await page.keyboard.press('Escape');
    await boxes().getByText('billing').waitFor();
  },

  async 'a search of the flow leaves what it names, also in a narrow window'() {
    await page.setViewportSize({ width: 400, height: 860 });
    await page.getByRole('searchbox').fill('BILL');
    await boxes().getByText('audit').waitFor({ state: 'detached' });
    assert.deepEqual(await boxes().allInnerTexts(), ['shop', 'order.placed', 'billing']);
    await assertFitsWindow();
  },

  async 'nothing is scanned unasked'() {
    await page.setViewportSize({ width: 1360, height: 860 });
    await page.getByRole('link', { name: 'Open billing' }).click();
    await sees('124 dead letters');
    assert.equal(await rows('Letters').count(), 0);
  },

  async 'a scan gives groups and pages'() {
    await page.keyboard.press('s');
    await sees('1–50 of 124');
    await sees(/^Scanned (just now|\d+ s ago)/);
    assert.deepEqual(await rows('Groups').locator('b').allInnerTexts(), ['120', '2', '1', '1']);
    await page.getByRole('link', { name: 'Oldest' }).click();
    await sees('101–124 of 124');
    await page.goBack();
    await sees('1–50 of 124');
  },

  async 'markup in a letter stays text, in a view that its URL brings back'() {
    await group('onerror').getByRole('link').click();
    await sees('1–1 of 1');
    await rows('Letters').getByRole('link').click();
    await sees('History', panel);
    await page.reload();
    await sees('1–1 of 1');
    assert.equal(await panel.getByRole('heading').first().innerText(), shownMarkup);
    await sees(shownMarkup, panel.locator('pre'));
    await sees(shownMarkup, panel.locator('dt'));
    assert.equal(await page.locator('main img').count(), 0);
  },

  async 'a search of the payloads finds a letter, which the keyboard opens'() {
    await page.keyboard.press('Escape');
    await panel.waitFor({ state: 'detached' });
    await page.getByRole('link', { name: 'All groups' }).click();
    await sees('1–50 of 124');
    for (const [search, range] of [
      ['result-undelivered ', '1–1 of 1'],
      ['billing-0', '1–50 of 124'],
      ['MÜLLER', '1–1 of 1'],
      ['poison', '1–2 of 2'],
    ]) {
      await page.getByRole('searchbox').fill(search);
      await sees(range);
    }
    await page.keyboard.press('Enter');
    await page.keyboard.press('/');
    await page.keyboard.type('fRNACE');
    await sees('1–1 of 1');
    for (const key of ['Enter', 'j', 'j', 'Enter']) {
      await page.keyboard.press(key);
    }
    await sees('12345678901234567891', panel);
  },

  async 'an edit of work that is done needs a tick, and an invalid one keeps its text'() {
    await page.keyboard.press('e');
    const field = dialog.getByRole('textbox');
    const original = await field.inputValue();
    await field.fill('{');
    await sees('No longer JSON', dialog);
    await field.fill(original.replace('occurredAt', 'when').replace('Frnace', 'France'));
    assert(await dialog.getByRole('button', { name: 'Replay 1 edited letter' }).isDisabled());
    await dialog.getByLabel('Run it again').check();
    await click(dialog, 'Replay 1 edited letter');
    await sees('occurredAt is missing', dialog);
  },

  async 'a valid edit is replayed'() {
    const field = dialog.getByRole('textbox');
    await field.fill((await field.inputValue()).replace('when', 'occurredAt'));
    await click(dialog, 'Replay 1 edited letter');
    await sees('1 letter edited and replayed');
    await panel.waitFor({ state: 'detached' });
    await sees('No letter matches');
  },

  async 'a replay of a group of poison takes none'() {
    await page.getByRole('link', { name: 'Show all 123' }).click();
    await click(group('POISON_MESSAGE'), 'Replay');
    await sees('2 poison, which would only die again', dialog);
    assert(await dialog.getByRole('button', { name: 'Replay 0 letters' }).isDisabled());
  },

  async 'a selection is confirmed with its count'() {
    await click(dialog, 'Cancel');
    await group('POISON_MESSAGE').getByRole('link').click();
    await sees('1–2 of 2');
    await page.getByRole('checkbox', { name: 'Select poison-a' }).check();
    await page.keyboard.press('j');
    await page.keyboard.press('x');
    await sees('2 selected');
    await page.keyboard.press('p');
    await sees('Purge 2 letters?', dialog);
  },

  async 'a slow replay shows its progress'() {
    await click(dialog, 'Purge 2 letters');
    await sees('2 letters purged');
    await page.getByRole('link', { name: 'Show all 121' }).click();
    await click(group('CARD_DECLINED'), 'Replay');
    await dialog.getByLabel('Rate').selectOption('1');
    await click(dialog, 'Replay 120 letters');
    await sees(/^[1-9]\d* of 120$/);
  },

  async 'after a reload it can still be cancelled'() {
    await page.reload();
    await click(page.locator('.running'), 'Cancel');
    await sees('Replay cancelled');
  },

  async 'it fits a narrow window, and can be dark'() {
    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await background();
    await page.keyboard.press('t');
    assert.notEqual(await background(), light);
    await page.setViewportSize({ width: 400, height: 860 });
    await assertFitsWindow();
  },

  async 'the rest is replayed at once'() {
    await click(group('CARD_DECLINED'), 'Replay');
    await dialog.getByLabel('Rate').selectOption('');
    await click(dialog, /^Replay \d+ letters$/);
    await sees('1–1 of 1');
  },

  async 'it says so when the plugin does not answer'() {
    assert.deepEqual(complaints, []);
    await context.setOffline(true);
    await sees('The plugin does not answer');
  },
});
