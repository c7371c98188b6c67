// The URL holds the whole view: the consumer, its group, the search, the page and the open letter.

/** @import { Cause, Filter } from './types.js' */

/** @param {() => void} listener Called for links of the page, and for back and forward. */
export function onNavigate(listener) {
  addEventListener('popstate', listener);
  addEventListener('click', (event) => {
    const link = event.target instanceof Element && event.target.closest('a[href]');
    if (link && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
      event.preventDefault();
      navigate(link.getAttribute('href') ?? '/');
    }
  });
}

/**
 * @param {string} url
 * @param {'pushState' | 'replaceState'} [how]
 */
export function navigate(url, how = 'pushState') {
  history[how](null, '', url);
  dispatchEvent(new PopStateEvent('popstate'));
}

/** @param {string} name */
export function parameter(name) {
  return new URLSearchParams(location.search).get(name);
}

/**
 * This view's URL, with these parameters set or, for `null`, removed.
 * @param {Record<string, string | null>} changes
 */
export function urlWith(changes) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) {
      query.delete(name);
    } else {
      query.set(name, value);
    }
  }
  return location.pathname + (query.size > 0 ? `?${query}` : '');
}

/** @param {{ namespace: string, name: string }} consumer */
export function consumerUrl({ namespace, name }) {
  return `/consumers/${encodeURIComponent(namespace)}/${encodeURIComponent(name)}`;
}

/** @param {{ namespace: string, name: string }} exchange */
export function exchangeUrl({ namespace, name }) {
  return `/exchanges/${encodeURIComponent(namespace)}/${encodeURIComponent(name)}`;
}

/**
 * @param {string} exchange As `namespace/name`.
 * @param {string} type
 */
export function typeUrl(exchange, type) {
  return `/types/${exchange}/${encodeURIComponent(type)}`;
}

/** @param {Cause | null} cause */
export function groupUrl(cause) {
  return urlWith({
    type: cause?.type ?? null,
    reason: cause?.reason ?? null,
    code: cause?.code ?? null,
    location: cause?.location ?? null,
    page: null,
    letter: null,
  });
}

/** @returns {Filter} */
export function currentFilter() {
  const type = parameter('type');
  const reason = parameter('reason');
  const details = { code: parameter('code'), location: parameter('location') ?? undefined };
  const cause = type !== null && reason !== null ? { type, reason, ...details } : null;
  return { search: parameter('q') ?? '', cause };
}
