//! The cases for `history`, `startFrom` and EventReplays.

use super::case::*;

pub fn history_rows(row: &mut impl FnMut(&'static str, &str, &[&str], &'static str)) {
    let retention = "history: {retention: @, maxSize: 1Gi}";
    row(EXCHANGE, retention, &["7d", "36h", "9999s"], "");
    row(
        EXCHANGE,
        retention,
        &["0d", "1d2h", "10000s", "1w"],
        "spec.history.retention|a retention is",
    );
    let size = "history: {retention: 7d, maxSize: @}";
    row(EXCHANGE, size, &["1Mi", "9999Ti"], "");
    row(
        EXCHANGE,
        size,
        &["20G", "1.5Gi", "0Gi"],
        "spec.history.maxSize|a size is",
    );
    let unroutable = "history: {retention: 7d, maxSize: 1Gi}\nonUnroutable: @";
    row(EXCHANGE, unroutable, &["Drop"], "");
    row(
        EXCHANGE,
        unroutable,
        &["Fail"],
        "spec.onUnroutable|cannot be Fail with history",
    );

    row(
        CONSUMER,
        "startFrom: @",
        &["7d", "2026-03-01T09:00:00Z", "2026-03-01T09:00:00+02:00"],
        "",
    );
    let unclear = [
        "yesterday",
        "2026-03-01T09:00:00",
        "2026-03-01T09:00:00.5Z",
        "2026-02-30T09:00:00Z",
    ];
    row(
        CONSUMER,
        "startFrom: @",
        &unclear,
        "spec.startFrom|a start is",
    );

    row(
        REPLAY,
        "until: @",
        &["2026-03-01T09:00:01Z", "2026-03-01T08:00:01-01:00"],
        "",
    );
    row(
        REPLAY,
        "until: @",
        &["2026-03-01T09:00:00Z", "2026-03-01T09:30:00+01:00"],
        "spec.until|must be later than since",
    );
    row(
        REPLAY,
        "since: @",
        &["2h", "1969-12-31T23:59:59Z"],
        "spec.since|a time has",
    );
    row(REPLAY, "types: @", &["[]", "[a.b, 'c.*']"], "");
    row(REPLAY, "key: @", &["''"], "spec.key|at least 1 chars");
    row(REPLAY, "results: New\nhandled: @", &["RunAgain"], "");
    row(
        REPLAY,
        "results: New\nhandled: @",
        &["Skip"],
        "spec.results|needs handled: RunAgain",
    );
}
