use garenne_crds::manifests::Manifests;

use super::Plan;
use crate::text::plain;

/// One line of YAML: a resource at `namespace/name` or `name`, with these fields in its spec.
pub fn resource(kind: &str, path: &str, spec: &str) -> String {
    let (namespace, name) = path.split_once('/').unwrap_or(("", path));
    format!(
        "--- {{apiVersion: garenne.dev/v1alpha1, kind: {kind}, metadata: {{name: \
         {name}, namespace: '{namespace}'}}, \
         spec: {{{spec}}}}}\n"
    )
}

pub fn exchange(fields: &str) -> String {
    resource(
        "EventExchange",
        "platform/events",
        &format!("broker: {{secretRef: {{name: rabbitmq}}}}, {fields}"),
    )
}

pub fn consumer(path: &str, fields: &str) -> String {
    resource(
        "EventConsumer",
        path,
        &format!("exchangeRef: {{name: events, namespace: platform}}, {fields}"),
    )
}

pub fn publisher(path: &str, fields: &str) -> String {
    resource(
        "EventPublisher",
        path,
        &format!("exchangeRef: {{name: events, namespace: platform}}, {fields}"),
    )
}

pub fn manifests(resources: &[String]) -> Manifests {
    let mut manifests = Manifests::default();
    manifests.add_text("f.yaml", &resources.concat());
    manifests
}

fn plan(resources: &[String]) -> Plan {
    let (plan, problems) = Plan::new(&manifests(resources), "default");
    assert_eq!(problems, []);
    plan
}

fn problems(resources: &[String]) -> Vec<String> {
    Plan::new(&manifests(resources), "default")
        .1
        .iter()
        .map(ToString::to_string)
        .collect()
}

fn text(plan: &Plan) -> String {
    plan.to_text(plain)
}

const A: &str = "events: [{type: a}]";

#[test]
fn the_plan_shows_every_exchange_queue_argument_binding_and_permission() {
    let shown = text(&plan(&[
        exchange("access: [{namespace: shop, consume: ['ordering.*'], publish: ['*']}]"),
        publisher(
            "shop/ordering",
            "events: [{type: ordering.placed}], credentials: {secretRef: {name: own}}",
        ),
        consumer(
            "shop/billing",
            "events: [{type: ordering.placed}], resultType: billing.paid",
        ),
    ]));
    assert_eq!(shown, include_str!("expected.txt"));
}

#[test]
fn the_order_of_resources_types_and_grants_does_not_show() {
    let one = [
        exchange("access: [{namespace: x, consume: [a, b]}, {namespace: z, consume: [a]}]"),
        consumer("x/one", "events: [{type: a}, {type: b}]"),
        consumer("z/two", A),
    ];
    let other = [
        consumer("z/two", A),
        consumer("x/one", "events: [{type: b}, {type: a}]"),
        exchange("access: [{namespace: z, consume: [a]}, {namespace: x, consume: [b, a]}]"),
    ];
    assert_eq!(text(&plan(&one)), text(&plan(&other)));
}

#[test]
fn denied_access_fails_at_the_field_that_asks() {
    let found = problems(&[
        exchange("access: [{namespace: shop, consume: [a]}]"),
        consumer(
            "shop/billing",
            "events: [{type: a, resultType: r}, {type: b}], resultType: s",
        ),
        publisher("shop/ordering", A),
    ]);
    assert_eq!(
        found
            .iter()
            .map(|problem| problem.split(": add it").next().unwrap())
            .collect::<Vec<_>>(),
        [
            "f.yaml:2: spec.events[0].resultType: namespace shop may not publish r",
            "f.yaml:2: spec.events[1].type: namespace shop may not consume b",
            "f.yaml:2: spec.resultType: namespace shop may not publish s",
            "f.yaml:3: spec.events[0].type: namespace shop may not publish a",
        ]
    );
}

#[test]
fn a_name_claimed_twice_fails_naming_both_places() {
    assert_eq!(
        problems(&[
            consumer("x/billing", A),
            consumer("y/other", &format!("{A}, name: billing"))
        ]),
        [
            "f.yaml:2: spec.name: the consumer name billing is taken in this vhost by \
             EventConsumer x/billing at f.yaml:1: \
          set another spec.name"
        ]
    );
    assert_eq!(
        problems(&[publisher("x/p", A), publisher("x/p", A)]),
        ["f.yaml:2: metadata.name: EventPublisher x/p is also at f.yaml:1"]
    );
}

#[test]
fn a_consumer_name_is_claimed_per_vhost_and_not_per_exchange() {
    let with_second = |vhost: &str| {
        problems(&[
            exchange(""),
            resource(
                "EventExchange",
                "platform/b",
                &format!("broker: {{secretRef: {{name: rabbitmq}}, vhost: {vhost}}}"),
            ),
            consumer("platform/billing", A),
            resource(
                "EventConsumer",
                "platform/again",
                &format!("exchangeRef: {{name: b}}, name: billing, {A}"),
            ),
        ])
    };
    assert_eq!((with_second("/").len(), with_second("other").len()), (1, 0));
}

#[test]
fn a_queue_with_the_name_of_an_exchange_fails() {
    let found = problems(&[
        exchange("name: billing.a.dead"),
        consumer("platform/billing", A),
    ]);
    let start =
        "f.yaml:2: spec.events[0].type: its queue billing.a.dead has the name of an exchange";
    assert!(
        matches!(&found[..], [only] if only.starts_with(start)),
        "{found:?}"
    );
}

#[test]
fn what_cannot_be_checked_is_a_note() {
    let elsewhere = plan(&[consumer("shop/billing", A)]).notes;
    assert!(
        elsewhere
            .first()
            .unwrap()
            .starts_with("EventExchange platform/events is not among these manifests")
    );
    let unplaced = plan(&[exchange(""), consumer("billing", A)]).notes;
    assert_eq!(
        Vec::from_iter(unplaced),
        ["EventConsumer billing names no namespace, so its access is not checked: pass -n"]
    );
}

#[test]
fn a_type_that_only_one_side_uses_is_a_warning_and_results_count_as_published() {
    let plan = plan(&[
        exchange("onUnroutable: Fail"),
        publisher("platform/p", "events: [{type: a}, {type: unheard}]"),
        consumer(
            "platform/c",
            "events: [{type: a, resultType: r}, {type: r}, {type: unsaid}]",
        ),
    ]);
    assert_eq!(
        Vec::from_iter(plan.warnings),
        [
            "unheard on events is published by platform/p, but nothing here consumes \
             it: with no consumer, publishing it fails",
            "unsaid on events is consumed by platform/c, but nothing here publishes it",
        ]
    );
}

#[test]
fn the_diagram_runs_from_publishers_through_types_to_consumers_and_names_stay_text() {
    let plan = plan(&[
        publisher("x/end", "events: [{type: '_a_:b'}]"),
        consumer("x/c", "events: [{type: '_a_:b'}], resultType: r"),
    ]);
    assert_eq!(
        plan.to_mermaid()
            .lines()
            .map(str::trim)
            .take(8)
            .collect::<Vec<_>>(),
        [
            "flowchart LR",
            r#"r0["EventPublisher<br>x/end"]"#,
            r#"r1[["EventConsumer<br>x/c"]]"#,
            r##"t0(["#95;a#95;#58;b<br>on events"])"##,
            "r0 --> t0",
            "t0 --> r1",
            r#"t1(["r<br>on events"]):::loose"#,
            "r1 -. result .-> t1",
        ]
    );
}

fn with_wildcards() -> Plan {
    plan(&[
        publisher(
            "x/p",
            "events: [{type: a.b, format: CloudEvents}, {type: a}]",
        ),
        consumer(
            "x/c",
            "circuitBreaker: {after: 20}, rateLimit: 600/m, events: [{type: 'z.*'}, {type: 'a.*', \
             format: CloudEvents, retry: {delays: [1m]}, prefetch: 50, concurrency: 5, suspend: true}]",
        ),
    ])
}

#[test]
fn the_plan_shows_wildcards_formats_and_each_entrys_settings() {
    let plan = with_wildcards();
    let shown = Vec::from_iter(text(&plan).split_whitespace()).join(" ");
    for part in [
        "EventPublisher x/p event a.b format: CloudEvents user",
        "circuitBreaker: after 20",
        "event a.* delivery: AtLeastOnce format: CloudEvents maxAttempts: 5 delays: 1m prefetch: 50 \
         concurrency: 5 rateLimit: 600/m suspend: true",
        "event z.* delivery: AtLeastOnce format: Envelope maxAttempts: 5 delays: 5s rateLimit: 600/m",
        "x-message-ttl: 60000",
        "binding events [a.*.#] -> c.a.* ",
        r"read: ^(c\.a\.\*|c\.z\.\*)(\.dead)?$",
    ] {
        assert!(shown.contains(part), "{part} is not in {shown}");
    }
    let json = serde_json::to_string(&plan).unwrap();
    let entry = r#""prefetch":50,"concurrency":5,"rateLimit":"600/m","suspend":true"#;
    assert!(json.contains(entry), "{json}");
}

#[test]
fn a_wildcard_consumes_the_published_types_that_it_covers() {
    let plan = with_wildcards();
    let diagram = plan.to_mermaid();
    for line in [
        r#"t1(["a.#42;<br>on events"])"#,
        "r0 -- CloudEvents --> t2",
        "t2 --> t1",
        "t1 -- CloudEvents --> r1",
        r#"t3(["z.#42;<br>on events"]):::loose"#,
    ] {
        assert!(
            diagram.lines().any(|it| it.trim() == line),
            "{line} is not in {diagram}"
        );
    }
    assert_eq!(
        Vec::from_iter(plan.warnings),
        [
            "a on events is published by x/p, but nothing here consumes it",
            "z.* on events is consumed by x/c, but nothing here publishes it",
        ]
    );
}

#[test]
fn a_type_that_is_read_in_another_format_than_it_is_published_in_is_a_warning() {
    let plan = plan(&[
        publisher("x/p", "events: [{type: a, format: CloudEvents}]"),
        consumer("x/all", "events: [{type: '*'}]"),
        consumer("x/raw", "events: [{type: a, format: Raw}]"),
        consumer("x/same", "events: [{type: a, format: CloudEvents}]"),
    ]);
    assert_eq!(
        Vec::from_iter(plan.warnings),
        [
            "a on events is published as CloudEvents by x/p, but read as Envelope by x/all: those \
             events go to its dead queue",
            "a on events is published as CloudEvents by x/p, but read as Raw by x/raw: its \
             handlers get the whole body as the payload",
        ]
    );
}

#[test]
fn an_ordered_consumer_shows_its_shared_queues_and_the_way_to_each_partition() {
    let ordered = |fields: &str| {
        let fields = format!("events: [{{type: a}}, {{type: 'b.*'}}], ordering: {{{fields}}}");
        plan(&[consumer("x/ledger", &fields)])
    };
    let one = text(&ordered(r#"key: /id, skip: [z, "a\nb"]"#));
    for part in [
        "  ordering\n      partitions: 1\n      key: /id\n      onFailure: Block\n      skip: [\"a",
        "      x-queue-type: \"quorum\"\n      x-single-active-consumer: true\n",
        "      delays: 5s\n  binding events [a] -> ledger.@ordered.0\n",
        "  binding garenne.ledger [@ordered.dead] -> ledger.@ordered.dead\n",
        "1 exchange, 6 queues, 8 bindings, 1 user.",
    ] {
        assert!(one.contains(part), "{part} is not in {one}");
    }
    assert!(
        !one.contains("a\nb") && !one.contains("has partitions"),
        "{one}"
    );

    let three = ordered("partitions: 3");
    for part in [
        "  exchange garenne.ledger.partitions\n      type: headers\n",
        "  binding garenne.ledger.partitions [x-bucket \"62\"] -> ledger.@ordered.2\n",
        "  binding garenne.ledger.first-partition [] -> ledger.@ordered.0\n",
        "  binding events [b.*.#] -> exchange garenne.ledger.partitions\n",
        "3 exchanges, 10 queues, 77 bindings, 1 user.",
    ] {
        assert!(text(&three).contains(part), "{part}");
    }
    let json = serde_json::to_string(&three).unwrap();
    assert!(json.contains(r#""arguments":{"x-bucket":"62","x-match":"all-with-x"}"#));
}

#[test]
fn partitions_bring_a_warning_for_each_source_that_cannot_be_known_to_send_keys() {
    let events = "events: [{type: a}, {type: 'b.*'}, {type: c}]";
    let plan = plan(&[
        publisher("x/shop", "events: [{type: a}, {type: b.c}]"),
        consumer(
            "x/ledger",
            &format!("{events}, ordering: {{partitions: 2}}"),
        ),
        consumer("x/single", &format!("{events}, ordering: {{}}")),
    ]);
    let doubts = plan.warnings.iter().filter(|it| it.contains("partitions"));
    assert_eq!(
        Vec::from_iter(doubts.filter_map(|it| it.split(':').next())),
        [
            "x/ledger has partitions, but nothing here shows that whoever publishes c stamps x-bucket",
            "x/ledger has partitions, but nothing here shows that x/shop sets a key on a, b.c",
        ]
    );
}
