//! The services of `examples/` that have no database, and the Kustomize component.

use std::process::Command;

use garenne_tests::{
    Namespace, Operator, Process, Vhost, binary, eventually, free_port, node, python, root,
};
use serde_json::{Value, json};

use super::fixture::*;
use crate::runtime::rig::{body, death, manifest};

/// An example, and its sidecar as it runs without Kubernetes.
async fn start(vhost: &Vhost, folder: &str, target: &str, app: &mut Command) -> (Process, Sidecar) {
    let folder = root().join("examples").join(folder);
    let sidecar = Sidecar::start(
        binary("garenne-sidecar")
            .env("AMQP_URL", vhost.url())
            .arg("--manifests")
            .arg(folder.join("events.yaml"))
            .args(["--target", target]),
    )
    .await;
    let url = format!("http://127.0.0.1:{}", sidecar.port);
    let app = Process::spawn(app.current_dir(folder).env("SIDECAR_URL", url));
    sidecar.ready().await;
    (app, sidecar)
}

#[tokio::test]
async fn an_order_passes_from_rust_through_python_and_typescript_with_its_id_and_trace() {
    let vhost = Vhost::new().await;
    let port = free_port().to_string();
    let target = format!("http://127.0.0.1:{port}/events");
    let mut uvicorn = python();
    uvicorn.args(["-m", "uvicorn", "shipping:app", "--port", &port]);
    let shipping = start(&vhost, "python/shipping", &target, &mut uvicorn).await;
    let port = free_port().to_string();
    let target = format!("http://127.0.0.1:{port}/events/{{type}}");
    let mut express = node();
    express.arg("app.ts").env("PORT", port);
    let notifications = start(&vhost, "typescript/notifications", &target, &mut express).await;

    let spec = |types: &[&str]| {
        let events = Value::from_iter(types.iter().map(|name| json!({"type": name})));
        json!({"exchangeRef": {"name": "integration-events"}, "events": events})
    };
    let inputs = ["ordering.order.placed", "shipping.parcel.booked"];
    let bus = crate::runtime::rig::patient()
        .url(vhost.url())
        .manifests_yaml(manifest("EventPublisher", "test", spec(&inputs)))
        .manifests_yaml(manifest(
            "EventConsumer",
            "audit",
            spec(&["notifications.mail.sent"]),
        ));
    let bus = bus.build().await.unwrap();
    let publisher = bus.publisher("test").unwrap();
    for traceparent in [Some(TRACEPARENT), None] {
        let mut context = garenne::Context::default();
        context.traceparent = traceparent.map(String::from);
        let order = garenne::Draft::json(inputs[0], 1, &json!({"orderId": "o-é"}));
        let order = order.id("1 é%").context(context);
        publisher.publish(order).await.unwrap();
        let mail = body(&vhost.take("audit.notifications.mail.sent").await);
        assert_eq!(
            json!([mail["id"], mail["payload"], mail["traceparent"]]),
            json!(["mail-parcel-1 é%", {"orderId": "o-é"}, traceparent])
        );
    }

    let large = json!({"orderId": "o-2", "notes": "n".repeat(2 << 20)});
    for event_type in inputs {
        let event = garenne::Draft::json(event_type, 1, &large);
        publisher.publish(event).await.unwrap();
        let mail = body(&vhost.take("audit.notifications.mail.sent").await);
        assert_eq!(mail["payload"], json!({"orderId": "o-2"}));
    }

    for (event_type, consumer) in inputs.into_iter().zip(["shipping", "notifications"]) {
        let empty = garenne::Draft::json(event_type, 1, &json!({}));
        publisher.publish(empty).await.unwrap();
        let letter = vhost.take(&format!("{consumer}.{event_type}.dead")).await;
        assert_eq!(death(&letter), ("rejected", "NO_ORDER_ID", 1));
    }
    for (app, sidecar) in [shipping, notifications] {
        sidecar.drain().wait().await.success();
        app.terminate().await;
        sidecar.process.terminate().await.success();
    }
}

#[tokio::test]
async fn the_component_gives_each_example_a_restricted_sidecar_with_its_bindings_and_hooks() {
    let namespace = Namespace::new().await;
    let vhost = Vhost::new().await;
    let restricted = "pod-security.kubernetes.io/warn=restricted";
    let label = ["label", "namespace", namespace.name(), restricted];
    namespace.kubectl(&label).await.success();
    let _operator = Operator::start(&[&namespace]).await;
    namespace
        .apply_exchange("integration-events", &vhost, json!({}))
        .await;
    for folder in [
        "examples/python",
        "examples/python/shipping",
        "examples/typescript",
    ] {
        let apply = ["apply", "-k", folder, "--warnings-as-errors", "-o=json"];
        let applied = namespace.kubectl(&apply).await.success();
        let applied: Value = serde_json::from_str(&applied).unwrap();
        let mut objects = applied["items"].as_array().unwrap().iter();
        let deployment = objects.find(|it| it["kind"] == "Deployment").unwrap();
        let pod = &deployment["spec"]["template"]["spec"];

        let sidecar = &pod["initContainers"][0];
        let image = concat!("localhost/garenne-sidecar:", env!("CARGO_PKG_VERSION"));
        assert_eq!(sidecar["image"], image);
        assert_eq!(sidecar["restartPolicy"], "Always");
        assert_eq!(
            sidecar["lifecycle"]["preStop"]["exec"]["command"],
            json!(["/garenne-sidecar", "drain"])
        );
        for (probe, command) in [
            ("startupProbe", json!(["/garenne-sidecar", "check"])),
            ("livenessProbe", json!(["/garenne-sidecar", "check"])),
            (
                "readinessProbe",
                json!(["/garenne-sidecar", "check", "--ready"]),
            ),
        ] {
            assert_eq!(sidecar[probe]["exec"]["command"], command);
        }
        let hook = &pod["containers"][0]["lifecycle"]["preStop"]["httpGet"];
        assert_eq!(hook["path"], "/drained");
        assert_eq!(hook["port"], sidecar["ports"][0]["containerPort"]);
        let volumes = pod["volumes"].as_array().unwrap().iter();
        let (scratch, secrets): (Vec<_>, Vec<_>) = volumes.partition(|it| it["secret"].is_null());
        let mount = json!({"name": scratch[0]["name"], "mountPath": "/tmp"});
        assert!(sidecar["volumeMounts"].as_array().unwrap().contains(&mount));
        assert!(!secrets.is_empty());
        for volume in secrets {
            let secret = volume["secret"]["secretName"].as_str().unwrap();
            eventually(&format!("{secret} is written"), async || {
                namespace.secret(secret).await.is_some()
            })
            .await;
        }
    }
}
