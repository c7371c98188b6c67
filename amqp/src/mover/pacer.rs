//! Keeping moves to a rate.

use std::time::Duration;

use garenne_crds::RateLimit;
use tokio::time::{Instant, sleep};

/// The longest that one call waits, and the most that a late move catches up.
const TICK: Duration = Duration::from_millis(100);

/// A rate, which may outlast several [movers](super::Mover).
pub struct Pacer {
    interval: Duration,
    next_due: Instant,
}

impl Pacer {
    /// One whose first move is due now.
    pub fn new(rate: RateLimit) -> Self {
        Self {
            interval: rate.interval(),
            next_due: Instant::now(),
        }
    }

    /// Waits for the next move, for a tick at most, and gives how many are due.
    pub(crate) async fn due(&mut self) -> usize {
        sleep(self.next_due.duration_since(Instant::now()).min(TICK)).await;
        let now = Instant::now();
        self.next_due = self.next_due.max(now.checked_sub(TICK).unwrap_or(now));
        let overdue = now.checked_duration_since(self.next_due);
        overdue.map_or(0, |late| 1 + late.div_duration_f64(self.interval) as usize)
    }

    pub(crate) fn spend(&mut self, moves: usize) {
        self.next_due += self.interval * moves as u32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_keeps_to_its_rate_and_makes_up_for_a_tick_of_a_stall_at_most() {
        for (rate, in_ten_seconds, after_a_stall) in [("30/m", 6, 1), ("1000/s", 10_001, 101)] {
            let mut pacer = Pacer::new(rate.parse().unwrap());
            let end = Instant::now() + Duration::from_secs(10);
            let mut moved = 0;
            while Instant::now() < end {
                let due = pacer.due().await;
                pacer.spend(due);
                moved += due;
            }
            assert_eq!(moved, in_ten_seconds, "{rate}");
            sleep(Duration::from_secs(60)).await;
            assert_eq!(pacer.due().await, after_a_stall, "{rate}");
        }
    }
}
