// Every consumer, worst first.

/** @import { Consumer, Overview, Resource, View } from './types.js' */

import { h, replace } from './dom.js';
import { consumersOf, isFound, resourcesOf, toneOf } from './estate.js';
import { count, explain, number } from './format.js';
import {
  COUNT_COLUMNS,
  countCells,
  empty,
  findingNotices,
  notice,
  searchField,
  stateBadges,
  table,
} from './parts.js';
import { consumerUrl, exchangeUrl, parameter } from './router.js';

/** @returns {View} */
export function overviewView() {
  /** @type {Consumer[]} */
  let consumers = [];
  const head = h('div', { class: 'stack' });
  const list = h('div');
  const search = searchField('Filter by name, namespace, type or state');
  const showList = () => replace(list, listOf(consumers, parameter('q') ?? ''));
  const title = h('header', {}, h('h2', {}, 'Consumers'), search.field);
  return {
    title: 'Overview',
    element: h('div', { class: 'stack' }, head, h('section', { class: 'card' }, title, list)),
    update(overview) {
      consumers = consumersOf(overview);
      replace(head, headline(consumers, overview), totals(consumers), otherProblems(overview));
      showList();
    },
    navigated() {
      search.showUrl();
      showList();
    },
  };
}

/**
 * @param {Consumer[]} consumers
 * @param {Overview} overview
 */
function headline(consumers, { isStandalone }) {
  const troubled = consumers.filter((it) => ['bad', 'warn'].includes(toneOf(it))).length;
  const unknown = consumers.filter((it) => it.findings.some((it) => it.severity === 'unknown'));
  const parts = [
    troubled > 0 && `${count(troubled, 'consumer')} ${troubled > 1 ? 'need' : 'needs'} attention`,
    unknown.length > 0 && `the state of ${count(unknown.length, 'consumer')} is not known`,
  ];
  const title = explain(parts.filter(Boolean).join(', and ') || 'no consumer needs attention');
  const text = isStandalone
    ? 'The counts come from the broker, and leave out the events that a process holds.'
    : 'While the operator runs, its counts follow the queues within about 30 seconds.';
  return h('div', {}, h('h1', {}, title), h('p', { class: 'muted' }, text));
}

/** @param {Consumer[]} consumers */
function totals(consumers) {
  /** @type {(label: string, name: 'dead' | 'retrying' | 'pending' | 'consumers', all: Consumer[]) => Node} */
  const tile = (label, name, all) => {
    const known = all.flatMap((it) => it[name] ?? []);
    const sum = known.length > 0 ? known.reduce((all, more) => all + more) : null;
    const value = h('dd', { class: sum ? name : 'zero' }, number(sum));
    const lacking = all.length - known.length;
    const note = lacking > 0 && h('small', {}, `without ${count(lacking, 'uncounted consumer')}`);
    return h('div', { class: 'card' }, h('dt', {}, label), value, note);
  };
  const existing = consumers.filter(({ isDeleted }) => !isDeleted);
  const isOld = consumers.some((it) => it.freshness !== 'current' && it.dead !== undefined);
  return h('dl', { class: isOld ? 'tiles stale' : 'tiles' }, [
    tile('Dead letters', 'dead', consumers),
    // With ordering, a retry counts as pending.
    tile(
      'Retrying',
      'retrying',
      existing.filter(({ ordered }) => !ordered),
    ),
    tile('Pending', 'pending', consumers),
    tile('Subscribers', 'consumers', existing),
  ]);
}

/**
 * Those of exchanges and publishers.
 * @param {Overview} overview
 */
function otherProblems(overview) {
  const exchanges = resourcesOf(overview, 'EventExchange');
  const others = [...exchanges, ...resourcesOf(overview, 'EventPublisher')];
  return [
    exchanges.map(unrouted),
    others.map((it) => findingNotices(it, `${it.kind} ${it.namespace}/${it.name}`)),
    overview.unreadable.map((why) => notice('info', 'Some resources are not shown', explain(why))),
  ];
}

/** @param {Resource} exchange */
function unrouted(exchange) {
  const { namespace, name, unrouted = 0 } = exchange;
  const link = h('a', { href: exchangeUrl(exchange) }, count(unrouted, 'unrouted event'));
  const title = `EventExchange ${namespace}/${name}: Unrouted events`;
  return unrouted > 0 && notice('warn', title, 'It keeps ', link, ' that no queue took.');
}

/**
 * @param {Consumer[]} consumers
 * @param {string} search
 */
function listOf(consumers, search) {
  if (consumers.length === 0) {
    return empty('No consumers here', 'Start the console with -A, or with -n and a namespace.');
  }
  const found = consumers.filter(({ namespace, name, events, findings }) => {
    const texts = [`${namespace}/${name}`, ...findings.map(({ label }) => label)];
    return isFound(
      search,
      texts,
      events.map(({ type }) => type),
    );
  });
  if (found.length === 0) {
    return empty('No consumer matches', `No name, namespace, type or state holds “${search}”.`);
  }
  return table('Consumers', [['Consumer'], ['State'], ...COUNT_COLUMNS], found.map(row));
}

/** @param {Consumer} consumer */
function row(consumer) {
  const { name, namespace, events, findings, freshness } = consumer;
  const href = consumerUrl(consumer);
  const link = h('a', { href, class: 'row-link', 'data-focus': href }, name);
  const place = h('small', {}, `${namespace} · ${count(events.length, 'type')}`);
  const state = h('div', { class: 'badges state' }, stateBadges(consumer));
  const why = findings.find(({ detail }) => detail)?.detail;
  return h('tr', { class: freshness !== 'current' && 'stale' }, [
    h('td', { class: `marked ${toneOf(consumer)}` }, link, place),
    h('td', {}, state, why && h('small', { class: 'wide' }, explain(why))),
    countCells(consumer),
  ]);
}
