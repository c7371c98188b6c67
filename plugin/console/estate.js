// The resources as the views need them. The plugin decides what is wrong, and this adds how old it is.

/** @import { Consumer, Finding, Overview, Resource, Tone } from './types.js' */

/** @type {Tone[]} */
const WORST_FIRST = ['bad', 'warn', 'unknown', 'info', 'good'];

/**
 * The consumers, and the deleted ones that have left something, worst first.
 * @param {Overview} overview
 */
export function consumersOf(overview) {
  const existing = resourcesOf(overview, 'EventConsumer').map(toConsumer);
  // The EventExchanges of one vhost all list the same.
  const deleted = resourcesOf(overview, 'EventExchange').flatMap(deletedOf);
  const distinct = new Map(deleted.map((it) => [`${it.namespace}/${it.name}`, it]));
  return [...existing, ...distinct.values()].sort(
    (one, other) =>
      WORST_FIRST.indexOf(toneOf(one)) - WORST_FIRST.indexOf(toneOf(other)) ||
      (other.dead ?? 0) - (one.dead ?? 0) ||
      (other.pending ?? 0) - (one.pending ?? 0) ||
      one.name.localeCompare(other.name),
  );
}

/**
 * Those of one kind, each with a finding on its age unless it is current.
 * @param {Overview} overview
 * @param {Resource['kind']} kind
 * @returns {Resource[]}
 */
export function resourcesOf({ resources, isOutdated }, kind) {
  return resources
    .filter((resource) => resource.kind === kind)
    .map((resource) => {
      const freshness = isOutdated ? 'stale' : resource.freshness;
      return { ...resource, freshness, findings: [...ageOf(freshness), ...resource.findings] };
    });
}

/** @param {{ findings: Finding[] }} subject */
export function toneOf({ findings }) {
  return WORST_FIRST.find((tone) => findings.some((it) => it.severity === tone)) ?? 'good';
}

/**
 * @param {string} entry A type, or a prefix and `*`.
 * @param {string} type
 */
export function covers(entry, type) {
  return entry.endsWith('*') ? type.startsWith(entry.slice(0, -1)) : entry === type;
}

/**
 * Whether a search names one of the texts, or a type that one of the entries takes.
 * @param {string} search
 * @param {string[]} texts
 * @param {string[]} entries
 */
export function isFound(search, texts, entries) {
  const wanted = search.trim().toLowerCase();
  const holds = (/** @type {string} */ text) => text.toLowerCase().includes(wanted);
  // `*` takes every type, but a search for a name is no type.
  const mayBeType = wanted.includes('.');
  const overlaps = (/** @type {string} */ entry) => covers(entry, wanted) || covers(wanted, entry);
  return (
    [...texts, ...entries].some(holds) ||
    (mayBeType && entries.some((entry) => overlaps(entry.toLowerCase())))
  );
}

/**
 * @param {Resource['freshness']} freshness
 * @returns {Finding[]}
 */
function ageOf(freshness) {
  const label = freshness === 'stale' ? 'Stale' : 'Age unknown';
  return freshness === 'current' ? [] : [{ severity: 'unknown', label }];
}

/**
 * @param {Resource} resource
 * @returns {Consumer}
 */
function toConsumer(resource) {
  const { namespace, name, events = [], wiring } = resource;
  const target = { namespace, consumer: name };
  return { ...resource, target, exchange: wiring.exchange, isDeleted: false, events };
}

/**
 * Each stays under the name that it had, although its letters are now reached through the exchange.
 * @param {Resource} exchange
 * @returns {Consumer[]}
 */
function deletedOf({ namespace, name: exchange, freshness, deletedConsumers = [] }) {
  /** @type {Finding} */
  const deleted = {
    severity: 'info',
    label: 'Deleted',
    detail: 'its queues remain. To handle or replay what they hold, apply the EventConsumer again',
  };
  return deletedConsumers
    .filter(({ findings }) => findings.length > 0)
    .map(({ name, resource, types, dead, waiting, findings }) => ({
      namespace: resource?.namespace ?? namespace,
      name: resource?.name ?? name,
      target: { namespace, consumer: name },
      exchange: `${namespace}/${exchange}`,
      isDeleted: true,
      freshness,
      dead: dead ?? undefined,
      pending: waiting ?? undefined,
      events: types.map((type) => ({ type })),
      findings: [...ageOf(freshness), deleted, ...findings],
    }));
}
