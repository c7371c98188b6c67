// The pieces that the views share.

/** @import { Attributes, Cause, Child, Counts, Finding, Tone } from './types.js' */

import { h } from './dom.js';
import { explain, number } from './format.js';
import { navigate, parameter, urlWith } from './router.js';

const TYPING_PAUSE_MS = 200;

/**
 * @param {Child} label
 * @param {() => unknown} click
 * @param {Attributes} [attributes]
 */
export function button(label, click, attributes = {}) {
  return h('button', { type: 'button', click, ...attributes }, label);
}

/**
 * @param {Tone | 'plain'} tone
 * @param {string} label
 */
export function badge(tone, label) {
  return h('span', { class: `badge ${tone}` }, label);
}

/**
 * @param {Tone} tone
 * @param {Child} title
 * @param {...Child} text
 */
export function notice(tone, title, ...text) {
  const role = tone === 'bad' ? 'alert' : 'status';
  return h('div', { class: `notice ${tone}`, role }, h('strong', {}, title), h('div', {}, text));
}

/**
 * A badge for each finding. Only what has none is healthy.
 * @param {{ findings: Finding[] }} subject
 */
export function stateBadges({ findings }) {
  const badges = findings.map(({ severity, label }) => badge(severity, label));
  return badges.length > 0 ? badges : badge('good', 'Healthy');
}

/**
 * A notice for each finding that says more than its badge.
 * @param {{ findings: Finding[] }} subject
 * @param {string} [whose]
 */
export function findingNotices({ findings }, whose) {
  return findings.map(({ severity, label, detail }) => {
    const title = whose ? `${whose}: ${label}` : label;
    return detail && notice(severity, title, `${explain(detail)}.`);
  });
}

/** For a replay to a consumer with `ordering`. */
export function outOfOrder() {
  return notice(
    'warn',
    'Out of order',
    'A replayed letter comes after the later events of its key.',
  );
}

/**
 * @param {string} title
 * @param {Child} text
 * @param {...Child} actions
 */
export function empty(title, text, ...actions) {
  return h('div', { class: 'empty' }, h('h3', {}, title), h('p', {}, text), actions);
}

export function loading() {
  const lines = [h('i'), h('i'), h('i')];
  return h('div', { class: 'loading', role: 'status', 'aria-label': 'Loading' }, lines);
}

/**
 * @param {string} label
 * @param {[title: Child, className?: string][]} columns
 * @param {Child[]} rows
 */
export function table(label, columns, rows) {
  const titles = columns.map(([title, name]) => h('th', { scope: 'col', class: name }, title));
  const head = h('thead', {}, h('tr', {}, titles));
  const whole = h('table', { 'aria-label': label }, head, h('tbody', {}, rows));
  return h('div', { class: 'scroll' }, whole);
}

/** @type {[string, string][]} */
export const COUNT_COLUMNS = [
  ['Subscribers', 'number wide'],
  ['Pending', 'number'],
  ['Retrying', 'number wide'],
  ['Dead', 'number'],
];

/** @param {Counts} counts */
export function countCells({ consumers, pending, retrying, dead }) {
  /** @type {(value: number | undefined, name: string) => Child} */
  const cell = (value, name) =>
    h('td', { class: `number ${name} ${value ? '' : 'zero'}` }, number(value));
  return [
    cell(consumers, 'wide'),
    cell(pending, ''),
    cell(retrying, 'wide retrying'),
    cell(dead, 'dead'),
  ];
}

/** @param {Cause} cause */
export function causeName({ code, reason }) {
  return h('span', { class: 'code' }, code ?? reason);
}

/**
 * A field for the URL's parameter `q`.
 * @param {string} label
 */
export function searchField(label) {
  let timer = 0;
  const apply = () => {
    if (field.isConnected) {
      navigate(urlWith({ q: field.value.trim() || null, page: null, pin: null }), 'replaceState');
    }
  };
  const field = h('input', {
    type: 'search',
    placeholder: label,
    'aria-label': label,
    'aria-keyshortcuts': '/',
    maxlength: 500,
    spellcheck: 'false',
    input: () => {
      clearTimeout(timer);
      timer = setTimeout(apply, TYPING_PAUSE_MS);
    },
  });
  const showUrl = () => {
    if (document.activeElement !== field) {
      field.value = parameter('q') ?? '';
    }
  };
  showUrl();
  return { field, showUrl };
}

/**
 * Opens a modal dialog, which is removed when it closes.
 * @param {string} label
 * @param {...Child} children
 */
export function openDialog(label, ...children) {
  const dialog = h('dialog', { 'aria-label': label }, children);
  dialog.addEventListener('close', () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** A choice among resources, which keeps what is chosen when they change. */
export class ResourceField {
  element = h('select', { required: true });
  #offered = '';

  /** @param {{ namespace: string, name: string }[]} resources */
  offer(resources) {
    const paths = resources.map(({ namespace, name }) => `${namespace}/${name}`).sort();
    if (paths.join() !== this.#offered) {
      const chosen = this.element.value;
      this.#offered = paths.join();
      this.element.replaceChildren(
        ...paths.map((it) => h('option', { selected: it === chosen }, it)),
      );
    }
  }

  get chosen() {
    const [namespace, name] = this.element.value.split('/');
    return { namespace, name };
  }
}

/**
 * A card with a form, and below it what came of it.
 * @param {string} title
 * @param {Record<string, HTMLElement>} fields By their labels.
 * @param {HTMLElement} submit
 * @param {HTMLElement} result
 * @param {() => unknown} onSubmit
 */
export function formCard(title, fields, submit, result, onSubmit) {
  const labels = Object.entries(fields).map(([text, field]) => {
    field.ariaLabel = text;
    return h('label', {}, text, field);
  });
  const form = h('form', {}, labels, submit);
  form.addEventListener('submit', (event) => {
    event.preventDefault();
    onSubmit();
  });
  const body = h('div', { class: 'stack asking' }, form, result);
  return h('section', { class: 'card' }, h('header', {}, h('h2', {}, title)), body);
}

/**
 * @param {string} placeholder
 * @param {boolean} [required]
 */
export function textField(placeholder, required = false) {
  return h('input', { type: 'search', placeholder, required, maxlength: 255, spellcheck: 'false' });
}
