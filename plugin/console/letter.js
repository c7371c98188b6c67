// One letter, in a panel beside the list: its cause, its history and its payload.

/** @import { Child, Letter } from './types.js' */

import { h } from './dom.js';
import { count, moment } from './format.js';
import { badge, causeName, empty } from './parts.js';
import { advice } from './reasons.js';
import { urlWith } from './router.js';

/** A longer body is shown without colours, which would take an element for each value. */
const MOST_COLOURED = 50_000;
const JSON_TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.eE+-]*|true|false|null)/;

/**
 * @param {Letter | null} letter
 * @param {Child} actions
 */
export function letterPanel(letter, actions) {
  const href = urlWith({ letter: null });
  const close = h('a', { href, class: 'button quiet', 'aria-keyshortcuts': 'Escape' }, 'Close');
  const title = h('h2', { class: 'mono' }, letter?.summary.id ?? 'Letter');
  const gone = 'The last scan does not have it. It was replayed or purged, or it is newer.';
  const content = letter ? sections(letter) : empty('No such letter', gone);
  return h('aside', { class: 'panel', 'aria-label': 'Letter' }, [
    h('header', {}, title, close),
    h('div', { class: 'content' }, content),
    letter && actions && h('footer', {}, actions),
  ]);
}

/** @param {Letter} letter */
function sections(letter) {
  const { summary, about, body } = letter;
  const form = [
    count(body.bytes, 'byte'),
    body.isBase64 && 'not UTF-8, so in Base64',
    body.isCut && 'only the first MiB',
  ];
  /** @type {(title: Child, ...content: Child[]) => Node} */
  const section = (title, ...content) => h('section', {}, h('h3', {}, title), content);
  return [
    section(
      'Cause',
      h('div', { class: 'badges' }, causeName(summary), badge('bad', summary.reason)),
      h('p', { class: 'muted' }, advice(summary.reason)),
      fields([
        ['Message', about.errorMessage],
        ['Detail', summary.detail],
        ['Location', summary.location],
        ['Type', summary.type],
        ['Tenant', about.tenant],
        ['Key', about.key],
        ['Correlation id', about.correlationId],
      ]),
    ),
    section('History', h('ol', { class: 'history' }, history(letter))),
    section(
      ['Body', h('small', {}, form.filter(Boolean).join(', '))],
      h('pre', { tabindex: 0 }, coloured(body.text)),
    ),
    section('Headers', fields(Object.entries(about.headers))),
    section('Properties', fields(Object.entries(about.properties))),
  ];
}

/** @param {[string, unknown][]} all Those with no value are left out. */
export function fields(all) {
  const pairs = all
    .filter(([, value]) => value !== null && value !== undefined)
    .map(([name, value]) => [h('dt', {}, name), h('dd', {}, asText(value))]);
  return pairs.length > 0 ? h('dl', { class: 'fields' }, pairs) : h('small', {}, 'None');
}

/** @param {unknown} value */
function asText(value) {
  return typeof value === 'string' ? value : JSON.stringify(value);
}

/**
 * What the letter itself records. Earlier attempts leave only their number.
 * @param {Letter} letter
 */
function history({ summary, about, body }) {
  const { headers, properties } = about;
  const envelope = parsed(body.text);
  const occurredAt = envelope?.occurredAt ?? envelope?.time ?? properties.timestamp;
  const deaths = Array.isArray(headers['x-death']) ? headers['x-death'].toReversed() : [];
  const editor = headers['x-edited-by'];
  const pod = summary.deadBy ? `, in pod ${summary.deadBy}` : '';
  /** @type {(text: string, time?: unknown) => Node} */
  const step = (text, time) => h('li', {}, text, h('small', {}, moment(time)));
  return [
    moment(occurredAt) && step('Occurred', occurredAt),
    editor !== undefined && step(`Edited by ${asText(editor)}`, headers['x-edited-at']),
    summary.attempt > 1 && step(`Retried ${count(summary.attempt - 1, 'time')}`),
    deaths.map((death) =>
      step(`Moved out of ${asText(death?.queue)}: ${asText(death?.reason)}`, death?.time),
    ),
    summary.reason === 'unrouted'
      ? step('No queue took it')
      : step(`Given up on attempt ${summary.attempt}${pod}`, summary.deadAt),
  ];
}

/**
 * @param {string} text
 * @returns {Record<string, unknown> | null | undefined} Nothing if it is not JSON.
 */
function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/**
 * Colours the text as it is. Parsing and printing it would round large numbers.
 * @param {string} text
 */
export function coloured(text) {
  if (text.length > MOST_COLOURED || parsed(text) === undefined) {
    return text;
  }
  return text.split(JSON_TOKEN).map((piece, index) => {
    const kind = piece.endsWith(':') ? 'key' : piece.startsWith('"') ? 'string' : 'literal';
    return index % 2 === 1 ? h('span', { class: `json-${kind}` }, piece) : piece;
  });
}
