// The replay of a time range: its preview, and its progress. The operator runs both.

/** @import { Child, Draft, Standing } from './types.js' */

import { call } from './api.js';
import { h, replace } from './dom.js';
import { count, duration, explain, number } from './format.js';
import { button, formCard, notice, ResourceField, table, textField } from './parts.js';

const POLL_MS = 400;

export class ReplayCard {
  consumer = new ResourceField();
  context = '';
  #since = textField('2h, or 2026-03-01T09:00:00Z', true);
  #until = textField('now');
  #types = textField('all, or a.b, c.*');
  #key = textField('all');
  #rate = textField('no limit, or 200/s');
  #runAgain = h('input', { type: 'checkbox' });
  #newResults = h('input', { type: 'checkbox' });
  #submit = h('button', {}, 'Preview');
  #result = h('div', { class: 'stack' });
  #isClosed = false;
  element = formCard(
    'Replay a time range',
    {
      Consumer: this.consumer.element,
      Since: this.#since,
      Until: this.#until,
      Types: this.#types,
      Key: this.#key,
      Rate: this.#rate,
      'Run again behind inboxes': this.#runAgain,
      'New ids for results': this.#newResults,
    },
    this.#submit,
    this.#result,
    () => this.#attempt('No preview', () => this.#preview()),
  );

  close() {
    this.#isClosed = true;
  }

  /**
   * @param {string} failure The title of a failure.
   * @param {() => Promise<Child>} work
   */
  async #attempt(failure, work) {
    this.#submit.disabled = true;
    const shown = await work().catch((error) => notice('bad', failure, explain(error)));
    replace(this.#result, shown);
    this.#submit.disabled = false;
  }

  async #preview() {
    const { namespace, name: consumer } = this.consumer.chosen;
    const request = {
      consumer,
      since: this.#since.value.trim(),
      until: this.#until.value.trim() || null,
      types: this.#types.value.split(/[\s,]+/).filter(Boolean),
      key: this.#key.value.trim() || null,
      rate: this.#rate.value.trim() || null,
      runAgain: this.#runAgain.checked,
      newResults: this.#newResults.checked,
    };
    const { draft } = await call('replay', { namespace, draft: request });
    const { name } = await call('replay', { namespace, start: { ...draft.spec, dryRun: true } });
    const counted = await this.#follow(namespace, name, null).finally(() =>
      call('replay', { namespace, stop: name }).catch(() => null),
    );
    const send = () =>
      this.#attempt('The replay has stopped', () => this.#send(namespace, draft, counted.events));
    const label = `Send ${count(counted.events, 'event')} to ${namespace}/${consumer} in ${this.context}`;
    return [
      describe(draft, counted),
      counted.events > 0 && h('div', {}, button(label, send, { class: 'primary' })),
    ];
  }

  /**
   * @param {string} namespace
   * @param {Draft} draft
   * @param {number} total
   */
  async #send(namespace, { spec }, total) {
    const { name } = await call('replay', { namespace, start: spec });
    const { events } = await this.#follow(namespace, name, total);
    const title = `${count(events, 'event')} sent to ${spec.consumerRef.name}`;
    return notice('good', title, `The EventReplay ${name} is complete, and does not run twice.`);
  }

  /**
   * Shows a replay until it is complete.
   * @param {string} namespace
   * @param {string} name
   * @param {number | null} total None for a preview.
   */
  async #follow(namespace, name, total) {
    const bar = h('progress', { 'aria-label': total ? 'Sending' : 'Counting' });
    const text = h('span', { class: 'muted' });
    const stop = button('Stop', () =>
      call('replay', { namespace, stop: name }).catch((error) => replace(hint, explain(error))),
    );
    const hint = h(
      'small',
      {},
      total !== null && `The EventReplay ${name} goes on if you leave this page.`,
    );
    replace(this.#result, h('div', { class: 'running' }, bar, text, stop), hint);
    const began = Date.now();
    while (!this.#isClosed) {
      const { standing } = await call('replay', { namespace, follow: name });
      const { events, failure, holdUp } = standing;
      if (failure) {
        throw new Error(failure);
      }
      if (standing.isComplete) {
        return standing;
      }
      let progress = `${number(events)} counted`;
      if (total) {
        bar.value = events / total;
        const seconds = ((Date.now() - began) / 1000 / events) * (total - events);
        const rest = events > 0 && !holdUp ? `, about ${duration(seconds)} left` : '';
        progress = `${number(events)} of ${number(total)} sent${rest}`;
      }
      replace(text, progress, holdUp && `: ${holdUp}`);
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
    throw new Error('the page was left');
  }
}

/**
 * @param {Draft} draft
 * @param {Standing} counted
 */
function describe({ spec, notes }, { events, types, warnings }) {
  const rows = types.map((it) => {
    const counts = [it.events, it.leftOut].map((it) => h('td', { class: 'number' }, number(it)));
    return h('tr', {}, h('td', {}, it.type), counts);
  });
  return [
    h('p', {}, h('b', {}, count(events, 'event')), ` from ${spec.since} until ${spec.until}.`),
    rows.length > 0 &&
      table('Preview', [['Type'], ['To send', 'number'], ['Left out', 'number']], rows),
    notes.map((note) => h('p', {}, note)),
    warnings.map((warning) => notice('warn', 'Not all of the range', `${explain(warning)}.`)),
  ];
}
