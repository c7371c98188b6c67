//! The other resources that one consumer's plan depends on.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::ownership::CurrentOwner;
use crate::{
    key::Key,
    plan::{access::Access, scope::Scope, user::publishing::Subscriber},
};
use garenne_crds::TypeName;

#[derive(Debug, Default)]
pub struct Peers {
    /// The EventConsumers that may want the same consumer name in the same vhost.
    pub namesakes: BTreeMap<Key, Namesake>,
    /// The other event exchanges of the vhost, each with those of the consumer's types that none of
    /// its EventExchanges lets it consume.
    pub denied_elsewhere: BTreeMap<String, BTreeSet<TypeName>>,
    /// Those of its results.
    pub subscribers: Vec<Subscriber>,
}

#[derive(Clone, Debug, Default)]
pub struct Namesake {
    pub created: Option<Timestamp>,
    pub is_deleting: bool,
    /// It is surely in this vhost, and its status says that it owns the queues.
    pub owns_queues: bool,
}

impl Peers {
    /// Another EventConsumer whose status says that it owns the name.
    pub fn recorded_owner(&self, me: &Key) -> Option<&Key> {
        let mut others = self.namesakes.iter().filter(|(key, _)| *key != me);
        let (key, _) = others.rfind(|(_, other)| other.owns_queues)?;
        Some(key)
    }

    /// Whether the resource at `key` is surely not there to use the name.
    pub fn is_gone(&self, key: &Key, scope: &Scope) -> bool {
        scope.serves(&key.namespace) && !self.namesakes.contains_key(key)
    }

    /// How the owner on the broker stands towards the resource `me`, which wants the name.
    pub fn current_owner(
        &self,
        owner: &str,
        me: (Option<Timestamp>, &Key),
        name: &str,
        access: Access,
        scope: &Scope,
    ) -> CurrentOwner {
        let Some(key) = scope.parse_owner(owner) else {
            return CurrentOwner::Foreign;
        };
        if self.is_gone(&key, scope) {
            return CurrentOwner::Gone;
        }
        let theirs = Access {
            namespace: &key.namespace,
            ..access
        };
        let may_adopt = theirs.may_adopt(name);
        match self.namesakes.get(&key) {
            Some(other) if other.is_deleting => CurrentOwner::Yields,
            _ if key.namespace == access.namespace => CurrentOwner::Stays,
            Some(other) if may_adopt && (other.created, &key) > me => CurrentOwner::Stays,
            // This operator does not watch it, and it could take the name straight back.
            None if may_adopt => CurrentOwner::Stays,
            _ => CurrentOwner::Yields,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{CurrentOwner::*, *};
    use crate::plan::model::{exchange_spec, scope};

    /// The verdict on `owner` for `new/billing`, created at second 10. `adopters` may adopt.
    fn verdict(owner: &str, namesake: Option<Namesake>, adopters: &[&str]) -> CurrentOwner {
        let grant = |namespace| json!({"namespace": namespace, "adopt": ["billing"]});
        let exchange = exchange_spec(adopters.iter().map(grant).collect());
        let access = Access {
            exchange: &exchange,
            home: "platform",
            namespace: "new",
        };
        let scope = Scope {
            namespaces: vec!["old".into(), "new".into()],
            ..scope()
        };
        let mut peers = Peers::default();
        peers
            .namesakes
            .extend(scope.parse_owner(owner).zip(namesake));
        let me = (at(10), &Key::new("new", "billing"));
        peers.current_owner(owner, me, "billing", access, &scope)
    }

    fn at(second: i64) -> Option<Timestamp> {
        Timestamp::from_second(second).ok()
    }

    fn created(second: i64) -> Option<Namesake> {
        Some(Namesake {
            created: at(second),
            ..Namesake::default()
        })
    }

    #[test]
    fn an_owner_is_gone_only_where_this_operator_would_see_it() {
        assert_eq!(verdict("default/old/a", None, &[]), Gone);
        assert_eq!(verdict("default/unwatched/a", None, &[]), Yields);
        assert_eq!(verdict("abroad/old/a", None, &[]), Foreign);
        assert_eq!(verdict("default2/old/a", None, &[]), Foreign);
    }

    #[test]
    fn of_two_that_may_adopt_the_later_keeps_the_name() {
        let both = ["old", "new"];
        assert_eq!(verdict("default/old/a", created(5), &both), Yields);
        assert_eq!(verdict("default/old/a", created(15), &both), Stays);
        assert_eq!(verdict("default/old/a", created(15), &["new"]), Yields);
        assert_eq!(verdict("default/unwatched/a", None, &["*"]), Stays);
    }

    #[test]
    fn an_owner_in_the_same_namespace_stays_until_it_is_deleted() {
        let deleting = Namesake {
            is_deleting: true,
            ..Namesake::default()
        };
        assert_eq!(verdict("default/new/a", created(5), &["new"]), Stays);
        assert_eq!(verdict("default/new/a", Some(deleting), &["new"]), Yields);
    }
}
