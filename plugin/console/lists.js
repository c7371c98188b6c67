// The two tables of a scan: its groups, and one page of its letters.

/** @import { Cause, Child, Group, Listed, Page, Words } from './types.js' */

import { h } from './dom.js';
import { ago, number } from './format.js';
import { badge, causeName, table } from './parts.js';
import { advice } from './reasons.js';
import { groupUrl, parameter, urlWith } from './router.js';

/**
 * @param {Group[]} groups
 * @param {Cause | null} current
 * @param {Words} words
 * @param {(cause: Cause) => Child} actions
 */
export function groupTable(groups, current, { when }, actions) {
  const total = groups.reduce((all, { count }) => all + count, 0);
  const rows = groups.map(({ cause, count, first, last }, index) => {
    const isCurrent = current !== null && groupUrl(cause) === groupUrl(current);
    const href = groupUrl(isCurrent ? null : cause);
    const attributes = { href, class: 'row-link', 'data-focus': `group-${index}` };
    const link = h('a', attributes, causeName(cause));
    const reason = h('span', { title: advice(cause.reason) }, badge('plain', cause.reason));
    const origin = [cause.type, cause.location].filter(Boolean).join(' · ');
    const share = h('progress', { value: count, max: total, 'aria-hidden': 'true' });
    return h('tr', { 'aria-current': isCurrent && 'true' }, [
      h('td', {}, h('div', { class: 'badges' }, link, reason), h('small', {}, origin)),
      h('td', { class: 'number share' }, h('b', {}, number(count)), share),
      h('td', { class: 'wide when' }, ago(last), first && h('small', {}, 'first ', ago(first))),
      h('td', { class: 'actions' }, actions(cause)),
    ]);
  });
  return table('Groups', [['Cause'], ['Count', 'number'], [when, 'wide'], ['']], rows);
}

/**
 * @param {Page} page
 * @param {Set<number> | null} selected `null` if nothing can be done with a selection.
 * @param {Words} words
 * @param {() => void} onSelect
 */
export function letterTable({ rows }, selected, { when }, onSelect) {
  /** @type {(label: string, some: Listed[]) => Child} */
  const checkbox = (label, some) => {
    if (!selected) {
      return null;
    }
    const checked = some.every((row) => selected.has(row.number));
    const change = () => {
      for (const row of some) {
        selected[checked ? 'delete' : 'add'](row.number);
      }
      onSelect();
    };
    const key = some === rows ? 'select-page' : `select-${some[0].number}`;
    const attributes = { type: 'checkbox', 'aria-label': label, 'data-focus': key };
    return h('label', {}, h('input', { ...attributes, checked, change }));
  };
  const open = parameter('letter');
  const lines = rows.map((row) => {
    const { id, type, attempt, deadAt, detail } = row.summary;
    const href = urlWith({ letter: row.key });
    const attributes = { href, class: 'row-link mono', 'data-focus': `letter-${row.number}` };
    return h('tr', { 'aria-current': row.key === open && 'true' }, [
      h('td', { class: 'select' }, checkbox(`Select ${id}`, [row])),
      h('td', { class: 'cut id' }, h('a', attributes, id)),
      h(
        'td',
        { class: 'cut' },
        causeName(row.summary),
        detail && h('span', { class: 'muted' }, ` ${detail}`),
      ),
      h('td', { class: 'cut wide extra muted' }, type),
      h('td', { class: 'number wide extra' }, number(attempt)),
      h('td', { class: 'when' }, ago(deadAt)),
    ]);
  });
  /** @type {[Child, string?][]} */
  const columns = [
    [checkbox('Select this page', rows), 'select'],
    ['Id'],
    ['Cause'],
    ['Type', 'wide extra'],
    ['Attempt', 'number wide extra'],
    [when],
  ];
  return table('Letters', columns, lines);
}

/** @param {Page} page */
export function pager({ offset, pageSize, matching, rows }) {
  const current = offset / pageSize + 1;
  const last = Math.ceil(matching / pageSize);
  /** @type {(label: string, page: number, key?: string) => Child} */
  const link = (label, page, key) => {
    const isThere = page >= 1 && page <= last && page !== current;
    const href = isThere && urlWith({ page: page === 1 ? null : String(page), letter: null });
    const attributes = { href, class: 'button', 'aria-keyshortcuts': key, 'data-focus': label };
    return h('a', attributes, label);
  };
  const range = `${number(offset + 1)}–${number(offset + rows.length)} of ${number(matching)}`;
  const links = [
    link('Newer', current - 1, '['),
    link('Older', current + 1, ']'),
    link('Oldest', last),
  ];
  return h('footer', { class: 'pager' }, h('span', { class: 'muted' }, range), last > 1 && links);
}
