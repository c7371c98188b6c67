//! The resources' own YAML, where there is no Kubernetes.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use garenne_amqp::client::{Endpoint, with_another_delay};
use garenne_crds::{
    OnUnroutable,
    binding::{Binding, Kind},
    manifests::Manifests,
    resolve::{Target, resolve},
    topology::{DesiredState, EventQueues},
};

use crate::error::Error;

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Path(PathBuf),
    Text(String),
}

/// What the operator would make of the manifests.
pub(crate) struct Loaded {
    pub bindings: Vec<Binding>,
    pub topology: DesiredState,
    /// For the queue of each first delay, the name that it has where that queue has another.
    stand_ins: BTreeMap<String, String>,
}

impl Loaded {
    /// A queue's delay cannot change. So, as under the operator, a changed first delay gets the queue
    /// `.retry.<delay>`. What waits in `.retry` returns by itself.
    pub async fn follow_changed_delays(
        &mut self,
        endpoint: &Endpoint,
        deadline: Duration,
    ) -> Result<(), Error> {
        if self.stand_ins.is_empty() {
            return Ok(());
        }
        let connection = endpoint.connect("garenne delays", deadline).await?;
        let queues = self.topology.queues.iter();
        let firsts = queues.filter(|queue| self.stand_ins.contains_key(&queue.name));
        let changed = with_another_delay(Vec::from_iter(firsts), &connection, deadline).await;
        connection.close().await;
        let changed = Vec::from_iter(changed?.into_iter().map(String::from));

        let consumers = self.bindings.iter_mut().flat_map(|it| &mut it.consumer);
        let events = consumers.flat_map(|consumer| &mut consumer.events);
        let routes = events.flat_map(|event| &mut event.routes.retry);
        let queues = self.topology.queues.iter_mut().map(|queue| &mut queue.name);
        for name in routes.chain(queues).filter(|name| changed.contains(name)) {
            *name = self.stand_ins[name].clone();
        }
        Ok(())
    }
}

/// `on_unroutable` wins over the manifests'.
pub(crate) fn load(
    sources: &[Source],
    on_unroutable: Option<OnUnroutable>,
) -> Result<Loaded, Error> {
    let mut manifests = Manifests::default();
    for source in sources {
        match source {
            Source::Path(path) => manifests.add_path(path),
            Source::Text(text) => manifests.add_text("the manifests", text),
        }
    }
    let resolved = resolve(&manifests, Target::Standalone);
    if !resolved.problems.is_empty() {
        let problems: Vec<_> = resolved.problems.iter().map(ToString::to_string).collect();
        return Err(Error::configuration(problems.join("\n")));
    }
    let bindings: Vec<_> = resolved.bindings().cloned().collect();
    if bindings.is_empty() {
        return Err(Error::configuration(
            "the manifests have no EventConsumer and no EventPublisher",
        ));
    }
    let mut topology = resolved.desired_state();
    for binding in &bindings {
        let keeps = on_unroutable.unwrap_or(binding.on_unroutable) == OnUnroutable::Keep;
        if keeps && binding.kind() == Kind::Publisher {
            topology.merge(DesiredState::unrouted(&binding.exchange));
        }
    }
    let events = resolved.consumers.iter().flat_map(|(_, all)| &all.events);
    let stand_in = |event: &EventQueues| {
        let first = |event: &EventQueues| Some(event.retries.first()?.queue.name.clone());
        first(event).zip(first(&event.clone().with_stand_in()))
    };
    Ok(Loaded {
        stand_ins: events.filter_map(stand_in).collect(),
        bindings,
        topology,
    })
}
