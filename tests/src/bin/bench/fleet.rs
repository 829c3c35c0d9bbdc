//! How a fleet's speed grows with its workers.

use dynocap_tests::fleet::{Nats, Worker};
use dynocap_tests::{Backend, TestEnv};

use crate::report::{Report, Target};
use crate::samples::Samples;

const DYNO: &str = "\
harnesses: [claude-code]
scenarios:
  - {name: waits, prompt: sleep 2, assertions: [{type: command.called, executable: sleep}]}
";

/// The workers share this machine's cores, so they use the cheapest backend.
pub fn scale(report: &mut Report) {
    let (nats, client) = (Nats::start(), TestEnv::on(Backend::CHEAPEST));
    let (url, project) = (nats.url(), client.directory("app", &[("a.dyno.yaml", DYNO)]));
    let run = |jobs| project.dynobox(["run", "--fleet", &url, "--iterations", jobs]).ok().elapsed;
    let mut workers = Vec::new();
    let [one, three] = [1, 3].map(|count| {
        workers.resize_with(count, || Worker::start(&url, &["--slots", "1"]));
        // Each worker runs a job before the timing, because a worker's first job builds its layers.
        while workers.iter().any(|worker| worker.count("Took") == 0) {
            run("3");
        }
        Samples::from_iter([run("30")])
    });
    report.compare(
        ("30 jobs of 2 s, three workers with one slot", &three),
        ("one worker", &one),
        Target::Faster(2.5),
    );
}
