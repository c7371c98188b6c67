//! Whose a consumer name is.

use garenne_crds::{ConsumerName, topology::consumer_exchange};

use crate::{
    key::Key,
    plan::{change::Change, snapshot::Snapshot},
    problem::{Problem, Reason},
};

/// One resource that wants a consumer name.
pub struct Candidate<'a> {
    pub name: &'a ConsumerName,
    /// The owner that it would write on the exchange.
    pub owner: &'a str,
    /// Its status says that the name was its own.
    pub was_owner: bool,
    /// `access` lets it adopt the name.
    pub may_adopt: bool,
    /// Another resource whose status says that it holds the name in this vhost.
    pub recorded_owner: Option<&'a Key>,
    /// What is known of the owner on the broker, if that is somebody else.
    pub current_owner: CurrentOwner,
    /// That owner has had no queue for long enough that it is not about to make them.
    pub is_abandoned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CurrentOwner {
    /// It is of another installation.
    Foreign,
    /// Its resource is gone, or going.
    Gone,
    /// Its resource is there, and gives way to an adopter.
    Yields,
    /// Its resource is in the same namespace, or may adopt too and is the later one. Else the two
    /// would take locks.
    Stays,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Ownership {
    Owned,
    /// Nobody has the name, or the candidate's own exchange was deleted.
    Take,
    /// The queues are there with no exchange.
    Adopt,
    /// The exchange is there, with another owner or none.
    Replace(Option<String>),
    Refused(Problem),
}

pub fn decide(candidate: &Candidate, snapshot: &Snapshot) -> Ownership {
    let name = candidate.name;
    let refuse = |message: String| Ownership::Refused(Reason::NameTaken.because(message));
    let advice = format!(
        "choose another spec.name, or add {name} to this namespace's adopt in the \
         EventExchange's spec.access"
    );
    let queue = snapshot.all_queues(name).next().map(|row| &row.name);
    let Some(exchange) = snapshot.definitions.exchanges.get(&consumer_exchange(name)) else {
        return match (&candidate.recorded_owner, queue) {
            _ if candidate.was_owner => Ownership::Take,
            // On a broker that was rebuilt empty, the name must go back to who had it and not to
            // who comes first.
            (Some(recorded_owner), _) => refuse(format!(
                "the consumer name {name} belongs to the EventConsumer {recorded_owner}: choose \
                 another spec.name"
            )),
            (None, None) => Ownership::Take,
            (None, Some(_)) if candidate.may_adopt => Ownership::Adopt,
            (None, Some(queue)) => refuse(format!(
                "the queue {queue} exists and has no owner: {advice}"
            )),
        };
    };
    let replace = Ownership::Replace(exchange.owner().map(Into::into));
    match (exchange.owner(), candidate.current_owner) {
        (Some(owner), _) if owner == candidate.owner => Ownership::Owned,
        (None, _) if candidate.may_adopt || candidate.was_owner => replace,
        (None, _) => refuse(format!(
            "the exchange {} exists and has no owner: {advice}",
            exchange.name
        )),
        (Some(_), CurrentOwner::Gone | CurrentOwner::Foreign)
            if candidate.is_abandoned && queue.is_none() =>
        {
            replace
        }
        (Some(_), CurrentOwner::Gone | CurrentOwner::Yields) if candidate.may_adopt => replace,
        (Some(owner), CurrentOwner::Gone | CurrentOwner::Yields) => refuse(format!(
            "the consumer name {name} belongs to {owner}: {advice}"
        )),
        (Some(owner), CurrentOwner::Stays) => refuse(format!(
            "the consumer name {name} belongs to {owner}: choose another spec.name, or delete \
             that EventConsumer"
        )),
        (Some(owner), CurrentOwner::Foreign) => refuse(format!(
            "the consumer name {name} belongs to {owner}, of another installation: choose \
             another spec.name"
        )),
    }
}

impl Ownership {
    pub fn refusal(&self) -> Option<&Problem> {
        match self {
            Self::Refused(problem) => Some(problem),
            _ => None,
        }
    }

    /// The former owner, if the name is taken over.
    pub fn adopted_from(&self) -> Option<&str> {
        match self {
            Self::Replace(Some(owner)) => Some(owner),
            Self::Adopt | Self::Replace(None) => Some("nobody"),
            _ => None,
        }
    }

    /// What must succeed before anything is done to the queues.
    pub fn changes(&self, name: &ConsumerName, owner: &str) -> Vec<Change> {
        let exchange = consumer_exchange(name);
        let confirm = |owner: Option<String>| Change::ConfirmOwner {
            exchange: exchange.clone(),
            owner,
        };
        let declare = Change::DeclareOwnExchange {
            consumer: name.clone(),
            owner: owner.into(),
        };
        match self {
            Self::Owned => vec![confirm(Some(owner.into()))],
            Self::Take | Self::Adopt => vec![declare],
            // An exchange's arguments cannot change. Only copies pass through it, and the runtime
            // sends those again.
            Self::Replace(from) => vec![
                confirm(from.clone()),
                Change::DeleteExchange(exchange.clone()),
                declare,
            ],
            Self::Refused(_) => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::{CurrentOwner::*, *};
    use crate::plan::model::Model;

    static NAME: LazyLock<ConsumerName> = LazyLock::new(|| "billing".parse().unwrap());

    fn decision<'a>(model: &Model, change: impl FnOnce(&mut Candidate<'a>)) -> Ownership {
        let mut candidate = Candidate {
            name: &NAME,
            owner: "default/shop/billing",
            was_owner: false,
            may_adopt: false,
            recorded_owner: None,
            current_owner: Gone,
            is_abandoned: false,
        };
        change(&mut candidate);
        decide(&candidate, &model.snapshot())
    }

    fn is_refused(ownership: Ownership) -> bool {
        matches!(
            ownership,
            Ownership::Refused(Problem {
                reason: Reason::NameTaken,
                ..
            })
        )
    }

    #[test]
    fn queues_with_no_owner_go_only_to_an_adopter_or_to_who_had_them() {
        let model = Model::with_queue("billing.any.type");
        assert!(is_refused(decision(&model, |_| {})));
        assert_eq!(
            decision(&model, |candidate| candidate.may_adopt = true),
            Ownership::Adopt
        );
        assert_eq!(
            decision(&model, |candidate| candidate.was_owner = true),
            Ownership::Take
        );
        assert_eq!(
            decision(&Model::with_queue("billing-eu.any.type"), |_| {}),
            Ownership::Take
        );
    }

    #[test]
    fn on_an_empty_broker_the_name_waits_for_who_had_it() {
        let other = Key::new("a", "b");
        let ownership = decision(&Model::default(), |it| it.recorded_owner = Some(&other));
        assert!(is_refused(ownership));
    }

    #[test]
    fn an_owner_with_queues_gives_way_only_to_an_adopter_of_its_own_installation() {
        let mut model = Model::with_queue("billing.any.type");
        model.apply(&Change::DeclareOwnExchange {
            consumer: NAME.clone(),
            owner: "x/y/z".into(),
        });
        for current_owner in [Foreign, Gone, Yields, Stays] {
            for may_adopt in [false, true] {
                let ownership = decision(&model, |c| {
                    c.current_owner = current_owner;
                    c.may_adopt = may_adopt;
                    c.was_owner = true;
                    c.is_abandoned = true;
                });
                match may_adopt && matches!(current_owner, Gone | Yields) {
                    true => assert_eq!(ownership, Ownership::Replace(Some("x/y/z".into()))),
                    false => assert!(is_refused(ownership)),
                }
            }
        }
    }

    #[test]
    fn ownership_lapses_after_a_while_with_no_queue() {
        let mut model = Model::default();
        model.apply(&Change::DeclareOwnExchange {
            consumer: NAME.clone(),
            owner: "x/y/z".into(),
        });
        assert!(is_refused(decision(&model, |_| {})));
        assert_eq!(
            decision(&model, |candidate| candidate.is_abandoned = true),
            Ownership::Replace(Some("x/y/z".into()))
        );
    }
}
