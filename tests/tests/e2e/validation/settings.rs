//! The cases for wildcards, a consumer's settings, `ordering` and schemas.

use super::case::*;

pub fn wildcard_rows(row: &mut impl FnMut(&'static str, &str, &[&str], &'static str)) {
    let event = "events: [{type: '@'}]";
    let longest = format!("{}.*", "x".repeat(173));
    row(CONSUMER, event, &["*", "a.*", "a.dead.*", &longest], "");
    row(
        CONSUMER,
        event,
        &[&format!("x{longest}")],
        "spec.events[0].type|Too long",
    );
    row(
        PUBLISHER,
        event,
        &["*", "a.*"],
        "spec.events[0].type|an event type is exact",
    );
    row(
        CONSUMER,
        "resultType: '@'",
        &["c.*"],
        "spec.resultType|an event type is exact",
    );

    let beside = "events: [{type: 'a.b.*'}, {type: '@'}]";
    row(CONSUMER, beside, &["a.b", "a.bc.*", "a.bc.d", "c.*"], "");
    let overlapping = ["a.b.c", "a.b.c.*", "a.*", "*"];
    row(
        CONSUMER,
        beside,
        &overlapping,
        "spec.events|may not cover another entry",
    );
    row(
        CONSUMER,
        beside,
        &["a.b.*"],
        "spec.events[1]|Duplicate value",
    );

    for answered in [
        "events: [{type: 'a.*', resultType: @}]",
        "events: [{type: 'a.*'}]\nresultType: @",
    ] {
        row(CONSUMER, answered, &["a", "ab.c"], "");
        row(
            CONSUMER,
            answered,
            &["a.b", "a.b.c"],
            "spec.events|must differ",
        );
    }
    row(
        CONSUMER,
        "events: [{type: '*'}]\nresultType: @",
        &["a"],
        "spec.events|must differ",
    );

    // The dearest spec for the API server, which limits the cost of its rules.
    let delays = list(8, |index| format!("167h59m5{index}s"));
    let dearest = list(100, |index| {
        let prefix = "x".repeat(170);
        format!(
            "{{type: '{prefix}{index:03}.*', resultType: {prefix}xxxxx, retry: {{delays: {delays}}}, \
             prefetch: 9, concurrency: 9, rateLimit: 999999/s}}"
        )
    });
    row(CONSUMER, "events: @", &[&dearest], "");
}

pub fn setting_rows(row: &mut impl FnMut(&'static str, &str, &[&str], &'static str)) {
    for kind in [CONSUMER, PUBLISHER] {
        let format = "events: [{type: a, format: @}]";
        row(
            kind,
            format,
            &["Envelope", "Raw", "CloudEvents", "null"],
            "",
        );
        row(
            kind,
            format,
            &["CloudEvent", "raw"],
            "spec.events[0].format|CloudEvents",
        );
    }
    // Each of these may stand in the spec or in an entry.
    for place in ["{}", "events: [{type: a, {}}]"] {
        let at = |field: &str| place.replace("{}", field);
        row(CONSUMER, &at("concurrency: @"), &["1", "10", "null"], "");
        row(
            CONSUMER,
            &at("concurrency: @"),
            &["0", "-1", "2001", "'5'"],
            "concurrency",
        );
        row(
            CONSUMER,
            &at("concurrency: @"),
            &["11"],
            "concurrency may not be more than prefetch",
        );
        row(
            CONSUMER,
            &at("rateLimit: @"),
            &["1/s", "999999/m", "null"],
            "",
        );
        let rates = [
            "0/s", "05/s", "+5/s", "5/h", "5/S", "5 /s", "1.5/s", "/s", "'5'", "''",
        ];
        row(
            CONSUMER,
            &at("rateLimit: @"),
            &rates,
            "rateLimit|such as 50/s",
        );
        row(
            CONSUMER,
            &at("rateLimit: @"),
            &["1000000/s"],
            "rateLimit|Too long",
        );
        row(CONSUMER, &at("rateLimit: @"), &["50"], "rateLimit|string");
    }
    let own = "events: [{type: a, @}]";
    let delays = |count| format!("retry: {{delays: {}}}", list(count, |_| "1s".into()));
    let valid = [
        "retry: {}",
        "retry: null",
        "retry: {maxAttempts: 10000, delays: null}",
        &delays(8),
        "prefetch: 2000, concurrency: 2000",
        "suspend: yes",
        "suspend: false",
    ];
    row(CONSUMER, own, &valid, "");
    let wrong = [
        &*delays(0),
        &delays(9),
        "retry: {delays: [0s]}",
        "retry: {delays: [1d]}",
    ];
    row(CONSUMER, own, &wrong, "spec.events[0].retry.delays");
    let wrong = ["retry: {maxAttempts: 0}", "retry: {maxAttempts: 10001}"];
    row(CONSUMER, own, &wrong, "spec.events[0].retry.maxAttempts");
    row(
        CONSUMER,
        own,
        &["prefetch: 0", "prefetch: 2001"],
        "spec.events[0].prefetch",
    );
    row(
        CONSUMER,
        own,
        &["prefetch: 2, concurrency: 3"],
        "concurrency may not be more",
    );
    row(
        CONSUMER,
        own,
        &["suspend: 'true'"],
        "spec.events[0].suspend|boolean",
    );
    row(
        CONSUMER,
        own,
        &["maxRedeliveries: 3"],
        "spec.events[0].maxRedeliveries|unknown field",
    );
    // The spec's concurrency is a ceiling, which an entry's lower prefetch simply stays under.
    row(
        CONSUMER,
        "concurrency: 5\nevents: [{type: a, prefetch: @}]",
        &["2"],
        "",
    );

    row(CONSUMER, "maxRedeliveries: @", &["1", "20", "null"], "");
    row(
        CONSUMER,
        "maxRedeliveries: @",
        &["0", "21", "'6'"],
        "spec.maxRedeliveries",
    );
    row(
        CONSUMER,
        "circuitBreaker: @",
        &["{after: 2}", "{after: 1000}", "null"],
        "",
    );
    let wrong = ["{after: 1}", "{after: 1001}", "{}", "true", "20"];
    row(CONSUMER, "circuitBreaker: @", &wrong, "spec.circuitBreaker");
    row(CONSUMER, "errorDetail: @", &["Code", "Message"], "");
    row(
        CONSUMER,
        "errorDetail: @",
        &["message", "Full"],
        "spec.errorDetail|Message",
    );
}

pub fn ordering_rows(row: &mut impl FnMut(&'static str, &str, &[&str], &'static str)) {
    let mut check = |fields: &str, values: &[&str], refusal| row(CONSUMER, fields, values, refusal);
    let valid = [
        "null",
        "{}",
        "{partitions: 64, onFailure: DeadLetter}",
        "{partitions: null, onFailure: null, key: null, skip: null}",
        "{partitions: 1, key: /a, skip: []}",
    ];
    check("ordering: @", &valid, "");
    check("ordering: @", &["true", "[]", "4"], "spec.ordering");
    check(
        "ordering: {@: 4}",
        &["partition"],
        "spec.ordering.partition|unknown field",
    );
    let wrong = ["0", "-1", "65", "'4'", "1.5"];
    check(
        "ordering: {partitions: @}",
        &wrong,
        "spec.ordering.partitions",
    );
    check(
        "ordering: {onFailure: @}",
        &["block", "Skip"],
        "spec.ordering.onFailure|DeadLetter",
    );

    let key = "ordering: {key: \"@\"}";
    let longest = format!("/{}", "é".repeat(254));
    check(
        key,
        &["/", "/a/0", "/a~0~1b", "/a b", "/a\\nb", &longest],
        "",
    );
    check(
        key,
        &["", "a", "#/a", "$.a", "/a~", "/a~2", "/~~0"],
        "spec.ordering.key|starts with /",
    );
    check(key, &[&format!("{longest}x")], "spec.ordering.key|Too long");
    check(
        "ordering: {key: /a, partitions: @}",
        &["2"],
        "spec.ordering.key|needs partitions: 1",
    );

    let skip = "ordering: {skip: @}";
    let ids = |count| list(count, |index| format!("evt-{index}"));
    let long = |length| format!("[{}]", "é".repeat(length));
    check(skip, &["['17', a, a]", &ids(100), &long(255)], "");
    check(skip, &[&ids(101)], "spec.ordering.skip|at most 100 items");
    check(skip, &["['']"], "spec.ordering.skip[0]|at least 1 chars");
    check(skip, &[&long(256)], "spec.ordering.skip[0]|Too long");
    check(skip, &["[17]", "[no]"], "spec.ordering.skip[0]|string");
    check(skip, &["evt-17"], "spec.ordering.skip");

    check(
        "ordering: {}\nqueueType: @",
        &["Classic"],
        "spec.ordering|needs Quorum",
    );
    check(
        "ordering: {}\ntopology: @",
        &["Compatible"],
        "spec.ordering|Hardened",
    );
    let entry = "ordering: {}\nevents: [{type: a}, {type: 'b.*', @}]";
    check(
        entry,
        &[
            "concurrency: 2, suspend: true, retry: {delays: [1m]}",
            "prefetch: null",
        ],
        "",
    );
    check(
        entry,
        &["delivery: AtMostOnce"],
        "spec.events|cannot be combined with AtMostOnce",
    );
    check(entry, &["prefetch: 10"], "spec.events|only spec.prefetch");
}

pub fn schema_rows(row: &mut impl FnMut(&'static str, &str, &[&str], &'static str)) {
    let versions = |count| list(count, |it| format!("{{version: {}, schema: {{}}}}", it + 1));
    let entry = "events: [{type: a.b, schemas: @}]";
    for kind in [CONSUMER, PUBLISHER] {
        let with_null = "[{version: 1, schema: {const: null}}]";
        row(kind, entry, &["[]", with_null, &versions(16)], "");
        row(
            kind,
            entry,
            &[&versions(17)],
            "spec.events[0].schemas|at most 16 items",
        );
        let twice = "[{version: 1, schema: {}}, {version: 1, schema: {}}]";
        row(
            kind,
            entry,
            &[twice],
            "spec.events[0].schemas[1]|Duplicate value",
        );
        let zero = "[{version: 0, schema: {}}]";
        row(
            kind,
            entry,
            &[zero],
            "schemas[0].version|greater than or equal to 1",
        );
        row(
            kind,
            entry,
            &["[{version: 1, schema: text}]"],
            "schemas[0].schema",
        );
    }
}
