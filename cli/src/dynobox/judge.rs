//! The options that choose the model that grades `rubric` assertions.

use dynobox_runner::plan::Judge;
use dynocap_harness::HarnessId;

const MAX_VOTES: usize = 9;

#[derive(clap::Args)]
pub struct JudgeOptions {
    /// The model that grades rubrics [default: the job's own]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    judge_model: Option<String>,
    /// The harness that asks that model [default: the job's own]
    #[arg(long, value_name = "ID")]
    judge_harness: Option<HarnessId>,
    /// Ask the judge up to this many times, and take the majority
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = votes)]
    judge_votes: usize,
}

impl JudgeOptions {
    pub fn judge(&self) -> Judge {
        Judge {
            harness: self.judge_harness,
            model: self.judge_model.clone(),
            votes: self.judge_votes,
        }
    }
}

fn votes(text: &str) -> Result<usize, String> {
    let votes = text.parse().ok().filter(|votes| votes % 2 == 1 && *votes <= MAX_VOTES);
    votes.ok_or(format!("expected an odd number from 1 to {MAX_VOTES}, so that there is no tie"))
}
