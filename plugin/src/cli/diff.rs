//! `diff`: what a change of manifests does on the broker, and what in it deserves a second look.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};

use super::{output, plan};
use crate::{cluster::Options, diff::Diff};

/// Show what a change of manifests does on the broker, and what deserves a second look
///
/// It needs no cluster and no broker. It exits with 0 for no differences, 1 for differences or a
/// schema that does not fit, and 2 for an error.
#[derive(clap::Args)]
pub struct Arguments {
    /// The manifests as they are: a file, a folder, or - for standard input. May be repeated
    #[arg(long, value_name = "PATH", required = true)]
    from: Vec<PathBuf>,
    /// The manifests as they will be. May be repeated
    #[arg(long, value_name = "PATH", required = true)]
    to: Vec<PathBuf>,
    /// The output format; markdown makes a pull-request comment
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    operator: plan::Operator,
    #[command(flatten)]
    other_side: plan::OtherSide,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Markdown,
    Json,
    Yaml,
}

impl Arguments {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        let paths = self.from.iter().chain(&self.to);
        if paths.filter(|path| path.as_os_str() == "-").count() > 1 {
            bail!(
                "standard input can be read only once: give the other side as a file, \
                 or as <(command)"
            );
        }
        let review = self.other_side.review(&self.from, &self.to, options)?;
        let (diff, problems) = Diff::new(&review.from, &review.to, &self.operator.installation);
        let diff = diff.with_breaches(&review.breaches);
        plan::fail_on(&problems)?;
        output::print(&match self.output {
            Format::Text => diff.to_text(output::paint),
            Format::Markdown => diff.to_markdown(),
            Format::Json => output::json(&diff)?,
            Format::Yaml => output::yaml(&diff)?,
        })?;
        Ok(u8::from(!diff.is_empty()).into())
    }
}
