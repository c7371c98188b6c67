//! From the user that a resource has to the one that it should have.

pub mod password;
pub mod publishing;

use garenne_crds::{
    ExchangeName,
    permissions::{Name, Pattern, Permissions},
    topology::keep_exchange,
};

use self::{
    password::Password,
    publishing::{Pending, Transition},
};
use super::{
    change::Change,
    snapshot::{Snapshot, TopicPermissions, User, VhostPermissions},
};
use crate::problem::Result;

/// The broker user of one consumer or publisher.
pub struct AppUser {
    /// The user that the operator makes for it, or would.
    pub name: String,
    /// What its pods log in with. A problem with a Secret must not prevent a revocation, so it is
    /// kept here for later.
    pub login: Result<AppLogin>,
}

pub enum AppLogin {
    Issued(Password),
    /// From `spec.credentials`.
    Own {
        username: String,
        password: Password,
    },
}

#[derive(Default)]
pub struct UserPlan {
    pub changes: Vec<Change>,
    /// The changes close its connections, as it holds a permission that it must not.
    pub revokes: bool,
    pub pending: Pending,
}

impl AppUser {
    /// The user that its pods connect as.
    pub fn username(&self) -> &str {
        match &self.login {
            Ok(AppLogin::Own { username, .. }) => username,
            _ => &self.name,
        }
    }

    /// With nothing `wanted`, it only revokes.
    pub fn plan(
        &self,
        snapshot: &Snapshot,
        wanted: Option<&Permissions>,
        limits: &Limits,
        transition: Transition,
    ) -> UserPlan {
        if snapshot.definitions.users.is_none() || is_elsewhere(&self.name, snapshot) {
            return UserPlan::default();
        }
        let seen = snapshot.user(&self.name);
        let revokes = seen.is_some_and(|user| exceeds(user, limits));
        let mut changes = Vec::new();
        // Changed permissions do not reach open channels. Deleting the user does, and unlike
        // closing its connections it cannot be forgotten by an operator that stops halfway. The
        // user comes back with the same password.
        if revokes || matches!(self.login, Ok(AppLogin::Own { .. })) {
            changes = removal(&self.name, snapshot);
        }
        let mut pending = Pending::default();
        if let (Ok(AppLogin::Issued(password)), Some(wanted)) = (&self.login, wanted) {
            let held = seen.and_then(|user| publishable(user, limits));
            let for_now;
            (for_now, pending) =
                transition.permissions(&held.unwrap_or_default(), wanted, snapshot);
            let kept = seen.filter(|_| !revokes);
            changes.extend(converge(&self.name, kept, password, &for_now));
        }
        UserPlan {
            changes,
            revokes,
            pending,
        }
    }
}

/// The types that the user may publish now, as far as its limits allow.
fn publishable(user: &User, limits: &Limits) -> Option<Pattern> {
    let topic = user
        .topics
        .iter()
        .find(|it| it.exchange == **limits.exchange)?;
    let held = Pattern::parse(&topic.write)?;
    let allowed = held.names().filter(|name| (limits.may_publish)(name));
    Some(allowed.cloned().collect())
}

/// Deletes the user if it is there, and not another vhost's.
pub fn removal(user: &str, snapshot: &Snapshot) -> Vec<Change> {
    let found = snapshot
        .user(user)
        .filter(|_| !is_elsewhere(user, snapshot));
    Vec::from_iter(found.map(|_| Change::DeleteUser(user.into())))
}

/// Users are the whole broker's. One that has permissions only in other vhosts may be that of a
/// resource of the same name in another cluster.
pub fn is_elsewhere(user: &str, snapshot: &Snapshot) -> bool {
    let user = snapshot.user(user);
    user.is_some_and(|user| user.in_other_vhosts && user.permissions.is_none())
}

/// The most that a user may hold, whatever its spec asks for.
pub struct Limits<'a> {
    pub exchange: &'a ExchangeName,
    pub own_exchange: Option<&'a str>,
    pub may_read: &'a (dyn Fn(&Name) -> bool + Sync),
    pub may_publish: &'a (dyn Fn(&Name) -> bool + Sync),
}

/// Whether the user holds a permission beyond its limits, so that its connections must be closed.
/// Permissions that it merely no longer needs are taken without that: closing would redeliver all
/// that its pods are handling.
fn exceeds(user: &User, limits: &Limits) -> bool {
    let within = |pattern: &str, allowed: &dyn Fn(&Name) -> bool| {
        Pattern::parse(pattern).is_some_and(|pattern| pattern.names().all(allowed))
    };
    let is = |name: &Name, exchange: &str| matches!(name, Name::Exact(name) if name == exchange);
    let keep = keep_exchange(limits.exchange);
    let topic_exchanges = [limits.exchange.as_str(), &keep];
    let may_write = |name: &Name| {
        let mut exchanges = topic_exchanges.into_iter().chain(limits.own_exchange);
        exchanges.any(|exchange| is(name, exchange))
    };
    let permitted = user.permissions.as_ref().is_none_or(|held| {
        within(&held.configure, &|_| false)
            && within(&held.write, &may_write)
            && within(&held.read, limits.may_read)
    });
    let limited = topic_exchanges.into_iter().all(|exchange| {
        match user.topics.iter().find(|topic| topic.exchange == exchange) {
            Some(topic) => within(&topic.write, limits.may_publish),
            // Having none means all types.
            None => {
                let mut held = user.permissions.iter();
                (limits.may_publish)(&Name::Prefix(String::new()))
                    || held.all(|held| within(&held.write, &|name| !is(name, exchange)))
            }
        }
    });
    !(permitted && limited && user.tags.is_empty() && !user.in_other_vhosts)
}

/// The changes that give a user, as it is `seen`, this password and just these permissions.
fn converge(
    name: &str,
    seen: Option<&User>,
    password: &Password,
    wanted: &Permissions,
) -> Vec<Change> {
    let permissions = VhostPermissions {
        configure: wanted.configure.clone(),
        write: wanted.write.clone(),
        read: wanted.read.clone(),
    };
    let mut changes = Vec::new();
    if !seen.is_some_and(|user| password.matches(&user.password_hash)) {
        changes.push(Change::PutUser {
            user: name.into(),
            password: password.clone(),
        });
    }
    // No topic permission means all, so it comes before the write permission.
    for exchange in wanted.topic_exchanges() {
        let topic = TopicPermissions {
            exchange: exchange.clone(),
            write: wanted.topic.write.clone(),
            read: wanted.topic.read.clone(),
        };
        if !seen.is_some_and(|user| user.topics.contains(&topic)) {
            changes.push(Change::SetTopicPermissions {
                user: name.into(),
                permissions: topic,
            });
        }
    }
    if seen.and_then(|user| user.permissions.as_ref()) != Some(&permissions) {
        changes.push(Change::SetPermissions {
            user: name.into(),
            permissions,
        });
    }
    changes
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use garenne_crds::{
        OnUnroutable,
        binding::{Binding, Routing},
    };

    use super::*;
    use crate::plan::model::spec;

    fn permissions_of(fields: serde_json::Value) -> Permissions {
        let name = "billing".parse().unwrap();
        let exchange = "events".parse().unwrap();
        Permissions::of(&Binding::consumer(
            &name,
            &spec(fields),
            &[],
            &exchange,
            OnUnroutable::Keep,
            Routing::OwnExchange,
        ))
    }

    fn issued() -> (User, Vec<Change>) {
        let wanted = permissions_of(
            serde_json::json!({"events": [{"type": "a.b"}, {"type": "c"}], "resultType": "d.e"}),
        );
        let password = Password::random();
        let mut user = User::default();
        let changes = converge("u", None, &password, &wanted);
        for change in changes.clone() {
            match change {
                Change::PutUser { password, .. } => user.password_hash = password.hash(),
                Change::SetTopicPermissions { permissions, .. } => user.topics.push(permissions),
                Change::SetPermissions { permissions, .. } => user.permissions = Some(permissions),
                other => panic!("{other}"),
            }
        }
        assert_eq!(converge("u", Some(&user), &password, &wanted), []);
        (user, changes)
    }

    fn exceeds_without(user: &User, denied: &str) -> bool {
        let allowed = |(Name::Exact(name) | Name::Prefix(name)): &Name| name != denied;
        let own_exchange = Some("garenne.billing");
        exceeds(
            user,
            &Limits {
                exchange: &"events".parse().unwrap(),
                own_exchange,
                may_read: &allowed,
                may_publish: &allowed,
            },
        )
    }

    #[test]
    fn topic_permissions_precede_the_write_permission() {
        assert!(matches!(
            issued().1[..],
            [
                Change::PutUser { .. },
                Change::SetTopicPermissions { .. },
                Change::SetTopicPermissions { .. },
                Change::SetPermissions { .. }
            ]
        ));
    }

    #[test]
    fn only_a_permission_beyond_access_closes_connections() {
        let (user, _) = issued();
        assert!(!exceeds_without(&user, "other"));
        assert!(exceeds_without(&user, "billing.a.b"));
        assert!(exceeds_without(&user, "d.e"));
    }

    #[test]
    fn no_topic_permission_allows_publishing_anything() {
        let (mut user, _) = issued();
        user.topics.clear();
        assert!(exceeds_without(&user, ""));
        assert!(!exceeds_without(&user, "other"), "access grants every type");
        user.permissions.as_mut().unwrap().write = r"^(garenne\.billing)$".into();
        assert!(
            !exceeds_without(&user, ""),
            "it may not write to the exchange at all"
        );
    }

    #[test]
    fn the_exchange_of_unrouted_events_is_limited_like_the_event_exchange() {
        let (mut user, _) = issued();
        assert!(!exceeds_without(&user, ""));
        user.topics.retain(|topic| topic.exchange == "events");
        assert!(exceeds_without(&user, ""));
    }

    #[test]
    fn the_patterns_of_any_types_read_back_as_just_their_names() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut word = || {
                String::from_iter(
                    (0..rng.usize(1..3))
                        .filter_map(|_| rng.choice(['a', 'Z', '0', '_', ':', '/', '-'])),
                )
            };
            let types: BTreeSet<_> = (0..=seed % 4)
                .map(|dots| Vec::from_iter((0..=dots).map(|_| word())).join("."))
                .collect();
            let events = Vec::from_iter(types.iter().map(|name| serde_json::json!({"type": name})));
            let wanted = permissions_of(serde_json::json!({"events": events}));
            let queues = types
                .iter()
                .map(|name| Name::Exact(format!("billing.{name}")))
                .collect();
            assert_eq!(Pattern::parse(&wanted.read), Some(queues), "seed {seed}");
        }
    }

    #[test]
    fn a_pattern_that_was_widened_by_hand_exceeds_any_access() {
        for pattern in [
            ".*",
            "^(billing.a.b)$",
            r"^(billing\.c)|(.*)$",
            r"^(billing\.c)",
        ] {
            let (mut user, _) = issued();
            user.permissions.as_mut().unwrap().read = pattern.into();
            assert!(exceeds_without(&user, "other"), "{pattern}");
        }
    }
}
