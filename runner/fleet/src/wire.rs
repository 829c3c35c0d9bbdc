//! What a run and a worker say to each other, as JSON.

use std::fmt;

use dynobox_runner::archive::ArchiveId;
use dynobox_runner::dyno::HandlerId;
use dynobox_runner::job::Job;
use dynobox_runner::record::{Phase, Record};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Result;
use crate::parcel::Parcel;

/// Names one job of one run. It is safe as a word of a subject, whoever sent it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Key(String);

impl Key {
    pub fn new(run: &str, number: u64) -> Self {
        Self(format!("{run}-{number}"))
    }

    pub fn run(&self) -> &str {
        self.0.split('-').next().unwrap_or_default()
    }

    /// Where the run takes each [`Request`] about this job.
    pub fn line(&self) -> String {
        format!("dynobox.line.{self}")
    }

    /// Where the run says that it is done with this job, or has withdrawn it.
    pub fn stop(&self) -> String {
        format!("dynobox.stop.{self}")
    }
}

impl TryFrom<String> for Key {
    type Error = &'static str;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        let is_word = text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
        (is_word && (1..=64).contains(&text.len())).then_some(Self(text)).ok_or("a malformed key")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What lies on the queue.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub key: Key,
    /// How long the run waits for a silent worker.
    pub lease_seconds: u16,
    /// An [`Order`].
    pub order: Parcel,
}

/// All that a run may decide. The harness's program, the keys, the network and the kind of sandbox
/// are the worker's, and have no field here.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub job: Job,
    pub project: Option<ArchiveId>,
    pub share_project: bool,
}

/// From a worker. It repeats each until it has a [`Reply`], so each is safe to get twice.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The worker's own name for this attempt.
    pub claim: String,
    pub ask: Ask,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Claim {
        worker: String,
    },
    Beat(Status),
    /// A [`Call`]. The number tells a repetition from a new one.
    Call(u64, Parcel),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Status {
    pub phase: Phase,
    pub note: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Go,
    /// The job is another's, or nobody's.
    Stop,
    Answer(Result<Parcel>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// Answered with the archive, as a [`Parcel`].
    Supply(ArchiveId),
    /// Answered with [`Handled`]. `root` is the name that `input` has for the directory in `files`.
    Handler { handler: HandlerId, input: Value, root: String, files: Parcel },
    /// Answered only if the run wants the files. Otherwise it stops the job.
    Finish { record: Box<Record>, has_files: bool },
    /// The work directory.
    Files(Result<Parcel>),
}

/// A [`dynobox_runner::execute::Answer`].
#[derive(Serialize, Deserialize)]
pub struct Handled {
    pub result: Value,
    pub gone: Parcel,
    pub changed: Parcel,
}

/// For the types that are sent whole, which hold no path and no map.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("strings and numbers are JSON")
}
