//! The output of `dead list`.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, BufWriter, Seek, Write},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::SpooledTempFile;

use crate::{
    cli::{
        blocks,
        output::{self, Format},
        table::{Table, cell},
    },
    dead::{Cause, Counts, Summary, blocks::BlockSummary},
};

/// Whose letter it is, in a listing of several consumers.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub namespace: String,
    pub consumer: String,
}

#[derive(Serialize, Deserialize)]
struct Row {
    #[serde(flatten)]
    place: Option<Place>,
    #[serde(flatten)]
    summary: Summary,
    #[serde(skip_serializing_if = "Option::is_none")]
    block: Option<BlockSummary>,
}

#[derive(Serialize)]
struct Group<'a> {
    #[serde(flatten)]
    place: Option<&'a Place>,
    #[serde(flatten)]
    cause: &'a Cause,
    count: u64,
}

/// The counts are printed first but known last, so the rows are spooled: to a file, if many.
pub struct Listing {
    counts: BTreeMap<Option<Place>, Counts>,
    total: u64,
    most_rows: u64,
    table: Table,
    spool: BufWriter<SpooledTempFile>,
    blocks: Vec<blocks::Row>,
}

impl Listing {
    /// With `most_rows` of 0 it is only the counts.
    pub fn new(most_rows: u64, has_places: bool) -> Self {
        let header = ["ID", "TYPE", "REASON", "CODE", "ATTEMPT", "DIED", "POD"];
        Self {
            counts: BTreeMap::new(),
            total: 0,
            most_rows,
            table: Table::new(&titles(has_places, &header)),
            spool: BufWriter::new(SpooledTempFile::new(2 << 20)),
            blocks: Vec::new(),
        }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn add(
        &mut self,
        place: &Option<Place>,
        summary: Summary,
        block: Option<BlockSummary>,
    ) -> Result<()> {
        if let Some(block) = &block {
            let consumer = place
                .as_ref()
                .map(|it| format!("{}/{}", it.namespace, it.consumer));
            self.blocks
                .push((consumer, summary.id.clone(), block.clone()));
        }
        let row = Row {
            place: place.clone(),
            summary,
            block,
        };
        self.total += 1;
        if self.total <= self.most_rows {
            self.table.measure(&row.cells());
            writeln!(self.spool, "{}", output::json_line(&row)?)
                .context("cannot write to the temporary folder")?;
        }
        self.counts
            .entry(row.place)
            .or_default()
            .add(row.summary.cause);
        Ok(())
    }

    pub fn print(self, format: Format) -> io::Result<()> {
        let total = self.total;
        let counted = self.counts.iter();
        let groups: Vec<_> = counted
            .flat_map(|(place, counts)| groups(place.as_ref(), counts))
            .collect();
        let head = json!({"total": total, "counts": groups});
        let mut out = BufWriter::new(io::stdout().lock());
        let text = match (format, self.most_rows) {
            (Format::Text, 0) => table_of(&groups),
            (Format::Json, 0) => output::json(&head)?,
            (Format::Yaml, 0) => output::yaml(&head)?,
            (Format::Text, _) => format!("{}\n{}", table_of(&groups), self.table.header()),
            (Format::Json, _) => {
                let counts = output::json_line(&groups)?;
                format!("{{\"total\": {total}, \"counts\": {counts}, \"messages\": [")
            }
            (Format::Yaml, _) => {
                let none = if total == 0 { " []" } else { "" };
                format!("{}messages:{none}\n", output::yaml(&head)?)
            }
        };
        out.write_all(text.as_bytes())?;

        let mut spool = self.spool.into_inner()?;
        spool.rewind()?;
        for (index, line) in BufReader::new(spool).lines().enumerate() {
            let line = line?;
            let row = || serde_json::from_str::<Row>(&line);
            match format {
                Format::Text => write!(out, "{}", self.table.line(&row()?.cells()))?,
                Format::Json => write!(out, "{}\n  {line}", if index == 0 { "" } else { "," })?,
                Format::Yaml => write!(out, "{}", output::yaml(&[row()?])?)?,
            }
        }
        if format == Format::Json && self.most_rows > 0 {
            writeln!(out, "\n]}}")?;
        }
        if format == Format::Text && self.most_rows > 0 && !self.blocks.is_empty() {
            write!(out, "\n{}", blocks::table(&self.blocks))?;
        }
        out.flush()
    }
}

impl Row {
    fn cells(&self) -> Vec<String> {
        let summary = &self.summary;
        let own = [
            summary.id.clone(),
            summary.cause.r#type.clone(),
            summary.cause.reason.clone(),
            cell(summary.cause.code.as_ref()),
            summary.attempt.to_string(),
            cell(summary.dead_at.map(|at| format!("{at:.0}"))),
            cell(summary.dead_by.as_ref()),
        ];
        cells(self.place.as_ref(), own)
    }
}

fn titles<'a>(has_places: bool, own: &[&'a str]) -> Vec<&'a str> {
    let of_place: &[_] = if has_places {
        &["NAMESPACE", "CONSUMER"]
    } else {
        &[]
    };
    [of_place, own].concat()
}

fn cells(place: Option<&Place>, own: impl IntoIterator<Item = String>) -> Vec<String> {
    let of_place = place.map(|place| [place.namespace.clone(), place.consumer.clone()]);
    of_place.into_iter().flatten().chain(own).collect()
}

fn groups<'a>(place: Option<&'a Place>, counts: &'a Counts) -> impl Iterator<Item = Group<'a>> {
    counts.iter().map(move |(cause, &count)| Group {
        place,
        cause,
        count,
    })
}

pub fn counts_table(counts: &Counts) -> String {
    table_of(&Vec::from_iter(groups(None, counts)))
}

/// It has the column LOCATION if any letter has one.
fn table_of(groups: &[Group]) -> String {
    let has_places = groups.iter().any(|group| group.place.is_some());
    let mut header = titles(has_places, &["TYPE", "REASON", "CODE", "COUNT"]);
    if groups.iter().any(|group| group.cause.location.is_some()) {
        header.push("LOCATION");
    }
    let rows = groups.iter().map(|group| {
        let cause = group.cause;
        let own = [
            cause.r#type.clone(),
            cause.reason.clone(),
            cell(cause.code.as_ref()),
            group.count.to_string(),
            cell(cause.location.as_ref()),
        ];
        cells(group.place, own)
    });
    Table::of(&header, &Vec::from_iter(rows))
}
