//! Which stored events a replay sends, and to which of its consumer's queues.

use garenne_amqp::{
    history::{Run, Stored},
    message::{Outgoing, headers},
};
use garenne_crds::{
    ConsumedEvent, ConsumerName, EventConsumerSpec, EventReplaySpec, OnHandled, ResultIds,
    binding::{Binding, ConsumerBinding, Routing},
    status::{EventReplayStatus, TypeCount},
    topology::{OrderedRole, partition_of},
};

use crate::{
    controller::cache::ExchangeState,
    problem::{Reason, Result, some_of},
};

const MOST_TYPES: usize = 100;

/// Why the operator itself has made a replay.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Start,
    Gap,
}

pub struct Selection<'a> {
    spec: &'a EventReplaySpec,
    binding: ConsumerBinding,
    /// The entries that it asks for and `access` grants, each with its place in the binding.
    entries: Vec<(usize, &'a ConsumedEvent)>,
    /// With `ordering`, the queue and the route for each partition.
    partitions: Vec<(String, String)>,
    run: Option<Run>,
    /// The entries that it asks for in vain.
    pub denied: Vec<&'a str>,
}

/// What becomes of one event.
pub struct Counted<'a> {
    event_type: String,
    entry: &'a str,
    is_left_out: bool,
}

pub struct Target<'a> {
    pub name: &'a ConsumerName,
    pub namespace: &'a str,
    pub spec: &'a EventConsumerSpec,
    pub exchange: &'a ExchangeState,
}

impl<'a> Selection<'a> {
    pub fn new(
        spec: &'a EventReplaySpec,
        run_id: &str,
        cause: Option<Cause>,
        to: &Target<'a>,
    ) -> Result<Self> {
        let unknown = spec.unknown_types(to.spec);
        if !unknown.is_empty() && cause.is_none() {
            let types = some_of(&unknown, ", ");
            return Err(Reason::ReplayInvalid.because(format!("{} does not take {types}", to.name)));
        }
        let access = to.exchange.access(to.namespace);
        let (granted, denied): (Vec<_>, Vec<_>) = spec
            .entries(to.spec)
            .partition(|it| access.may_consume(&it.event_type));
        let denied = Vec::from_iter(denied.into_iter().map(|it| it.event_type.as_str()));
        if granted.is_empty() && !denied.is_empty() {
            let types = some_of(&denied, ", ");
            return Err(Reason::AccessDenied.because(format!(
                "namespace {} may not consume {types}",
                to.namespace
            )));
        }
        let unroutable = to.exchange.resource.spec.on_unroutable;
        let binding = Binding::consumer(
            to.name,
            to.spec,
            &[],
            &to.exchange.name,
            unroutable,
            Routing::OwnExchange,
        );
        let role = match cause {
            Some(Cause::Start) => OrderedRole::Past,
            _ => OrderedRole::Work,
        };
        let partitions = to.spec.ordering.as_ref().map_or(0, |it| it.partitions);
        let roles = (0..).take(partitions as usize).map(role);
        let entries = to.spec.events.iter().enumerate();
        Ok(Self {
            spec,
            binding: binding.consumer.expect("it is a consumer's"),
            entries: entries
                .filter(|(_, entry)| granted.contains(entry))
                .collect(),
            partitions: roles
                .map(|role| (role.queue(to.name), role.key()))
                .collect(),
            run: (spec.handled == OnHandled::RunAgain).then(|| Run {
                id: run_id.into(),
                has_new_results: spec.results == ResultIds::New,
            }),
            denied,
        })
    }

    /// Nothing for an event that is not asked for. With a copy comes its queue.
    pub fn decide(&self, event: &Stored) -> Option<(Counted<'a>, Option<(&str, Outgoing)>)> {
        let event_type = &event.event_type;
        let &(index, entry) = self
            .entries
            .iter()
            .find(|(_, it)| it.event_type.covers(event_type))?;
        let has_key = |key: &String| event.key(&self.binding, entry.format).as_ref() == Some(key);
        if !self.spec.wants(event_type) || !self.spec.key.as_ref().is_none_or(has_key) {
            return None;
        }
        let counted = Counted {
            event_type: event_type.clone(),
            entry: &entry.event_type,
            is_left_out: self.spec.leaves_out(entry, event_type),
        };
        if counted.is_left_out || self.spec.dry_run {
            return Some((counted, None));
        }
        let bucket = event.message.properties.headers.text(headers::BUCKET);
        let own = &self.binding.events[index];
        let (queue, route) = match self
            .partitions
            .get(partition_of(bucket, self.partitions.len()))
        {
            Some((queue, route)) => (queue, route),
            None => (&own.work_queue, &own.routes.work),
        };
        let copy = event.copy(self.run.as_ref());
        Some((
            counted,
            Some((
                queue,
                Outgoing::mandatory(&self.binding.copy_exchange, route, copy),
            )),
        ))
    }
}

impl Counted<'_> {
    pub fn add_to(self, status: &mut EventReplayStatus) {
        let find = |types: &[TypeCount], name: &str| {
            types.binary_search_by(|it| it.event_type.as_str().cmp(name))
        };
        let is_surplus =
            status.types.len() >= MOST_TYPES && find(&status.types, &self.event_type).is_err();
        let name = if is_surplus {
            self.entry
        } else {
            &self.event_type
        };
        let index = find(&status.types, name).unwrap_or_else(|index| {
            status.types.insert(index, TypeCount::default());
            status.types[index].event_type = name.into();
            index
        });
        let sent = u64::from(!self.is_left_out);
        status.types[index].events += sent;
        status.types[index].left_out += 1 - sent;
        *status.events.get_or_insert(0) += sent;
    }
}
