// The history: a search for an order's events, and the replay of a time range.

/** @import { View } from './types.js' */

import { h } from './dom.js';
import { resourcesOf } from './estate.js';
import { ReplayCard } from './replay.js';
import { TraceCard } from './trace.js';

/** @returns {View} */
export function historyView() {
  const trace = new TraceCard();
  const replay = new ReplayCard();
  return {
    title: 'History',
    element: h('div', { class: 'stack' }, h('h1', {}, 'History'), trace.element, replay.element),
    update(overview) {
      trace.exchange.offer(resourcesOf(overview, 'EventExchange'));
      replay.consumer.offer(resourcesOf(overview, 'EventConsumer'));
      replay.context = overview.context;
      replay.element.hidden = overview.isReadOnly || overview.isStandalone;
    },
    close() {
      trace.close();
      replay.close();
    },
  };
}
