//! What a reviewer is told of histories and replays.

use super::*;

fn history(retention: &str) -> Vec<String> {
    vec![exchange(&format!(
        "history: {{retention: {retention}, maxSize: 1Gi}}"
    ))]
}

fn cautions(from: &[String], to: &[String]) -> String {
    let all = diff(from, to).cautions.into_iter();
    Vec::from_iter(all.map(|caution| caution.message)).join("\n")
}

#[test]
fn a_change_that_drops_history_is_a_caution_and_a_longer_one_is_not() {
    let shorter = diff(&history("7d"), &history("1d"));
    assert_eq!(
        changed_lines(&shorter),
        [r#"- x-max-age: "604800s""#, r#"+ x-max-age: "86400s""#]
    );
    assert_eq!(
        cautions(&history("7d"), &history("1d")),
        "drops for good the history beyond 1d or 1Gi"
    );
    assert_eq!(cautions(&history("1d"), &history("7d")), "");
    assert!(diff(&history("1d"), &history("24h")).is_empty());
    assert!(cautions(&history("1d"), &[exchange("")]).starts_with("stops recording"));
    assert!(cautions(&[exchange("")], &history("1d")).starts_with("stores every payload"));
}

#[test]
fn a_change_that_runs_events_again_is_a_caution() {
    let replay = |more: &str| {
        vec![format!(
            "{{apiVersion: garenne.dev/v1alpha1, kind: EventReplay, metadata: {{name: r}}, spec: {{\
             consumerRef: {{name: billing}}, since: 2026-03-01T09:00:00Z, until: 2026-03-01T11:00:00Z, {more}}}}}"
        )]
    };
    let anew = replay("handled: RunAgain, results: New");
    assert!(changed_lines(&diff(&[], &anew)).contains(&"+ replay to billing".into()));
    let told = cautions(&[], &anew);
    assert!(
        told.contains("every handler runs again") && told.contains("new ids"),
        "{told}"
    );
    assert_eq!(cautions(&[], &replay("dryRun: true")), "");
    assert!(cautions(&replay("key: a"), &replay("key: b")).contains("`spec` is immutable"));
    assert!(cautions(&[], &billing("startFrom: 7d")).contains("events of the past, from 7d"));
    assert!(cautions(&billing(""), &billing("startFrom: 7d")).contains("counts only when"));
}
