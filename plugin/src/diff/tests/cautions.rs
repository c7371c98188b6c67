//! Which changes get a second look.

use super::*;

const V1: &str = "{type: a, schemas: [{version: 1, schema: {}}]}";

#[test]
fn each_risky_change_gets_its_second_look_and_no_other() {
    let access = |grants: &str| vec![exchange(&format!("access: [{grants}]"))];
    let types = |events: &str| vec![publisher("x/p", &format!("events: [{events}]"))];
    let broker = |fields: &str| {
        vec![resource(
            "EventExchange",
            "x/e",
            &format!("broker: {{{fields}}}"),
        )]
    };
    let cases: Vec<(Vec<String>, Vec<String>, &[&str])> = vec![
        (vec![], billing(""), &[]),
        (types(V1), types("{type: a}"), &["drops the schemas of `a`"]),
        (
            types(V1),
            types(&V1.replace('1', "2")),
            &["retires version 1 of `a`"],
        ),
        (types("{type: a}"), types(V1), &[]),
        (
            billing(&format!("events: [{V1}]")),
            billing(""),
            &["drops the schemas of `a`"],
        ),
        (
            billing(""),
            billing("prefetch: 50, retry: {maxAttempts: 9}"),
            &[],
        ),
        (billing(""), vec![], &["its empty queues are deleted"]),
        (
            billing("deletionPolicy: Delete"),
            vec![],
            &["destroyed with their messages"],
        ),
        (
            billing(""),
            billing("deletionPolicy: Delete"),
            &["will destroy its messages"],
        ),
        (
            billing(""),
            billing("queueType: Classic"),
            &["`spec.queueType` is immutable"],
        ),
        (
            billing(""),
            billing("name: other"),
            &["`spec.name` is immutable", "under a new name"],
        ),
        (
            billing(""),
            billing("topology: Compatible"),
            &["ArgumentsDiffer"],
        ),
        (
            billing("queueType: Classic"),
            billing("queueType: Classic, topology: Compatible"),
            &[],
        ),
        (billing(""), billing("suspend: true"), &["is suspended"]),
        (
            billing(""),
            billing("events: [{type: b}]"),
            &[
                "`billing.a` and its retry and dead queues are retired",
                "may consume `b`",
            ],
        ),
        (billing(""), billing("resultType: r"), &["may publish `r`"]),
        (
            billing("events: [{type: a, delivery: AtMostOnce}]"),
            billing(""),
            &["more than once"],
        ),
        (
            billing(""),
            billing("events: [{type: a, format: Raw}]"),
            &["another format"],
        ),
        (
            billing(""),
            billing("retry: {delays: [9s]}"),
            &["`billing.a.retry.9s` stands in for `billing.a.retry`"],
        ),
        (
            billing("retry: {delays: [5s, 1m]}"),
            billing(""),
            &["`billing.a.retry.1m` is retired"],
        ),
        (
            billing(""),
            vec![consumer("y/billing", A)],
            &[
                "is removed",
                "takes the consumer name `billing` from `x/billing`",
            ],
        ),
        (
            types("{type: a}"),
            types("{type: b}"),
            &["still publish `a` will fail", "may publish `b`"],
        ),
        (types("{type: a}"), vec![], &["is removed with its user"]),
        (
            access("{namespace: x, consume: ['a.*']}"),
            access("{namespace: x, consume: [a.b, 'a.c.*']}"),
            &[],
        ),
        (
            access("{namespace: '*', consume: [a]}"),
            access("{namespace: x, consume: [a]}"),
            &[],
        ),
        (
            access("{namespace: x, consume: [a]}"),
            access("{namespace: x, consume: ['a*']}"),
            &["`x` may consume `a*`"],
        ),
        (
            access("{namespace: x, consume: [a]}"),
            access("{namespace: x, publish: [a]}"),
            &["`x` may publish `a`"],
        ),
        (
            access("{namespace: x, consume: [a]}"),
            access("{namespace: '*', consume: [a]}"),
            &["every namespace may consume"],
        ),
        (
            access(""),
            access("{namespace: x, adopt: [billing]}"),
            &["may take over the queues of `billing`"],
        ),
        (
            vec![exchange("onUnroutable: Fail")],
            vec![exchange("onUnroutable: Drop")],
            &["silently drop"],
        ),
        (
            vec![exchange("")],
            vec![exchange("onUnroutable: Drop")],
            &["silently drop"],
        ),
        (billing(""), vec![], &["go on filling for 1h"]),
        (
            billing("deletionGracePeriod: 0s"),
            vec![],
            &["gets no more events"],
        ),
        (
            broker("secretRef: {name: a}"),
            broker("secretRef: {name: b}, vhost: v"),
            &["vhost` is immutable", "another broker"],
        ),
    ];
    for (from, to, expected) in cases {
        assert_cautions(&from, &to, expected);
    }
}

#[track_caller]
fn assert_cautions(from: &[String], to: &[String], expected: &[&str]) {
    let cautions = diff(from, to).cautions.into_iter();
    let found: Vec<_> = cautions.map(|caution| caution.message).collect();
    let as_expected = found.len() == expected.len()
        && found
            .iter()
            .zip(expected)
            .all(|(is, part)| is.contains(part));
    assert!(as_expected, "wanted {expected:?}, got {found:?}");
}

#[test]
fn a_setting_gets_a_second_look_in_the_direction_that_can_hurt() {
    let cases: [(&str, &str, &[&str], &[&str]); 11] = [
        ("", "errorDetail: Message", &["may quote payloads"], &[]),
        ("", "maxRedeliveries: 2", &["`maxRedeliveries` to 2"], &[]),
        (
            "",
            "circuitBreaker: {after: 9}",
            &["when 9 events fail"],
            &["loses its circuit"],
        ),
        (
            "circuitBreaker: {after: 9}",
            "circuitBreaker: {after: 2}",
            &["when 2 events"],
            &[],
        ),
        ("", "concurrency: 2", &["at once for `a` to 2"], &[]),
        ("", "rateLimit: 2/s", &["limits `a` to 2/s"], &[]),
        (
            "rateLimit: 2/s",
            "rateLimit: 100/m",
            &["limits `a` to 100/m"],
            &[],
        ),
        (
            "",
            "events: [{type: a, prefetch: 1}]",
            &["at once for `a` to 1"],
            &[],
        ),
        (
            "",
            "events: [{type: a, suspend: true}]",
            &["suspends `a`"],
            &[],
        ),
        (
            "",
            "events: [{type: a, retry: {maxAttempts: 2}}]",
            &["`maxAttempts` of `a` to 2"],
            &[],
        ),
        (
            "events: [{type: a, retry: {delays: [5s, 1m]}}]",
            "",
            &["`billing.a.retry.1m` is retired"],
            &[],
        ),
    ];
    for (from, to, forwards, backwards) in cases {
        assert_cautions(&billing(from), &billing(to), forwards);
        assert_cautions(&billing(to), &billing(from), backwards);
    }
    assert_cautions(
        &[],
        &billing("errorDetail: Message"),
        &["may quote payloads"],
    );
    assert_cautions(
        &billing("events: [{type: a, suspend: false}]"),
        &billing("events: [{type: a, suspend: false}], suspend: true"),
        &["goes on taking `a`", "is suspended"],
    );
    assert_cautions(
        &billing("events: [{type: a}, {type: b, suspend: true}]"),
        &billing(""),
        &["gets no more `b`", "never drained"],
    );
}

#[test]
fn a_setting_that_touches_every_entry_is_said_once() {
    let events = Vec::from_iter((0..9).map(|n| format!("{{type: t{n}}}"))).join(", ");
    assert_cautions(
        &billing(&format!("events: [{events}]")),
        &billing(&format!("events: [{events}], rateLimit: 1/s")),
        &["`t4` and 4 more to 1/s"],
    );
}

#[test]
fn a_wildcard_in_the_place_of_its_types_is_wider_and_no_loss_and_the_reverse_is_narrower() {
    let exact = billing("events: [{type: a.b}]");
    let wildcard = billing("events: [{type: 'a.*'}]");
    assert_cautions(
        &exact,
        &wildcard,
        &[
            "takes `a.b` through `a.*` (none is missed, but some may come twice",
            "dead, as `unhandled`",
            "widens permissions: its pods may consume `a.*`",
        ],
    );
    assert_cautions(
        &wildcard,
        &exact,
        &["gets no more `a.*` but `a.b` (none is missed"],
    );
    assert_cautions(
        &billing("events: [{type: 'a.*', delivery: AtMostOnce}]"),
        &billing("events: [{type: a.b, delivery: AtMostOnce, format: Raw}]"),
        &[
            "gets no more",
            "twice in spite of AtMostOnce",
            "in another format than",
        ],
    );
}

#[test]
fn a_publishers_new_format_is_a_risk_to_its_consumers() {
    let with = |format: &str| {
        let events = format!("events: [{{type: a, format: {format}}}]");
        [publisher("x/p", &events), consumer("x/c", A)]
    };
    let from = with("Envelope");
    let to = with("CloudEvents");
    assert_cautions(&from, &to, &["as CloudEvents, not Envelope"]);
    let warnings = diff(&from, &to).warnings;
    assert!(
        matches!(&warnings[..], [only] if only.contains("read as Envelope by x/c")),
        "{warnings:?}"
    );
}

#[test]
fn a_consumer_that_looks_renamed_is_told_to_carry_its_inbox_over() {
    let advice = r#"`Store::renamed("billing", "invoicing")`"#;
    let old = billing("");
    let new = |fields: &str| vec![consumer("x/invoicing", fields)];
    assert_cautions(&old, &new(A), &["is removed", advice]);
    assert_cautions(&old, &new("events: [{type: b}]"), &["is removed"]);
    let twin = new("events: [{type: a}], suspend: true");
    assert_cautions(&old, &[old.clone(), twin].concat(), &[advice]);
    assert_cautions(&old, &[old.clone(), new(A)].concat(), &[]);
}

#[test]
fn each_risky_change_to_an_ordered_consumer_gets_its_second_look_and_no_other() {
    let cases: [(&str, &str, &[&str]); 14] = [
        ("", "ordering: {}", &["`spec.ordering` is immutable"]),
        (
            "ordering: {}",
            "ordering: {partitions: 2}",
            &["`spec.ordering.partitions` is immutable"],
        ),
        (
            "ordering: {}",
            "ordering: {window: 20}",
            &["`spec.ordering.window` is immutable"],
        ),
        ("ordering: {}", "ordering: {}, prefetch: 20", &[]),
        ("ordering: {}", "ordering: {}, retry: {delays: [1m]}", &[]),
        (
            "ordering: {}",
            "ordering: {}, retry: {maxAttempts: 1}",
            &["events block sooner"],
        ),
        (
            "ordering: {}",
            "ordering: {onFailure: DeadLetter}",
            &["pass it"],
        ),
        (
            "ordering: {onFailure: DeadLetter}",
            "ordering: {}",
            &["block its key"],
        ),
        (
            "ordering: {}",
            "ordering: {key: /id}",
            &["reads the key from another place"],
        ),
        (
            "ordering: {skip: [x]}",
            "ordering: {skip: ['`y', x]}",
            &["skips 1 more event:"],
        ),
        ("ordering: {skip: [x]}", "ordering: {}", &[]),
        (
            "ordering: {}",
            "ordering: {}, events: [{type: a, suspend: true}]",
            &["holds back its key"],
        ),
        (
            "ordering: {}, events: [{type: a}, {type: b, suspend: true}]",
            "ordering: {}",
            &[
                "gets no more `b`: keep the handlers",
                "hold their keys for good",
            ],
        ),
        (
            "ordering: {}, events: [{type: a.b}]",
            "ordering: {}, events: [{type: 'a.*'}]",
            &[
                "deploy the handlers first",
                "takes blocks its key",
                "widens",
            ],
        ),
    ];
    for (from, to, expected) in cases {
        let cautions = diff(&billing(from), &billing(to)).cautions;
        let messages = Vec::from_iter(cautions.iter().map(|it| &it.message));
        let mut pairs = messages.iter().zip(expected);
        assert!(
            messages.len() == expected.len() && pairs.all(|(said, part)| said.contains(part)),
            "{to}: {messages:#?}"
        );
    }
}
