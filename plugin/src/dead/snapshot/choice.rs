//! Turning what a user chose in a snapshot into the letters to act on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use garenne_amqp::letter::ReplayRisk;
use serde::Deserialize;

use super::{Filter, Snapshot};
use crate::dead::{outcome::Action, picked::Picked, record::Counts, selection::Selection};

/// Some letters of a snapshot.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Choice {
    /// Those with these numbers.
    Numbers(BTreeSet<usize>),
    /// All that pass it.
    Filter(Filter),
}

/// What an [`Operation`](super::super::Operation) is to take.
#[derive(Default)]
#[non_exhaustive]
pub struct Plan {
    /// The letters.
    pub picked: Picked,
    /// The same in numbers.
    pub counts: Counts,
    /// The queues that they lie in.
    pub selection: Selection,
    /// The chosen letters whose replay may do harm, whether they are picked or not.
    pub risks: BTreeMap<ReplayRisk, u64>,
}

impl Snapshot {
    /// A replay takes risky letters only with `takes_risks`, which needs each to be chosen singly.
    pub fn plan(&mut self, choice: &Choice, action: Action, takes_risks: bool) -> Result<Plan> {
        let numbers = match choice {
            Choice::Numbers(numbers) => Vec::from_iter(numbers.iter().copied()),
            Choice::Filter(filter) => {
                ensure!(!takes_risks, "risky letters must be selected one by one");
                let found = self.search(&filter.search)?;
                self.of_cause(found, filter.cause.as_ref())
            }
        };
        let mut plan = Plan::default();
        for number in numbers {
            self.check_unsettled(number)?;
            let row = &self.rows[number];
            if let Some(risk) = row.risk.filter(|_| action == Action::Replay) {
                *plan.risks.entry(risk).or_default() += 1;
                if !takes_risks {
                    continue;
                }
                plan.picked.take_risk(row.fingerprint, risk);
            }
            plan.picked.add(row.fingerprint);
            self.count(number, &mut plan);
        }
        Ok(plan)
    }

    /// The replay of one letter with another body. A key holds through scans, so `risk_taken` is the
    /// risk as the user has read it.
    pub fn plan_edit(&self, key: &str, body: Bytes, risk_taken: Option<&str>) -> Result<Plan> {
        let number = self
            .number_of(key)
            .context("the letter is no longer dead")?;
        let row = &self.rows[number];
        let mut plan = Plan::default();
        plan.picked.add_edited(row.fingerprint, body);
        if let Some(risk) = row
            .risk
            .filter(|risk| Some(&*risk.to_string()) == risk_taken)
        {
            plan.picked.take_risk(row.fingerprint, risk);
        }
        self.count(number, &mut plan);
        Ok(plan)
    }

    fn check_unsettled(&self, number: usize) -> Result<()> {
        let is_there = self.rows.get(number).is_some_and(|row| !row.is_settled);
        ensure!(is_there, "a selected letter is no longer dead");
        Ok(())
    }

    fn count(&self, number: usize, plan: &mut Plan) {
        let row = &self.rows[number];
        plan.counts.add(self.causes.get(row.cause).clone());
        let entry = self.entries.get(row.entry);
        if !plan.selection.types.contains(entry) {
            plan.selection.types.push(entry.clone());
        }
    }
}
