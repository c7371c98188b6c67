//! One table of cases, on which the manifest reader and `kubectl` with a real API server must give
//! the same verdicts.

use std::{collections::BTreeMap, fs};

use garenne_crds::{
    Spec,
    manifests::{Manifest, Manifests},
};
use garenne_tests::Namespace;
use serde_json::{Value, json};

const CONSUMER: &str = "EventConsumer";
const EXCHANGE: &str = "EventExchange";
const PUBLISHER: &str = "EventPublisher";

/// A resource, and the words that both refusals hold; none if it is accepted.
struct Case {
    yaml: String,
    refusal: Vec<&'static str>,
}

/// A valid resource, but for `fields` of its spec: one a line, each replacing that of its name.
fn resource(kind: &str, metadata: &str, fields: &str) -> String {
    let valid = match kind {
        EXCHANGE => "broker: {secretRef: {name: rabbitmq}}",
        _ => "exchangeRef: {name: events}\nevents: [{type: a.b}]",
    };
    let spec: BTreeMap<_, _> = valid
        .lines()
        .chain(fields.lines())
        .filter_map(|line| line.split_once(':'))
        .collect();
    let spec: String = spec
        .iter()
        .map(|(name, value)| format!("  {name}:{value}\n"))
        .collect();
    format!(
        "apiVersion: garenne.dev/v1alpha1\nkind: {kind}\nmetadata: {{{metadata}}}\nspec:\n{spec}"
    )
}

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    format!("[{}]", (0..count).map(item).collect::<Vec<_>>().join(", "))
}

fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    // Each value takes the place of `@`. The words of a refusal are parted by `|`.
    let mut row = |kind, metadata: &str, fields: &str, values: &[&str], refusal: &'static str| {
        for value in values {
            let yaml = resource(kind, metadata, fields).replace('@', value);
            cases.push(Case {
                yaml,
                refusal: refusal.split_terminator('|').collect(),
            });
        }
    };
    let x = |length: usize| "x".repeat(length);

    for kind in [CONSUMER, EXCHANGE, PUBLISHER] {
        row(
            kind,
            "name: @",
            "",
            &["a", "a-1", &x(63), "'no'", "'007'", "2024-01-01"],
            "",
        );
        row(
            kind,
            "name: @",
            "",
            &[&x(64)],
            "metadata.name may not be more than 63 characters",
        );
        row(
            kind,
            "name: @",
            "",
            &["Billing", "a_b", "-a"],
            "metadata.name|RFC 1123",
        );
        row(
            kind,
            "name: a",
            "@: 1",
            &["nmae"],
            "spec.nmae|unknown field",
        );
    }
    row(
        CONSUMER,
        "name: @",
        "",
        &["a.b"],
        "metadata.name stands in for spec.name|no dots",
    );
    row(
        CONSUMER,
        "name: @",
        "",
        &["amq", "garenne"],
        "metadata.name stands in for spec.name|reserved",
    );
    row(CONSUMER, "name: @", "name: fine", &["a.b", "amq"], "");
    row(
        EXCHANGE,
        "name: @",
        "",
        &["amq.topic", "garenne.a"],
        "metadata.name stands in for spec.name|reserved",
    );
    row(PUBLISHER, "name: @", "", &["a.b", "amq"], "");
    let labels = [
        "{app.kubernetes.io/version: '1.0', a: ''}",
        "{A_b: V-1}",
        "{a: null}",
        "null",
    ];
    row(PUBLISHER, "name: a, labels: @", "", &labels, "");
    row(
        PUBLISHER,
        "name: a, labels: @",
        "",
        &[
            "{a: b c}",
            "{a: 1.0+b}",
            "{a/b/c: d}",
            "{A.io/b: c}",
            &format!("{{a: {}}}", x(64)),
        ],
        "metadata.labels",
    );
    row(
        PUBLISHER,
        "name: a, labels: @",
        "",
        &["{a: 1}", "{a: yes}", "[a]"],
        "labels",
    );
    row(
        PUBLISHER,
        "name: a, annotations: @",
        "",
        &["{a: any text at all}", "{A.io/b: c}"],
        "",
    );
    row(
        PUBLISHER,
        "name: a, annotations: @",
        "",
        &["{argocd.argoproj.io/sync-wave: -1}", "{a b: c}"],
        "annotations",
    );
    row(
        PUBLISHER,
        "name: a, @: {}",
        "",
        &["lables"],
        "metadata.lables|unknown field",
    );

    let mut row = |kind, fields: &str, values: &[&str], refusal| {
        row(kind, "name: a", fields, values, refusal)
    };
    row(
        CONSUMER,
        "name: @",
        &["Billing_v-2", &x(63), "amqp", "null", "'on'", "!!str on"],
        "",
    );
    row(
        CONSUMER,
        "name: @",
        &["a.b", "''", "é", r#""a\n""#],
        "spec.name|only letters, digits",
    );
    row(
        CONSUMER,
        "name: @",
        &["amq", "garenne"],
        "spec.name|reserved",
    );
    row(CONSUMER, "name: @", &[&x(64)], "spec.name|Too long");
    row(
        CONSUMER,
        "name: @",
        &["no", "On", "y", "007", "1_000", "0x1f", "1e3", "7"],
        "spec.name|string",
    );
    row(
        EXCHANGE,
        "name: @",
        &["A.b:c-d_e", "amq", "garenne", &x(63)],
        "",
    );
    row(
        EXCHANGE,
        "name: @",
        &["a/b", ".a", "''"],
        "spec.name|only letters, digits",
    );
    row(
        EXCHANGE,
        "name: @",
        &["amq.a", "garenne.a"],
        "spec.name|reserved",
    );
    row(EXCHANGE, "name: @", &[&x(64)], "spec.name|Too long");

    for kind in [CONSUMER, PUBLISHER] {
        let event = "events: [{type: '@'}]";
        row(
            kind,
            event,
            &[
                "A_b:c/d-e.f",
                &x(175),
                "dead",
                "retry.5s",
                "a.dead.b",
                "a.retry.s",
                "a.retry.5d",
            ],
            "",
        );
        row(
            kind,
            event,
            &[
                "a*", "*.a", "a.*.b", "a.**", ".*", "a.#", "a..b", ".a", "a b", "",
            ],
            "spec.events[0].type|an event type is exact",
        );
        row(
            kind,
            event,
            &["a.dead", "a.retry", "a.retry.30s", "a.retry.1ms"],
            "spec.events[0].type|must not end in",
        );
        row(kind, event, &[&x(176)], "spec.events[0].type|Too long");
        let events = |count| list(count, |index| format!("{{type: t{index}}}"));
        row(kind, "events: @", &[&events(100)], "");
        row(
            kind,
            "events: @",
            &[&events(101)],
            "spec.events|must have at most 100 items",
        );
        row(
            kind,
            "events: @",
            &["[]"],
            "spec.events|should have at least 1 items",
        );
        row(
            kind,
            "events: @",
            &["[{type: a}, {type: a}]"],
            "spec.events[1]|Duplicate value",
        );
        row(
            kind,
            "events: @",
            &["null", "a", "[a]", "[{}]", "[null]", "[[a]]"],
            "events",
        );
        row(
            kind,
            "exchangeRef: @",
            &["{name: a.b, namespace: c}", "{name: a, namespace: null}"],
            "",
        );
        row(
            kind,
            "exchangeRef: {name: a, namespace: @}",
            &["a.b", "''", "'*'"],
            "spec.exchangeRef.namespace|lower-case",
        );
        row(
            kind,
            "exchangeRef: @",
            &["{}", "{name: A}", "a", "[a, b]"],
            "spec.exchangeRef",
        );
        row(kind, "credentials: @", &["{secretRef: {name: own}}"], "");
        row(
            kind,
            "credentials: @",
            &["{}", "{secretRef: {name: ''}}"],
            "spec.credentials|secretRef",
        );
    }
    row(
        PUBLISHER,
        "events: [{type: a, @: Raw}]",
        &["delivery"],
        "spec.events[0].delivery|unknown field",
    );
    wildcard_rows(&mut row);
    setting_rows(&mut row);
    ordering_rows(&mut row);

    let delay = "retry: {delays: ['@']}";
    row(
        CONSUMER,
        delay,
        &["1ms", "9999999ms", "60s", "1h2m3s", "0h5s", "168h", "005s"],
        "",
    );
    row(
        CONSUMER,
        delay,
        &["5", "", "1.5s", "-5s", "1d", "1s1m", "1s5ms", "5 s", "5S"],
        "spec.retry.delays[0]|whole numbers",
    );
    row(
        CONSUMER,
        delay,
        &["0s", "0ms", "168h1s", "999999h"],
        "spec.retry.delays[0]|at most 168h",
    );
    let delays = |count| list(count, |_| "1s".into());
    row(
        CONSUMER,
        "retry: @",
        &[
            "{}",
            "null",
            "{maxAttempts: 1}",
            "{maxAttempts: 10000, delays: null}",
        ],
        "",
    );
    row(CONSUMER, "retry: @", &["[]", "5"], "spec.retry");
    row(CONSUMER, "retry: {delays: @}", &[&delays(8)], "");
    row(
        CONSUMER,
        "retry: {delays: @}",
        &[&delays(9), "[]", "[5]", "5s"],
        "spec.retry.delays",
    );
    row(
        CONSUMER,
        "retry: {maxAttempts: @}",
        &["0", "-1", "10001", "'5'"],
        "spec.retry.maxAttempts",
    );
    row(
        CONSUMER,
        "prefetch: @",
        &[
            "1", "2000", "10.0", "1e3", "010", "09", "1_000", "0x10", "+5",
        ],
        "",
    );
    row(
        CONSUMER,
        "prefetch: @",
        &["0", "2001", "1.5", "'10'", "4294967297"],
        "spec.prefetch",
    );
    row(CONSUMER, "handlerTimeout: @", &["25m", "1500s", "1ms"], "");
    row(
        CONSUMER,
        "handlerTimeout: @",
        &["25m1s", "0s", "1h"],
        "spec.handlerTimeout|at most 25m",
    );
    row(
        CONSUMER,
        "deletionGracePeriod: @",
        &["0s", "90m", "168h"],
        "",
    );
    row(
        CONSUMER,
        "deletionGracePeriod: @",
        &["168h1s"],
        "spec.deletionGracePeriod|at most 168h",
    );
    row(CONSUMER, "suspend: @", &["true", "False", "yes", "OFF"], "");
    row(
        CONSUMER,
        "suspend: @",
        &["'true'", "'yes'", "1"],
        "spec.suspend|boolean",
    );
    row(
        CONSUMER,
        "queueType: Classic\ntopology: Compatible\ndeletionPolicy: @",
        &["Retain", "Delete"],
        "",
    );
    row(
        CONSUMER,
        "queueType: @",
        &["quorum", "Stream", "{Quorum: null}"],
        "spec.queueType",
    );
    row(
        CONSUMER,
        "topology: @",
        &["hardened"],
        "spec.topology|Hardened",
    );
    row(
        CONSUMER,
        "deletionPolicy: @",
        &["Orphan"],
        "spec.deletionPolicy|DeleteIfEmpty",
    );
    let once = "events: [{type: a, delivery: AtMostOnce, format: Raw}]\nqueueType: @";
    row(CONSUMER, once, &["Quorum"], "");
    row(
        CONSUMER,
        once,
        &["Classic"],
        "spec.queueType|AtMostOnce needs Quorum",
    );
    row(
        CONSUMER,
        "events: [{type: a, delivery: @}]",
        &["ExactlyOnce"],
        "spec.events[0].delivery|AtLeastOnce",
    );
    row(
        CONSUMER,
        "resultType: a\nevents: @",
        &["[{type: b}]", "[{type: a, resultType: b}]"],
        "",
    );
    row(
        CONSUMER,
        "resultType: a\nevents: @",
        &["[{type: a}]", "[{type: b, resultType: b}]"],
        "spec.events|must differ",
    );
    row(
        CONSUMER,
        "resultType: @",
        &["a.dead"],
        "spec.resultType|must not end in",
    );

    let vhost = "broker: {secretRef: {name: s}, vhost: @}";
    row(
        EXCHANGE,
        vhost,
        &["/", "a/b c%", &"é".repeat(63), "..."],
        "",
    );
    row(
        EXCHANGE,
        vhost,
        &["''", ".", "..", r#""a\tb""#, &x(64)],
        "spec.broker.vhost",
    );
    row(
        EXCHANGE,
        "broker: @",
        &["{}", "{secretRef: {name: s}, caSecretRef: {}}"],
        "spec.broker",
    );
    row(EXCHANGE, "onUnroutable: @", &["Keep", "Drop", "Fail"], "");
    row(
        EXCHANGE,
        "onUnroutable: @",
        &["fail"],
        "spec.onUnroutable|Drop",
    );
    row(EXCHANGE, "access: [{namespace: '@'}]", &["*", "a"], "");
    row(
        EXCHANGE,
        "access: [{namespace: '@'}]",
        &["team-*", ""],
        "spec.access[0].namespace|exact name",
    );
    row(
        EXCHANGE,
        "access: [{namespace: a, consume: ['@']}]",
        &["*", "a.*", "a*", "a.b"],
        "",
    );
    row(
        EXCHANGE,
        "access: [{namespace: a, publish: ['@']}]",
        &["*.a", "a.**", "#", ""],
        "spec.access[0].publish[0]|one *",
    );
    row(
        EXCHANGE,
        "access: [{namespace: a, adopt: ['@']}]",
        &["*", "a.b"],
        "spec.access[0].adopt[0]|no dots",
    );
    let patterns = |count| list(count, |_| "a".into());
    let grants = |count| list(count, |_| "{namespace: a}".into());
    row(
        EXCHANGE,
        "access: [{namespace: a, consume: @, publish: @, adopt: @}]",
        &[&patterns(64)],
        "",
    );
    row(
        EXCHANGE,
        "access: [{namespace: a, consume: @}]",
        &[&patterns(65)],
        "spec.access[0].consume|at most 64 items",
    );
    row(EXCHANGE, "access: @", &[&grants(256)], "");
    row(
        EXCHANGE,
        "access: @",
        &[&grants(257)],
        "spec.access|at most 256 items",
    );
    cases
}

fn wildcard_rows(row: &mut impl FnMut(&'static str, &str, &[&str], &'static str)) {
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

fn setting_rows(row: &mut impl FnMut(&'static str, &str, &[&str], &'static str)) {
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

fn ordering_rows(row: &mut impl FnMut(&'static str, &str, &[&str], &'static str)) {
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

fn read(yaml: &str) -> Manifests {
    let mut manifests = Manifests::default();
    manifests.add_text("case", yaml);
    manifests
}

/// The specs as Garenne understands them, or its refusal.
fn verdict(yaml: &str) -> Result<Value, String> {
    fn specs<S: Spec>(manifests: &[Manifest<S>]) -> Value {
        manifests
            .iter()
            .map(|manifest| json!(manifest.spec))
            .collect()
    }
    let read = read(yaml);
    match read.problems.is_empty() {
        true => Ok(json!([
            specs(&read.exchanges),
            specs(&read.consumers),
            specs(&read.publishers)
        ])),
        false => Err(read
            .problems
            .iter()
            .map(|problem| format!("{problem}\n"))
            .collect()),
    }
}

#[tokio::test]
async fn the_reader_and_the_api_server_agree_on_every_case() {
    let namespace = Namespace::new().await;
    let folder = tempfile::tempdir().unwrap();
    let cases = cases();
    let file = |index: usize| format!("case-{index:03}.yaml");
    for (index, case) in cases.iter().enumerate() {
        fs::write(folder.path().join(file(index)), &case.yaml).unwrap();
    }
    // One kubectl for all: it goes on after a refusal, names the file of each, and prints the rest
    // in order.
    let path = folder.path().to_str().unwrap();
    let answer = namespace
        .kubectl(&[
            "create",
            "--dry-run=server",
            "--validate=strict",
            "-o",
            "json",
            "-f",
            path,
        ])
        .await;
    let mut stored = serde_json::Deserializer::from_str(&answer.stdout)
        .into_iter::<Value>()
        .map(Result::unwrap);

    let mut disagreements = String::new();
    for (index, Case { yaml, refusal }) in cases.iter().enumerate() {
        let theirs = match answer.stderr.rsplit_once(&file(index)) {
            Some((_, rest)) => Err(rest.split(path).next().unwrap().to_owned()),
            None => Ok(
                verdict(&stored.next().expect("it was accepted").to_string())
                    .expect("what is stored is valid"),
            ),
        };
        let ours = verdict(yaml);
        let agree = match (&ours, &theirs) {
            (Ok(ours), Ok(theirs)) => refusal.is_empty() && ours == theirs,
            (Err(ours), Err(theirs)) => {
                !refusal.is_empty()
                    && refusal
                        .iter()
                        .all(|words| ours.contains(words) && theirs.contains(words))
            }
            _ => false,
        };
        if !agree {
            disagreements += &format!(
                "\n{yaml}expected: {refusal:?}\nreader: {ours:?}\nAPI server: {theirs:?}\n"
            );
        }
    }
    assert!(disagreements.is_empty(), "{disagreements}");
}

#[tokio::test]
async fn the_reader_and_the_api_server_agree_on_what_is_immutable() {
    fn changes<S: Spec>(old: &[Manifest<S>], new: &[Manifest<S>]) -> Vec<String> {
        let changes = old
            .iter()
            .zip(new)
            .flat_map(|(old, new)| new.spec.immutable_changes(&old.spec, &old.name));
        changes.map(|change| change.field).collect()
    }
    let namespace = Namespace::new().await;
    let original = |kind| resource(kind, "name: a", "");
    namespace
        .apply(&[CONSUMER, EXCHANGE, PUBLISHER].map(original).join("---\n"))
        .await;
    for (kind, fields, refused) in [
        (
            CONSUMER,
            "name: a\nqueueType: Quorum\ntopology: Compatible\nevents: [{type: c}]",
            None,
        ),
        (CONSUMER, "name: b", Some("spec.name")),
        (
            CONSUMER,
            "exchangeRef: {name: other}",
            Some("spec.exchangeRef"),
        ),
        (
            CONSUMER,
            "exchangeRef: {name: events, namespace: other}",
            Some("spec.exchangeRef"),
        ),
        (CONSUMER, "queueType: Classic", Some("spec.queueType")),
        (
            EXCHANGE,
            "name: a\nbroker: {secretRef: {name: other}, vhost: /}\nonUnroutable: Fail",
            None,
        ),
        (EXCHANGE, "name: b", Some("spec.name")),
        (
            EXCHANGE,
            "broker: {secretRef: {name: rabbitmq}, vhost: other}",
            Some("spec.broker.vhost"),
        ),
        (PUBLISHER, "events: [{type: c}]", None),
        (
            PUBLISHER,
            "exchangeRef: {name: other}",
            Some("spec.exchangeRef"),
        ),
    ] {
        let yaml = resource(kind, "name: a", fields);
        let old = read(&original(kind));
        let new = read(&yaml);
        let exchanges = changes(&old.exchanges, &new.exchanges);
        let consumers = changes(&old.consumers, &new.consumers);
        assert_eq!(
            [
                exchanges,
                consumers,
                changes(&old.publishers, &new.publishers)
            ]
            .concat(),
            Vec::from_iter(refused)
        );
        let answer = namespace.try_apply(&yaml).await;
        match refused {
            Some(field) => assert!(
                [field, "is immutable"]
                    .iter()
                    .all(|it| answer.stderr.contains(it)),
                "{answer:?}"
            ),
            None => drop(answer.success()),
        }
    }
}

#[tokio::test]
async fn the_reader_and_the_api_server_agree_on_what_ordering_fixes() {
    let namespace = Namespace::new().await;
    let plain = "prefetch: 10";
    let ordered = "ordering: {}";
    let changed = "ordering: {partitions: 1, key: /a, onFailure: DeadLetter, skip: [a]}";
    let cases = [
        (plain, "prefetch: 20", None),
        (ordered, changed, None),
        (plain, ordered, Some("spec.ordering")),
        (ordered, plain, Some("spec.ordering")),
        (
            ordered,
            "ordering: {partitions: 2}",
            Some("spec.ordering.partitions"),
        ),
        (ordered, "ordering: {}\nprefetch: 20", Some("spec.prefetch")),
    ];
    for (index, (old, new, refused)) in cases.into_iter().enumerate() {
        let [old, new] = [old, new].map(|it| resource(CONSUMER, &format!("name: c{index}"), it));
        let [was, is] = [&old, &new].map(|yaml| read(yaml).consumers.remove(0).spec);
        let violation = is.immutable_changes(&was, "c").pop();
        assert_eq!(violation.as_ref().map(|it| &*it.field), refused);
        namespace.apply(&old).await;
        let answer = namespace.try_apply(&new).await;
        match violation {
            Some(it) => assert!(
                answer.stderr.contains(&it.field) && answer.stderr.contains(&it.message),
                "{answer:?}"
            ),
            None => drop(answer.success()),
        }
    }
}
