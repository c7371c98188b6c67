//! Logging in: odd names, wrong passwords, TLS.

use std::time::{Duration, Instant};

use garenne::{Bus, Error, ErrorKind, Event, Handler, Outcome};
use garenne_tests::{
    Authority, Broker, Relay, Vhost, consistently, encode, eventually, eventually_eq, unique,
};
use serde_json::{Value, json};

use super::rig::*;

#[tokio::test]
async fn a_user_a_password_and_a_vhost_may_hold_any_characters() {
    let odd = " /:@?#%2F+&=é🐇\"\\";
    let vhost = Vhost::named(&format!("{}{odd}", unique("v"))).await;
    let user = encode(&format!("{}{odd}", unique("u")));
    vhost
        .management()
        .put(
            &format!("users/{user}"),
            json!({"password": odd, "tags": ""}),
        )
        .await;
    let permissions = json!({"configure": "", "write": ".*", "read": ".*"});
    vhost
        .management()
        .put(&(vhost.path("permissions", "") + &user), permissions)
        .await;
    let rig = Rig::on(
        vhost
            .url()
            .replace("guest:guest", &format!("{user}:{}", encode(odd))),
        vhost,
        json!({}),
    )
    .await;

    let seen = Seen::new();
    rig.run(seen.handler(succeed))
        .await
        .publisher("ordering")
        .unwrap()
        .publish(&Placed(1))
        .await
        .unwrap();
    seen.covers([1]).await;
}

#[tokio::test]
async fn ready_fails_with_the_brokers_refusal_or_with_the_outage() {
    let rig = Rig::new(json!({})).await;
    let relay = Relay::to(rig.vhost.port()).await;
    relay.black_hole();
    for (builder, kind) in [
        (
            rig.builder()
                .url(rig.url.replace("guest:guest", "guest:wrong")),
            ErrorKind::Amqp(403),
        ),
        (
            rig.builder().url(format!("{}-absent", rig.url)),
            ErrorKind::Amqp(530),
        ),
        (
            rig.builder()
                .url(rig.vhost.url_via(relay.port()))
                .connect_timeout(Duration::from_millis(200)),
            ErrorKind::BrokerUnavailable,
        ),
    ] {
        let bus = builder.build().await.unwrap();
        assert_eq!(bus.ready().await.unwrap_err().kind(), kind);
        assert!(!bus.health().is_up());
    }
}

#[tokio::test]
async fn attempts_to_connect_slow_down() {
    let rig = Rig::new(json!({})).await;
    let relay = Relay::to(rig.vhost.port()).await;
    relay.cut();
    let builder = rig
        .builder()
        .url(rig.vhost.url_via(relay.port()))
        .backoff(Duration::from_millis(100), Duration::from_secs(30));
    let start = Instant::now();
    let _bus = builder.build().await.unwrap();
    // Two bindings, whose fifth tries come after three quarters of 100 + 200 + 400 + 800 ms at the
    // earliest.
    eventually("nine tries", async || relay.accepted() >= 9).await;
    assert!(start.elapsed() >= Duration::from_millis(1125));
}

/// A bus that logs in through the relay as a user who has no channel left, and the path of that
/// limit. The broker counts channels late, so only a limit of 0 surely refuses.
async fn limited_bus(rig: &Rig, relay: &Relay) -> (Bus, String) {
    let user = unique("limited");
    let management = rig.vhost.management();
    let login = json!({"password": "pw", "tags": ""});
    management.put(&format!("users/{user}"), login).await;
    let permissions = json!({"configure": "", "write": ".*", "read": ".*"});
    let path = rig.vhost.path("permissions", &user);
    management.put(&path, permissions).await;
    let path = format!("user-limits/{user}/max-channels");
    management.put(&path, json!({"value": 0})).await;
    let url = rig.vhost.url_via(relay.port());
    let builder = rig
        .builder()
        .url(url.replace("guest:guest", &format!("{user}:pw")))
        .backoff(Duration::from_millis(100), Duration::from_secs(30));
    (builder.build().await.unwrap(), path)
}

/// Checks that `connections` log in ever more rarely, and that health says why all the while.
async fn backs_off_and_names_the_limit(bus: &Bus, relay: &Relay, connections: usize) {
    let names_it = async || {
        let health = bus.health();
        let mut problems = health.problems.iter().map(ToString::to_string);
        !health.is_up() && problems.any(|it| it.contains("maximum allowed user limit"))
    };
    eventually("health names the limit", names_it).await;
    let began = Instant::now();
    consistently(2 * QUIET, "health names the limit", async || {
        assert!(names_it().await, "{:?}", bus.health());
        true
    })
    .await;
    // Each wait is at least 75 ms, doubled for each before it.
    let waits = (began.elapsed().as_millis() / 75).ilog2() as usize + 2;
    let logins = relay.accepted();
    assert!(logins <= connections * (waits + 3), "{logins} logins");
}

#[tokio::test]
async fn a_consumer_over_a_channel_limit_backs_off_says_so_and_spoils_no_event() {
    let mut events = vec![json!({"type": PLACED, "delivery": "AtMostOnce"})];
    events.extend((0..5).map(|number| json!({"type": format!("other{number}")})));
    let rig = Rig::new(json!({"events": events})).await;
    let relay = Relay::to(rig.vhost.port()).await;
    let (bus, limit) = limited_bus(&rig, &relay).await;
    let handler = Handler::json("*", async |_: Event<Value>| Outcome::Ok(()));
    let _running = bus
        .consumer("billing")
        .unwrap()
        .with(handler)
        .start()
        .unwrap();
    backs_off_and_names_the_limit(&bus, &relay, 3).await;

    // Now the first channels open, and a later one ends their connection.
    rig.place(0..20).await;
    rig.vhost
        .management()
        .put(&limit, json!({"value": 5}))
        .await;
    let before = rig.failures.len();
    eventually("it has tried", async || {
        let mut since = rig.failures.all().into_iter().skip(before);
        // RabbitMQ 4.2 puts the number in brackets.
        let names_it = |it: Error| it.to_string().replace('(', "").contains("limit of 5");
        bus.health().is_up() || since.any(names_it)
    })
    .await;
    rig.vhost.management().delete(&limit).await;
    eventually("it is up", async || bus.health().is_up()).await;
    rig.reports.reaches(20).await;
    assert_eq!(rig.vhost.ready(DEAD).await, Some(0));
}

#[tokio::test]
async fn a_publisher_over_a_channel_limit_backs_off_and_says_so() {
    let rig = Rig::new(json!({})).await;
    std::fs::remove_dir_all(rig.folder.path().join("billing")).unwrap();
    let relay = Relay::to(rig.vhost.port()).await;
    let (bus, _) = limited_bus(&rig, &relay).await;
    backs_off_and_names_the_limit(&bus, &relay, 1).await;
}

#[tokio::test]
async fn publishing_and_consuming_have_connections_of_their_own_which_closing_ends() {
    let rig = Rig::new(json!({})).await;
    let bus = start(rig.builder().connection_name("till"), Handler::new(succeed)).await;
    let names = async || {
        let all = rig
            .vhost
            .management()
            .list(&format!("vhosts/{}/connections", encode(rig.vhost.name())))
            .await;
        let mut names = Vec::from_iter(all.iter().filter_map(|it| {
            it["client_properties"]["connection_name"]
                .as_str()
                .map(String::from)
        }));
        names.retain(|name| name.starts_with("till"));
        names.sort();
        names
    };
    eventually_eq(
        "the connections",
        [
            "till billing consume",
            "till billing publish",
            "till ordering publish",
        ],
        names,
    )
    .await;
    bus.close().await;
    eventually_eq("the connections", [""; 0], names).await;
}

#[tokio::test]
async fn tls_takes_a_private_authority_and_a_client_certificate_from_the_binding_or_from_code() {
    let authority = Authority::generate();
    let broker = Broker::start_tls(&authority, true).await;
    let vhost = broker.vhost().await;
    let rig = Rig::on(
        vhost.url_via(broker.tls_port()).replace("amqp:", "amqps:"),
        vhost,
        json!({}),
    )
    .await;
    let client = authority.issue("billing");
    let ca = authority.pem();
    let identified = || {
        rig.builder()
            .client_certificate(&client.certificate, &client.key)
    };

    let bus = start(identified().ca_certificate(&ca), Handler::new(succeed)).await;
    bus.publisher("ordering")
        .unwrap()
        .publish(&Placed(1))
        .await
        .unwrap();
    rig.reports.reaches(1).await;

    for (builder, cause) in [
        (
            identified().ca_certificate(Authority::generate().pem()),
            "invalid peer certificate",
        ),
        (rig.builder().ca_certificate(&ca), "CertificateRequired"),
    ] {
        let refused = builder.build().await.unwrap();
        rig.failure(cause).await;
        refused.close().await;
    }
    let plain = identified().url(rig.vhost.url()).build().await.unwrap_err();
    assert!(plain.to_string().contains("use amqps://"), "{plain}");

    for binding in bus.topology() {
        let files = [
            ("uri", &rig.url),
            ("ca.crt", &ca),
            ("tls.crt", &client.certificate),
            ("tls.key", &client.key),
        ];
        rig.folder.mount(
            &binding.name,
            files
                .into_iter()
                .chain([("garenne.yaml", &binding.to_yaml())]),
        );
    }
    rig.run(Handler::new(succeed)).await;
}
