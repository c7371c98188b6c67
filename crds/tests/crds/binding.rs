//! The files in `released/` lie in users' Secrets, and their pods read them. Add files there; never
//! change one.

use garenne_crds::{
    ConsumedEvent, DeliveryGuarantee, Format, OnUnroutable,
    binding::{Binding, Kind, Routing, Unreadable},
};

use crate::{PLACED, billing, binding_of, consumer};

const CONSUMER_V1: &str = include_str!("released/v1-consumer.yaml");
const PUBLISHER_V1: &str = include_str!("released/v1-publisher.yaml");
const CONSUMER_WITH_NEWER: &str = include_str!("released/v1-consumer-newer.yaml");
const PUBLISHER_WITH_NEWER: &str = include_str!("released/v1-publisher-newer.yaml");

fn released() -> [(&'static str, Binding); 2] {
    let exchange = "integration-events".parse().unwrap();
    let spec = consumer(&format!(
        "{PLACED}, retry: {{maxAttempts: 3, delays: [5s, 1m]}}, prefetch: 20, handlerTimeout: \
         1m30s, suspend: true, \
         resultType: billing.invoice.issued, topology: Compatible"
    ));
    let retiring = [ConsumedEvent::new(
        "bank.payout.due".parse().unwrap(),
        DeliveryGuarantee::AtMostOnce,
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
        // These files have no delays.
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
fn version_1_is_written_as_it_is_stored() {
    // The one field that these files lack.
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
        Binding::from_yaml("version: 3\nname: [changed]"),
        Err(Unreadable::TooNew(3))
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

fn consumer_with_every_option() -> Binding {
    let spec = consumer(
        "maxRedeliveries: 3, errorDetail: Message, events: [{type: plain, retry: {delays: [1m]}}, \
         {type: 'a.*'}, {type: '1.5', format: CloudEvents, prefetch: 5, concurrency: 2}, \
         {type: c, rateLimit: 600/m, suspend: true}]",
    );
    binding_of(&spec, Routing::OwnExchange)
}

#[test]
fn entries_that_are_stored_in_newer_are_read_and_then_written_with_the_others() {
    let binding = consumer_with_every_option();
    assert_eq!(Binding::from_yaml(CONSUMER_WITH_NEWER).unwrap(), binding);

    let text = binding.to_yaml();
    let written: serde_json::Value = serde_yaml::from_str(&text).unwrap();
    let stored: serde_json::Value = serde_yaml::from_str(CONSUMER_WITH_NEWER).unwrap();
    let newer = stored["newer"].as_array().unwrap().iter();
    let mut entries = stored["consumer"]["events"].as_array().unwrap().clone();
    entries.extend(newer.map(|listed| listed["entry"].clone()));
    assert_eq!(written["consumer"]["events"].as_array(), Some(&entries));
    assert_eq!(
        (&written["version"], written.get("newer")),
        (&1.into(), None)
    );
    assert_eq!(Binding::from_yaml(&text).unwrap(), binding);
}

#[test]
fn a_publishers_formats_stay_where_version_1_has_them() {
    let spec = "{exchangeRef: {name: x}, events: [{type: a}, {type: b, format: Raw}, \
                {type: c, format: CloudEvents}]}";
    let spec = serde_yaml::from_str(spec).unwrap();
    let exchange = "integration-events".parse().unwrap();
    let binding = Binding::publisher("ordering", &spec, &exchange, OnUnroutable::Drop);
    assert_eq!(Binding::from_yaml(PUBLISHER_WITH_NEWER).unwrap(), binding);

    let requiring_nothing = PUBLISHER_WITH_NEWER
        .replace("\n  - publishRaw", " []")
        .replace("\n  - cloudEvents", " []");
    assert_eq!(binding.to_yaml(), requiring_nothing);
    assert_eq!(Binding::from_yaml(&requiring_nothing).unwrap(), binding);
}

#[test]
fn the_binding_in_the_docs_is_what_the_operator_writes() {
    let page = include_str!("../../../docs/reference/wire-format.md");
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

#[test]
fn a_name_that_yaml_1_1_takes_for_a_boolean_has_quotes() {
    let mut binding = Binding::from_yaml(PUBLISHER_V1).unwrap();
    binding.name = "no".into();
    let text = binding.to_yaml();
    assert!(text.contains("name: \"no\"\n"), "{text}");
    assert_eq!(Binding::from_yaml(&text).unwrap(), binding);
}
