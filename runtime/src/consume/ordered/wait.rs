//! What is known of an event whose turn has come and that has not ended. It is pure.

use std::time::Duration;

use garenne_amqp::message::Message;
use garenne_crds::Delay;
use tokio::time::Instant;

use super::table::BlockReason;
use crate::{consume::decide::step_after, handler::Failure};

/// The longest wait before an event that has killed processes runs again, unless the last delay is
/// longer.
const LONGEST_WAIT_AFTER_CRASHES: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub(super) struct WaitState {
    /// That of its last attempt.
    pub failure: Option<Failure>,
    /// The time of its next attempt.
    pub due: Option<Instant>,
    /// Set once it blocks its key. It has no body if the event's is in the file.
    pub notice: Option<Message>,
    pub block_reason: Option<BlockReason>,
}

/// Whether an event may be the one that kills its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Suspicion {
    None,
    /// It has come back several times, as has all that waited beside it.
    Possible,
    /// A process has died under it. Its crash notes will tell.
    Unjudged,
    /// Its crash notes are known, or this process has left some itself. It still runs alone.
    Judged,
}

/// The wait after a failed attempt. `deaths` are the processes that it has killed beyond the number
/// that made it block: each doubles the wait, so that other keys are handled between the crashes.
pub(super) fn wait_after(
    number: u32,
    failure: &Failure,
    blocks: bool,
    deaths: u32,
    delays: &[Delay],
) -> Duration {
    let step = match blocks {
        true => delays.last(),
        false => delays.get(step_after(number, delays.len())),
    };
    let delay = step.copied().unwrap_or_default().as_duration();
    let doubled = delay.saturating_mul(2u32.saturating_pow(deaths));
    let delay = doubled.min(LONGEST_WAIT_AFTER_CRASHES).max(delay);
    match failure.after {
        Some(asked) if blocks => asked.max(delay),
        Some(asked) => asked,
        None => delay,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_waits_the_last_delay_at_least_and_longer_for_each_crash() {
        let delays = ["1s", "1m"].map(|text| text.parse().unwrap());
        for (number, asked, blocks, deaths, seconds) in [
            (1, None, false, 0, 1),
            (9, None, false, 0, 60),
            (2, Some(7), false, 0, 7),
            (1, None, true, 0, 60),
            (1, Some(7), true, 0, 60),
            (1, Some(700), true, 0, 700),
            (1, None, true, 2, 240),
            (1, None, true, u32::MAX, 600),
        ] {
            let mut failure = Failure::retry("F");
            failure.after = asked.map(Duration::from_secs);
            let wait = wait_after(number, &failure, blocks, deaths, &delays);
            assert_eq!(
                wait.as_secs(),
                seconds,
                "{number} {asked:?} {blocks} {deaths}"
            );
        }
    }
}
