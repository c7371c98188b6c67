// The progress of a consumer's scan, replay or purge, and then its result.

/** @import { Child, Job, Name, Words } from './types.js' */

import { call, SignedOut } from './api.js';
import { h, replace } from './dom.js';
import { ago, count, explain, number } from './format.js';
import { button, notice } from './parts.js';

const POLL_MS = 300;
/** How often it looks for a job that another tab has started. */
const WATCH_MS = 2_000;
const WORDS = {
  scan: { noun: 'Scan', doing: 'Scanning', done: 'scanned' },
  replay: { noun: 'Replay', doing: 'Replaying', done: 'replayed' },
  edit: { noun: 'Edit', doing: 'Replaying the edit', done: 'edited and replayed' },
  purge: { noun: 'Purge', doing: 'Purging', done: 'purged' },
};

/** @type {Set<string>} The jobs whose result the user has closed. */
const dismissed = new Set();

export class JobPanel {
  element = h('div', { class: 'job' });
  isRunning = false;
  #isClosed = false;
  /** @type {string | null | undefined} When the last job that it knows of began. */
  #known;
  #name;
  #words;
  #onChange;
  #watch;

  /**
   * @param {Name} name
   * @param {Words} words
   * @param {() => void} onChange Called when a job starts, and when it ends.
   */
  constructor(name, words, onChange) {
    this.#name = name;
    this.#words = words;
    this.#onChange = onChange;
    this.#watch = setInterval(() => this.#catchUp(), WATCH_MS);
    this.#catchUp();
  }

  /** Shows a job from before this view was opened, or of another tab. */
  async #catchUp() {
    const known = this.#known;
    // The page's banner tells of a plugin that does not answer.
    const job = this.isRunning ? undefined : await call('job', this.#name).catch(() => undefined);
    const isNews = job !== undefined && (job?.startedAt ?? null) !== known;
    if (!isNews || this.#known !== known || this.#isClosed) {
      return;
    }
    this.#known = job?.startedAt ?? null;
    if (job?.phase === 'running') {
      this.follow(job);
      return;
    }
    if (job) {
      this.#showResult(job);
    }
    if (known !== undefined) {
      this.#onChange();
    }
  }

  /**
   * Shows a job until it ends, and gives its last state.
   * @param {Job} job
   */
  async follow(job) {
    // Built once, so that no click on Cancel falls between two redraws.
    const bar = h('progress', { 'aria-label': WORDS[job.kind].doing });
    const text = h('span', { class: 'muted' });
    const notes = h('div');
    const cancel = button('Cancel', () =>
      call('cancel', this.#name).catch((error) => replace(notes, explain(error))),
    );
    const title = h('strong', {}, WORDS[job.kind].doing);
    replace(this.element, h('div', { class: 'running' }, title, bar, text, cancel), notes);
    this.isRunning = true;
    this.#known = job.startedAt;
    this.#onChange();
    while (job.phase === 'running' && !this.#isClosed) {
      const [done, total] =
        job.kind === 'scan' ? [job.done, job.total] : [job.settled, job.planned];
      if (done > 0) {
        bar.value = done / total;
      }
      cancel.disabled = job.isCancelling;
      replace(text, progressText(job));
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      try {
        const next = await call('job', this.#name);
        job = next?.startedAt === job.startedAt ? next : lost(job);
        replace(notes, notesOf(job));
      } catch (error) {
        job = error instanceof SignedOut ? lost(job) : job;
        replace(notes, h('small', {}, `${explain(error)} These numbers may be old.`));
      }
    }
    this.isRunning = false;
    if (!this.#isClosed) {
      this.#showResult(job);
      this.#onChange();
    }
    return job;
  }

  /** @param {unknown} error Why a job did not start. */
  refused(error) {
    replace(this.element, notice('bad', 'That did not start', explain(error)));
  }

  close() {
    this.#isClosed = true;
    clearInterval(this.#watch);
  }

  /** @param {Job} job */
  #showResult(job) {
    const dismiss = () => {
      dismissed.add(job.startedAt);
      replace(this.element);
    };
    const isQuiet = job.kind === 'scan' && job.phase === 'done' && job.notes.length === 0;
    const shown = isQuiet || dismissed.has(job.startedAt) ? null : result(job, this.#words);
    shown?.append(button('Dismiss', dismiss, { class: 'quiet' }));
    replace(this.element, shown);
  }
}

/** @param {Job} job */
function progressText({ kind, isCancelling, done, total, settled, planned }) {
  if (isCancelling) {
    return 'Putting letters back…';
  }
  if (kind === 'scan' || settled === 0) {
    return total > 0 ? `${number(done)} of ${number(total)} read` : 'Connecting…';
  }
  const progress = `${number(settled)} of ${number(planned)}`;
  return settled < planned ? progress : `${progress}. Finishing…`;
}

/** @param {Job} job */
function notesOf({ notes }) {
  return notes.map((note) => h('small', {}, explain(note)));
}

/**
 * @param {Job} job
 * @returns {Job}
 */
function lost(job) {
  const error = 'the plugin no longer knows this job, so its end is not known. Scan again';
  return { ...job, phase: 'lost', error };
}

/**
 * @param {Job} job
 * @param {Words} words
 */
function result(job, words) {
  const { noun, done } = WORDS[job.kind];
  const moved = `${count(job.settled, words.noun)} ${done}`;
  const started = ['Started ', ago(job.startedAt), '.', notesOf(job)];
  const why = job.error && h('p', { class: 'lines' }, explain(job.error));
  if (job.phase === 'lost') {
    return notice('warn', `${noun} lost`, why, job.settled > 0 && `At least ${moved}. `, started);
  }
  if (job.phase === 'failed') {
    return notice('bad', `${noun} failed`, account(job), why, started);
  }
  if (job.phase === 'cancelled') {
    return notice('info', `${noun} cancelled`, account(job), started);
  }
  if (job.kind === 'scan') {
    return notice('info', 'Scan finished', started);
  }
  if (job.settled < job.planned || job.diedAgain > 0) {
    return notice('warn', `${noun} succeeded in part`, account(job), started);
  }
  const isOpen = job.kind !== 'purge' && words.canDieAgain;
  const outlook = isOpen && 'None died again at once, but one that is retried still may. ';
  return notice(isOpen ? 'info' : 'good', moved, outlook, started);
}

/**
 * What has become of each letter of the job. The numbers add up.
 * @param {Job} job
 * @returns {Child}
 */
function account({ kind, planned, settled, inDoubt, gone, diedAgain }) {
  const parts = [
    `${number(settled)} ${WORDS[kind].done}`,
    `${number(planned - settled - inDoubt - gone)} left`,
    `${number(inDoubt)} in doubt`,
    gone > 0 && `${number(gone)} no longer there`,
  ];
  const again = diedAgain > 0 && ` ${number(diedAgain)} died again.`;
  const text = `Of ${number(planned)}: ${parts.filter(Boolean).join(', ')}.`;
  return kind !== 'scan' && h('p', {}, h('b', {}, text, again));
}
