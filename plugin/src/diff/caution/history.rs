//! The changes that drop history, or run events again.

use garenne_crds::{EventConsumerSpec, EventExchangeSpec, EventReplaySpec, OnHandled, ResultIds};

use super::applicable;

pub fn exchange(
    _: &str,
    old: Option<&EventExchangeSpec>,
    new: Option<&EventExchangeSpec>,
) -> Vec<String> {
    let message = match (
        old.and_then(|it| it.history.as_ref()),
        new.map(|it| it.history.as_ref()),
    ) {
        (None, Some(Some(new))) => format!(
            "stores every payload for {} or longer, and publishes hang while that stream is down",
            new.retention
        ),
        (Some(_), Some(None)) => "stops recording its history: later events cannot be replayed or \
                                  traced. The stream stays, with its payloads"
            .into(),
        (Some(old), Some(Some(new)))
            if new.retention.as_duration() < old.retention.as_duration()
                || new.max_size.bytes() < old.max_size.bytes() =>
        {
            format!(
                "drops for good the history beyond {} or {}",
                new.retention, new.max_size
            )
        }
        _ => return Vec::new(),
    };
    vec![message]
}

pub fn consumer(
    _: &str,
    old: Option<&EventConsumerSpec>,
    new: Option<&EventConsumerSpec>,
) -> Vec<String> {
    let Some(start) = new.and_then(|it| it.start_from.as_ref()) else {
        return Vec::new();
    };
    let runs_past =
        format!("handles the events of the past, from {start}, unless its queues exist already");
    applicable([
        (old.is_none(), &runs_past),
        (
            old.is_some_and(|old| old.start_from.as_ref() != Some(start)),
            "`startFrom` counts only when its queues are first made: an EventReplay sends it the past now",
        ),
    ])
}

pub fn replay(
    _: &str,
    old: Option<&EventReplaySpec>,
    new: Option<&EventReplaySpec>,
) -> Vec<String> {
    let Some(new) = new else {
        return vec!["is removed, which stops it if it has not ended".into()];
    };
    if old.is_some() || new.dry_run {
        return Vec::new();
    }
    let who = match new.handled {
        OnHandled::Skip => "handlers with no inbox or claim run again",
        OnHandled::RunAgain => "every handler runs again, also behind an inbox or a claim",
    };
    let sends = format!(
        "sends `{}` the events from {} until {}: {who}",
        new.consumer_ref.name, new.since, new.until
    );
    applicable([
        (true, &sends),
        (
            new.results == ResultIds::New,
            "gives results new ids: consumers downstream handle them again",
        ),
    ])
}
