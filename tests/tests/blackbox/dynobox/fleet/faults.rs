//! Workers, runs and servers that die.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use dynocap_tests::agent::{KEY, harness_directory, with_fake_harness};
use dynocap_tests::fleet::{Nats, Worker};
use dynocap_tests::network::IsolatedNetwork;
use dynocap_tests::process::Signal;
use dynocap_tests::{Backend, Project, Running, wait_for, wait_until};

use super::{IDLE, Report, client, gated};

fn start(project: &Project, iterations: &str, lease: &str) -> Running {
    let run = project.dynobox(["run", "--reporter", "json", "--fleet-lease", lease]);
    run.args(["--iterations", iterations]).spawn()
}

/// A worker whose harness has gone since it started, and what brings the harness back.
fn broken_worker(nats: &Nats) -> (Worker, impl FnOnce()) {
    let host = with_fake_harness(Backend::CHEAPEST);
    let harness = harness_directory(&host).path().join("claude");
    let (path, away) =
        (format!("claude-code={}", harness.display()), harness.with_extension("away"));
    let worker = Worker::in_env(host, &nats.url(), &["--harness-path", &path]);
    fs::rename(&harness, &away).unwrap();
    (worker, move || fs::rename(away, harness).unwrap())
}

/// The numbers of tickets and of objects on the server.
#[tokio::main(flavor = "current_thread")]
async fn stored(nats: &Nats) -> (u64, usize) {
    let jetstream = async_nats::jetstream::new(async_nats::connect(nats.url()).await.unwrap());
    let tickets = jetstream.get_stream("DYNOBOX_JOBS").await.unwrap().cached_info().state.messages;
    let objects = jetstream.get_stream("OBJ_dynobox").await.unwrap();
    let chunks = objects.info_with_subjects("$O.dynobox.C.>").await.unwrap();
    (tickets, futures::StreamExt::count(chunks).await)
}

/// Jobs and records travel in Base64, in which a text has one of three forms, by where it begins.
fn carries(trace: &str, text: &str) -> bool {
    let encoded = |start: usize| {
        let rest = &text.as_bytes()[start..];
        STANDARD.encode(&rest[..rest.len() / 3 * 3])
    };
    trace.contains(text) || (0..3).any(|start| trace.contains(&encoded(start)))
}

#[test]
fn three_hosts_finish_a_run_though_one_dies_and_the_server_restarts() {
    IsolatedNetwork::run(&["node:24"], |_| {
        let mut nats = Nats::at(IsolatedNetwork::PRIVATE, "jetstream {}\ntrace: true");
        let client = client(&nats);
        let mut workers = [1, 2, 3].map(|number| Worker::on_own_host(number, &nats, &client));
        let project = gated(&client);
        let mut run = start(&project, "6", "15");
        wait_until("each host to have a job", || workers.iter().all(|w| w.count("Fetched") == 1));
        run.expect("at the gate");

        workers[0].process.signal(Signal::KILL);
        let mut trace = nats.log();
        nats.kill();
        workers[1].process.expect("Queue: disconnected");
        nats.resume();
        project.write("open", "");

        let report = Report::ended(run.wait());
        report.assert_passed();
        let iterations: Vec<_> =
            report.jobs.iter().map(|job| job["iteration"].as_u64().unwrap()).collect();
        assert_eq!(iterations, [1, 2, 3, 4, 5, 6]);
        assert_eq!(report.outcome.stdout().matches("worker_lost").count(), 1, "{}", report.outcome);
        // The restart cost no job a second attempt, and no host a second download.
        assert_eq!(workers.iter().map(|worker| worker.count("Took")).sum::<usize>(), 7);
        assert!(workers.iter().all(|worker| worker.count("Fetched") == 1));
        trace += &nats.log();
        assert!(carries(&trace, "a.dyno.mjs") && carries(&trace, "transcript"), "no job or record");
        assert!(!carries(&trace, KEY));
    });
}

#[test]
fn a_job_is_given_up_when_three_workers_have_died_with_it() {
    let nats = Nats::start();
    let client = client(&nats);
    let mut workers = Vec::from([(); 4].map(|()| Worker::start(&nats.url(), &[])));
    let run = start(&gated(&client), "1", "5");
    for _ in 0..3 {
        let holder =
            wait_for("a worker to begin", || workers.iter().position(|w| w.count("Fetched") > 0));
        workers.remove(holder).process.signal(Signal::KILL);
    }
    let report = Report::ended(run.wait());
    report.assert_job("gated", "setup_failed", "3 workers fell silent");
    report.assert_job("gated", "setup_failed", r#""errorCause":"infrastructure""#);
    assert_eq!((report.jobs.len(), workers[0].count("Took")), (1, 0));
}

#[test]
fn a_worker_that_comes_back_too_late_is_not_counted() {
    let nats = Nats::start();
    let (mut late, client) = (Worker::start(&nats.url(), &[]), client(&nats));
    let project = gated(&client);
    let mut run = start(&project, "1", "5");
    run.expect("at the gate");
    late.process.signal(Signal::STOP);
    let mut other = Worker::start(&nats.url(), &[]);
    other.process.expect("Took");
    late.process.signal(Signal::CONT);
    late.process.expect("the run has given it to another worker");
    project.write("open", "");
    let report = Report::ended(run.wait());
    report.assert_job("gated", "passed", "worker_lost");
    assert_eq!(report.jobs.len(), 1);
}

#[test]
fn a_broken_host_takes_no_more_jobs_until_it_is_mended() {
    let nats = Nats::start();
    let ((mut broken, mend), client) = (broken_worker(&nats), client(&nats));
    let run = start(&client.directory("app", &[("a.dyno.yaml", IDLE)]), "3", "5");
    broken.process.expect("this host cannot run it");
    assert_eq!(broken.count("Took"), 1);
    mend();
    Report::ended(run.wait()).assert_passed();
}

#[test]
fn a_run_ends_if_its_only_host_stays_broken() {
    let nats = Nats::start();
    let ((mut broken, _), client) = (broken_worker(&nats), client(&nats));
    let project = client.directory("app", &[("a.dyno.yaml", IDLE)]);
    let report = Report::ended(start(&project, "20", "5").wait());
    assert_eq!(report.outcome.stdout().matches("Gave up after 30 s. No worker").count(), 20);
    assert_eq!(report.jobs.len(), 20);
    broken.process.expect("Taking no jobs for now");
}

#[test]
fn a_run_that_is_interrupted_or_killed_leaves_the_fleet_to_others() {
    let nats = Nats::start();
    let (mut worker, client) = (Worker::start(&nats.url(), &["--slots", "1"]), client(&nats));
    let project = gated(&client);
    let mut run = start(&project, "50", "60");
    run.expect("at the gate");
    wait_until("the queue to fill", || stored(&nats).0 == 8);
    run.signal(Signal::INT);
    assert_eq!(run.wait().code, 130);
    worker.process.expect("the run has withdrawn it");
    wait_until("the sandbox to go", || worker.env.daemon_children().is_empty());
    assert_eq!(stored(&nats).0, 0);

    let mut run = start(&project, "50", "5");
    run.expect("at the gate");
    run.signal(Signal::KILL);
    worker.process.expect("the run is gone");
    Report::of(client.directory("next", &[("a.dyno.yaml", IDLE)]).dynobox(["run"])).assert_passed();
    assert_eq!(worker.count("Took"), 3);
}

#[test]
fn a_run_outlasts_a_server_that_loses_its_data_and_leaves_nothing_on_it() {
    let mut nats = Nats::start();
    let (_worker, client) = (Worker::start(&nats.url(), &["--slots", "1"]), client(&nats));
    let project = gated(&client);
    let mut run = start(&project, "3", "20");
    run.expect("at the gate");
    nats.kill();
    fs::remove_dir_all(nats.store()).unwrap();
    nats.resume();
    project.write("open", "");
    let report = Report::ended(run.wait());
    report.assert_passed();
    assert_eq!(report.jobs.len(), 3);

    project.write("new", "so that the project is sent again");
    Report::of(project.dynobox(["run"])).assert_passed();
    wait_until("the server to be empty", || stored(&nats) == (0, 0));
}

#[test]
fn a_run_ends_if_the_server_stays_away() {
    let mut nats = Nats::start();
    let (_worker, client) = (Worker::start(&nats.url(), &["--slots", "1"]), client(&nats));
    let mut run = start(&gated(&client), "100", "5");
    run.expect("at the gate");
    nats.kill();
    let report = Report::ended(run.wait());
    assert_eq!(report.outcome.stdout().matches("Gave up after 30 s. The queue at").count(), 100);
    assert_eq!(report.jobs.len(), 100);
}
