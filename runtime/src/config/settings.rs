//! The options of a bus, and their defaults.

use std::time::Duration;

use garenne_crds::OnUnroutable;

use crate::backoff::Backoff;

/// The options of a bus. [`crate::BusBuilder`] says what each means.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub connection_name: Option<String>,
    pub backoff: Backoff,
    pub connect_timeout: Duration,
    pub publish_timeout: Duration,
    pub stop_timeout: Duration,
    pub max_event_size: usize,
    pub max_in_flight_bytes: Option<usize>,
    pub on_unroutable: Option<OnUnroutable>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            connection_name: None,
            backoff: Backoff::new(Duration::from_millis(200), Duration::from_secs(30)),
            connect_timeout: Duration::from_secs(10),
            publish_timeout: Duration::from_secs(10),
            stop_timeout: Duration::from_secs(25),
            max_event_size: 16 << 20,
            max_in_flight_bytes: None,
            on_unroutable: None,
        }
    }
}
