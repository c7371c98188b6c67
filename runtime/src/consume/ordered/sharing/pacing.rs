//! How soon a process gives partitions up again.
//!
//! One that is counted but takes nothing, as on a node that is cut off, makes the others give up
//! partitions that only come back. Each time stalls their keys for a moment, so the waits grow.

use std::time::Duration;

use tokio::time::Instant;

const LONGEST_WAIT: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Pacing {
    processes: usize,
    /// How often it has given up partitions among that many.
    times: u32,
    next_giving: Option<Instant>,
}

impl Pacing {
    pub fn may_give_up(&mut self, processes: usize) -> bool {
        if processes != self.processes {
            *self = Self {
                processes,
                ..Self::default()
            };
        }
        self.next_giving.is_none_or(|time| time <= Instant::now())
    }

    pub fn note(&mut self, any_given_up: bool) {
        if any_given_up {
            let wait = Duration::from_millis(500).saturating_mul(2u32.saturating_pow(self.times));
            self.next_giving = Some(Instant::now() + wait.min(LONGEST_WAIT));
            self.times += 1;
        } else {
            // A pod that is replaced leaves the number as it was.
            self.times = self.times.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn partitions_that_keep_coming_back_are_given_up_ever_less_often_until_a_process_joins() {
        let mut pacing = Pacing::default();
        let mut seconds = Vec::new();
        for second in 0..60 {
            if pacing.may_give_up(2) {
                pacing.note(true);
                seconds.push(second);
            }
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert_eq!(seconds, [0, 1, 2, 4, 8, 16, 32]);
        assert!(!pacing.may_give_up(2));
        assert!(pacing.may_give_up(3));
    }
}
