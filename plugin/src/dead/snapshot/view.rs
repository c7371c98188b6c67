//! Reading a snapshot: its groups, a page of its letters, or one letter.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use garenne_amqp::letter::ReplayRisk;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Snapshot, searchable};
use crate::{dead::record::Cause, text::indent_json};

const PAGE_SIZE: usize = 50;
/// The most of a body that is shown, and the largest that can be edited.
const LARGEST_SHOWN: usize = 1 << 20;

/// Which letters to look at.
#[derive(Default, Deserialize)]
#[non_exhaustive]
pub struct Filter {
    /// Text that the page shows of a letter, in any case.
    pub search: String,
    /// One group.
    pub cause: Option<Cause>,
}

/// The groups that a search leaves, and some of the letters that the whole filter leaves.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    taken_at: Timestamp,
    is_partial: bool,
    total: usize,
    /// The largest first.
    groups: Vec<Group>,
    matching: usize,
    offset: usize,
    page_size: usize,
    rows: Vec<Listed>,
}

#[derive(Serialize)]
struct Group {
    cause: Cause,
    count: usize,
    first: Option<Timestamp>,
    last: Option<Timestamp>,
}

#[derive(Serialize)]
struct Listed {
    number: usize,
    key: String,
    summary: Value,
}

/// One letter in full.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Letter {
    taken_at: Timestamp,
    #[serde(flatten)]
    listed: Listed,
    about: Value,
    /// Why a replay may do harm.
    risk: Option<String>,
    /// Whether that holds for a replay with another body too.
    is_edit_risky: bool,
    body: Body,
}

/// A body, for the page to show and to edit.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Body {
    /// JSON is indented.
    text: String,
    /// Exactly as it is, if it is text and not cut.
    source: Option<String>,
    bytes: usize,
    is_base64: bool,
    is_cut: bool,
}

impl Snapshot {
    /// The page with this number, from 1, or else the last.
    pub fn page(&mut self, filter: &Filter, number: usize) -> Result<Page> {
        let found = self.search(&filter.search)?;
        let groups = self.groups(&found);
        let matching = self.of_cause(found, filter.cause.as_ref());
        let pages = matching.len().div_ceil(PAGE_SIZE);
        let offset = number.min(pages).saturating_sub(1) * PAGE_SIZE;
        let shown = matching.iter().skip(offset).take(PAGE_SIZE);
        let rows = shown.map(|&number| self.listed(number));
        Ok(Page {
            rows: rows.collect::<Result<_>>()?,
            taken_at: self.taken_at,
            is_partial: self.is_partial,
            total: self.rows.iter().filter(|row| !row.is_settled).count(),
            groups,
            matching: matching.len(),
            offset,
            page_size: PAGE_SIZE,
        })
    }

    /// The letter that a page lists with this key, unless it is settled.
    pub fn letter(&mut self, key: &str) -> Result<Option<Letter>> {
        let Some(number) = self.number_of(key) else {
            return Ok(None);
        };
        let row = &self.rows[number];
        Ok(Some(Letter {
            taken_at: self.taken_at,
            about: serde_json::from_slice(&self.store.read(row.about)?)?,
            risk: row.risk.map(|risk| risk.to_string()),
            is_edit_risky: row.risk > Some(ReplayRisk::Poison),
            body: Body::new(&self.store.read(row.body)?),
            listed: self.listed(number)?,
        }))
    }

    pub(super) fn number_of(&self, key: &str) -> Option<usize> {
        let key = u64::from_str_radix(key, 16).ok()?;
        self.rows
            .iter()
            .position(|row| row.key == key && !row.is_settled)
    }

    /// The numbers of the unsettled letters that hold this text.
    pub(super) fn search(&mut self, text: &str) -> Result<Vec<usize>> {
        let text = searchable::normalize(text);
        if !text.is_empty() && text != self.searched.0 {
            let mut has_text = |span| anyhow::Ok(searchable::holds(&self.store.read(span)?, &text));
            let rows = self.rows.iter();
            let hits = rows.map(|row| Ok(has_text(row.terms)? || has_text(row.body)?));
            self.searched = (text.clone(), hits.collect::<Result<_>>()?);
        }
        let is_found = |&number: &usize| {
            !self.rows[number].is_settled && (text.is_empty() || self.searched.1[number])
        };
        Ok((0..self.rows.len()).filter(is_found).collect())
    }

    pub(super) fn of_cause(&self, mut numbers: Vec<usize>, cause: Option<&Cause>) -> Vec<usize> {
        if let Some(cause) = cause {
            let wanted = self.causes.numbers.get(cause);
            numbers.retain(|&number| Some(&self.rows[number].cause) == wanted);
        }
        numbers
    }

    fn groups(&self, numbers: &[usize]) -> Vec<Group> {
        let mut groups = BTreeMap::new();
        for row in numbers.iter().map(|&number| &self.rows[number]) {
            // The rows come newest first, and those with no time last.
            let group = groups.entry(row.cause).or_insert_with(|| Group {
                cause: self.causes.get(row.cause).clone(),
                count: 0,
                first: None,
                last: row.dead_at,
            });
            group.count += 1;
            group.first = row.dead_at.or(group.first);
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|group| Reverse(group.count));
        groups
    }

    fn listed(&mut self, number: usize) -> Result<Listed> {
        let row = &self.rows[number];
        Ok(Listed {
            number,
            key: format!("{:016x}", row.key),
            summary: serde_json::from_slice(&self.store.read(row.summary)?)?,
        })
    }
}

impl Body {
    /// That of these plain bytes.
    pub fn new(bytes: &[u8]) -> Self {
        let text = str::from_utf8(bytes).ok();
        Self {
            text: match text {
                Some(text) => indent_json(&text[..text.floor_char_boundary(LARGEST_SHOWN)]),
                None => STANDARD.encode(&bytes[..bytes.len().min(LARGEST_SHOWN)]),
            },
            source: text.filter(|it| it.len() <= LARGEST_SHOWN).map(Into::into),
            bytes: bytes.len(),
            is_base64: text.is_none(),
            is_cut: bytes.len() > LARGEST_SHOWN,
        }
    }
}
