// How old the counts are, in the bar that stays in sight.

/** @import { Child, Overview } from './types.js' */

import { byId, replace } from './dom.js';
import { ago, explain } from './format.js';
import { notice } from './parts.js';

/**
 * @param {Overview | null} overview
 * @param {string | null} readAt When the last answer was asked for.
 * @param {unknown} failure Why the last call failed, if it did.
 */
export function showFreshness(overview, readAt, failure) {
  const warning = banner(overview, readAt, failure);
  replace(byId('failure'), warning);
  replace(byId('updated'), !warning && readAt && ['Updated ', ago(readAt)]);
}

/**
 * @param {Overview | null} overview
 * @param {string | null} readAt
 * @param {unknown} failure
 * @returns {Child}
 */
function banner(overview, readAt, failure) {
  if (!overview) {
    return Boolean(failure) && notice('bad', 'The console cannot start', explain(failure));
  }
  if (overview.isOutdated) {
    const why = failure ? explain(failure) : 'The API server or the plugin is slow to answer.';
    return notice('bad', ['These counts were read ', ago(readAt)], why);
  }
  const scan = 'A scan still reads the queues themselves.';
  const stale = overview.resources.filter(({ freshness }) => freshness === 'stale');
  if (stale.length > 0) {
    const [oldest] = stale.flatMap(({ countedAt }) => countedAt ?? []).sort();
    const age = oldest ? ['were last counted ', ago(oldest)] : 'may be of any age';
    return notice('bad', 'No operator is running', 'The queues marked Stale ', age, `. ${scan}`);
  }
  // What no operator has seen yet is not Ready, and has no counts.
  const isUnknown = overview.resources.some((it) => it.freshness === 'unknown' && it.ready);
  const why = 'Its Lease cannot be read, so the counts may be of any age. ';
  return isUnknown && notice('warn', 'It is not known whether an operator is running', why, scan);
}
