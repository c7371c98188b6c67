//! Whether another process might do better with this one's partitions. It is pure.
//!
//! A process cannot tell its own fault from an outage that all share, and one that has no partition
//! cannot learn that it has recovered. So it counts as sick for a while, and then tries again.

use std::time::Duration;

use tokio::time::Instant;

/// A pause that lasts this long makes it sick.
const SICK_AFTER: Duration = Duration::from_secs(20);
/// When all are sick, a partition moves at most this often.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub(super) struct Sickness {
    paused_since: Option<Instant>,
    until: Option<Instant>,
}

impl Sickness {
    /// Gives whether it is sick. `is_unresolved` says that nothing has succeeded since the last pause,
    /// which also ends when its events have gone to another process.
    pub fn observe(&mut self, is_paused: bool, is_unresolved: bool, now: Instant) -> bool {
        self.paused_since = is_paused.then(|| self.paused_since.unwrap_or(now));
        if self
            .paused_since
            .is_some_and(|since| now - since >= SICK_AFTER)
        {
            self.until = Some(now + TRY_AGAIN_AFTER);
        }
        self.until = self.until.filter(|&until| is_unresolved && now < until);
        self.until.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which one partition moves, among processes that are broken until these seconds.
    fn handovers(broken_until: &[u64], seconds: u64) -> Vec<u64> {
        let start = Instant::now();
        let mut processes =
            Vec::from_iter(broken_until.iter().map(|_| (Sickness::default(), false)));
        let mut holder = 0;
        let mut handovers = Vec::new();
        for second in 0..seconds {
            let now = start + Duration::from_secs(second);
            let mut are_sick = Vec::new();
            for (index, (sickness, is_unresolved)) in processes.iter_mut().enumerate() {
                if index == holder {
                    *is_unresolved = second < broken_until[index];
                }
                let is_paused = index == holder && *is_unresolved;
                are_sick.push(sickness.observe(is_paused, *is_unresolved, now));
            }
            if are_sick[holder] && are_sick.contains(&false) {
                holder = (holder + 1) % processes.len();
                handovers.push(second);
            }
        }
        handovers
    }

    #[test]
    fn a_partition_goes_to_a_healthy_process_and_seldom_moves_between_sick_ones() {
        let never = u64::MAX;
        assert_eq!(handovers(&[never, 0], 1000), [20]);
        assert_eq!(handovers(&[never, never, 0], 1000), [20, 41]);
        assert_eq!(handovers(&[never], 1000), [0; 0]);
        assert_eq!(handovers(&[19, 0], 1000), [0; 0]);
        assert_eq!(handovers(&[never, never], 1000), [20, 320, 620, 920]);
        assert_eq!(handovers(&[100, never], 1000), [20, 320]);
        assert_eq!(handovers(&[never, 100], 1000), [20]);
    }
}
