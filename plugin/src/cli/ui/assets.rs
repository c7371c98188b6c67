//! The page's files, which are built into the binary as they are.

use axum::{Router, http::header::CONTENT_TYPE, routing::get};

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/console/", $name)))),*]
    };
}

type Files = &'static [(&'static str, &'static str)];

const PAGE: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/console/index.html"));
/// The page itself tells them apart.
const VIEWS: [&str; 6] = [
    "/",
    "/history",
    "/flow",
    "/consumers/{namespace}/{name}",
    "/exchanges/{namespace}/{name}",
    "/types/{namespace}/{exchange}/{type}",
];
const IMAGES: Files = files!["icon.svg"];
const STYLES: Files = files!["base.css", "parts.css", "views.css", "flow.css"];
const SCRIPTS: Files = files![
    "api.js",
    "blocks.js",
    "confirm.js",
    "consumer.js",
    "dom.js",
    "edit.js",
    "estate.js",
    "exchange.js",
    "flow.js",
    "format.js",
    "freshness.js",
    "graph.js",
    "history.js",
    "job.js",
    "keyboard.js",
    "letter.js",
    "letters.js",
    "lists.js",
    "main.js",
    "overview.js",
    "parts.js",
    "reasons.js",
    "replay.js",
    "router.js",
    "trace.js",
    "type.js",
    "words.js",
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let serve = |media_type: &'static str, text: &'static str| {
        get(move || async move { ([(CONTENT_TYPE, media_type)], text) })
    };
    let mut router = Router::new();
    for view in VIEWS {
        router = router.route(view, serve("text/html; charset=utf-8", PAGE));
    }
    for (media_type, files) in [
        ("image/svg+xml", IMAGES),
        ("text/css; charset=utf-8", STYLES),
        ("text/javascript; charset=utf-8", SCRIPTS),
    ] {
        for (name, text) in files {
            router = router.route(&format!("/assets/{name}"), serve(media_type, text));
        }
    }
    router
}
