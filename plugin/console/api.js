// Calls to the plugin that serves this page.

/** @import { Calls } from './types.js' */

/** Longer than the plugin waits for the API server, so that its own error arrives. */
const TIMEOUT_MS = 70_000;

/** The plugin does not know this page's token. */
export class SignedOut extends Error {}

/**
 * Moves the token out of the address, so that a view's URL can be shared without it. All tabs share
 * the stored one, which the link of an earlier run must not replace.
 */
export async function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get('token');
  if (!token) {
    return;
  }
  history.replaceState(null, '', location.pathname + location.search);
  const response = await post('ping', {}, token).catch(() => null);
  if (response?.ok) {
    // Unlike a cookie, this is not sent to other ports of the host.
    localStorage.setItem('token', token);
  }
}

/**
 * @template {keyof Calls} Verb
 * @param {Verb} verb
 * @param {Calls[Verb][0]} request
 * @returns {Promise<Calls[Verb][1]>}
 */
export async function call(verb, request) {
  const response = await post(verb, request, localStorage.getItem('token')).catch(() => {
    throw new Error('The plugin does not answer. Is kubectl garenne ui still running?');
  });
  if (response.status === 401) {
    throw new SignedOut(
      'Open the address that kubectl garenne ui printed. Each run has a new token.',
    );
  }
  if (!response.ok) {
    throw new Error(await response.text());
  }
  return response.json();
}

/**
 * @param {string} verb
 * @param {object} request
 * @param {string | null} token
 */
async function post(verb, request, token) {
  return fetch(`/api/${verb}`, {
    method: 'POST',
    headers: { authorization: `Bearer ${token}` },
    body: JSON.stringify(request),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
}
