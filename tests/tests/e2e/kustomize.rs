//! With the files of `deploy/kustomize`, references follow what Kustomize renames.

use std::{fs, path::Path, process::Command};

use garenne_tests::{Namespace, Operator, Vhost, root, run, tool};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

async fn copy_of_the_files() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let files = root().join("deploy/kustomize/.");
    run(Command::new("cp").arg("-R").arg(files).arg(folder.path()))
        .await
        .success();
    folder
}

async fn build(folder: &Path) -> Vec<Value> {
    let built = run(tool("kubectl").arg("kustomize").arg(folder))
        .await
        .success();
    serde_yaml::Deserializer::from_str(&built)
        .map(|document| Value::deserialize(document).unwrap())
        .collect()
}

fn named<'a>(objects: &'a [Value], name: &str) -> &'a Value {
    let found = objects
        .iter()
        .find(|it| it["metadata"]["name"].as_str().unwrap().starts_with(name));
    found.unwrap_or_else(|| panic!("no {name} in {objects:?}"))
}

#[tokio::test]
async fn the_example_overlay_becomes_ready_and_its_pod_mounts_the_renamed_bindings() {
    let namespace = Namespace::new().await;
    let vhost = Vhost::new().await;
    let _operator = Operator::start(&[&namespace]).await;
    let folder = copy_of_the_files().await;
    let overlay = folder.path().join("production");
    let login = vhost
        .broker_secret()
        .into_iter()
        .map(|(key, value)| format!("{key}={value}\n"));
    fs::write(overlay.join("rabbitmq.env"), String::from_iter(login)).unwrap();
    let mut objects = build(&overlay).await;
    for exchange in objects
        .iter_mut()
        .filter(|it| it["kind"] == "EventExchange")
    {
        exchange["spec"]["broker"]["vhost"] = json!(vhost.name());
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    namespace.apply(&list.to_string()).await;
    namespace.ready("EventConsumer", "prod-billing").await;
    namespace.ready("EventPublisher", "prod-invoices").await;

    let deployment = objects
        .iter()
        .find(|it| it["kind"] == "Deployment")
        .unwrap();
    let pod = &deployment["spec"]["template"]["spec"];
    let mut names = Vec::new();
    for volume in pod["volumes"].as_array().unwrap() {
        let secret = volume["secret"]["secretName"].as_str().unwrap();
        let keys = namespace.secret(secret).await.expect(secret);
        let binding: Value = serde_yaml::from_str(&keys["garenne.yaml"]).unwrap();
        names.push(binding["name"].clone());
    }
    assert_eq!(
        names,
        [
            json!("billing"),
            pod["containers"][0]["env"][0]["value"].clone()
        ]
    );
    assert_eq!(vhost.ready("billing.ordering.order.placed").await, Some(0));
}

/// The paths below `schema` that hold a reference.
fn references(schema: &Value, path: &str) -> Vec<String> {
    if path.ends_with("Ref") {
        return vec![path.into()];
    }
    if schema["type"] == "array" {
        return references(&schema["items"], path);
    }
    let fields = schema["properties"].as_object().into_iter().flatten();
    fields
        .flat_map(|(name, field)| references(field, &format!("{path}/{name}")))
        .collect()
}

#[tokio::test]
async fn every_reference_of_the_crds_follows_and_one_to_another_namespace_stays() {
    let resource = |kind: &str, name: &str| json!({"apiVersion": garenne_crds::API_VERSION, "kind": kind, "metadata": {"name": name}});
    let mut remote = resource("EventConsumer", "remote");
    remote["spec"] = json!({"exchangeRef": {"name": "events", "namespace": "platform"}});
    let mut items = vec![resource("EventExchange", "events"), remote.clone()];
    let mut cases = Vec::new();
    for definition in garenne_crds::definitions() {
        let schema = &json!(definition)["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        for path in references(&schema["properties"]["spec"], "/spec") {
            let name = format!("case{}", cases.len());
            let target = match &*path {
                "/spec/exchangeRef" => "events",
                "/spec/consumerRef" => "remote",
                _ => "login",
            };
            let mut item = resource(&definition.spec.names.kind, &name);
            let field = path
                .split('/')
                .skip(1)
                .fold(&mut item, |value, key| &mut value[key]);
            *field = json!({"name": target});
            items.push(item);
            cases.push((name, path, target));
        }
    }
    assert!(cases.len() >= 6, "{cases:?}");

    let folder = copy_of_the_files().await;
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    let kustomization = json!({
        "resources": ["all.json"],
        "components": ["references"],
        "namespace": "shop",
        "namePrefix": "a-",
        "nameSuffix": "-z",
        "secretGenerator": [{"name": "login", "literals": ["username=u"]}],
    });
    fs::write(folder.path().join("all.json"), list.to_string()).unwrap();
    fs::write(
        folder.path().join("kustomization.yaml"),
        kustomization.to_string(),
    )
    .unwrap();
    let objects = build(folder.path()).await;
    for (name, path, target) in cases {
        assert_eq!(
            named(&objects, &format!("a-{name}-z"))
                .pointer(&path)
                .unwrap()["name"],
            named(&objects, &format!("a-{target}-z"))["metadata"]["name"],
            "{path}"
        );
    }
    assert_eq!(named(&objects, "a-remote-z")["spec"], remote["spec"]);
}
