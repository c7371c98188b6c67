// The search of a history, and each event's way through its consumers.

/** @import { Tone, Traced } from './types.js' */

import { call } from './api.js';
import { h, replace } from './dom.js';
import { count, explain, moment, number } from './format.js';
import { badge, empty, formCard, notice, ResourceField, table, textField } from './parts.js';
import { consumerUrl } from './router.js';

const POLL_MS = 300;

/** @type {Record<Traced['consumers'][number]['state'], [Tone | 'plain', string]>} */
const STATES = {
  dead: ['bad', 'Dead'],
  blocked: ['bad', 'Blocked'],
  unknown: ['unknown', 'Unknown'],
  noFailure: ['plain', 'No record'],
};

export class TraceCard {
  exchange = new ResourceField();
  #text = textField('o-4711', true);
  #since = textField('2d, or all of it');
  #result = h('div', { class: 'stack' });
  /** Rises with each search, so that only the latest is shown. */
  #turn = 0;
  element = formCard(
    'What became of an order',
    {
      Exchange: this.exchange.element,
      'Id, key or correlation id': this.#text,
      Within: this.#since,
    },
    h('button', { class: 'primary' }, 'Search'),
    this.#result,
    () => this.#search(),
  );

  close() {
    this.#turn++;
  }

  async #search() {
    const turn = ++this.#turn;
    const bar = h('progress', { 'aria-label': 'Searching' });
    const read = h('span', { class: 'muted' });
    replace(this.#result, h('div', { class: 'running' }, bar, read));
    const { namespace, name: exchange } = this.exchange.chosen;
    const text = this.#text.value.trim();
    try {
      const since = this.#since.value.trim() || null;
      const search = await call('trace', { namespace, exchange, text, since });
      while (turn === this.#turn) {
        const { job, found } = await call('traced', search);
        if (found && turn === this.#turn) {
          const notes = job.notes.map((note) => h('small', {}, explain(note)));
          const older =
            found.older > 0 && h('small', {}, `${count(found.older, 'older event')} not shown.`);
          replace(this.#result, notes, older, events(found.events, text));
          return;
        }
        if (job.phase !== 'running') {
          throw new Error(job.error ?? 'it was cancelled');
        }
        if (job.total > 0) {
          bar.value = job.done / job.total;
          replace(read, `${number(job.done)} of ${number(job.total)} read`);
        }
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      }
    } catch (error) {
      if (turn === this.#turn) {
        replace(this.#result, notice('bad', 'The search failed', explain(error)));
      }
    }
  }
}

/**
 * @param {Traced[]} found
 * @param {string} text
 */
function events(found, text) {
  if (found.length === 0) {
    return empty(
      'No such event',
      `No event in the history has the id, key or correlation id ${text}.`,
    );
  }
  const rows = found.map((event) => {
    const fates = event.consumers.map((fate) => {
      const link = h('a', { href: consumerUrl(fate) }, `${fate.namespace}/${fate.name}`);
      const detail = h('small', {}, explain(fate.detail));
      return h('div', { class: 'badges' }, link, badge(...STATES[fate.state]), detail);
    });
    const cells = [moment(event.occurredAt), event.type, event.id, event.key];
    const way = h('td', {}, fates.length > 0 ? fates : 'No consumer takes it');
    return h(
      'tr',
      {},
      cells.map((cell) => h('td', {}, cell)),
      way,
    );
  });
  return table('Events', [['Occurred'], ['Type'], ['Id'], ['Key'], ['In each consumer']], rows);
}
