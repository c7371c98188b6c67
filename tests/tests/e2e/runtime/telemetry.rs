//! Metrics and traces. Each test has a thread and a runtime of its own, so its recorder hears its
//! bus alone.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use garenne::{Draft, Event, Handler, OnUnroutable, OrFail, Outcome};
use garenne_tests::{Relay, Vhost, eventually_eq};
use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata,
    SharedString, Unit,
};
use opentelemetry::trace::{SpanKind, Status, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use serde_json::json;
use tracing::Instrument;
use tracing_subscriber::{layer::SubscriberExt, util::SubscriberInitExt};

use super::rig::*;

/// Each series as `name label...`, with a counter's or gauge's value or a histogram's count.
#[derive(Clone, Default)]
pub struct Meters(Arc<Mutex<BTreeMap<String, f64>>>);

struct Series(Meters, String);

impl Meters {
    fn series(&self, key: &Key) -> Arc<Series> {
        let name = key.labels().fold(key.name().to_owned(), |name, it| {
            format!("{name} {}={}", it.key(), it.value())
        });
        Arc::new(Series(self.clone(), name))
    }

    pub fn value(&self, series: &str) -> Option<f64> {
        self.0.lock().unwrap().get(series).copied()
    }

    pub async fn reads(&self, series: &str, value: f64) {
        eventually_eq(series, Some(value), async || self.value(series)).await;
    }
}

impl GaugeFn for Series {
    fn increment(&self, by: f64) {
        *self.0.0.lock().unwrap().entry(self.1.clone()).or_default() += by;
    }

    fn decrement(&self, by: f64) {
        GaugeFn::increment(self, -by);
    }

    fn set(&self, value: f64) {
        self.0.0.lock().unwrap().insert(self.1.clone(), value);
    }
}

impl CounterFn for Series {
    fn increment(&self, by: u64) {
        GaugeFn::increment(self, by as f64);
    }

    fn absolute(&self, value: u64) {
        self.set(value as f64);
    }
}

impl HistogramFn for Series {
    fn record(&self, _: f64) {
        GaugeFn::increment(self, 1.0);
    }
}

impl metrics::Recorder for Meters {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.series(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.series(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.series(key))
    }
}

#[tokio::test]
async fn metrics_count_deliveries_publishes_and_reconnects_with_labels_from_the_yaml_alone() {
    let meters = Meters::default();
    let _recording = metrics::set_default_local_recorder(&meters);
    let vhost = Vhost::new().await;
    let relay = Relay::to(vhost.port()).await;
    let rig = Rig::on(vhost.url_via(relay.port()), vhost, json!({})).await;
    let seen = Seen::new();
    let gate = Gate::shut();
    let waiting = gate.clone();
    let handler = seen.handler(move |event| {
        let pass = waiting.pass();
        async move {
            if event.payload.0 == 0 {
                decline(event).await
            } else {
                pass.await
            }
        }
    });
    let bus = start(rig.builder().on_unroutable(OnUnroutable::Fail), handler).await;
    let ordering = bus.publisher("ordering").unwrap();
    ordering
        .publish_batch(&[Placed(0), Placed(1), Placed(2)])
        .await
        .unwrap();
    ordering.publish(&Shipped(1)).await.unwrap_err();
    ordering
        .publish(Draft::json("made.up", 1, &1))
        .await
        .unwrap_err();

    let of = &format!("consumer=billing type={PLACED}");
    meters
        .reads(&format!("garenne_deliveries_total {of} outcome=dead"), 1.0)
        .await;
    meters
        .reads(&format!("garenne_deliveries_in_flight {of}"), 2.0)
        .await;
    gate.open();
    for (series, value) in [
        (
            format!("garenne_deliveries_total {of} outcome=handled"),
            2.0,
        ),
        (
            format!("garenne_deliveries_total {of} outcome=retried"),
            2.0,
        ),
        (format!("garenne_deliveries_in_flight {of}"), 0.0),
        (format!("garenne_handler_duration_seconds {of}"), 5.0),
        (format!("garenne_event_age_seconds {of}"), 5.0),
        (
            format!("garenne_publishes_total type={PLACED} outcome=confirmed"),
            3.0,
        ),
        (
            format!("garenne_publishes_total type={SHIPPED} outcome=unroutable"),
            1.0,
        ),
        ("garenne_confirm_duration_seconds".into(), 3.0),
        ("garenne_connection_blocked role=publish".into(), 0.0),
    ] {
        meters.reads(&series, value).await;
    }
    relay.cut();
    relay.restore();
    meters
        .reads("garenne_reconnects_total role=consume", 1.0)
        .await;
    meters
        .reads("garenne_reconnects_total role=publish", 2.0)
        .await;
    assert!(
        meters
            .0
            .lock()
            .unwrap()
            .keys()
            .all(|series| !series.contains("made.up"))
    );
}

fn trace_this_thread(provider: &SdkTracerProvider) -> impl Sized + use<> {
    // While there is only one subscriber, `tracing` asks the thread that first makes a span whether
    // it is wanted, for all threads. That may be the thread of another test.
    let second = tracing::Dispatch::new(tracing_subscriber::registry());
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let guard = tracing_subscriber::registry().with(layer).set_default();
    (second, guard)
}

fn attribute(span: &SpanData, name: &str) -> String {
    span.attributes
        .iter()
        .find(|it| it.key.as_str() == name)
        .map_or("-".into(), |it| it.value.to_string())
}

#[tokio::test]
async fn one_trace_runs_from_a_publish_through_a_retry_a_burial_and_a_replay_to_a_follow_up_event()
{
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder()
        .with_simple_exporter(exporter.clone())
        .build();
    let _tracing = trace_this_thread(&provider);
    let rig = Rig::new(
        json!({"events": [{"type": PLACED}, {"type": SHIPPED}], "retry": {"maxAttempts": 2, "delays": ["100ms"]}}),
    )
    .await;
    let runs = Seen::new();
    let bus = rig.bus().await;
    let ordering = bus.publisher("ordering").unwrap();
    let shipper = ordering.clone();
    let ship_at_last = Handler::new(async move |_: Event<Placed>| -> Outcome {
        runs.push(());
        (runs.len() > 2).then_some(()).code("NOT_YET")?;
        shipper.publish(&Shipped(1)).await?;
        Ok(())
    });
    bus.consumer("billing")
        .unwrap()
        .with(ship_at_last)
        .start()
        .unwrap();
    ordering
        .publish(Draft::new(&Placed(1)).id("e-1"))
        .instrument(tracing::info_span!("checkout"))
        .await
        .unwrap();
    rig.reports.reaches(2).await;
    assert_eq!(bus.replay_dead("billing", PLACED, 1).await, Ok(1));
    let follow_up = rig.vhost.take(&format!("billing.{SHIPPED}")).await;
    bus.close().await;

    let spans = exporter.get_finished_spans().unwrap();
    let named = |name: &str| Vec::from_iter(spans.iter().filter(|span| span.name == name));
    let first = named(&format!("send events:{PLACED}"))[0];
    let second = named(&format!("send events:{SHIPPED}"))[0];
    let checkout = &named("checkout")[0].span_context;
    let attempts = named(&format!("process events:{PLACED}:{WORK}"));
    assert_eq!(
        (first.parent_span_id, &first.span_kind),
        (checkout.span_id(), &SpanKind::Producer)
    );
    assert_eq!(
        (
            attribute(first, "messaging.system"),
            attribute(first, "messaging.message.id")
        ),
        ("rabbitmq".into(), "e-1".into())
    );
    let marks = [
        "attempt",
        "garenne.redelivered",
        "garenne.outcome",
        "garenne.dead_reason",
        "error.type",
        "messaging.operation.type",
    ];
    let story = Vec::from_iter(
        attempts
            .iter()
            .map(|span| marks.map(|name| attribute(span, name)).join(" ")),
    );
    assert_eq!(
        story,
        [
            "1 false retried - NOT_YET process",
            "2 false dead max-attempts NOT_YET process",
            "1 false handled - - process"
        ]
    );
    assert_eq!(attempts[1].status, Status::error(""));
    for attempt in &attempts {
        let destination = attribute(attempt, "messaging.destination.name");
        assert_eq!(destination, format!("events:{PLACED}:{WORK}"));
        let tag = attribute(attempt, "messaging.rabbitmq.message.delivery_tag");
        assert!(tag.parse::<u64>().unwrap() > 0);
        let linked = attempt.links.iter().map(|link| link.span_context.span_id());
        assert!(linked.eq([first.span_context.span_id()]));
    }
    assert!(
        attempts
            .iter()
            .all(|it| it.parent_span_id == first.span_context.span_id()
                && it.span_kind == SpanKind::Consumer)
    );
    assert_eq!(second.parent_span_id, attempts[2].span_context.span_id());

    let traceparent = format!(
        "00-{}-{}-01",
        checkout.trace_id(),
        second.span_context.span_id()
    );
    assert_eq!(body(&follow_up)["traceparent"], traceparent);
    assert_eq!(
        headers::text(&follow_up.properties, "traceparent"),
        Some(&*traceparent)
    );
}

#[tokio::test]
async fn with_no_tracer_a_received_traceparent_is_passed_on() {
    let rig = Rig::new(json!({"resultType": SHIPPED})).await;
    rig.apply("audit", json!({"events": [{"type": SHIPPED}]}))
        .await;
    let _bus = rig
        .run(Handler::new(async |_: Event<Placed>| -> Outcome<u32> {
            Ok(1)
        }))
        .await;
    let mut event = envelope("e", json!(1));
    event["traceparent"] = json!("00-5bd66ef5095369c7b0d1f8f4bd33716a-c532cb4098ac3dd2-01");
    rig.vhost
        .publish(EXCHANGE, PLACED, event.to_string(), Default::default())
        .await;
    assert_eq!(
        body(&rig.vhost.take(&format!("audit.{SHIPPED}")).await)["traceparent"],
        event["traceparent"]
    );
}

#[tokio::test]
async fn tracestate_and_baggage_reach_the_handlers_span_and_what_it_publishes() {
    use opentelemetry::baggage::BaggageExt;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    let provider = SdkTracerProvider::builder().build();
    let _tracing = trace_this_thread(&provider);
    let rig = Rig::new(json!({"resultType": SHIPPED})).await;
    rig.apply("audit", json!({"events": [{"type": SHIPPED}]}))
        .await;
    let read_plan = async |_: Event<Placed>| -> Outcome<Option<String>> {
        let context = tracing::Span::current().context();
        Ok(context.baggage().get("plan").map(ToString::to_string))
    };
    let _bus = rig.run(Handler::new(read_plan)).await;
    let trace = [
        (
            "traceparent",
            "00-5bd66ef5095369c7b0d1f8f4bd33716a-c532cb4098ac3dd2-01",
        ),
        ("tracestate", "vendor=1"),
        ("baggage", "plan=gold%20plus"),
    ];
    let properties = with_headers(trace.map(|(name, value)| (name, headers::string(value))));
    rig.vhost
        .publish(
            EXCHANGE,
            PLACED,
            envelope("e", json!(1)).to_string(),
            properties,
        )
        .await;

    let result = rig.vhost.take(&format!("audit.{SHIPPED}")).await;
    let sent = headers::texts(&result.properties);
    assert_eq!(body(&result)["payload"], "gold plus");
    assert_eq!(
        (&*sent["tracestate"], &*sent["baggage"]),
        (trace[1].1, trace[2].1)
    );
    assert!(sent["traceparent"][..35] == trace[0].1[..35] && sent["traceparent"] != trace[0].1);
}
