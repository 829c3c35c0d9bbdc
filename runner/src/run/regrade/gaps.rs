//! Finds the assertions that need evidence that the stored run did not gather.

use super::inputs::Digester;
use super::writer::Scope;
use crate::address::origin;
use crate::dyno::{Check, ScenarioSpec};
use crate::evidence::{FileFact, JobEvidence};
use crate::judge::Gap;
use crate::plan::Job;
use crate::run::grade::is_graded;
use crate::run::job::MAX_TEXT_BYTES;

/// Returns the gaps. Also sets the command of each reusable verify result to the dyno's current
/// text.
pub fn find<'a>(
    job: &'a Job,
    scope: &Scope,
    evidence: &mut JobEvidence,
    digester: &Digester,
) -> Vec<Gap<'a>> {
    // A verify command may depend on the commands before it, so only an unchanged prefix of the
    // list is reusable.
    let (spec, mut alike) = (&job.spec, 0);
    for ((now, then), result) in spec.verify_commands().zip(&scope.verify).zip(&mut evidence.verify)
    {
        if !digester.is_command(then, now) {
            break;
        }
        (result.command, alike) = (now.into(), alike + 1);
    }
    let mut verified = 0;
    let gap = |check: &'a Check| {
        let lack = if let Check::Verify { command, .. } = check {
            verified += 1;
            (verified > alike).then(|| {
                match scope.verify.iter().any(|kept| digester.is_command(kept, command)) {
                    true => "the verify commands before it have changed".into(),
                    false => "the command was not run".into(),
                }
            })
        } else if let Check::Rubric(statement) = check {
            let lack = "no judge has graded this; `regrade --ask-judge` asks one";
            (!is_graded(statement, job, evidence)).then(|| lack.into())
        } else if let Check::SkillNotReferenced(name) = check {
            (!scope.skills.contains(name)).then(|| format!("the text of {name} was not kept"))
        } else {
            of_file(check, evidence).or_else(|| of_request(check, spec, scope))
        };
        Some((check, lack?))
    };
    spec.leaf_checks().filter_map(gap).collect()
}

fn of_file(check: &Check, evidence: &JobEvidence) -> Option<String> {
    let path = check.artifact()?;
    let fact = match evidence.files_after.get(path) {
        None => return Some(format!("{path} was not looked at")),
        Some(FileFact::Link(target)) => target,
        Some(fact) => fact,
    };
    match (check, fact) {
        (Check::ArtifactContains { .. }, FileFact::File { text: None, size, .. })
            if *size <= MAX_TEXT_BYTES as u64 =>
        {
            Some(format!("the text of {path} was not kept"))
        }
        (Check::ArtifactUnchanged(_), _) if !evidence.files_before.contains_key(path) => {
            Some(format!("{path} was not looked at after setup"))
        }
        _ => None,
    }
}

fn of_request(check: &Check, spec: &ScenarioSpec, scope: &Scope) -> Option<String> {
    let (endpoint, body) = check.request()?;
    let origin = origin(&endpoint.url);
    if !spec.is_mocked(&endpoint.url) && !scope.watched_origins.contains(&origin) {
        return Some(format!("requests to {origin} were not watched"));
    }
    (!body.is_empty() && !scope.has_bodies).then(|| "the bodies of requests were not kept".into())
}
