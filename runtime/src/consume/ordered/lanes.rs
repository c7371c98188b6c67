//! Which of the events that a process holds may start. It keeps nothing of a key that has none.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    sync::Arc,
};

/// The events that one must wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// It has no key, and waits for none.
    Free,
    Key(Arc<str>),
    /// Its key cannot be read, so it counts as an event of every key.
    Unknown,
}

impl Lane {
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Key(key) => Some(key),
            Self::Free | Self::Unknown => None,
        }
    }
}

/// Events go by their delivery tags.
#[derive(Default)]
pub(super) struct Lanes {
    /// Each key that has a started event, with those that wait for it.
    keys: HashMap<Arc<str>, VecDeque<u64>>,
    free: usize,
    is_unknown_started: bool,
    /// An event of unknown key that waits, and all that came after it or after a started one.
    behind: VecDeque<(u64, Lane)>,
}

impl Lanes {
    /// Adds the newest event, and gives whether it starts.
    pub fn push(&mut self, tag: u64, lane: Lane) -> bool {
        if lane != Lane::Free && (!self.behind.is_empty() || self.is_shut(&lane)) {
            self.behind.push_back((tag, lane));
            return false;
        }
        self.enter(tag, lane)
    }

    /// Ends a started event, and gives those that start in its place.
    pub fn finish(&mut self, lane: &Lane) -> Vec<u64> {
        let mut starting = Vec::new();
        match lane {
            Lane::Free => self.free -= 1,
            Lane::Unknown => self.is_unknown_started = false,
            Lane::Key(key) => match self.keys.get_mut(key).and_then(VecDeque::pop_front) {
                Some(next) => starting.push(next),
                None => drop(self.keys.remove(key)),
            },
        }
        while self
            .behind
            .front()
            .is_some_and(|(_, lane)| !self.is_shut(lane))
            && let Some((tag, lane)) = self.behind.pop_front()
        {
            if self.enter(tag, lane) {
                starting.push(tag);
            }
        }
        starting
    }

    /// How many events have started and not ended.
    pub fn started(&self) -> usize {
        self.keys.len() + self.free + usize::from(self.is_unknown_started)
    }

    /// How many events wait for the started one of this lane.
    pub fn waiting(&self, lane: &Lane) -> usize {
        match lane {
            Lane::Free => 0,
            Lane::Unknown => self.behind.len(),
            Lane::Key(key) => {
                // While a key runs, an event of unknown key is the first of those behind.
                self.keys.get(key).map_or(0, VecDeque::len) + self.behind.len()
            }
        }
    }

    fn is_shut(&self, lane: &Lane) -> bool {
        self.is_unknown_started || (*lane == Lane::Unknown && !self.keys.is_empty())
    }

    fn enter(&mut self, tag: u64, lane: Lane) -> bool {
        match lane {
            Lane::Free => self.free += 1,
            Lane::Unknown => self.is_unknown_started = true,
            Lane::Key(key) => match self.keys.entry(key) {
                Entry::Vacant(idle) => drop(idle.insert(VecDeque::new())),
                Entry::Occupied(mut busy) => {
                    busy.get_mut().push_back(tag);
                    return false;
                }
            },
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    fn may_share_a_key(one: &Lane, other: &Lane) -> bool {
        match (one, other) {
            (Lane::Free, _) | (_, Lane::Free) => false,
            (Lane::Key(one), Lane::Key(other)) => one == other,
            _ => true,
        }
    }

    #[test]
    fn exactly_those_events_are_started_that_no_earlier_one_of_their_key_precedes() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut lanes = Lanes::default();
            let mut held = BTreeMap::new();
            let mut started = BTreeSet::new();
            for tag in 0.. {
                if tag < 100 && random.bool() {
                    let lane = match random.u8(..20) {
                        0 => Lane::Unknown,
                        1..4 => Lane::Free,
                        _ => Lane::Key(random.u64(..=seed % 9).to_string().into()),
                    };
                    held.insert(tag, lane.clone());
                    started.extend(lanes.push(tag, lane).then_some(tag));
                } else if let Some(&ending) = random.choice(&started) {
                    started.remove(&ending);
                    for next in lanes.finish(&held.remove(&ending).unwrap()) {
                        assert!(started.insert(next), "seed {seed}: {next} starts twice");
                    }
                } else if tag >= 100 {
                    break;
                }
                let is_first = |&(&tag, lane): &(&u64, &Lane)| {
                    let mut earlier = held.range(..tag);
                    !earlier.any(|(_, earlier)| may_share_a_key(earlier, lane))
                };
                let first = held.iter().filter(is_first).map(|(&tag, _)| tag);
                assert_eq!(started, first.collect(), "seed {seed}");
                assert_eq!(lanes.started(), started.len(), "seed {seed}");
            }
            assert!(held.is_empty(), "seed {seed}");
            assert!(
                lanes.keys.is_empty() && lanes.behind.is_empty(),
                "seed {seed}"
            );
        }
    }
}
