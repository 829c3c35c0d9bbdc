//! Compares the jobs that had a skill with those of its baseline, for each file and harness.
//!
//! A pair is the same iteration of one scenario in both arms. A job's score is the share of its
//! assertions that passed. The intervals describe these scenarios, and not other tasks.

use dynocap_harness::HarnessConfig;
use serde::Serialize;

use super::duration;
use crate::judge::statistics::{MIN_PAIRS, mean, paired_interval, paired_rate_interval, percent};
use crate::judge::{JobResult, labelled_title};
use crate::plan::{Arm, Job, JobGroup, Plan, PlannedScenario};
use crate::text::{count, shorten};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BaselineComparison {
    pub dyno: String,
    pub harness: HarnessConfig,
    pub baseline: Arm,
    pub pairs: usize,
    /// The pairs in which a job did not run or was not judged.
    pub left_out: usize,
    pub conclusion: Conclusion,
    /// Each of these is `None` if no pair has the figure in both arms.
    pub pass_rate: Option<Difference>,
    pub tokens: Option<Difference>,
    pub seconds: Option<Difference>,
    pub cost_usd: Option<Difference>,
    /// The checks that tell nothing about the skill.
    pub checks: Vec<FlaggedCheck>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    Better,
    Worse,
    /// The interval of the difference in pass rate includes 0.
    Unclear,
    TooFewRuns,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    pub with_skill: f64,
    pub baseline: f64,
    pub difference: f64,
    /// The lower and upper bound.
    pub interval95: Option<(f64, f64)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FlaggedCheck {
    pub assertion_id: String,
    pub scenario_name: String,
    pub title: String,
    /// The check's verdict in every job of both arms.
    pub passed: bool,
}

/// The results of the job with the skill and of the baseline's job, and the compared assertions.
type Pair<'a> = ([&'a JobResult; 2], Vec<usize>);

impl BaselineComparison {
    pub fn all(plan: &Plan, results: &[JobResult]) -> Vec<Self> {
        let mut all = Vec::new();
        for scenarios in plan.dynos() {
            for harness in plan.harnesses() {
                all.extend(Self::new(plan, scenarios, harness, results));
            }
        }
        all
    }

    fn new(
        plan: &Plan,
        scenarios: &[PlannedScenario],
        harness: HarnessConfig,
        results: &[JobResult],
    ) -> Option<Self> {
        let (mut pairs, mut checks, mut planned, mut baseline) = (Vec::new(), Vec::new(), 0, None);
        for scenario in scenarios {
            let groups = || {
                scenario.job_groups.iter().filter(|it| it.harness == harness && it.arm.is_some())
            };
            planned += groups().next().map_or(0, |_| scenario.iterations as usize);
            let Some(other) = groups().find(|it| it.is_baseline()) else { continue };
            baseline = other.arm;
            let Some(own) = groups().find(|it| !it.is_baseline()) else { continue };
            let job = &plan.jobs[other.jobs.start];
            let (compared, judged) = (compared(job), judged_pairs(plan, [own, other], results));
            checks.extend(
                compared.iter().filter_map(|&it| FlaggedCheck::of(scenario, job, it, &judged)),
            );
            pairs.extend(judged.into_iter().map(|pair| (pair, compared.clone())));
        }
        let usage = |result: &JobResult| result.evidence.harness.as_ref()?.conversation.usage;
        let pass_rate = Difference::of(&pairs, paired_rate_interval, |result, compared| {
            let passed = compared.iter().filter(|&&index| result.judgement.verdicts[index].passed);
            (!compared.is_empty()).then(|| passed.count() as f64 / compared.len() as f64)
        });
        let conclusion = match pass_rate.as_ref().and_then(|it| it.interval95) {
            None => Conclusion::TooFewRuns,
            Some((low, _)) if low > 0.0 => Conclusion::Better,
            Some((_, high)) if high < 0.0 => Conclusion::Worse,
            Some(_) => Conclusion::Unclear,
        };
        Some(Self {
            dyno: scenarios[0].dyno_title.clone(),
            baseline: baseline?,
            harness,
            pairs: pairs.len(),
            left_out: planned - pairs.len(),
            conclusion,
            pass_rate,
            tokens: Difference::of(&pairs, paired_interval, |result, _| {
                usage(result).map(|it| it.input_tokens as f64 + it.output_tokens as f64)
            }),
            seconds: Difference::of(&pairs, paired_interval, |result, _| {
                Some(result.evidence.harness.as_ref()?.duration_ms as f64 / 1000.0)
            }),
            cost_usd: Difference::of(&pairs, paired_interval, |result, _| usage(result)?.cost_usd),
            checks,
        })
    }

    pub fn title(&self) -> String {
        format!("{} · {} · {}", self.dyno, self.harness, count(self.pairs, "pair"))
    }

    /// A heading, and a row for each figure. The figures are means for one job.
    pub fn rows(&self) -> Vec<[String; 5]> {
        let heading = ["", Arm::WithSkill.label(), self.baseline.label(), "difference", "95% CI"];
        let figures = [
            ("pass rate", &self.pass_rate, percent as fn(f64) -> String),
            ("tokens", &self.tokens, |tokens| format!("{tokens:.0}")),
            ("time", &self.seconds, |seconds| duration((seconds * 1000.0) as u64)),
            ("cost", &self.cost_usd, |cost| format!("${cost:.4}")),
        ];
        let rows = figures.into_iter().filter_map(|(name, figure, show)| {
            let &Difference { with_skill, baseline, difference, interval95 } = figure.as_ref()?;
            let signed =
                |it: f64| format!("{}{}", if it < 0.0 { '-' } else { '+' }, show(it.abs()));
            let interval =
                interval95.map(|(low, high)| format!("{} to {}", signed(low), signed(high)));
            Some([
                name.into(),
                show(with_skill),
                show(baseline),
                signed(difference),
                interval.unwrap_or("-".into()),
            ])
        });
        [heading.map(String::from)].into_iter().chain(rows).collect()
    }

    /// The conclusion, as sentences.
    pub fn describe(&self) -> String {
        let baseline = self.baseline.label();
        let conclusion = match self.conclusion {
            Conclusion::Better => format!("The agent does better with the skill than {baseline}."),
            Conclusion::Worse => format!("The agent does worse with the skill than {baseline}."),
            Conclusion::Unclear => {
                "These runs cannot tell the two pass rates apart. More --iterations narrow the interval.".into()
            }
            Conclusion::TooFewRuns => format!(
                "The runs are too few to tell: that takes at least {MIN_PAIRS} pairs with checks. Raise --iterations."
            ),
        };
        match self.left_out {
            0 => conclusion,
            n => format!(
                "{conclusion}\nLeft out {} in which a job was not judged.",
                count(n, "pair")
            ),
        }
    }
}

/// Returns the positions of the assertions that count, given a baseline's job. Whether the skill was
/// loaded says nothing when one arm has no skill.
pub(super) fn compared(baseline: &Job) -> Vec<usize> {
    let assertions = baseline.spec.assertions.iter().enumerate();
    let counts = assertions.filter(|(_, assertion)| {
        baseline.arm != Some(Arm::WithoutSkill) || !assertion.check.any(&|it| it.skill().is_some())
    });
    counts.map(|(index, _)| index).collect()
}

fn judged_pairs<'a>(
    plan: &Plan,
    [own, other]: [&JobGroup; 2],
    results: &'a [JobResult],
) -> Vec<[&'a JobResult; 2]> {
    let is_judged = |result: &JobResult| {
        !result.is_error() && result.judgement.verdicts.iter().all(|it| !it.needs_new_run)
    };
    let pairs = own.jobs.clone().filter_map(|index| {
        let iteration = plan.jobs[index].iteration;
        let position =
            plan.jobs[other.jobs.clone()].binary_search_by_key(&iteration, |it| it.iteration);
        Some([&results[index], &results[other.jobs.start + position.ok()?]])
    });
    pairs.filter(|pair| pair.iter().all(|result| is_judged(result))).collect()
}

impl Difference {
    fn of(
        pairs: &[Pair],
        interval: fn(&[f64]) -> Option<(f64, f64)>,
        figure: impl Fn(&JobResult, &[usize]) -> Option<f64>,
    ) -> Option<Self> {
        let known = pairs
            .iter()
            .filter_map(|([a, b], compared)| figure(a, compared).zip(figure(b, compared)));
        let (own, other): (Vec<_>, Vec<_>) = known.unzip();
        let differences = Vec::from_iter(own.iter().zip(&other).map(|(a, b)| a - b));
        (!differences.is_empty()).then(|| Self {
            with_skill: mean(&own),
            baseline: mean(&other),
            difference: mean(&differences),
            interval95: interval(&differences),
        })
    }
}

impl FlaggedCheck {
    fn of(
        scenario: &PlannedScenario,
        job: &Job,
        index: usize,
        pairs: &[[&JobResult; 2]],
    ) -> Option<Self> {
        let mut verdicts =
            pairs.iter().flatten().map(|result| result.judgement.verdicts[index].passed);
        let (passed, assertion) = (verdicts.next()?, &job.spec.assertions[index]);
        verdicts.all(|other| other == passed).then(|| Self {
            assertion_id: assertion.id.clone(),
            scenario_name: scenario.name.clone(),
            title: labelled_title(assertion),
            passed,
        })
    }

    pub fn describe(&self) -> String {
        let outcome = if self.passed { "Passes" } else { "Fails" };
        format!(
            "{outcome} in both arms: {} / {}",
            shorten(&self.scenario_name, 40),
            shorten(&self.title, 120)
        )
    }
}
