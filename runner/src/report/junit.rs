//! The report for CI systems: JUnit XML, with a suite for each dyno and a case for each job.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::details::outcome;
use super::{Cell, Reporter, Summary, cannot_write};
use crate::dyno::Loaded;
use crate::judge::{JobResult, expectation, labelled_title};
use crate::plan::{Job, Plan};
use crate::text::printable;

pub struct Junit {
    path: PathBuf,
    /// A suite for each file that did not load. `start` adds the suites of the planned jobs.
    suites: Vec<Suite>,
}

struct Suite {
    name: String,
    cases: Vec<Case>,
}

#[derive(Default)]
struct Case {
    job: Option<(String, dynocap_harness::HarnessConfig)>,
    name: String,
    milliseconds: u64,
    fault: Option<Fault>,
    output: Vec<String>,
}

struct Fault {
    /// The element's name: `failure`, `error` or `skipped`.
    element: &'static str,
    message: String,
    details: Vec<String>,
}

impl Fault {
    fn new(element: &'static str, message: impl Into<String>) -> Option<Self> {
        Some(Self { element, message: message.into(), details: Vec::new() })
    }
}

impl Junit {
    pub fn new(path: &Path, files: &[Loaded]) -> Self {
        let broken = files.iter().filter_map(|file| {
            let fault = Fault::new("error", file.dyno.as_ref().err()?.in_file(&file.shown));
            let case = Case { name: "loads".into(), fault, ..Case::default() };
            Some(Suite { name: file.shown.clone(), cases: vec![case] })
        });
        Self { path: path.into(), suites: broken.collect() }
    }

    /// The report of a run that has no plan yet, and that may fail before planning.
    pub fn unstarted(path: &Path) -> Self {
        let fault = Fault::new("error", "the run did not start; its log says why");
        let case = Case { name: "starts".into(), fault, ..Case::default() };
        Self {
            path: path.into(),
            suites: vec![Suite { name: "dynobox".into(), cases: vec![case] }],
        }
    }

    pub fn save(&self) -> io::Result<()> {
        let mut xml = Writer::new_with_indent(Vec::new(), b' ', 2);
        xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
        let all: Vec<_> = self.suites.iter().flat_map(|suite| &suite.cases).collect();
        group(&mut xml, "testsuites", "dynobox", &all, |xml| {
            self.suites.iter().try_for_each(|Suite { name, cases }| {
                group(xml, "testsuite", name, &Vec::from_iter(cases), |xml| {
                    cases.iter().try_for_each(|case| case.write(xml, name))
                })
            })
        })?;
        xml.get_mut().push(b'\n');
        super::make_parent(&self.path)
            .and_then(|()| fs::write(&self.path, xml.into_inner()))
            .map_err(|error| cannot_write(&self.path, error))
    }
}

impl Reporter for Junit {
    /// Writes every job as an error, so that a run that is killed leaves no report that passes.
    fn start(&mut self, plan: &Plan) -> io::Result<()> {
        for scenarios in plan.dynos() {
            let jobs = scenarios
                .iter()
                .flat_map(|s| &s.job_groups)
                .flat_map(|job_group| job_group.jobs.clone());
            let cases = jobs.map(|index| {
                let (job, (scenario, _)) = (&plan.jobs[index], plan.job_group_of(index));
                // CI systems merge cases with the same name, so a repeated name gets the scenario's
                // id.
                let is_shared = scenarios.iter().filter(|s| s.name == scenario.name).count() > 1;
                let id = if is_shared { format!(" ({})", scenario.id) } else { String::new() };
                Case {
                    job: Some((job.id.clone(), job.harness.clone())),
                    name: format!("{}{id} {}", scenario.name, super::job_label(plan, job)),
                    fault: Fault::new("error", "the run did not finish"),
                    ..Case::default()
                }
            });
            self.suites
                .push(Suite { name: scenarios[0].dyno_title.clone(), cases: cases.collect() });
        }
        self.save()
    }

    fn finish(&mut self, plan: &Plan, summary: &Summary) -> io::Result<()> {
        // A CI system treats a report with skipped cases and no failures as a pass.
        let unrun = if summary.failed() > 0 { "skipped" } else { "error" };
        let mut cases = HashMap::new();
        for case in self.suites.iter_mut().flat_map(|suite| &mut suite.cases) {
            if let Some(key) = case.job.take() {
                case.fault = Fault::new(unrun, "not run");
                cases.insert(key, case);
            }
        }
        for (scenario, job_group) in plan.job_groups() {
            let cell = Cell::new(scenario, job_group, summary.results);
            for index in job_group.jobs.clone() {
                let job = &plan.jobs[index];
                if let Some(case) = cases.get_mut(&(job.id.clone(), job.harness.clone())) {
                    case.fill(job, &summary.results[index], &cell);
                }
            }
        }
        self.save()
    }
}

impl Case {
    fn fill(&mut self, job: &Job, result: &JobResult, cell: &Cell) {
        let judgement = &result.judgement;
        let failed = job.spec.assertions.iter().zip(&judgement.verdicts).filter(|(_, v)| !v.passed);
        let details = failed.map(|(assertion, verdict)| {
            format!(
                "{}\n  expected  {}\n  observed  {}",
                labelled_title(assertion),
                expectation(&assertion.check),
                verdict.observed,
            )
        });
        self.milliseconds = result.evidence.timing.total_ms();
        self.fault = (!result.passed()).then(|| Fault {
            element: match result.is_error() {
                true => "error",
                false if result.is_baseline => "skipped",
                false => "failure",
            },
            message: outcome(result)
                + match (result.is_baseline, cell.is_accepted()) {
                    (true, _) => ", in the baseline",
                    (false, true) => ", within the threshold",
                    (false, false) => "",
                },
            details: details.chain(judgement.diagnostics.clone()).collect(),
        });
        self.output = (judgement.warnings.iter().map(|w| format!("warning: {}", w.message)))
            .chain(result.work_dir.iter().map(|path| format!("work dir: {}", path.display())))
            .chain(cell.describe_rate())
            .chain(result.is_replayed().then(|| "replayed".into()))
            .collect();
    }

    fn write(&self, xml: &mut Xml, suite: &str) -> io::Result<()> {
        let (name, suite, time) =
            (xml_safe(&self.name), xml_safe(suite), seconds(self.milliseconds));
        let attributes = [("name", &*name), ("classname", &suite), ("time", &time)];
        xml.create_element("testcase").with_attributes(attributes).write_inner_content(|xml| {
            if let Some(Fault { element, message, details }) = &self.fault {
                let element =
                    xml.create_element(*element).with_attribute(("message", &*xml_safe(message)));
                element.write_text_content(BytesText::new(&lines(details)))?;
            }
            if !self.output.is_empty() {
                xml.create_element("system-out")
                    .write_text_content(BytesText::new(&lines(&self.output)))?;
            }
            Ok(())
        })?;
        Ok(())
    }
}

type Xml = Writer<Vec<u8>>;

fn group(
    xml: &mut Xml,
    element: &str,
    name: &str,
    cases: &[&Case],
    inside: impl FnOnce(&mut Xml) -> io::Result<()>,
) -> io::Result<()> {
    let faults = || cases.iter().filter_map(|case| case.fault.as_ref());
    let count = |element| faults().filter(|fault| fault.element == element).count().to_string();
    let attributes = [
        ("name", xml_safe(name)),
        ("tests", cases.len().to_string()),
        ("failures", count("failure")),
        ("errors", count("error")),
        ("skipped", count("skipped")),
        ("time", seconds(cases.iter().map(|case| case.milliseconds).sum())),
    ];
    let attributes = attributes.iter().map(|(name, value)| (*name, value.as_str()));
    xml.create_element(element).with_attributes(attributes).write_inner_content(inside).map(drop)
}

/// XML cannot hold control characters, U+FFFE or U+FFFF, not even as references.
fn xml_safe(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn lines(texts: &[String]) -> String {
    texts.iter().flat_map(|text| text.lines()).map(xml_safe).collect::<Vec<_>>().join("\n")
}

fn seconds(milliseconds: u64) -> String {
    format!("{:.3}", milliseconds as f64 / 1000.0)
}
