//! Doctor's checks and repairs, and their output as JSON and as text.

use std::path::PathBuf;
use std::time::Duration;

use console::{StyledObject, style};
use dynocap_server::doctor::{Finding, Fix, Status};
use serde_json::{Value, json};

use super::{Target, start};
use crate::output::{count, safe};

pub struct Check {
    pub id: &'static str,
    pub finding: Finding,
    /// The id of a failed check that prevents the finding's repair.
    pub blocked_by: Option<&'static str>,
}

impl Check {
    /// Builds the checks. Preparing a runtime needs everything else to work, so that repair is
    /// blocked while any check has an error that `--fix` cannot repair.
    pub fn list(findings: Vec<(&'static str, Finding)>, target: &Target) -> Vec<Self> {
        let is_stuck = |finding: &Finding| finding.status == Status::Error && finding.fix.is_none();
        let obstacle = findings.iter().find(|(_, finding)| is_stuck(finding)).map(|(id, _)| *id);
        let check = |(id, mut finding): (_, Finding)| {
            let blocked_by = obstacle.filter(|_| finding.fix == Some(Fix::PrepareRuntime));
            if let Some(obstacle) = blocked_by {
                finding.recovery = Some(target.blocked_hint(obstacle));
            }
            Self { id, finding, blocked_by }
        };
        findings.into_iter().map(check).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Fixed,
    Failed,
    Skipped,
}

pub struct Repair {
    pub fix: Fix,
    pub outcome: Outcome,
    pub summary: String,
    /// Why the repair failed or was skipped, and what to do next.
    pub recovery: Option<String>,
    pub log: Option<PathBuf>,
    /// A note on the repair's side effects.
    pub note: Option<String>,
    pub took: Duration,
}

pub struct Report {
    pub checks: Vec<Check>,
    /// The repairs that were attempted. `None` without `--fix`.
    pub repairs: Option<Vec<Repair>>,
}

impl Report {
    fn count(&self, status: Status) -> u64 {
        self.checks.iter().filter(|check| check.finding.status == status).count() as u64
    }

    pub fn is_ok(&self) -> bool {
        self.count(Status::Error) == 0
    }

    pub fn to_json(&self, target: &Target) -> Value {
        let checks = self.checks.iter().map(|Check { id, finding, blocked_by }| {
            json!({
                "id": id,
                "status": match finding.status {
                    Status::Ok => "ok",
                    Status::Warning => "warning",
                    Status::Error => "error",
                },
                "message": finding.message,
                "recovery": finding.recovery,
                "fix": finding.fix.filter(|_| blocked_by.is_none()).map(Fix::as_str),
            })
        });
        let runtimes = target.installation.runtime.iter().map(|runtime| {
            let (name, version) = runtime.parts();
            json!({"name": name, "version": version})
        });
        let mut report = json!({
            "ok": self.is_ok(),
            "home": target.home.path().to_string_lossy(),
            "socket": target.home.socket().to_string_lossy(),
            "arch": target.installation.runtimes.arch().to_string(),
            "runtimes": Value::from_iter(runtimes),
            "checks": Value::from_iter(checks),
        });
        if let Some(repairs) = &self.repairs {
            report["repairs"] = repairs.iter().map(Repair::to_json).collect();
        }
        report
    }

    pub fn describe(&self) -> String {
        let mut text: String = self.repairs.iter().flatten().map(Repair::describe).collect();
        if !text.is_empty() {
            text.push('\n');
        }
        for Check { id, finding, .. } in &self.checks {
            let mark = mark(finding.status);
            text += &format!("{mark} {id:9} {}\n", indented(&finding.message, 12));
            if let Some(recovery) = &finding.recovery {
                text += &format!("{:12}{}\n", "", style(indented(recovery, 12)).cyan());
            }
        }
        let is_unproven =
            |check: &Check| check.id == start::ID && check.finding.status == Status::Warning;
        text + &match (self.count(Status::Error), self.count(Status::Warning)) {
            (0, _) if self.checks.iter().any(is_unproven) => {
                "\nNo check failed, but no sandbox has been started.".to_owned()
            }
            (0, 0) => "\nReady.".to_owned(),
            (0, warnings) => format!("\nReady, with {}.", count(warnings, "warning")),
            (errors, _) => format!("\n{} failed.", count(errors, "check")),
        }
    }
}

impl Repair {
    fn to_json(&self) -> Value {
        json!({
            "fix": self.fix.as_str(),
            "status": match self.outcome {
                Outcome::Fixed => "fixed",
                Outcome::Failed => "failed",
                Outcome::Skipped => "skipped",
            },
            "summary": self.summary,
            "recovery": self.recovery,
            "logPath": self.log.as_ref().map(|path| path.to_string_lossy()),
            "note": self.note,
            "seconds": (self.took.as_secs_f64() * 10.0).round() / 10.0,
        })
    }

    fn describe(&self) -> String {
        let (status, outcome) = match self.outcome {
            Outcome::Fixed => (Status::Ok, format!("done in {:.1} s", self.took.as_secs_f64())),
            Outcome::Failed => (Status::Error, "failed".to_owned()),
            Outcome::Skipped => (Status::Warning, "skipped".to_owned()),
        };
        let log = self.log.as_ref().filter(|_| self.outcome == Outcome::Failed);
        let log = log.map(|path| format!("Log: {}", path.display()));
        let details = [&self.note, &self.recovery, &log].into_iter().flatten();
        let details: String = details.map(|line| format!("  {}\n", indented(line, 2))).collect();
        format!("{} {}: {outcome}\n{details}", mark(status), self.summary)
    }
}

fn mark(status: Status) -> StyledObject<&'static str> {
    match status {
        Status::Ok => style("✓").green(),
        Status::Warning => style("!").yellow().bold(),
        Status::Error => style("✗").red().bold(),
    }
}

fn indented(text: &str, columns: usize) -> String {
    safe::text(text).replace('\n', &format!("\n{:columns$}", ""))
}
