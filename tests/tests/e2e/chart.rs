//! The chart, as Helm renders it and as an API server takes it.

use garenne_tests::{
    Chart, Cluster, ControlPlane, Namespace, Operator, Vhost, eventually, root, run,
    run_with_input, tool,
};
use serde_json::{Value, json};

fn chart(values: Value) -> Chart {
    Chart {
        values,
        ..Chart::default()
    }
}

async fn rendered(values: Value, kind: &str) -> Option<Value> {
    chart(values)
        .objects()
        .await
        .into_iter()
        .find(|object| object["kind"] == kind)
}

async fn may(cluster: &Cluster, user: &str, namespace: &str, verb: &str, resource: &str) -> bool {
    let answer = cluster
        .kubectl(&[
            "auth",
            "can-i",
            verb,
            resource,
            "--as",
            user,
            "--namespace",
            namespace,
        ])
        .await;
    assert!(["yes", "no"].contains(&answer.stdout.trim()), "{answer:?}");
    answer.stdout.trim() == "yes"
}

#[tokio::test]
async fn the_operator_is_told_to_listen_on_both_address_families() {
    let deployment = rendered(json!({"port": 9000}), "Deployment").await.unwrap();
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["args"][0], "--listen=[::]:9000");
}

#[tokio::test]
async fn a_bad_value_is_refused_by_name() {
    for (values, named) in [
        (json!({"replicaCount": 3}), "replicaCount"),
        (json!({"serviceMonitor": {"enable": true}}), "'enable'"),
        (json!({"namespaces": "shop,billing"}), "/namespaces"),
        (json!({"namespaces": ["shop", "shop"]}), "/namespaces"),
        (json!({"installation": "eu/west"}), "/installation"),
        (
            json!({"image": {"repository": "registry.example:5000/garenne:1.0"}}),
            "/image/repository",
        ),
        (json!({"log": {"format": "yaml"}}), "/log/format"),
        (
            json!({"serviceAccount": {"create": false}}),
            "serviceAccount.name",
        ),
        (
            json!({"prometheusRule": {"enabled": true, "disabled": ["DeadLetters"]}}),
            "DeadLetters is none of",
        ),
    ] {
        let refusal = chart(values).template().await.failure();
        assert!(refusal.contains(named), "{named}: {refusal}");
    }
}

#[tokio::test]
async fn values_reach_the_pod() {
    let digest = format!("sha256:{}", "0".repeat(64));
    let values = json!({
        "image": {"repository": "registry.example:5000/garenne", "tag": "1.0", "digest": digest},
        "installation": "eu-west",
        "clusterId": "blue",
        "namespaces": ["shop", "billing"],
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "high",
        "podLabels": {"team": "true", "app.kubernetes.io/instance": "other"},
        "global": {"of": "a parent chart"},
    });
    let deployment = rendered(values, "Deployment").await.unwrap();
    let labels = &deployment["spec"]["template"]["metadata"]["labels"];
    let pod = &deployment["spec"]["template"]["spec"];
    assert_eq!(
        pod["containers"][0]["image"],
        format!("registry.example:5000/garenne:1.0@{digest}")
    );
    let arguments = pod["containers"][0]["args"].as_array().unwrap();
    for flag in [
        "--installation=eu-west",
        "--cluster-id=blue",
        "--namespaces=shop,billing",
    ] {
        assert!(arguments.contains(&json!(flag)), "{arguments:?}");
    }
    assert_eq!(
        (&pod["tolerations"], &pod["priorityClassName"]),
        (&json!([{"operator": "Exists"}]), &json!("high"))
    );
    assert_eq!(
        (&labels["team"], &labels["app.kubernetes.io/instance"]),
        (&json!("true"), &json!("garenne"))
    );
}

#[tokio::test]
async fn a_single_replica_has_no_budget_that_could_block_a_drain() {
    assert_eq!(
        rendered(json!({}), "PodDisruptionBudget").await.unwrap()["spec"]["maxUnavailable"],
        1
    );
    assert_eq!(
        rendered(json!({"replicas": 1}), "PodDisruptionBudget").await,
        None
    );
}

#[tokio::test]
async fn monitoring_is_rendered_on_request_from_the_tested_files() {
    for kind in ["ServiceMonitor", "PrometheusRule", "ConfigMap"] {
        assert_eq!(rendered(json!({}), kind).await, None);
    }
    let file =
        |name| std::fs::read_to_string(root().join("charts/garenne/files").join(name)).unwrap();
    let dashboard = rendered(json!({"grafanaDashboard": {"enabled": true}}), "ConfigMap")
        .await
        .unwrap();
    assert_eq!(dashboard["data"]["garenne.json"], file("dashboard.json"));

    let mut expected: Value = serde_yaml::from_str(&file("alerts.yaml")).unwrap();
    let rules = expected["groups"][0]["rules"].as_array_mut().unwrap();
    rules.retain(|rule| rule["alert"] != "GarenneRetryPlateau");
    rules
        .iter_mut()
        .for_each(|rule| rule["labels"]["team"] = json!("payments"));
    let values = json!({"enabled": true, "disabled": ["GarenneRetryPlateau"],
                        "alertLabels": {"team": "payments"}});
    assert_eq!(
        rendered(json!({"prometheusRule": values}), "PrometheusRule")
            .await
            .unwrap()["spec"],
        expected
    );

    let monitor = rendered(
        json!({"serviceMonitor": {"enabled": true}}),
        "ServiceMonitor",
    )
    .await
    .unwrap();
    let service = rendered(json!({}), "Service").await.unwrap();
    assert_eq!(
        monitor["spec"]["endpoints"][0]["port"],
        service["spec"]["ports"][0]["name"]
    );
    for (label, value) in monitor["spec"]["selector"]["matchLabels"]
        .as_object()
        .unwrap()
    {
        assert_eq!(service["metadata"]["labels"][label], *value);
    }
}

#[tokio::test]
async fn the_pod_meets_the_restricted_standard() {
    let namespace = Namespace::new().await;
    let label = [
        "label",
        "namespace",
        namespace.name(),
        "pod-security.kubernetes.io/warn=restricted",
    ];
    namespace.kubectl(&label).await.success();
    let warnings = async |values| {
        let mut deployment = rendered(values, "Deployment").await.unwrap();
        deployment["metadata"]["namespace"] = json!(namespace.name());
        let applied = namespace.try_apply(&deployment.to_string()).await;
        assert_eq!(applied.code, Some(0), "{applied:?}");
        applied.stderr
    };
    let root_allowed = json!({"podSecurityContext": {"runAsNonRoot": false}});
    eventually("a laxer pod is warned of", async || {
        warnings(root_allowed.clone()).await.contains("restricted")
    })
    .await;
    assert_eq!(warnings(json!({})).await, "");
}

#[tokio::test]
async fn listed_namespaces_give_permissions_in_those_alone() {
    let watched = Namespace::new().await;
    let own = Namespace::new().await;
    let values = json!({"namespaces": [watched.name()], "crds": {"install": false},
                        "rbac": {"aggregate": false}});
    let chart = Chart {
        namespace: own.name().into(),
        ..chart(values)
    };
    assert!(
        chart
            .objects()
            .await
            .iter()
            .all(|object| object["metadata"]["namespace"].is_string())
    );
    let cluster = own.cluster();
    chart.install(cluster).await;

    let operator = format!("system:serviceaccount:{}:garenne", own.name());
    eventually("it reads Secrets", async || {
        may(cluster, &operator, watched.name(), "get", "secrets").await
    })
    .await;
    eventually("it takes its lease", async || {
        may(cluster, &operator, own.name(), "update", "leases").await
    })
    .await;
    assert!(!may(cluster, &operator, own.name(), "get", "secrets").await);
    assert!(!may(cluster, &operator, "default", "list", "eventconsumers").await);

    // They are enough to tell its cluster from another.
    let _operator = Operator::of_chart(cluster, &chart).await;
    let vhost = Vhost::new().await;
    watched.apply_exchange("events", &vhost, json!({})).await;
    watched.ready("EventExchange", "events").await;
}

#[tokio::test]
async fn editors_write_consumers_and_publishers_but_only_read_exchanges() {
    let namespace = Namespace::new().await;
    for role in ["view", "edit"] {
        namespace
            .kubectl(&[
                "create",
                "rolebinding",
                role,
                "--clusterrole",
                role,
                "--user",
                role,
            ])
            .await
            .success();
    }
    let may = async |user, verb, resource| {
        may(namespace.cluster(), user, namespace.name(), verb, resource).await
    };
    for kind in [
        "eventconsumers",
        "eventpublishers",
        "eventexchanges",
        "eventreplays",
    ] {
        eventually("both read", async || {
            may("view", "list", kind).await && may("edit", "list", kind).await
        })
        .await;
        assert!(!may("view", "patch", kind).await);
        assert_eq!(may("edit", "create", kind).await, kind != "eventexchanges");
    }
}

#[tokio::test]
async fn a_packaged_chart_upgrades_its_crds_and_leaves_every_resource_when_uninstalled() {
    let control_plane = ControlPlane::start().await;
    let folder = tempfile::tempdir().unwrap();
    let cluster = control_plane.cluster();
    let older = folder.path().join("garenne");
    run(std::process::Command::new("cp")
        .arg("-r")
        .arg(root().join("charts/garenne"))
        .arg(&older))
    .await
    .success();
    let file = older.join("files/eventconsumers.yaml");
    let mut definition: Value =
        serde_yaml::from_str(&std::fs::read_to_string(&file).unwrap()).unwrap();
    let fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    definition
        .pointer_mut(fields)
        .and_then(Value::as_object_mut)
        .unwrap()
        .remove("suspend")
        .unwrap();
    std::fs::write(file, serde_yaml::to_string(&definition).unwrap()).unwrap();
    cluster
        .helm(&["install", "garenne", older.to_str().unwrap()])
        .await
        .success();
    cluster
        .kubectl(&["wait", "--for=condition=Established", "crd", "--all"])
        .await
        .success();

    let consumer =
        "{apiVersion: garenne.dev/v1alpha1, kind: EventConsumer, metadata: {name: billing},
        spec: {exchangeRef: {name: events}, events: [{type: order.placed}], suspend: true}}";
    let apply = async || {
        run_with_input(
            cluster
                .configure(tool("kubectl"))
                .args(["apply", "--filename=-"]),
            format!("---\n{consumer}"),
        )
        .await
    };
    assert!(apply().await.failure().contains("suspend"));

    cluster
        .helm(&[
            "package",
            "charts/garenne",
            "--destination",
            folder.path().to_str().unwrap(),
        ])
        .await
        .success();
    let package = folder
        .path()
        .join(concat!("garenne-", env!("CARGO_PKG_VERSION"), ".tgz"));
    cluster
        .helm(&["upgrade", "garenne", package.to_str().unwrap()])
        .await
        .success();
    eventually("the new field is taken", async || {
        apply().await.code == Some(0)
    })
    .await;

    cluster.helm(&["uninstall", "garenne"]).await.success();
    assert!(
        cluster
            .kubectl(&["get", "deployment", "garenne"])
            .await
            .failure()
            .contains("not found")
    );
    let deleted = [
        "get",
        "crd",
        "--output=jsonpath={range .items[*]}[{.metadata.deletionTimestamp}]{end}",
    ];
    assert_eq!(cluster.kubectl(&deleted).await.success(), "[][][][]");
    cluster
        .kubectl(&["get", "eventconsumer", "billing"])
        .await
        .success();
    cluster
        .helm(&["install", "garenne", package.to_str().unwrap()])
        .await
        .success();
}
