//! Waits that grow.

use std::time::Duration;

/// A wait that doubles up to a bound, with jitter so that pods do not return all at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            failures: 0,
        }
    }

    /// The same, with waits that are so many times as long.
    pub fn times(self, factor: u32) -> Self {
        Self::new(
            self.first.saturating_mul(factor),
            self.longest.saturating_mul(factor),
        )
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// The next wait: between three quarters and all of the step.
    pub fn next(&mut self) -> Duration {
        let step = self
            .first
            .saturating_mul(2u32.saturating_pow(self.failures))
            .min(self.longest);
        self.failures = self.failures.saturating_add(1);
        step - step.mul_f64(fastrand::f64() / 4.0)
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_bound_and_start_over() {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(1));
        for step in [200, 400, 800].into_iter().chain([1000; 100]) {
            assert!(
                (step * 3 / 4..=step).contains(&backoff.next().as_millis()),
                "{step}"
            );
        }
        backoff.reset();
        assert!(backoff.next().as_millis() <= 200);
    }
}
