//! The files in `released/` lie in users' Secrets, and their pods read them. Add files there; never
//! change one.

use garenne_crds::{
    ConsumedEvent, Delivery, Format, OnUnroutable,
    binding::{Binding, Kind, Routing, Unreadable},
};

use crate::{PLACED, billing, binding_of, consumer};

const CONSUMER_V1: &str = include_str!("released/v1-consumer.yaml");
const PUBLISHER_V1: &str = include_str!("released/v1-publisher.yaml");

fn released() -> [(&'static str, Binding); 2] {
    let exchange = "integration-events".parse().unwrap();
    let spec = consumer(&format!(
        "{PLACED}, retry: {{maxAttempts: 3, delays: [5s, 1m]}}, prefetch: 20, handlerTimeout: \
         1m30s, suspend: true, \
         resultType: billing.invoice.issued, topology: Compatible"
    ));
    let retiring = [ConsumedEvent::new(
        "bank.payout.due".parse().unwrap(),
        Delivery::AtMostOnce,
        Format::Raw,
    )];
    let publisher = "{exchangeRef: {name: x}, events: [{type: ordering.order.placed}, {type: \
                     ordering.order.cancelled}]}";
    let publisher = serde_yaml::from_str(publisher).unwrap();
    [
        (
            CONSUMER_V1,
            Binding::consumer(
                &billing(),
                &spec,
                &retiring,
                &exchange,
                OnUnroutable::Fail,
                Routing::OwnExchange,
            ),
        ),
        (
            PUBLISHER_V1,
            Binding::publisher("ordering", &publisher, &exchange, OnUnroutable::Drop),
        ),
    ]
}

#[test]
fn every_released_binding_is_read_as_it_was_meant() {
    for (text, mut binding) in released() {
        // The first release did not tell pods the delays.
        let events = binding.consumer.iter_mut().flat_map(|it| &mut it.events);
        events.for_each(|event| event.options.delays.clear());
        assert_eq!(Binding::from_yaml(text).unwrap(), binding);
    }
    assert_eq!(
        released().map(|(_, binding)| binding.kind()),
        [Kind::Consumer, Kind::Publisher]
    );
}

#[test]
fn what_is_written_today_is_what_released_pods_read() {
    // The one field that came later, and that they pass over.
    let delays = "    delays:\n    - 5s\n    - 1m\n";
    for (text, binding) in released() {
        assert_eq!(binding.to_yaml().replace(delays, ""), text);
    }
}

#[test]
fn unknown_fields_crlf_and_a_byte_order_mark_change_nothing() {
    let later = CONSUMER_V1.replace(
        "    routes:\n",
        "    novelty: [1]\n    routes:\n      park: x\n",
    ) + "region: eu\n";
    let saved = format!("\u{feff}{}", later.replace('\n', "\r\n"));
    assert_eq!(
        Binding::from_yaml(&saved).unwrap(),
        Binding::from_yaml(CONSUMER_V1).unwrap()
    );
}

#[test]
fn a_later_version_is_refused_before_its_fields_are_guessed_at() {
    assert!(matches!(
        Binding::from_yaml("version: 2\nname: [changed]"),
        Err(Unreadable::TooNew(2))
    ));
}

#[test]
fn a_damaged_binding_is_refused_naming_the_field() {
    for (text, cause) in [
        (String::new(), "missing field `version`"),
        (
            CONSUMER_V1.replace("    deadQueue: billing.bank.payout.due.dead\n", ""),
            "missing field `deadQueue`",
        ),
        (
            CONSUMER_V1.replace("AtMostOnce", "Twice"),
            "delivery: unknown variant `Twice`",
        ),
    ] {
        let error = Binding::from_yaml(&text).unwrap_err().to_string();
        assert!(
            error.starts_with("garenne.yaml is malformed") && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn names_that_yaml_would_take_for_numbers_or_null_read_back() {
    let binding = binding_of(
        &consumer("events: [{type: '1.5'}, {type: 'null'}, {type: 'a:'}, {type: '-'}]"),
        Routing::OwnExchange,
    );
    assert_eq!(Binding::from_yaml(&binding.to_yaml()).unwrap(), binding);
}

#[test]
fn without_an_operator_copies_go_by_queue_name_through_the_default_exchange() {
    let spec = consumer("events: [{type: t}], retry: {delays: [1s, 1m]}");
    let consumer = binding_of(&spec, Routing::QueueNames).consumer.unwrap();
    let routes = &consumer.events[0].routes;
    assert_eq!(
        (consumer.copy_exchange.as_str(), routes.work.as_str()),
        ("", "billing.t")
    );
    assert_eq!(routes.retry, ["billing.t.retry", "billing.t.retry.1m"]);
    assert_eq!(routes.dead, "billing.t.dead");
}

#[test]
fn an_entrys_result_type_wins_over_the_specs() {
    let binding = binding_of(
        &consumer("events: [{type: a, resultType: own}, {type: b}], resultType: common"),
        Routing::OwnExchange,
    );
    let events = binding.consumer.unwrap().events;
    assert_eq!(
        events
            .iter()
            .map(|event| event.result_type.as_deref())
            .collect::<Vec<_>>(),
        [Some("own"), Some("common")]
    );
}

#[test]
fn entries_that_need_a_newer_runtime_name_what_they_require_and_read_back() {
    let spec = consumer(
        "maxRedeliveries: 3, errorDetail: Message, events: [{type: plain, retry: {delays: [1m]}}, \
         {type: '*'}, {type: '1.5', format: CloudEvents, prefetch: 5, concurrency: 2}, \
         {type: c, rateLimit: 600/m, suspend: true}]",
    );
    let publisher = "{exchangeRef: {name: x}, events: [{type: a}, {type: b, format: Raw}, \
                     {type: c, format: CloudEvents}]}";
    let publisher = serde_yaml::from_str(publisher).unwrap();
    let exchange = "events".parse().unwrap();
    for (binding, expected) in [
        (
            binding_of(&spec, Routing::OwnExchange),
            vec![
                "wildcard",
                "cloudEvents ownSettings concurrency",
                "ownSettings rateLimit",
            ],
        ),
        (
            Binding::publisher("p", &publisher, &exchange, OnUnroutable::Drop),
            vec!["publishRaw", "cloudEvents"],
        ),
    ] {
        let text = binding.to_yaml();
        let stored: serde_json::Value = serde_yaml::from_str(&text).unwrap();
        let requires = stored["newer"].as_array().unwrap().iter().map(|entry| {
            let names: Vec<String> = serde_json::from_value(entry["requires"].clone()).unwrap();
            names.join(" ")
        });
        assert_eq!(Vec::from_iter(requires), expected);
        assert_eq!(Binding::from_yaml(&text).unwrap(), binding);
    }
}

#[test]
fn an_entry_that_requires_something_unknown_is_named_and_the_rest_is_read() {
    let later =
        "newer:\n- requires: [wildcard, telepathy]\n  entry: {type: 'a.*', format: Thought}\n";
    for text in [CONSUMER_V1, PUBLISHER_V1] {
        let mut binding = Binding::from_yaml(&format!("{text}{later}")).unwrap();
        assert_eq!(
            Vec::from_iter(binding.unsupported.drain(..).map(|it| it.to_string())),
            ["a.* requires telepathy, which this release of Garenne lacks: upgrade it"]
        );
        assert_eq!(binding, Binding::from_yaml(text).unwrap());
    }
}

#[test]
fn the_binding_in_the_docs_is_what_the_operator_writes() {
    let page = include_str!("../../../docs/wire-format.md");
    let (_, section) = page.split_once("## The binding").unwrap();
    let (_, block) = section.split_once("```yaml").unwrap();
    let (shown, _) = block.split_once("```").unwrap();
    let spec = consumer(&format!(
        "{PLACED}, retry: {{maxAttempts: 3, delays: [5s, 10s]}}, resultType: billing.invoice.issued"
    ));
    let mut binding = binding_of(&spec, Routing::OwnExchange);
    binding.on_unroutable = OnUnroutable::default();
    let written = binding.to_yaml();
    let parse = |text| serde_yaml::from_str::<serde_yaml::Value>(text).unwrap();
    assert_eq!(parse(shown), parse(&written));
}

#[test]
fn keep_is_stored_as_version_1_with_drop_and_a_further_field() {
    let [_, (released, mut binding)] = released();
    binding.on_unroutable = OnUnroutable::Keep;
    let text = binding.to_yaml();
    let mut stored: serde_yaml::Mapping = serde_yaml::from_str(&text).unwrap();
    assert_eq!(stored.remove("keepUnrouted"), Some(true.into()));
    assert_eq!(stored, serde_yaml::from_str(released).unwrap());
    assert_eq!(Binding::from_yaml(&text).unwrap(), binding);
}
