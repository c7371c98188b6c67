// A key presses the control that names it in `aria-keyshortcuts`, or moves through the rows.

import { h } from './dom.js';
import { button, openDialog } from './parts.js';

const KEYS = [
  ['o  f', 'Overview, flow'],
  ['/', 'Search'],
  ['j  k', 'Next row, previous row'],
  ['h  l', 'In the flow: the column to the left, to the right'],
  ['Enter', 'Open the row. In the flow, pin it with its neighbours'],
  ['x', 'Select the letter'],
  ['[  ]', 'Newer page, older page'],
  ['s', 'Scan'],
  ['r  p', 'Replay or purge the open letter, else the selection, else the list. Both ask first'],
  ['e', 'Edit the open letter'],
  ['Esc', 'Close'],
  ['t', 'Light or dark'],
];

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const { key, target } = event;
  // Some layouts need Alt or AltGr to type a bracket.
  const isChord = event.metaKey || ((event.ctrlKey || event.altKey) && !'[]'.includes(key));
  if (isChord || document.querySelector('dialog[open]')) {
    return;
  }
  if (target instanceof HTMLInputElement && target.type === 'search') {
    if (key === 'Enter' || key === 'Escape') {
      event.preventDefault();
      target.blur();
    }
    return;
  }
  if (key === 'j' || key === 'k') {
    move(key === 'j' ? 1 : -1);
  } else if (key === 'h' || key === 'l') {
    moveSideways(key === 'l' ? 1 : -1);
  } else if (key === 'x') {
    document.activeElement?.closest('tr')?.querySelector('input')?.click();
  } else if (press(key)) {
    event.preventDefault();
  }
}

export function showKeys() {
  const pairs = KEYS.map(([keys, meaning]) => [
    h(
      'dt',
      {},
      keys.split('  ').map((key) => h('kbd', {}, key)),
    ),
    h('dd', {}, meaning),
  ]);
  const foot = h(
    'footer',
    {},
    button('Close', () => dialog.close()),
  );
  const dialog = openDialog('Keys', h('h2', {}, 'Keys'), h('dl', { class: 'keys' }, pairs), foot);
}

/**
 * Of several controls the last wins, which is that of the open letter.
 * @param {string} key
 */
function press(key) {
  const controls = document.querySelectorAll(`[aria-keyshortcuts="${CSS.escape(key)}"]`);
  const control = [...controls].findLast((it) => it.checkVisibility());
  if (control instanceof HTMLInputElement) {
    control.select();
    control.focus();
  } else if (control instanceof HTMLElement) {
    control.click();
  }
  return control !== undefined;
}

/**
 * While a letter is open, the one that is moved to takes its place.
 * @param {1 | -1} step
 */
function move(step) {
  const isOpen = document.querySelector('.panel') !== null;
  const scope = isOpen ? '[aria-label="Letters"] ' : '';
  /** @type {HTMLElement[]} */
  const links = [...document.querySelectorAll(`${scope}a.row-link`)].filter(
    (it) => it instanceof HTMLElement,
  );
  const row = isOpen
    ? document.querySelector(`${scope}[aria-current]`)
    : document.activeElement?.closest('tr, .node');
  const current = links.findIndex((link) => row?.contains(link));
  const next = links[current < 0 ? 0 : current + step];
  next?.focus();
  if (isOpen) {
    next?.click();
  }
}

/** @param {1 | -1} step */
function moveSideways(step) {
  const columns = [...document.querySelectorAll('.column:has(a.row-link)')];
  const current = columns.findIndex((column) => column.contains(document.activeElement));
  const link = columns[current < 0 ? 0 : current + step]?.querySelector('a.row-link');
  if (link instanceof HTMLElement) {
    link.focus();
  }
}
