// The events that block their keys, as the pods announce them, with Skip and Edit.

/** @import { BlockAction, Blocking, Child, Name } from './types.js' */

import { call } from './api.js';
import { h, replace } from './dom.js';
import { askToEdit, isEditable } from './edit.js';
import { ago, count, explain, number } from './format.js';
import { coloured, fields } from './letter.js';
import { button, causeName, empty, notice, openDialog } from './parts.js';

/** Pods repeat their notices as often. */
const REFRESH_MS = 5_000;

export class Blocks {
  #name;
  #age = h('span', { class: 'muted tools' });
  #result = h('div');
  #list = h('div');
  #isBlocked = false;
  #mayWrite = false;
  #isReading = false;
  #timer;
  #drawn = '';
  /** @type {Blocking[]} */
  #all = [];
  /** @type {Map<string | null, Blocking['body']>} The large bodies that the user has asked for. */
  #bodies = new Map();

  /** @param {Name} name */
  constructor(name) {
    this.#name = name;
    const head = h('header', {}, h('h2', {}, 'Blocking events'), this.#age);
    const attributes = { class: 'card', 'aria-label': 'Blocking events', hidden: true };
    this.element = h('section', attributes, head, this.#result, this.#list);
    this.#timer = setInterval(() => this.#load(), REFRESH_MS);
  }

  /**
   * @param {boolean} isBlocked Whether the consumer may be.
   * @param {boolean} mayWrite
   */
  update(isBlocked, mayWrite) {
    const isNews = isBlocked && !this.#isBlocked;
    this.#isBlocked = isBlocked;
    this.#mayWrite = mayWrite;
    if (isNews) {
      this.element.hidden = false;
      this.#load();
    }
  }

  close() {
    clearInterval(this.#timer);
  }

  async #load() {
    const isWanted = this.#isBlocked || this.#all.length > 0;
    if (!isWanted || this.#isReading || document.hidden) {
      return;
    }
    this.#isReading = true;
    try {
      const askedAt = new Date().toISOString();
      this.#all = await call('blocks', this.#name);
      replace(this.#age, h('span', {}, 'Read ', ago(askedAt)));
      this.#draw();
    } catch (error) {
      this.#drawn = '';
      replace(this.#list, empty('The blocks cannot be read', explain(error)));
    }
    this.#isReading = false;
  }

  #draw() {
    const all = this.#all.map((it) => ({ ...it, body: it.body ?? this.#bodies.get(it.digest) }));
    // A redraw would end a selection of text.
    if (JSON.stringify(all) !== this.#drawn) {
      this.#drawn = JSON.stringify(all);
      const none = empty('No pod announces a block', 'It has ended, or no pod has the event now.');
      replace(this.#list, all.length > 0 ? all.map((it) => this.#describe(it)) : none);
    }
  }

  /** @param {Blocking} blocking */
  #describe(blocking) {
    const { digest, summary, errorMessage, extent, body } = blocking;
    const skip = button('Skip', () => this.#askToSkip(blocking), {
      class: 'danger',
      'data-focus': `skip-${digest}`,
    });
    const edit = button('Edit', () => this.#askToEdit(blocking), {
      disabled: !body || !isEditable(body),
      'data-focus': `edit-${digest}`,
    });
    const since =
      extent?.since && h('span', { class: 'muted' }, 'began to block ', ago(extent.since));
    const load = () =>
      this.#send(blocking, { action: 'show' }).catch((error) =>
        replace(this.#result, notice('bad', 'The body cannot be read', explain(error))),
      );
    return h('article', { class: 'block' }, [
      h('div', { class: 'badges' }, [
        h('h3', { class: 'mono' }, summary.id),
        causeName(summary),
        since,
        this.#mayWrite && digest && h('div', { class: 'tools' }, edit, skip),
      ]),
      fields([
        ['Key', extent?.key],
        ['Waiting behind it', extent && count(extent.waiting, 'event')],
        [
          'Window',
          extent &&
            `${number(extent.held)} of ${number(extent.window)}, in partition ${extent.partition}`,
        ],
        ['Type', summary.type],
        ['Message', errorMessage],
        ['Detail', summary.detail],
        ['Location', summary.location],
        ['Pod', summary.deadBy],
      ]),
      body
        ? h('pre', { tabindex: 0 }, coloured(body.text))
        : h('div', {}, button('Ask the pod for its large body', load)),
    ]);
  }

  /** @param {Blocking} blocking */
  #askToSkip(blocking) {
    const { id } = blocking.summary;
    const problem = h('div');
    const skip = async () => {
      confirm.disabled = true;
      replace(problem, h('small', {}, 'Waiting for its pod…'));
      try {
        const notes = await this.#send(blocking, { action: 'skip' });
        this.#tell(`${id} was skipped`, 'Its pod moves it to the dead queue, and goes on.', notes);
        dialog.close();
      } catch (error) {
        replace(problem, notice('bad', 'That did not succeed', explain(error)));
        confirm.disabled = false;
      }
    };
    const confirm = button('Skip 1 event', skip, { class: 'destructive' });
    const cancel = button('Close', () => dialog.close(), { autofocus: true });
    const effect = 'It goes to the dead queue, and the later events of its key run without it.';
    const head = h('header', {}, h('h2', {}, `Skip ${id}?`), h('p', { class: 'muted' }, effect));
    const dialog = openDialog('Skip', head, problem, h('footer', {}, cancel, confirm));
  }

  /** @param {Blocking} blocking */
  #askToEdit(blocking) {
    const { id } = blocking.summary;
    /** @param {string} body */
    const send = async (body) => {
      const notes = await this.#send(blocking, { action: 'edit', body });
      this.#tell(`Its pod has the new body of ${id}`, 'If that fails too, it blocks again.', notes);
    };
    const effect =
      'Its pod runs the new body in the place of this event, before the rest of its key.';
    if (blocking.body) {
      askToEdit({
        id,
        body: blocking.body,
        effect,
        action: 'Run in its place',
        risk: null,
        caution: null,
        send,
      });
    }
  }

  /**
   * Gives the plugin's warnings.
   * @param {Blocking} blocking
   * @param {BlockAction} action
   */
  async #send({ digest }, action) {
    const { event, job } = await call('block', { ...this.#name, digest, ...action });
    this.#bodies.set(digest, action.action === 'show' ? event.body : null);
    this.#draw();
    this.#load();
    return job.notes;
  }

  /**
   * @param {string} title
   * @param {Child} text
   * @param {string[]} notes
   */
  #tell(title, text, notes) {
    const lines = notes.map((note) => h('small', {}, explain(note)));
    replace(this.#result, notice('info', title, text, lines));
  }
}
