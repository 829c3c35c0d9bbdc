//! Builds a runtime from a Dockerfile, without a container engine.
//!
//! A stage is one layer, which each step revises in place. `COPY` happens on the host. `RUN` happens
//! in a machine that the daemon provides, and its changes are cached as an archive, under a key that
//! covers every earlier step.

mod build;
mod context;
mod copy;
mod parse;
mod words;

use std::fmt::Display;
use std::path::Path;

use dynocap_layer::{Digest, Layer};
use futures::future::BoxFuture;

pub(crate) use self::build::build;
pub use self::context::{Context, DockerIgnore};
use self::parse::{CopySource, Stage, Step};
use crate::{Arch, RuntimeError};

const SCRATCH: &str = "scratch";

pub struct Dockerfile {
    text: String,
    stages: Vec<Stage>,
    /// The values of the `ARG` instructions before the first stage.
    arguments: words::Variables,
    warnings: Vec<String>,
}

/// A `RUN` instruction, with all that it depends on.
pub struct RunStep<'a> {
    pub root: &'a Layer,
    pub argv: Vec<String>,
    pub env: Vec<String>,
    pub working_directory: String,
    /// The user and group ids.
    pub owner: (u32, u32),
}

pub trait StepRunner: Sync {
    /// Runs a step in a new machine, and writes its changes to `changes` as a layer of an OCI image.
    /// The error is for the user, and has the end of the step's output.
    fn run<'a>(&'a self, step: RunStep<'a>, changes: &'a Path)
    -> BoxFuture<'a, Result<(), String>>;
}

impl Dockerfile {
    pub fn parse(text: &str, arch: Arch) -> Result<Self, RuntimeError> {
        parse::parse(text, arch)
    }

    /// The images that the file names.
    pub fn images(&self) -> Vec<&str> {
        let of_stage = |index: usize| {
            self.sources_of(index)
                .filter(move |&it| it != SCRATCH && self.stage(it, index).is_none())
        };
        (0..self.stages.len()).flat_map(of_stage).collect()
    }

    /// A digest of the text and of the files that it copies. This function blocks.
    pub fn digest(&self, context: &Context) -> Result<Digest, RuntimeError> {
        let mut inputs = self.text.clone();
        for pattern in self.context_patterns() {
            inputs.extend(context.select(pattern)?.iter().map(|it| it.fingerprint()));
        }
        Ok(Digest::of(inputs.as_bytes()))
    }

    /// Whether a `COPY` may read this path of the context, or something below it.
    pub fn copies(&self, path: &Path) -> bool {
        self.context_patterns().any(|pattern| context::overlaps(pattern, path))
    }

    /// The sources of each `COPY` that reads the context.
    fn context_patterns(&self) -> impl Iterator<Item = &str> {
        let steps = self.stages.iter().flat_map(|stage| &stage.steps);
        let sources = steps.filter_map(|(_, step)| match step {
            Step::Copy(parse::Copy { sources, from: None, .. }) => Some(sources),
            _ => None,
        });
        sources.flatten().filter_map(|source| match source {
            // A variable may come from the base image, so the pattern may select any file.
            CopySource::Pattern(pattern) if pattern.contains(['$', '"', '\'', '\\']) => Some("."),
            CopySource::Pattern(pattern) => Some(&**pattern),
            CopySource::Document { .. } => None,
        })
    }

    /// The stages and images that a stage starts from or copies from.
    fn sources_of(&self, index: usize) -> impl Iterator<Item = &str> {
        let copied = self.stages[index].steps.iter().filter_map(|(_, step)| match step {
            Step::Copy(copy) => copy.from.as_deref(),
            _ => None,
        });
        [&*self.stages[index].base].into_iter().chain(copied)
    }

    /// Finds a stage before the stage `before`, by name or number.
    fn stage(&self, name: &str, before: usize) -> Option<usize> {
        let name = name.to_lowercase();
        (0..before).find(|&index| {
            self.stages[index].name.as_ref() == Some(&name) || index.to_string() == name
        })
    }
}

fn at_line(line: usize, problem: impl Display) -> RuntimeError {
    RuntimeError::Dockerfile { line, problem: problem.to_string() }
}

fn absolute(working_directory: &str, path: &str) -> String {
    let whole =
        if path.starts_with('/') { path.to_owned() } else { format!("{working_directory}/{path}") };
    format!("/{}", String::from_utf8_lossy(&crate::tree::resolve(whole.as_bytes(), |_| None)))
}
