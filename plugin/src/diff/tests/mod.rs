//! What a diff shows as changed.

mod cautions;
mod history;

use super::Diff;
use crate::plan::tests::{consumer, exchange, manifests, publisher, resource};
use crate::text::plain;

const A: &str = "events: [{type: a}]";

fn diff(from: &[String], to: &[String]) -> Diff {
    let (diff, problems) = Diff::new(&manifests(from), &manifests(to), "default");
    assert_eq!(problems, []);
    diff
}

fn billing(fields: &str) -> Vec<String> {
    vec![consumer(
        "x/billing",
        &if fields.contains("events:") {
            fields.into()
        } else {
            format!("{A}, {fields}")
        },
    )]
}

fn changed_lines(diff: &Diff) -> Vec<String> {
    let text = diff.to_text(plain);
    let changed = text.lines().filter(|line| line.starts_with(['+', '-']));
    changed
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn another_spelling_of_the_same_meaning_is_no_difference() {
    let same = diff(
        &billing("events: [{type: a}, {type: b}], retry: {delays: [60s]}"),
        &billing(
            "events: [{type: b}, {type: a, format: Envelope}], retry: {delays: [1m]}, \
             name: billing",
        ),
    );
    assert!(same.is_empty());
    assert_eq!(same.to_text(plain), "");
}

#[test]
fn a_new_delay_is_a_queue_and_a_route() {
    assert_eq!(
        changed_lines(&diff(&billing(""), &billing("retry: {delays: [5s, 1m]}"))),
        [
            "- delays: 5s",
            "+ delays: 5s, 1m",
            "+ queue billing.a.retry.1m",
            "+ x-dead-letter-exchange: \"\"",
            "+ x-dead-letter-routing-key: \"billing.a\"",
            "+ x-dead-letter-strategy: \"at-least-once\"",
            "+ x-message-ttl: 60000",
            "+ x-overflow: \"reject-publish\"",
            "+ x-queue-type: \"quorum\"",
            "+ binding garenne.billing [retry.2.a] -> billing.a.retry.1m",
        ]
    );
}

#[test]
fn what_outlives_its_resource_is_not_shown_as_removed() {
    assert_eq!(
        changed_lines(&diff(&[exchange("")], &[])),
        ["- EventExchange platform/events"]
    );
    assert_eq!(
        changed_lines(&diff(&billing("deletionPolicy: Retain"), &[])),
        [
            "- EventConsumer x/billing",
            "- user garenne.default.x.consumer.billing",
            "- secret garenne-consumer-billing"
        ]
    );
    assert!(changed_lines(&diff(&billing(""), &[])).contains(&"- queue billing.a.dead".into()));
}

#[test]
fn a_change_may_fix_a_broken_manifest_but_not_bring_one() {
    let broken = billing("prefech: 1");
    let fixed = billing("prefetch: 1");
    assert!(
        diff(&broken, &fixed)
            .notes
            .contains("before this change, f.yaml:1: spec.prefech: unknown field")
    );
    assert_eq!(
        Diff::new(&manifests(&fixed), &manifests(&broken), "default")
            .1
            .len(),
        1
    );
}

#[test]
fn a_comment_fits_a_pull_request_however_large_the_change() {
    let many: Vec<_> = (0..400).map(|n| consumer(&format!("x/c{n}"), A)).collect();
    let comment = diff(&many, &[]).to_markdown();
    assert!(
        comment.len() < 65_536 && comment.ends_with("for all\n```\n\n</details>\n"),
        "{}",
        comment.len()
    );
}

#[test]
fn a_type_of_an_ordered_consumer_is_one_binding_and_the_order_of_skip_does_not_show() {
    let with = |types: &str, skip: &str| {
        billing(&format!(
            "events: [{types}], ordering: {{partitions: 2, skip: [{skip}]}}"
        ))
    };
    assert_eq!(
        changed_lines(&diff(
            &with("{type: a}, {type: b}", "x, z"),
            &with("{type: a}", "z, x")
        )),
        [
            "- event b",
            "- binding events [b] -> exchange garenne.billing.partitions"
        ]
    );
}
