// Chromium, and what the scripts share. `plugin/browser.rs` runs them.
// With SCREENSHOTS=folder they save a picture of each step.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { basename, delimiter, join } from 'node:path';
import { createInterface } from 'node:readline';
import { chromium, type Locator } from 'playwright-core';

const browser = await chromium.launch({ executablePath: findChromium() });
export const context = await browser.newContext({ viewport: { width: 1360, height: 860 } });
context.setDefaultTimeout(90_000);
export const page = await context.newPage();
export const complaints: string[] = [];
page.on('pageerror', (error) => complaints.push(error.message));
page.on('dialog', (dialog) => complaints.push(`a script opened a ${dialog.type()}`));
page.on('console', (message) => {
  if (message.type() === 'error' && !message.text().includes('401')) {
    complaints.push(message.text());
  }
});
page.on('request', (request) => {
  if (new URL(request.url()).hostname !== '127.0.0.1') {
    complaints.push(`it loads ${request.url()}`);
  }
});

export const dialog = page.getByRole('dialog');
export const panel = page.getByRole('complementary');
export const rows = (table: string) => page.getByRole('table', { name: table }).locator('tbody tr');
export const group = (code: string) => rows('Groups').filter({ hasText: code });
export const click = (where: Locator, name: string | RegExp) =>
  where.getByRole('button', { name, exact: true }).click();
export const sees = (text: string | RegExp, where = page.locator('body')) =>
  where.getByText(text).first().waitFor();

export const main = page.locator('main');
export const consumer = (name: string) =>
  rows('Consumers').filter({ has: page.getByRole('link', { name, exact: true }) });

/** Has the test do something, and gives its answer. */
export async function ask(request: string): Promise<string> {
  const answers = createInterface({ input: process.stdin });
  console.log(`asks: ${request}`);
  const [answer] = await once(answers, 'line');
  answers.close();
  return answer;
}

export async function assertFitsWindow() {
  const cutOff = await page.evaluate(() =>
    [document.documentElement, ...document.querySelectorAll('.card, .scroll, .node')]
      .filter((it) => it.scrollWidth > it.clientWidth)
      .map((it) => it.className),
  );
  assert.deepEqual(cutOff, []);
}

export async function run(steps: Record<string, () => Promise<void>>) {
  try {
    for (const [index, [name, step]] of Object.entries(steps).entries()) {
      console.log(name);
      await step();
      if (process.env.SCREENSHOTS) {
        const file = `${basename(process.argv[1], '.ts')}-${index}.png`;
        await page.screenshot({ path: join(process.env.SCREENSHOTS, file) });
      }
    }
  } catch (error) {
    console.log(await page.locator('body').innerText(), complaints);
    throw error;
  } finally {
    await browser.close();
  }
}

function findChromium(): string {
  const folders = (process.env.PATH ?? '').split(delimiter);
  const found = process.env.CHROMIUM ?? folders.map((it) => join(it, 'chromium')).find(existsSync);
  assert(found, 'install chromium, or name it or Chrome in CHROMIUM');
  return found;
}
