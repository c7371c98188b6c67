// Changing a body. The dialog keeps the text until the broker has taken it.

/** @import { Body, Editing } from './types.js' */

import { h, replace } from './dom.js';
import { explain } from './format.js';
import { button, notice, openDialog } from './parts.js';

/**
 * A text field has one kind of line end, so a body with several would change.
 * @param {Body} body
 */
export function isEditable({ source }) {
  return source !== null && withLineEndsOf(source, source.replace(/\r\n?/g, '\n')) === source;
}

/**
 * It shows the body as it is, so that what the user leaves alone is sent unchanged.
 * @param {Editing} editing
 */
export function askToEdit({ id, body, effect, action, risk, caution, send }) {
  const original = body.source ?? '';
  const wasJson = jsonError(original) === null;
  const field = h('textarea', { 'aria-label': 'Body', spellcheck: 'false', input: check });
  field.value = original;
  const edited = () => withLineEndsOf(original, field.value);
  const problem = h('div');
  const confirm = button(action, save, { class: 'primary', disabled: true });
  const cancel = button('Cancel', () => dialog.close());
  const title = h('h2', {}, `Edit ${id}`);
  const head = h('header', {}, title, h('p', { class: 'muted' }, effect));
  const takesRisk = h('input', { type: 'checkbox', change: check });
  const choice = h('label', {}, takesRisk, 'Run it again');
  const warning = risk && notice('warn', 'Mind the risk', h('p', {}, risk), choice);
  const foot = h('footer', {}, cancel, confirm);
  const dialog = openDialog('Edit', head, warning, caution, field, problem, foot);
  dialog.classList.add('large');
  field.setSelectionRange(0, 0);
  field.scrollTop = 0;
  dialog.addEventListener('cancel', (event) => {
    if (edited() !== original) {
      event.preventDefault();
    }
  });

  function check() {
    const error = wasJson ? jsonError(field.value) : null;
    replace(problem, error && h('small', { class: 'dead' }, `No longer JSON: ${error}`));
    const isAllowed = !risk || takesRisk.checked;
    confirm.disabled = error !== null || edited() === original || !isAllowed;
  }

  async function save() {
    confirm.disabled = true;
    cancel.disabled = true;
    field.readOnly = true;
    replace(problem, h('small', {}, 'Sending…'));
    try {
      await send(edited(), takesRisk.checked);
      dialog.close();
    } catch (error) {
      replace(problem, notice('bad', 'That did not succeed', explain(error)));
    }
    confirm.disabled = Boolean(risk) && !takesRisk.checked;
    cancel.disabled = false;
    field.readOnly = false;
  }
}

/**
 * @param {string} original
 * @param {string} text
 */
function withLineEndsOf(original, text) {
  return original.includes('\r\n') ? text.replaceAll('\n', '\r\n') : text;
}

/** @param {string} text */
function jsonError(text) {
  try {
    JSON.parse(text.replace(/^\ufeff/, ''));
    return null;
  } catch (error) {
    return explain(error);
  }
}
