//! A diff as plain text, and as a pull-request comment.

use super::{
    Diff,
    change::{Action, Change},
};
use crate::{
    plan::Object,
    text::{Paint, Style, count},
};

/// The most bytes of each of a comment's three sections. GitHub refuses over 65,536 in all.
const MAX_SECTION_BYTES: usize = 21_000;

impl Diff {
    /// In the manner of a unified diff. It is empty if nothing changes.
    pub fn to_text(&self, paint: Paint) -> String {
        let mut lines: Vec<_> = (changes(self).into_iter())
            .map(|line| match line.chars().next() {
                Some('+') => paint(Style::Added, &line),
                Some('-') => paint(Style::Removed, &line),
                _ => line,
            })
            .collect();
        if !self.is_empty() {
            lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
            let warnings = warnings(self).into_iter();
            lines.extend(warnings.map(|warning| {
                format!(
                    "{} {}",
                    paint(Style::Warning, "warning:"),
                    warning.replace('`', "")
                )
            }));
            let error = paint(Style::Removed, "error:");
            lines.extend(self.breaches.iter().map(|it| format!("{error} {it}")));
            lines.push(summary(self));
        }
        lines.into_iter().map(|line| line + "\n").collect()
    }

    /// A pull-request comment, truncated to fit.
    pub fn to_markdown(&self) -> String {
        let mut page = format!("### Garenne\n\n{}\n", summary(self));
        if !self.breaches.is_empty() {
            // Each line starts with text of ours, so no payload can close the block.
            let lines = self.breaches.iter().map(|it| format!("error: {it}"));
            let block = truncate(lines.collect());
            page += &format!(
                "\n**Breaks a consumer**\n\n```text\n{}\n```\n",
                block.trim_end()
            );
        }
        let warnings = warnings(self);
        if !warnings.is_empty() {
            page += &format!(
                "\n**Worth a second look**\n\n{}",
                truncate(
                    warnings
                        .iter()
                        .map(|warning| format!("- {warning}"))
                        .collect()
                )
            );
        }
        let notes = self.notes.iter().map(|note| format!("  note: {note}"));
        if !self.resources.is_empty() {
            // No line starts with a backtick or holds a line break, so no name can close the block.
            let block = truncate(changes(self).into_iter().chain(notes).collect());
            page += &format!(
                "\n<details open><summary>On the \
                 broker</summary>\n\n```diff\n{}\n```\n\n</details>\n",
                block.trim_end()
            );
        }
        page
    }
}

fn truncate(lines: Vec<String>) -> String {
    let mut text = String::new();
    for (shown, line) in lines.iter().enumerate() {
        if text.len() + line.len() > MAX_SECTION_BYTES {
            return text
                + &format!(
                    "\n... and {}: run `kubectl garenne diff` for all\n",
                    count(lines.len() - shown, "more line")
                );
        }
        text += &format!("{line}\n");
    }
    text
}

fn warnings(diff: &Diff) -> Vec<String> {
    let cautions = diff
        .cautions
        .iter()
        .map(|it| format!("{} `{}` {}", it.id.kind, it.id.path(), it.message));
    cautions
        .chain(diff.warnings.iter().map(|warning| format!("`{warning}`")))
        .collect()
}

fn summary(diff: &Diff) -> String {
    if diff.is_empty() {
        return "Nothing changes on the broker.".into();
    }
    let total = |action| {
        diff.resources
            .iter()
            .flat_map(|it| &it.changes)
            .filter(|it| it.action == action)
            .count()
    };
    format!(
        "{} to add, {} to change, {} to remove.",
        total(Action::Add),
        total(Action::Change),
        total(Action::Remove)
    )
}

/// Lines in the manner of a unified diff, which terminals and pull requests know how to colour.
fn changes(diff: &Diff) -> Vec<String> {
    let sign = |action| match action {
        Action::Add => '+',
        Action::Change => ' ',
        Action::Remove => '-',
    };
    let mut lines = Vec::new();
    for resource in &diff.resources {
        lines.push(format!("{} {}", sign(resource.action), resource.id));
        for Change { action, from, to } in &resource.changes {
            lines.extend(
                to.as_ref()
                    .or(from.as_ref())
                    .map(|object| format!("{}   {}", sign(*action), object.title())),
            );
            let Some(to) = to else { continue };
            let old = from.as_ref().map(Object::details).unwrap_or_default();
            let new = to.details();
            for detail in &new {
                let was = old.iter().find(|(name, _)| *name == detail.0);
                if was != Some(detail) {
                    lines.extend(was.map(|(name, value)| format!("-       {name}: {value}")));
                    lines.push(format!("+       {}: {}", detail.0, detail.1));
                }
            }
            let dropped = old
                .iter()
                .filter(|(name, _)| new.iter().all(|(kept, _)| kept != name));
            lines.extend(dropped.map(|(name, value)| format!("-       {name}: {value}")));
        }
        lines.push(String::new());
    }
    lines
}
