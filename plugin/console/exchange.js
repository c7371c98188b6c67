// One exchange: its state, and below it the events that no queue took.

/** @import { Resource, View } from './types.js' */

import { h, replace } from './dom.js';
import { resourcesOf } from './estate.js';
import { DeadLetters } from './letters.js';
import { empty, findingNotices, stateBadges } from './parts.js';
import { UNROUTED } from './words.js';

/**
 * @param {string} namespace
 * @param {string} name
 * @returns {View}
 */
export function exchangeView(namespace, name) {
  const head = h('div', { class: 'stack' });
  const events = new DeadLetters({ namespace, consumer: `eventexchange/${name}` }, UNROUTED);
  return {
    title: name,
    element: h('div', { class: 'stack' }, head, events.element),
    update(overview) {
      const all = resourcesOf(overview, 'EventExchange');
      const exchange = all.find((it) => it.namespace === namespace && it.name === name);
      const absent = empty('No such exchange', `This console sees no ${namespace}/${name}.`);
      replace(head, exchange ? describe(exchange) : h('section', { class: 'card' }, absent));
      events.element.hidden = !exchange;
      if (exchange) {
        events.update({ ...exchange, dead: exchange.unrouted }, overview);
      }
    },
    navigated: () => events.navigated(),
    close: () => events.close(),
  };
}

/** @param {Resource} exchange */
function describe(exchange) {
  const title = h('h1', {}, exchange.name, stateBadges(exchange));
  const place = h('p', { class: 'muted' }, `EventExchange in the namespace ${exchange.namespace}`);
  return [h('div', {}, title, place), findingNotices(exchange)];
}
