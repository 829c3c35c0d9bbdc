//! How the time for a run's page grows with its jobs.

use dynocap_tests::agent::with_fake_harness;
use dynocap_tests::web::{Dashboard, sample_upload};
use dynocap_tests::{Backend, TestEnv};
use serde_json::json;

use crate::report::{Report, Target};
use crate::samples::Samples;

/// Times `regrade`, which writes a run's report without the time of running the jobs.
pub fn report(report: &mut Report) {
    let env = with_fake_harness(Backend::Namespace);
    let scenario = |n| {
        let assertions = [
            json!({"type": "command.called", "executable": "seq"}),
            json!({"type": "artifact.contains", "path": "notes.txt", "text": "40"}),
        ];
        json!({"name": format!("scenario {n}"), "prompt": "seq 40 > notes.txt", "assertions": assertions})
    };
    let [large, small] = [1000, 100].map(|jobs| {
        let dyno = json!({"scenarios": Vec::from_iter((0..jobs / 10).map(scenario))});
        let project = env.directory(&jobs.to_string(), &[("a.dyno.yaml", &dyno.to_string())]);
        let run = "run --isolation host --iterations 10 --jobs 4 --evidence kept.ndjson";
        project.dynobox(run.split(' ')).ok();
        move || {
            let regrade = project.dynobox("regrade kept.ndjson --quiet --html r.html".split(' '));
            let elapsed = regrade.ok().elapsed;
            assert_eq!(project.read("r.html").matches("<ins>+40<").count(), jobs);
            elapsed
        }
    });
    let (large, small) = Samples::side_by_side(20, large, small);
    report.compare(
        ("`dynobox regrade --html`, 1,000 jobs", &large),
        ("the same, 100 jobs", &small),
        Target::Within(12.0),
    );
}

pub fn dashboard(report: &mut Report) {
    let env = TestEnv::new();
    let dashboard = Dashboard::start(&env, &[]);
    let session = &dashboard.sign_in("a@example.com");
    let [large, small] = [1000, 100].map(|jobs| {
        let upload = sample_upload("2026-01-01T00:00:00Z", &vec![true; jobs]).to_string();
        let saved = dashboard.upload(&session.token(), upload).json();
        let path = format!("/runs/{}", saved["id"].as_str().unwrap());
        move || {
            let page = session.request(&path).ok();
            assert_eq!(page.stdout().matches("1 assertion passed<").count(), jobs);
            page.elapsed
        }
    });
    let (large, small) = Samples::side_by_side(20, large, small);
    report.compare(
        ("`curl` of a run's page, 1,000 jobs", &large),
        ("the same, 100 jobs", &small),
        Target::Within(12.0),
    );
}
