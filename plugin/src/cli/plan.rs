//! `plan`: what manifests mean on the broker, with no cluster and no broker.

use std::path::PathBuf;

use anyhow::{Result, bail};
use garenne_crds::{
    Namespace,
    manifests::{Manifests, Problem},
};

use super::output;
use crate::{
    cluster::Options,
    plan::{Plan, catalogue, contracts},
    text::{count, escape},
};

/// Show every exchange, queue, binding and permission that manifests mean, and fail on what would
/// be refused or would break a consumer
///
/// It needs no cluster and no broker, and skips other kinds of resource.
#[derive(clap::Args)]
pub struct Arguments {
    /// A file, a folder (with those below it), or - for standard input. May be repeated
    #[arg(short, long = "filename", value_name = "PATH", required = true)]
    filenames: Vec<PathBuf>,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    operator: Operator,
    #[command(flatten)]
    other_side: OtherSide,
}

/// Where the writers and readers are that the manifests lack.
#[derive(clap::Args)]
pub struct OtherSide {
    /// Also check schemas against the cluster's publishers and consumers, in all namespaces
    #[arg(long)]
    against_cluster: bool,
}

impl OtherSide {
    /// Reads the manifests as they are and as they will be, and finds the contracts that those break.
    pub fn review(&self, from: &[PathBuf], to: &[PathBuf], options: &Options) -> Result<Review> {
        let read_both =
            |namespace: Option<&Namespace>| (read(from, namespace), read(to, namespace));
        let ((from, to), live) = match self.against_cluster {
            true => super::block_on(async {
                let cluster = options.connect().await?;
                let both = read_both(Some(&cluster.namespace().parse()?));
                let live = contracts::read_live(&cluster, &both.0).await?;
                Ok((both, live))
            })?,
            false => (read_both(options.namespace.as_ref()), Manifests::default()),
        };
        for problem in &live.problems {
            let said = escape(&format!("{}: {}", problem.file, problem.message));
            output::eprint(format_args!("warning: not compared: {said}"));
        }
        let breaches = contracts::breaches(&to, &live);
        Ok(Review { from, to, breaches })
    }
}

pub struct Review {
    pub from: Manifests,
    pub to: Manifests,
    pub breaches: Vec<Problem>,
}

/// The operator's settings that show on the broker.
#[derive(clap::Args)]
pub struct Operator {
    /// The operator's --installation, which is part of user names and owners
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub installation: Namespace,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Yaml,
    Mermaid,
    Asyncapi,
}

impl Arguments {
    pub fn run(self, options: &Options) -> Result<()> {
        let review = self.other_side.review(&[], &self.filenames, options)?;
        let (plan, problems) = Plan::new(&review.to, &self.operator.installation);
        fail_on(&[problems, review.breaches].concat())?;
        // A generator that fails before a pipe leaves an empty input, which must not pass.
        if plan.is_empty() {
            bail!(
                "found no EventExchange, EventConsumer or EventPublisher: check the \
                 path, or what feeds the pipe"
            );
        }
        output::print(&match self.output {
            Format::Text => plan.to_text(output::paint),
            Format::Json => output::json(&plan)?,
            Format::Yaml => output::yaml(&plan)?,
            Format::Mermaid => plan.to_mermaid(),
            Format::Asyncapi => output::yaml(&catalogue(&review.to))?,
        })
    }
}

/// Reads manifests, and puts those that name no namespace into `namespace`.
fn read(paths: &[PathBuf], namespace: Option<&Namespace>) -> Manifests {
    let mut manifests = Manifests::default();
    for path in paths {
        match path.to_str() {
            Some("-") => manifests.add_reader("<stdin>", std::io::stdin()),
            _ => manifests.add_path(path),
        }
    }
    let exchanges = manifests
        .exchanges
        .iter_mut()
        .map(|manifest| &mut manifest.namespace);
    let consumers = manifests
        .consumers
        .iter_mut()
        .map(|manifest| &mut manifest.namespace);
    let publishers = manifests
        .publishers
        .iter_mut()
        .map(|manifest| &mut manifest.namespace);
    for unset in exchanges
        .chain(consumers)
        .chain(publishers)
        .filter(|namespace| namespace.is_none())
    {
        *unset = namespace.cloned();
    }
    manifests
}

/// Fails if there are problems, after listing them as `file:line: message` for editors and CI.
pub fn fail_on(problems: &[Problem]) -> Result<()> {
    problems
        .iter()
        .for_each(|problem| output::eprint(escape(&problem.to_string())));
    if !problems.is_empty() {
        bail!("{} in the manifests", count(problems.len(), "problem"));
    }
    Ok(())
}
