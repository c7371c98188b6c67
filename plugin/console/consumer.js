// One consumer: its state, its types, and below them its dead letters.

/** @import { Consumer, EventStatus, View } from './types.js' */

import { Blocks } from './blocks.js';
import { h, replace } from './dom.js';
import { consumersOf } from './estate.js';
import { DeadLetters } from './letters.js';
import {
  badge,
  COUNT_COLUMNS,
  countCells,
  empty,
  findingNotices,
  stateBadges,
  table,
} from './parts.js';
import { typeUrl } from './router.js';
import { DEAD } from './words.js';

/**
 * @param {string} namespace
 * @param {string} name
 * @returns {View}
 */
export function consumerView(namespace, name) {
  const head = h('div', { class: 'stack' });
  const below = h('div', { class: 'stack' });
  /** @type {DeadLetters | undefined} */
  let letters;
  /** @type {Blocks | undefined} */
  let blocks;
  let shownTarget = '';
  const close = () => {
    letters?.close();
    blocks?.close();
  };
  return {
    title: name,
    element: h('div', { class: 'stack' }, head, below),
    update(overview) {
      const named = consumersOf(overview).filter(
        (it) => it.namespace === namespace && it.name === name,
      );
      // One that was never served has not taken over what its predecessor left.
      const consumer = named.find(({ dead }) => dead !== undefined) ?? named.at(0);
      replace(head, named.length > 0 ? named.map(describe) : absent(namespace, name));
      const target = JSON.stringify(consumer?.target ?? null);
      if (target !== shownTarget) {
        shownTarget = target;
        close();
        blocks = consumer && new Blocks(consumer.target);
        letters = consumer && new DeadLetters(consumer.target, DEAD);
        replace(below, blocks?.element, letters?.element);
      }
      if (consumer) {
        const isFree = consumer.blocked === false && consumer.freshness === 'current';
        blocks?.update(Boolean(consumer.ordered) && !isFree, !overview.isReadOnly);
        letters?.update(consumer, overview);
      }
    },
    navigated: () => letters?.navigated(),
    close,
  };
}

/**
 * @param {string} namespace
 * @param {string} name
 */
function absent(namespace, name) {
  const text = `This console sees no consumer ${namespace}/${name}. If a deleted one has left letters, they show in a console that also sees its EventExchange.`;
  const back = h('a', { href: '/' }, 'Back to the overview');
  return h('section', { class: 'card' }, empty('No such consumer', text, back));
}

/** @param {Consumer} consumer */
function describe(consumer) {
  const { namespace, name, exchange, events, freshness, isDeleted, ordered } = consumer;
  const title = h('h1', {}, name, stateBadges(consumer));
  const place = h('p', { class: 'muted' }, `Namespace ${namespace} · Exchange ${exchange}`);
  const totals = ordered && h('tr', {}, h('td', {}, 'All, in order'), countCells(consumer));
  const types = table(
    'Types',
    [['Type'], ...COUNT_COLUMNS],
    [totals, events.map((it) => row(it, exchange))],
  );
  const style = freshness === 'current' ? 'card compact' : 'card compact stale';
  return [
    h('div', {}, title, place),
    findingNotices(consumer),
    !isDeleted && h('section', { class: style }, types),
  ];
}

/**
 * @param {EventStatus} event
 * @param {string} exchange
 */
function row(event, exchange) {
  const marks = [
    event.delivery === 'AtMostOnce' && event.delivery,
    event.format !== 'Envelope' && event.format,
    event.retiring && 'Retiring',
  ];
  const name = h('a', { class: 'mono', href: typeUrl(exchange, event.type) }, event.type);
  const badges = marks.map((mark) => mark && badge('plain', mark));
  return h('tr', {}, h('td', {}, h('div', { class: 'badges' }, name, badges)), countCells(event));
}
