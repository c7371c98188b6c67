// What differs in the wording between dead letters and unrouted events.

/** @import { Words } from './types.js' */

/** @type {Words} */
export const DEAD = {
  noun: 'letter',
  fullNoun: 'dead letter',
  when: 'Died',
  replayEffect: 'A replay starts at attempt 1, and reaches this consumer alone.',
  canDieAgain: true,
};

/** @type {Words} */
export const UNROUTED = {
  noun: 'event',
  fullNoun: 'unrouted event',
  when: 'Occurred',
  replayEffect: 'Every consumer that takes the type now gets the event. One with no taker stays.',
  canDieAgain: false,
};
