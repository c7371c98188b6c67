//! What a change of manifests does on the broker, and what in it a reviewer should check.

mod caution;
mod change;
mod render;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use garenne_crds::manifests::{Manifests, Problem};
use serde::Serialize;

use crate::{plan::Plan, text::escape};

/// The differences between two sets of manifests.
#[derive(Serialize)]
pub struct Diff {
    resources: Vec<change::Changed>,
    cautions: Vec<caution::Caution>,
    /// The plan's warnings that this change brings.
    warnings: Vec<String>,
    notes: BTreeSet<String>,
    /// The versions that do not fit a reader after this change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    breaches: Vec<String>,
}

impl Diff {
    /// The differences, and the problems that make them meaningless.
    pub fn new(from: &Manifests, to: &Manifests, installation: &str) -> (Self, Vec<Problem>) {
        let (old, old_problems) = Plan::new(from, installation);
        let (new, mut problems) = Plan::new(to, installation);
        let mut notes = new.notes.clone();
        // The change that fixes a broken manifest must pass, unless the file cannot be read.
        for problem in old_problems {
            match problem.line {
                Some(_) => {
                    notes.insert(escape(&format!("before this change, {problem}")));
                }
                None => problems.push(problem),
            }
        }
        let diff = Self {
            resources: change::between(&old, &new),
            cautions: caution::between(from, to),
            warnings: new.warnings.difference(&old.warnings).cloned().collect(),
            notes,
            breaches: Vec::new(),
        };
        (diff, problems)
    }

    /// Adds the broken contracts of the manifests as they will be.
    pub fn with_breaches(self, breaches: &[Problem]) -> Self {
        let breaches = breaches.iter().map(|it| escape(&it.to_string())).collect();
        Self { breaches, ..self }
    }

    /// Whether nothing changes on the broker, and no contract is broken.
    pub fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.cautions.is_empty() && self.breaches.is_empty()
    }
}
