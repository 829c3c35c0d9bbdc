//! Hides the job's secrets and the checkout's path in a recording.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use super::matching::{Renames, replace_word};
use crate::plan::Job;

use crate::redact::Redactor;

const PROJECT: &str = "__PROJECT__";
const MENTIONED: &str = "DYNO_";

#[derive(Default)]
pub struct Concealer {
    pub redactor: Redactor,
    pub project: Option<String>,
    /// The job's prompt, commands, mocks and assertions, concatenated.
    dyno_text: String,
}

impl Concealer {
    pub fn new(job: &Job, redactor: Redactor) -> Self {
        let project = job.project.as_ref().map(|root| root.to_string_lossy().into_owned());
        let mut dyno_text = String::new();
        job.clone().each_text(&mut |text| dyno_text.extend([text.as_str(), "\0"]));
        Self { redactor, project, dyno_text }
    }

    pub fn conceal(&self, text: &str) -> String {
        self.project
            .iter()
            .fold(self.redactor.redact(text), |text, root| replace_word(&text, root, PROJECT))
    }

    /// Maps the checkout's marker to the checkout's path in this run.
    pub fn renames(&self) -> Renames {
        self.project.iter().map(|root| (PROJECT.into(), root.clone())).collect()
    }

    /// Gives a marker name to each unnamed secret that appears in the dyno, such as a token that a
    /// server issues and an assertion expects. The name holds the secret's length and digest, so
    /// that a replay can find the secret in the dyno.
    pub fn name_mentioned(&mut self) -> BTreeSet<String> {
        let is_wanted = |secret: &&str| {
            self.redactor.name_of(secret).is_none() && self.dyno_text.contains(secret)
        };
        let secrets: Vec<_> = self.redactor.secrets().filter(is_wanted).map(String::from).collect();
        secrets.iter().for_each(|secret| self.redactor.name(&name(secret), secret));
        secrets.iter().map(|secret| name(secret)).collect()
    }

    /// Finds the secrets that [`Self::name_mentioned`] named, if the dyno still has them.
    pub fn find_mentioned(&mut self, names: &BTreeSet<String>) {
        let length = |name: &String| name.strip_prefix(MENTIONED)?.split('_').next()?.parse().ok();
        for length in BTreeSet::<usize>::from_iter(names.iter().filter_map(length)) {
            let starts = self.dyno_text.char_indices().map(|(start, _)| start);
            for text in starts.filter_map(|start| self.dyno_text[start..].get(..length)) {
                if names.contains(&name(text)) {
                    self.redactor.name(&name(text), text);
                    self.redactor.learn(text);
                }
            }
        }
    }
}

fn name(secret: &str) -> String {
    format!("{MENTIONED}{}_{:.16}", secret.len(), hex::encode(Sha256::digest(secret)))
}
