//! `dead replay` and `dead purge` move what was asked for, say so, and lose nothing else.

use std::{collections::BTreeSet, io::Write};

use futures::StreamExt;
use garenne_tests::{DEADLINE, Process, Relay, eventually_eq, run_with_input, within};
use lapin::{options::BasicConsumeOptions, types::AMQPValue};
use nix::sys::signal::Signal;
use serde_json::json;

use super::fixture::{DEAD, Fixture, Letter, PLACED, WORK, numbered, squeezed};

#[tokio::test]
async fn a_replay_starts_at_attempt_one_reaches_this_consumer_alone_and_is_recorded() {
    let fixture = Fixture::new(json!({})).await;
    fixture.add_consumer("shipping", json!({})).await;
    fixture
        .fill(
            DEAD,
            numbered(3).map(|letter| letter.with("x-tenant-id", "acme")),
        )
        .await;
    let dead = async || fixture.json("status billing").await["resources"][0]["dead"].clone();
    eventually_eq("DEAD", json!(3), dead).await;

    assert_eq!(
        squeezed(
            &fixture
                .run("dead replay billing --code CARD_DECLINED --yes")
                .await
                .success()
        ),
        [
            "TYPE REASON CODE COUNT",
            "order.placed max-attempts CARD_DECLINED 3",
            "3 dead letters replayed."
        ]
    );
    let replayed = fixture.vhost.drain(WORK).await;
    assert_eq!(
        Vec::from_iter(replayed.iter().map(|it| it.data.clone())),
        Vec::from_iter(numbered(3).map(|it| it.body))
    );
    let headers = replayed[0].properties.headers().as_ref().unwrap().inner();
    assert_eq!(headers.get("x-attempt"), Some(&AMQPValue::LongInt(1)));
    let tenant = AMQPValue::LongString("acme".into());
    let texts = [
        "x-tenant-id",
        "x-dead-reason",
        "x-error-code",
        "x-dead-at",
        "x-dead-by",
    ];
    assert_eq!(
        texts.map(|name| headers.get(name)),
        [Some(&tenant), None, None, None, None]
    );
    fixture.holds("shipping.order.placed", 0).await;
    eventually_eq("DEAD", json!(0), dead).await;
    let note = "admin replayed 3 dead letters, selected by --code CARD_DECLINED";
    assert_eq!(
        fixture.events().await,
        [("DeadLettersReplayed".into(), note.into())]
    );
}

#[tokio::test]
async fn replay_and_purge_take_the_selected_letters_and_no_others() {
    for spec in [
        json!({}),
        json!({"topology": "Compatible"}),
        json!({"queueType": "Classic"}),
    ] {
        let fixture = Fixture::new(spec.clone()).await;
        fixture
            .fill(
                DEAD,
                (0..9).map(|id| Letter::new(id).with("x-error-code", ["A", "B", "C"][id % 3])),
            )
            .await;
        assert_eq!(
            fixture
                .json("dead replay billing --code B --limit 2 --yes")
                .await["total"],
            2
        );
        assert_eq!(
            fixture.json("dead purge billing --code C --yes").await["total"],
            3
        );
        assert_eq!(fixture.drain(WORK).await, ["1", "4"], "{spec}");
        assert_eq!(fixture.drain(DEAD).await, ["0", "3", "6", "7"], "{spec}");
        let purged = (
            "DeadLettersPurged".into(),
            "admin purged 3 dead letters, selected by --code C".into(),
        );
        assert!(fixture.events().await.contains(&purged));
    }
}

#[tokio::test]
async fn a_replay_of_all_but_one_of_many_leaves_that_one_alone_behind() {
    let fixture = Fixture::new(json!({})).await;
    fixture
        .fill(
            DEAD,
            (0..400)
                .map(|id| Letter::new(id).with("x-error-code", if id == 1 { "A" } else { "B" })),
        )
        .await;
    assert_eq!(
        fixture.json("dead replay billing --code B --yes").await["total"],
        399
    );
    fixture.holds(WORK, 399).await;
    assert_eq!(fixture.drain(DEAD).await, ["1"]);
}

#[tokio::test]
async fn nothing_moves_in_a_dry_run_or_without_a_yes() {
    let fixture = Fixture::new(json!({})).await;
    fixture.fill(DEAD, numbered(2)).await;
    for (verb, done) in [("replay", "replayed"), ("purge", "purged")] {
        let said = fixture
            .run(&format!("dead {verb} billing --dry-run --yes"))
            .await
            .success();
        assert!(
            said.ends_with(&format!("2 dead letters would be {done}.\n")),
            "{said}"
        );
        for answer in ["", "\n", "no\n"] {
            let said = run_with_input(
                &mut fixture.command(&format!("dead {verb} billing")),
                answer,
            )
            .await
            .failure();
            assert!(
                said.contains(&format!("Really {verb} 2 dead letters of billing? [y/N]")),
                "{said}"
            );
            assert!(
                said.contains("nothing was changed: answer y, or pass --yes"),
                "{said}"
            );
        }
    }
    assert_eq!(
        (fixture.listed("").await.len(), fixture.events().await),
        (2, vec![])
    );
    fixture.holds(WORK, 0).await;
}

#[tokio::test]
async fn a_yes_covers_only_the_letters_that_the_question_counted() {
    let fixture = Fixture::new(json!({})).await;
    fixture.fill(DEAD, numbered(2)).await;
    let purge = Process::spawn(&mut fixture.command("dead purge billing"));
    purge.wait_for_line("CARD_DECLINED").await;
    fixture.fill(DEAD, [Letter::new("late")]).await;
    purge.stdin().write_all(b"y\r\n").unwrap();
    assert_eq!(purge.wait().await.success(), "2 dead letters purged.\n");
    assert_eq!(fixture.drain(DEAD).await, ["late"]);
}

#[tokio::test]
async fn risky_letters_are_skipped_aloud_unless_named_by_id() {
    let fixture = Fixture::new(
        json!({"events": [{"type": PLACED}, {"type": "payout", "delivery": "AtMostOnce"}]}),
    )
    .await;
    let died_of = |reason: &str| Letter::new(reason).with("x-dead-reason", reason);
    fixture
        .fill(
            DEAD,
            ["poison", "rejected", "result-undelivered"].map(died_of),
        )
        .await;
    fixture
        .fill(
            "billing.payout.dead",
            [Letter::new("twice"), Letter::new("twice")],
        )
        .await;
    assert_eq!(
        squeezed(&fixture.run("dead replay billing --yes").await.success())[2..],
        [
            "Skipped 1 poison, which would only die again. To replay one, name it with --id.",
            "Skipped 1 with an undelivered result, whose work is done already. To \
             replay one, name it with --id.",
            "Skipped 2 of an AtMostOnce type, whose work may be done already. To replay \
             one, name it with --id.",
            "1 dead letter replayed.",
        ]
    );
    assert_eq!(fixture.drain(WORK).await, ["rejected"]);
    fixture.holds("billing.payout", 0).await;

    let named = fixture
        .json("dead replay billing --id poison --id result-undelivered --id twice --yes")
        .await;
    assert_eq!(
        (&named["total"], &named["skipped"]),
        (&json!(3), &json!({"duplicate": 1}))
    );
    assert_eq!(fixture.drain(WORK).await, ["poison", "result-undelivered"]);
    assert_eq!(fixture.drain("billing.payout").await, ["twice"]);
    assert_eq!(fixture.drain("billing.payout.dead").await, ["twice"]);
}

#[tokio::test]
async fn a_replay_ends_although_its_letters_die_again_at_once() {
    let fixture = Fixture::new(json!({})).await;
    fixture.fill(DEAD, numbered(1_200)).await;
    let channel = fixture.vhost.channel().await;
    let options = BasicConsumeOptions::default();
    let mut deliveries = channel
        .basic_consume(WORK.into(), "".into(), options, Default::default())
        .await
        .unwrap();
    tokio::spawn(async move {
        while let Some(Ok(delivery)) = deliveries.next().await {
            delivery.reject(Default::default()).await.ok();
        }
    });
    // On a busy machine, some are still on their way when it looks.
    let ended = fixture.run("dead replay billing --yes -o json").await;
    let report = super::fixture::parsed(&ended.stdout);
    assert_eq!(report["total"], 1_200);
    assert_eq!(
        ended.code == Some(0),
        report["diedAgain"] != 1_200,
        "{ended:?}"
    );
    assert!(ended.stderr.contains("died again"), "{ended:?}");
    fixture.holds(DEAD, 1_200).await;

    let report = fixture
        .in_vain(
            "dead replay billing --limit 2 --yes",
            "2 replayed letters died again",
        )
        .await;
    assert_eq!([&report["total"], &report["diedAgain"]], [2, 2]);
    fixture.holds(DEAD, 1_200).await;
}

#[tokio::test]
async fn two_replays_at_once_move_each_letter_once() {
    let fixture = Fixture::new(json!({})).await;
    fixture.fill(DEAD, numbered(2_000)).await;
    let (one, other) = tokio::join!(
        fixture.json("dead replay billing --yes"),
        fixture.json("dead replay billing --yes")
    );
    assert_eq!(
        one["total"].as_u64().unwrap() + other["total"].as_u64().unwrap(),
        2_000
    );
    fixture.holds(WORK, 2_000).await;
    fixture.holds(DEAD, 0).await;
}

#[tokio::test]
async fn a_replay_that_no_queue_takes_fails_and_keeps_the_letters() {
    for topology in ["Hardened", "Compatible"] {
        let fixture = Fixture::new(json!({"topology": topology})).await;
        fixture.operator.kill().await;
        fixture.fill(DEAD, numbered(3)).await;
        fixture
            .vhost
            .management()
            .delete(&fixture.vhost.path("queues", WORK))
            .await;
        let ended = fixture.run("dead replay billing --yes").await;
        assert_eq!(ended.stdout, "0 dead letters replayed.\n");
        let said = ended.failure();
        assert!(
            said.contains("UNROUTABLE_EVENT") && said.contains("kubectl garenne status"),
            "{said}"
        );
        fixture.holds(DEAD, 3).await;
        assert_eq!(
            BTreeSet::from_iter(fixture.drain(DEAD).await),
            ["0", "1", "2"].map(String::from).into()
        );
    }
}

#[tokio::test]
async fn a_replay_that_is_killed_or_cut_off_at_any_point_loses_nothing() {
    const LETTERS: usize = 2_000;
    let mut random = fastrand::Rng::with_seed(7);
    for topology in ["Hardened", "Compatible"] {
        let fixture = Fixture::new(json!({"topology": topology})).await;
        fixture
            .fill(
                DEAD,
                (0..LETTERS).map(|id| Letter::new(id).with("x-error-code", ["A", "B"][id % 2])),
            )
            .await;
        let relay = Relay::to(fixture.vhost.port()).await;
        let line = format!(
            "dead replay billing --code A --yes --url amqp://127.0.0.1:{}",
            relay.port()
        );
        let mut broken_off = 0;
        for round in 0..8 {
            let before = fixture.vhost.ready(DEAD).await;
            let replay = Process::spawn(&mut fixture.command(&line));
            while replay.is_running() && fixture.vhost.ready(DEAD).await == before {}
            tokio::time::sleep(std::time::Duration::from_millis(
                random.u64(..30 << (round / 2)),
            ))
            .await;
            let ended = if round % 2 == 0 {
                replay.kill().await
            } else {
                relay.cut();
                replay.wait().await
            };
            broken_off += usize::from(ended.code != Some(0));
            relay.restore();
        }
        assert!(
            broken_off > 0,
            "every replay finished before it was stopped"
        );
        let mut seen = BTreeSet::new();
        within(
            DEADLINE,
            "every letter is in the work queue or in the dead queue",
            async || {
                for queue in [WORK, DEAD] {
                    seen.extend(fixture.drain(queue).await);
                }
                if seen.len() == LETTERS {
                    Ok(())
                } else {
                    Err(seen.len())
                }
            },
        )
        .await;
    }
}

#[tokio::test]
async fn an_interrupted_replay_reports_and_records_exactly_what_it_moved() {
    let fixture = Fixture::new(json!({})).await;
    fixture.fill(DEAD, numbered(5_000)).await;
    let replay = Process::spawn(&mut fixture.command("dead replay billing --yes -o json"));
    while replay.is_running() && fixture.vhost.ready(WORK).await == Some(0) {}
    replay.signal(Signal::SIGINT);
    let ended = replay.wait().await;
    let moved = super::fixture::parsed(&ended.stdout)["total"]
        .as_u64()
        .unwrap() as usize;
    assert_eq!(ended.failure(), "error: interrupted\n");
    fixture.holds(WORK, moved).await;
    fixture.holds(DEAD, 5_000 - moved).await;
    assert_eq!(
        fixture.events().await[0].1,
        format!(
            "admin replayed {moved} dead letter{}",
            if moved == 1 { "" } else { "s" }
        )
    );
}
