// A picture of each exchange: publishers, types and consumers, in three columns.

/** @import { Child, Consumer, FlowNode, Graph, Overview, View } from './types.js' */

import { h, replace, svg } from './dom.js';
import { resourcesOf, toneOf } from './estate.js';
import { explain, number } from './format.js';
import { around, found, graphsOf } from './graph.js';
import { badge, empty, findingNotices, searchField } from './parts.js';
import { exchangeUrl, parameter, urlWith } from './router.js';

/** @type {[FlowNode['column'], string][]} */
const COLUMNS = [
  ['source', 'Publishers'],
  ['type', 'Types'],
  ['consumer', 'Consumers'],
];
/** Of more lines, only those of the node under the pointer or the focus are drawn. */
const MOST_LINES = 40;

/** @returns {View} */
export function flowView() {
  /** @type {Overview | undefined} */
  let overview;
  const search = searchField('Find a name, namespace, type or state');
  const text = 'Who publishes what, and who takes it. Choose a box to pin it with its neighbours.';
  const title = h('div', {}, h('h1', {}, 'Flow of events'), h('p', { class: 'muted' }, text));
  const tools = h('div', { class: 'badges' });
  const cards = h('div', { class: 'stack' });
  const resizes = new ResizeObserver((changes) => {
    for (const { target } of changes) {
      target.dispatchEvent(new Event('layout'));
    }
  });
  const draw = () => {
    const unpin = { href: urlWith({ pin: null }), class: 'button', 'aria-keyshortcuts': 'Escape' };
    replace(tools, parameter('pin') && h('a', unpin, 'Unpin'));
    replace(cards, overview && exchanges(overview));
    resizes.disconnect();
    for (const picture of cards.querySelectorAll('.flow')) {
      resizes.observe(picture);
    }
  };
  return {
    title: 'Flow',
    element: h(
      'div',
      { class: 'stack' },
      title,
      h('div', { class: 'badges' }, search.field, tools),
      cards,
    ),
    update(next) {
      overview = next;
      draw();
    },
    navigated() {
      search.showUrl();
      draw();
    },
    close: () => resizes.disconnect(),
  };
}

/** @param {Overview} overview */
function exchanges(overview) {
  const [pin, search] = [parameter('pin'), parameter('q')];
  const narrowed = graphsOf(overview).map((graph) => {
    const ids = pin ? [pin] : search && found(graph, search);
    return ids ? around(graph, ids) : graph;
  });
  const graphs = narrowed.filter(({ nodes }) => nodes.length > 0);
  if (graphs.length === 0) {
    const nothing =
      pin || search
        ? empty('Nothing matches', 'No publisher, type or consumer in view has that name.')
        : empty('Nothing flows yet', 'There is no publisher and no consumer here.');
    return h('section', { class: 'card' }, nothing);
  }
  const known = resourcesOf(overview, 'EventExchange');
  return graphs.map((graph) => {
    const exchange = known.find((it) => `${it.namespace}/${it.name}` === graph.exchange);
    const name = exchange
      ? h('a', { href: exchangeUrl(exchange) }, graph.exchange)
      : graph.exchange;
    const badges = exchange?.findings.map(({ severity, label }) => badge(severity, label));
    const head = h('header', {}, h('h2', {}, name), badges);
    return h(
      'section',
      { class: 'card' },
      head,
      exchange && findingNotices(exchange),
      picture(graph),
    );
  });
}

/** @param {Graph} graph */
function picture(graph) {
  const lines = svg('svg', { 'aria-hidden': 'true' });
  const boxes = new Map(graph.nodes.map((node) => [node.id, box(node)]));
  const columns = COLUMNS.map(([name, title]) => {
    const nodes = graph.nodes.filter(({ column }) => column === name);
    nodes.sort((one, other) => one.name.localeCompare(other.name));
    const groups = [...Map.groupBy(nodes, ({ namespace }) => namespace)];
    const lists = groups
      .sort(([one], [other]) => one.localeCompare(other))
      .map(([namespace, some]) => [
        namespace && h('h4', {}, namespace),
        h(
          'ul',
          {},
          some.map(({ id }) => boxes.get(id)),
        ),
      ]);
    return h(
      'div',
      { class: 'column', role: 'group', 'aria-label': title },
      h('h3', {}, title),
      lists,
    );
  });
  /** @type {string | null} */
  let lit = null;
  const drawLines = () => {
    const near = lit ? around(graph, [lit]) : null;
    const own = new Set(near?.edges);
    const drawn = graph.edges.length > MOST_LINES ? [...own] : graph.edges;
    const origin = lines.getBoundingClientRect();
    const paths = drawn.map((edge) => {
      const d = curve(origin, boxes.get(edge.from), boxes.get(edge.to));
      const names = ['edge', edge.hasDead && 'to-dead', own.has(edge) && 'lit'];
      return svg('path', { d, class: names.filter(Boolean).join(' ') });
    });
    replace(lines, paths);
    const nearIds = new Set(near?.nodes.map(({ id }) => id));
    for (const [id, element] of boxes) {
      element.classList.toggle('lit', nearIds.has(id));
    }
  };
  for (const [id, element] of boxes) {
    for (const name of ['pointerenter', 'focusin', 'pointerleave', 'focusout']) {
      element.addEventListener(name, () => {
        lit = name === 'pointerenter' || name === 'focusin' ? id : null;
        drawLines();
      });
    }
  }
  return h('div', { class: 'flow', layout: drawLines }, lines, columns);
}

/** @param {FlowNode} node */
function box(node) {
  const { id, column, name, findings, note, href, consumer } = node;
  const isPinned = parameter('pin') === id;
  const pin = { href: urlWith({ pin: isPinned ? null : id }), class: 'row-link', 'data-focus': id };
  const label = `Open ${name}`;
  const open =
    href && h('a', { href, class: 'open', 'aria-label': label, 'data-focus': href }, 'Open');
  const badges = findings.map(({ severity, label }) => badge(severity, label));
  // A consumer's page has its details. A publisher has no page.
  const details = findings.map(({ detail }) => !href && detail && h('small', {}, explain(detail)));
  const names = ['node', column, toneOf(node), note && 'loose'].filter(Boolean).join(' ');
  return h('li', { class: names, 'aria-current': isPinned && 'true' }, [
    h('div', { class: 'badges' }, h('a', pin, name), badges, open),
    details,
    note && h('small', {}, note),
    consumer && counts(consumer),
  ]);
}

/**
 * Those that are not zero.
 * @param {Consumer} consumer
 * @returns {Child}
 */
function counts(consumer) {
  const parts = /** @type {const} */ (['pending', 'retrying', 'dead'])
    .filter((name) => consumer[name])
    .map((name) => h('span', { class: name }, `${number(consumer[name])} ${name}`));
  const style = consumer.freshness === 'current' ? 'badges' : 'badges stale';
  return parts.length > 0 && h('small', { class: style }, parts);
}

/**
 * @param {DOMRect} origin
 * @param {Element | undefined} from
 * @param {Element | undefined} to
 */
function curve(origin, from, to) {
  const [start, end] = [from, to].map((it) => it?.getBoundingClientRect() ?? origin);
  const [fromY, toY] = [start, end].map(({ top, height }) => top + height / 2 - origin.top);
  const [fromX, toX] = [start.right - origin.left, end.left - origin.left];
  const bend = (fromX + toX) / 2;
  return `M${fromX} ${fromY} C${bend} ${fromY} ${bend} ${toY} ${toX} ${toY}`;
}
