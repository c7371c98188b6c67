//! From a replay's times to offsets, and what the history lacks between them.

use garenne_amqp::history::History;
use garenne_crds::{
    EventReplaySpec,
    status::{Gap, Warning},
};

use super::checkpoint::Checkpoint;
use crate::{
    plan::status::warnings::warning,
    problem::{Reason, Result},
};

/// A range that starts before the history does fails, unless `takes_any` part will do.
pub async fn resolve(
    history: &History,
    spec: &EventReplaySpec,
    takes_any: bool,
    gaps: &[Gap],
) -> Result<(Checkpoint, Vec<Warning>)> {
    let (since, until) = (spec.since.timestamp(), spec.until.timestamp());
    let next = history.offset_at(since).await?;
    let mut warnings = Vec::new();
    if next <= history.first().await? {
        let reach = history.reach().await?;
        let lack = format!("the history reaches back only to {reach}");
        if since < reach && !takes_any {
            let message = format!("{lack}, so nothing was sent: start there, or later");
            return Err(Reason::RangeNotInHistory.because(message));
        }
        warnings.extend((since < reach).then(|| warning("HistoryIncomplete", lack)));
    }
    for gap in gaps {
        let end = gap.until.as_ref().map(|time| time.0);
        if gap.since.0 < until && end.is_none_or(|end| end >= since) {
            let end = end.map_or("now".into(), |end| end.to_string());
            let message = format!(
                "the history may lack the events from {} to {end}",
                gap.since.0
            );
            warnings.push(warning("HistoryIncomplete", message));
        }
    }
    let end = history.offset_at(until).await?;
    Ok((Checkpoint { next, end }, warnings))
}

/// Fails if retention has overtaken a replay.
pub async fn check_rest(history: &History, checkpoint: Checkpoint) -> Result<()> {
    if checkpoint.next < checkpoint.end && checkpoint.next < history.first().await? {
        let message = "retention has dropped events before they were sent";
        return Err(Reason::RangeNotInHistory.because(message));
    }
    Ok(())
}
