// What a person with the on-call Role sees while things break.

import assert from 'node:assert/strict';
import { ask, click, consumer, context, dialog, main, page, run, sees } from './browser.ts';

const [url] = process.argv.slice(2);
const banner = page.locator('#failure');
const healthy = page.getByText('Healthy');

async function startReplay(rate: string) {
  await click(main, /^Replay all \d+$/);
  await dialog.getByLabel('Rate').selectOption(rate);
  await click(dialog, /^Replay \d+ letters$/);
  await sees(/^[1-9]\d* of \d+$/);
}

await run({
  async 'without the right to read the Lease, nothing is healthy'() {
    await page.goto(url);
    await sees('It is not known whether an operator is running', banner);
    await sees('Age unknown', consumer('audit'));
    assert.equal(await healthy.count(), 0);
  },

  async 'with it, only the consumer that has a pod is'() {
    await ask("the chart's rights");
    await sees('Healthy', consumer('audit'));
    await sees('No pod', consumer('idle'));
    await sees('Suspended', consumer('resting'));
    assert.equal(await healthy.count(), 1);
    assert.equal(await banner.innerText(), '');
  },

  async 'a scan that the Role does not allow says so'() {
    await page.getByRole('link', { name: 'audit' }).click();
    await click(main, 'Scan');
    await sees('"garenne-consumer-audit" is forbidden');
  },

  async 'a replay that is cut off accounts for every letter'() {
    await page.keyboard.press('o');
    await page.getByRole('link', { name: 'billing' }).click();
    await click(main, 'Scan');
    await sees('1–50 of 400');
    await startReplay('5');
    const arrived = Number(await ask('a cut with copies on their way'));
    await sees('Replay failed');
    const account = await page.getByText(/^Of 400: /).innerText();
    const [, replayed, left, inDoubt] = Array.from(account.matchAll(/\d+/g), Number);
    assert.equal(replayed + left + inDoubt, 400, account);
    assert(replayed < arrived && arrived <= replayed + inDoubt, `${arrived} arrived. ${account}`);
  },

  async 'a scan in another tab reaches this one, and an old token signs neither out'() {
    await ask('the broker');
    const other = await context.newPage();
    await other.goto(`${page.url()}#token=of-an-earlier-run`);
    await other.getByRole('button', { name: 'Scan again' }).click();
    await other.getByText('Replay failed').waitFor({ state: 'detached' });
    await other.close();
    await page.getByText('Replay failed').waitFor({ state: 'detached' });
    await page.locator('.running').waitFor({ state: 'detached' });
    await startReplay('1');
  },

  async 'a job that the plugin no longer knows ends'() {
    const next = await ask('a new run');
    await sees('Replay lost');
    await page.goto(next);
    await sees('Healthy', consumer('audit'));
  },

  async 'old counts say so before a frozen API server is given up, wherever the page is scrolled'() {
    await page.setViewportSize({ width: 1360, height: 400 });
    await ask('a frozen API server');
    await sees('slow to answer', banner);
    await sees(/^These counts were read \d+ s ago/, banner);
    assert.equal(await healthy.count(), 0);
    await page.evaluate(() => scrollTo(0, 10_000));
    assert(await page.evaluate(() => scrollY > 100));
    const place = await banner.boundingBox();
    assert(place && place.y >= 0 && place.y < 100);
  },

  async 'they are current again when it answers'() {
    await page.setViewportSize({ width: 1360, height: 860 });
    await ask('the API server');
    await sees('Healthy', consumer('audit'));
  },

  async 'a stopped operator makes every count stale'() {
    await ask('no operator');
    await sees('No operator is running', banner);
    await sees(/last counted (just now|\d+ s ago)/, banner);
    await sees('the state of 4 consumers is not known');
    await sees('Stale', consumer('audit'));
    assert.equal(await healthy.count(), 0);
  },
});
