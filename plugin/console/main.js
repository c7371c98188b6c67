// The frame of the page: it picks the view for the URL, and keeps the cluster's state current.

/** @import { Overview, View } from './types.js' */

import { call, takeToken } from './api.js';
import { consumerView } from './consumer.js';
import { byId, h, replace } from './dom.js';
import { exchangeView } from './exchange.js';
import { flowView } from './flow.js';
import { refreshAges } from './format.js';
import { showFreshness } from './freshness.js';
import { historyView } from './history.js';
import { onKey, showKeys } from './keyboard.js';
import { overviewView } from './overview.js';
import { badge, loading } from './parts.js';
import { onNavigate } from './router.js';
import { typeView } from './type.js';

const REFRESH_MS = 3_000;
/** Counts that were read longer ago are marked as stale. */
const OUTDATED_MS = 8_000;

/** @type {{ path: string, view: View } | null} */
let shown = null;
/** @type {Overview | null} */
let overview = null;
/** @type {string | null} */
let readAt = null;
/** @type {unknown} */
let failure = null;
let isReading = false;

function route() {
  const path = location.pathname;
  if (!overview) {
    return;
  }
  if (shown?.path === path) {
    shown.view.navigated?.();
    return;
  }
  shown?.view.close?.();
  document.querySelector('dialog')?.close();
  const view = viewOf(path);
  shown = { path, view };
  view.update(overview);
  replace(byId('view'), view.element);
  document.title = `${view.title} · Garenne`;
  byId('to-overview').ariaCurrent = path === '/' ? 'page' : null;
  byId('to-flow').ariaCurrent = path === '/flow' ? 'page' : null;
  byId('to-history').ariaCurrent = path === '/history' ? 'page' : null;
  scrollTo(0, 0);
}

/** @param {string} path */
function viewOf(path) {
  // The characters of these names need no escapes.
  const [, first, namespace, name, type] = path.split('/');
  if (first === 'consumers') {
    return consumerView(namespace, name);
  }
  if (first === 'exchanges') {
    return exchangeView(namespace, name);
  }
  if (first === 'types') {
    return typeView(`${namespace}/${name}`, type);
  }
  if (first === 'history') {
    return historyView();
  }
  return first === 'flow' ? flowView() : overviewView();
}

async function refresh() {
  if (isReading || (document.hidden && overview)) {
    return;
  }
  isReading = true;
  const askedAt = new Date().toISOString();
  const [answer] = await Promise.allSettled([call('overview', {})]);
  isReading = false;
  failure = answer.status === 'rejected' ? answer.reason : null;
  if (answer.status === 'fulfilled') {
    readAt = askedAt;
    show({ ...answer.value, isOutdated: isOutdated() });
  } else if (overview) {
    show({ ...overview, isOutdated: true });
  } else {
    replace(byId('view'));
    showFreshness(null, null, failure);
  }
}

/** A call to a frozen server takes long to fail, and the counts grow old meanwhile. */
function tick() {
  refreshAges();
  if (overview && !overview.isOutdated && isOutdated()) {
    show({ ...overview, isOutdated: true });
  }
}

function isOutdated() {
  return readAt !== null && Date.now() - Date.parse(readAt) > OUTDATED_MS;
}

/** @param {Overview} next */
function show(next) {
  showFreshness(next, readAt, failure);
  if (JSON.stringify(next) === JSON.stringify(overview)) {
    return;
  }
  overview = next;
  const { context, namespace, isReadOnly } = next;
  const place = h('span', {}, h('b', {}, context), ` · ${namespace ?? 'all namespaces'}`);
  replace(byId('place'), isReadOnly && badge('info', 'Read-only'), place);
  shown ? shown.view.update(next) : route();
}

/** What sticks below the bar must make room for its banner. */
function measureTop() {
  document.documentElement.style.setProperty('--top', `${byId('top').offsetHeight}px`);
}

function switchTheme() {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme || system) === 'dark' ? 'light' : 'dark';
  localStorage.setItem('theme', dataset.theme);
}

document.documentElement.dataset.theme = localStorage.getItem('theme') ?? '';
replace(byId('view'), loading());
byId('theme').addEventListener('click', switchTheme);
byId('keys').addEventListener('click', showKeys);
addEventListener('keydown', onKey);
// The address of a new run on the same port differs only in its fragment.
addEventListener('hashchange', () => location.reload());
new ResizeObserver(measureTop).observe(byId('top'));
onNavigate(route);
await takeToken();
document.addEventListener('visibilitychange', refresh);
setInterval(tick, 1_000);
setInterval(refresh, REFRESH_MS);
refresh();
