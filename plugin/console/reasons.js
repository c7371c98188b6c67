// What each dead reason means, and what to do. The runbook has the same table.

const REASONS = new Map([
  ['max-attempts', 'The handler failed on every attempt. Fix the cause, then replay.'],
  ['rejected', 'The handler said that retrying is useless. Fix it or the data, or purge.'],
  ['retry-refused', 'Its retry queue was full or missing. Lift the limit, then replay.'],
  ['unhandled', 'No handler takes its type or version. Deploy one and replay, or purge.'],
  ['crashed', "The process died while it ran alone. Find its id in the pod's last log."],
  ['delivery-limit', 'It was delivered too often and never settled. It may crash the pod.'],
  ['poison', "It is no valid event of the queue's format. Fix the publisher, then edit or purge."],
  ['redelivered', 'It must not run twice, and may have run. Check the work before a replay.'],
  ['result-undelivered', 'The work is done, but no queue took its result. A replay does it again.'],
  ['claimed', 'Work that must not run twice was begun under its id. Look at the claim.'],
  ['skipped', 'A person gave it up. Purge it, or replay once its id is not in spec.ordering.skip.'],
  ['expired', "Its producer's expiration ran out, or a policy's message-ttl."],
  ['unrouted', 'No queue took it. Apply a consumer of its type and replay, or purge.'],
  ['maxlen', "A policy's length limit pushed it out. Remove that, then replay."],
]);

/** @param {string} reason */
export function advice(reason) {
  return REASONS.get(reason) ?? 'Another program put it here. Its headers may say why.';
}
