// The question before a replay or a purge, with the number of letters that it would take.

/** @import { Child, Chosen, Job, Preview, Words } from './types.js' */

import { call } from './api.js';
import { h, replace } from './dom.js';
import { count, duration, explain, number } from './format.js';
import { button, causeName, loading, notice, openDialog } from './parts.js';

const RATES = [1, 5, 20, 100, 1000];
const DEFAULT_RATE = 20;
const MOST_CAUSES = 6;
const BUTTONS = {
  replay: { verb: 'Replay', style: 'primary' },
  purge: { verb: 'Purge', style: 'destructive' },
};

/**
 * @param {Chosen} chosen
 * @param {string} context The cluster.
 * @param {Words} words
 * @param {Child} caution What to know before any replay to this consumer.
 * @param {(job: Job) => void} onStart
 */
export function askToSettle(chosen, context, words, caution, onStart) {
  const { verb, style } = BUTTONS[chosen.action];
  const effect = chosen.action === 'purge' ? 'A purge cannot be undone.' : words.replayEffect;
  /** @type {Preview | null} */
  let preview = null;
  const title = h('h2', {}, verb);
  const summary = h('div', { class: 'stack' }, loading());
  const problem = h('div');
  const risks = h('input', { type: 'checkbox', 'data-focus': 'risks', change: load });
  const rate = rateField(showEstimate);
  const estimate = h('small');
  const pace = h('div', { hidden: true }, h('label', {}, 'Rate', rate), estimate);
  const confirm = button(verb, start, { class: style, disabled: true });
  const cancel = button('Cancel', () => dialog.close(), { autofocus: true });
  const place = `Of ${chosen.consumer}, in the namespace ${chosen.namespace} and the context ${context}. ${effect}`;
  const head = h('header', {}, title, h('p', { class: 'muted' }, place));
  const foot = h('footer', {}, cancel, confirm);
  const dialog = openDialog(verb, head, summary, caution, pace, problem, foot);
  load();

  async function load() {
    confirm.disabled = true;
    risks.disabled = true;
    try {
      preview = await call('preview', { ...chosen, takesRisks: risks.checked });
    } catch (error) {
      replace(summary, notice('bad', 'The letters cannot be counted', explain(error)));
      return;
    }
    const what = `${verb} ${count(preview.count, words.noun)}`;
    replace(title, preview.count > 0 ? `${what}?` : 'These letters are not safe to replay');
    replace(confirm, what);
    risks.disabled = false;
    replace(summary, causes(preview), warning(preview, 'numbers' in chosen.choice ? risks : null));
    confirm.disabled = preview.count === 0;
    pace.hidden = chosen.action !== 'replay' || preview.count < 2;
    showEstimate();
  }

  function showEstimate() {
    const seconds = Math.ceil((preview?.count ?? 0) / Number(rate.value));
    const stop = rate.value
      ? 'It stops by itself if 5 of them die again.'
      : 'It does not stop if they die again.';
    replace(estimate, rate.value && `About ${duration(seconds)}. `, words.canDieAgain && stop);
  }

  async function start() {
    confirm.disabled = true;
    const perSecond = pace.hidden || !rate.value ? null : `${rate.value}/s`;
    const agreed = { takesRisks: risks.checked, count: preview?.count ?? 0, rate: perSecond };
    try {
      onStart(await call('settle', { ...chosen, ...agreed }));
      dialog.close();
    } catch (error) {
      replace(problem, notice('bad', 'That did not start', explain(error)));
      load();
    }
  }
}

/** @param {() => void} change */
function rateField(change) {
  const options = RATES.map((value) =>
    h('option', { value, selected: value === DEFAULT_RATE }, `${number(value)} a second`),
  );
  return h('select', { change }, options, h('option', { value: '' }, 'All at once'));
}

/** @param {Preview} preview */
function causes({ causes }) {
  const largest = causes.toSorted((one, other) => other.count - one.count).slice(0, MOST_CAUSES);
  const items = largest.map((cause) =>
    h('li', {}, h('b', {}, number(cause.count)), causeName(cause), h('small', {}, cause.type)),
  );
  const more = causes.length - largest.length;
  const rest = more > 0 && h('li', { class: 'muted' }, `and ${count(more, 'smaller group')}`);
  return items.length > 0 && h('ul', { class: 'causes' }, items, rest);
}

/**
 * @param {Preview} preview
 * @param {HTMLInputElement | null} checkbox Only letters that were selected singly may be forced.
 */
function warning({ risks }, checkbox) {
  const lines = risks.map((risk) => h('p', {}, `${number(risk.count)} ${risk.why}.`));
  const way = checkbox
    ? h('label', {}, checkbox, 'Replay these too')
    : h('p', {}, 'To replay them, select them in the list.');
  const title = checkbox?.checked ? 'Included at your risk' : 'Skipped';
  return risks.length > 0 && notice('warn', title, lines, way);
}
