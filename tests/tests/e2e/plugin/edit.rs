//! `dead edit` and `dead import` send a corrected event once, and say where it came from.

use garenne_tests::{Finished, run, run_with_input};
use serde_json::{Value, json};

use super::fixture::{DEAD, Fixture, Letter, WORK, header, parsed};

fn order(id: &str) -> Letter {
    Letter::event(id, json!({"payload": {"country": "Frnace"}}))
}

fn body(message: &lapin::message::Delivery) -> Value {
    serde_json::from_slice(&message.data).unwrap()
}

pub async fn edit(fixture: &Fixture, editor: &str, flags: &str, answers: &str) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    let mut command = fixture.command(&format!("dead edit billing {flags}"));
    command
        .env_remove("KUBE_EDITOR")
        .env("EDITOR", editor)
        .env("TMPDIR", folder.path());
    let ended = run_with_input(&mut command, answers).await;
    if let Some((_, kept)) = ended.stderr.split_once("Your text is kept in ") {
        assert!(
            std::fs::read_to_string(kept.trim())
                .unwrap()
                .contains("country")
        );
    }
    ended
}

#[tokio::test]
async fn an_edited_letter_is_replayed_once_and_says_who_edited_it_and_what_it_was() {
    let fixture = Fixture::new(json!({})).await;
    fixture.fill(DEAD, [order("a"), order("b")]).await;
    let digest = fixture.json("dead show billing b").await["digest"].take();
    let corrected = String::from_utf8(order("b").body)
        .unwrap()
        .replace("Frnace", "France");
    let said = edit(&fixture, "sed -i s/Frnace/France/", "b", "y\n")
        .await
        .success();
    assert_eq!(said, "1 dead letter edited and replayed.\n");
    let again = edit(&fixture, "sed -i s/Frnace/France/", "b", "y\n")
        .await
        .failure();
    assert!(
        again.contains("no selected dead letter has the id b"),
        "{again}"
    );

    let [sent] = &fixture.vhost.drain(WORK).await[..] else {
        panic!("one event is sent");
    };
    assert_eq!(sent.data, corrected.as_bytes());
    assert_eq!(header(sent, "x-edited-by").unwrap(), "admin");
    let from = format!("b {}", digest.as_str().unwrap());
    assert_eq!(header(sent, "x-edited-from").unwrap(), from);
    assert_eq!(header(sent, "x-dead-reason"), None);
    assert_eq!(fixture.listed("").await, ["a"]);
    let note = "admin replayed 1 dead letter, 1 of them edited, selected by --id b";
    assert_eq!(fixture.events().await[0].1, note);
}

#[tokio::test]
async fn an_edit_that_is_invalid_declined_or_not_confirmed_leaves_the_original() {
    let fixture = Fixture::new(json!({})).await;
    fixture.fill(DEAD, [order("a")]).await;
    let unchanged = edit(&fixture, "true", "a", "").await.success();
    assert_eq!(
        unchanged,
        "Nothing was changed, so the letter stays dead.\n"
    );
    let fix = "sed -i s/Frnace/France/";
    for (editor, answers, error) in [
        ("false", "", "the editor false failed"),
        (
            "sed -i 's/,//'",
            "",
            "no longer JSON: expected `,` or `}` at line 1",
        ),
        ("sed -i s/occurredAt/at/", "y\nn\n", "occurredAt is missing"),
        (
            "sed -i s/order.placed/other/",
            "",
            "type must be order.placed",
        ),
        (fix, "n\n", "nothing was changed: answer y"),
    ] {
        let said = edit(&fixture, editor, "a", answers).await.failure();
        assert!(said.contains(error), "{editor}: {said}");
    }
    fixture.holds(WORK, 0).await;

    fixture.operator.kill().await;
    let work = fixture.vhost.path("queues", WORK);
    fixture.vhost.management().delete(&work).await;
    let said = edit(&fixture, fix, "a --yes", "").await.failure();
    assert!(said.contains("UNROUTABLE_EVENT"), "{said}");
    fixture.holds(DEAD, 1).await;
    assert_eq!(fixture.vhost.drain(DEAD).await[0].data, order("a").body);
}

#[tokio::test]
async fn an_import_replays_each_line_once_with_its_new_body() {
    let fixture = Fixture::new(json!({"topology": "Compatible"})).await;
    let unchanged = Letter::event("unchanged", json!({}));
    let poison = Letter::new("poison").with("x-dead-reason", "poison");
    fixture
        .fill(DEAD, [order("a"), unchanged, poison, order("left")])
        .await;
    let export = fixture.run("dead export billing --limit 3").await.success();
    // As an editor on Windows saves it.
    let changed = format!(
        "\u{feff}{}\r\n",
        export.replace("Frnace", "France").replace('\n', "\r\n")
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &changed).unwrap();
    let line = format!("dead import billing -f {}", file.path().display());

    let said = fixture.run(&format!("{line} --dry-run")).await.success();
    assert!(
        said.ends_with("2 dead letters (1 edited) would be replayed.\n"),
        "{said}"
    );
    let report = run_with_input(&mut fixture.command(&format!("{line} -o json")), "y\n").await;
    let report = parsed(&report.success());
    assert_eq!([&report["total"], &report["edited"]], [2, 1]);
    assert_eq!(report["skipped"], json!({"poison": 1}));
    let sent = fixture.vhost.drain(WORK).await;
    assert_eq!(body(&sent[0])["payload"]["country"], "France");
    let editors = Vec::from_iter(sent.iter().map(|it| header(it, "x-edited-by")));
    assert_eq!(editors, [Some("admin".into()), None]);

    // The same event has died again, which makes it another letter.
    fixture
        .fill(DEAD, [order("a").with("x-dead-at", "2021-01-01T00:00:00Z")])
        .await;
    let mut from_stdin = fixture.command("dead import billing -f - --yes");
    let said = run_with_input(&mut from_stdin, changed).await.failure();
    assert!(
        said.contains("nothing was sent for 2 lines (1, 2)"),
        "{said}"
    );
    fixture.holds(WORK, 0).await;
    assert_eq!(fixture.listed("").await, ["poison", "left", "a"]);
}

#[tokio::test]
async fn one_bad_line_keeps_the_whole_import_from_starting() {
    let fixture = Fixture::new(json!({})).await;
    fixture.fill(DEAD, [order("a"), order("b")]).await;
    let export = fixture.run("dead export billing").await.success();
    let (first, second) = export.trim().split_once('\n').unwrap();
    let with = |field: &str, value: Value| {
        let mut line = parsed(second);
        line[field] = value;
        format!("{first}\n{line}\n")
    };
    for (text, error) in [
        (
            with("body", json!("{")),
            "line 2: the body is no longer JSON",
        ),
        (with("body", json!("{}")), "line 2: the id is missing"),
        (
            with("body", json!({})),
            "line 2 is no line of `dead export`",
        ),
        (with("body", Value::Null), "line 2: it has no body"),
        (
            with("headers", json!({"x-key": "k"})),
            "the header x-key differs",
        ),
        (
            with("bodyBase64", json!("?")),
            "line 2: bodyBase64 is not Base64",
        ),
        ("[".repeat(100_000), "line 1 is no line"),
        ("\n".into(), "there is no line to import"),
    ] {
        let mut command = fixture.command("dead import billing -f - --yes");
        let said = run_with_input(&mut command, text).await.failure();
        assert!(said.contains(error), "{error}: {said}");
    }
    let said = run(&mut fixture.command("dead import billing -f -"))
        .await
        .failure();
    assert!(said.contains("pass --yes or --dry-run"), "{said}");
    fixture.holds(WORK, 0).await;
    fixture.holds(DEAD, 2).await;
}

#[tokio::test]
async fn an_export_that_was_reformatted_is_imported_as_its_dry_run_says() {
    let fixture = Fixture::new(json!({})).await;
    let twin = || order("a").with("x-dead-at", "2021-01-01T00:00:00Z");
    let pretty = |value: &Value| serde_json::to_string_pretty(value).unwrap() + "\r\n";
    for as_array in [false, true] {
        fixture.fill(DEAD, [twin(), twin()]).await;
        let export = fixture.run("dead export billing").await.success();
        let export = export.replacen("Frnace", "France", 1);
        let lines = Vec::from_iter(export.lines().map(parsed));
        let text = match as_array {
            true => pretty(&json!(lines)),
            false => lines.iter().map(pretty).collect(),
        };
        // As PowerShell redirects it.
        let text = format!("\u{feff}{text}");
        let bytes = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let line = format!("dead import billing -o json -f {}", file.path().display());

        let mut planned = parsed(&fixture.run(&format!("{line} --dry-run")).await.success());
        let done = parsed(&fixture.run(&format!("{line} --yes")).await.success());
        assert_eq!([&done["total"], &done["edited"]], [2, 1]);
        planned["dryRun"] = false.into();
        assert_eq!(planned, done);
        assert_eq!(fixture.vhost.drain(WORK).await.len(), 2);
    }
}
