//! Tests of what retention deletes and keeps, including across a restart of the daemon.

use super::daemon::*;
use crate::record::{NetworkChange, Phase, SandboxRecord};
use crate::sandbox::FinishMode;
use crate::store::Durability;

#[tokio::test]
async fn the_end_of_retention_deletes_a_result_and_the_logs_of_a_removed_task() {
    let daemon = TestDaemon::start().await;
    let (old, removed) = (daemon.task("old").await, daemon.task("removed").await);
    finish(&old, FinishMode::Wait).await.unwrap().unwrap();
    daemon.sandboxes.remove(&removed, true, false).await.unwrap();
    daemon.advance_time(DAY).await;
    finish(&daemon.task("recent").await, FinishMode::Wait).await.unwrap().unwrap();

    daemon.advance_time(6 * DAY - 1).await;
    assert_eq!(daemon.phase(removed.id.as_str()), Some(Phase::Failed));
    assert!(old.directory.result().exists());
    daemon.advance_time(1).await;
    assert_eq!([daemon.phase("old"), daemon.phase(removed.id.as_str())], [None, None]);
    assert!(!old.directory.path().exists() && !removed.directory.path().exists());
    assert_eq!(daemon.phase("recent"), Some(Phase::Completed));
}

#[tokio::test]
async fn an_unfinished_task_stays_however_it_stopped() {
    let mut daemon = TestDaemon::start().await;
    let expired = daemon.task("expired").await;
    write(&expired, "notes", "work\n").await;
    daemon.advance_time(TTL).await;
    let (crashed, orphaned) = (daemon.task("crashed").await, daemon.task("orphaned").await);
    for task in [&crashed, &orphaned, &daemon.task("stopped").await] {
        write(task, "notes", "work\n").await;
    }
    daemon.raw_sandbox("raw").await;
    daemon.backend.crash(&crashed);
    wait_until(|| daemon.phase("crashed") == Some(Phase::Stopped)).await;
    // A daemon that is killed leaves the record of a running task.
    let still_running = orphaned.record();
    daemon.stop().await;
    daemon.sandboxes.store.save(&still_running, Durability::Crash).await.unwrap();

    daemon.move_clock(400 * DAY);
    daemon.restart().await;
    daemon.check_clock().await;
    assert_eq!(daemon.phase("raw"), None);
    for name in ["expired", "crashed", "orphaned", "stopped"] {
        let task = daemon.sandboxes.get(name).unwrap();
        assert_eq!(task.record().phase, Phase::Stopped, "{name}");
        assert_eq!(task.record().retention_end(task.clock.unix_seconds()), None, "{name}");
        assert!(diff(&task).await.contains("\n+work\n"), "{name}");
        task.start(None, NetworkChange::default()).await.unwrap();
        write(&task, "more", "").await;
    }
    daemon.check_clock().await;
    assert_eq!(daemon.sandboxes.active(), 4);
}

#[tokio::test]
async fn a_task_that_is_finished_late_keeps_its_result_for_a_week() {
    let daemon = TestDaemon::start().await;
    let (in_time, late) = (daemon.task("in-time").await, daemon.task("late").await);
    daemon.advance_time(6 * DAY).await;
    finish(&in_time, FinishMode::Wait).await.unwrap().unwrap();
    assert_eq!(in_time.record().retained_until, START + 7 * DAY);
    daemon.advance_time(24 * DAY).await;
    finish(&late, FinishMode::Wait).await.unwrap().unwrap();

    daemon.advance_time(7 * DAY - 1).await;
    // A repeated finish prints the same result, and does not start the week again.
    finish(&late, FinishMode::Wait).await.unwrap().unwrap();
    daemon.advance_time(1).await;
    assert_eq!(daemon.phase("late"), None);
}

#[tokio::test]
async fn a_result_whose_finish_never_returned_is_kept_for_a_week_after_recovery() {
    let mut daemon = TestDaemon::start().await;
    let task = daemon.task("t").await;
    write(&task, "notes", "work\n").await;
    let interrupted =
        SandboxRecord { phase: Phase::Stopping, ..SandboxRecord::clone(&task.record()) };
    finish(&task, FinishMode::Wait).await.unwrap().unwrap();
    daemon.stop().await;
    daemon.sandboxes.store.save(&interrupted, Durability::Crash).await.unwrap();

    daemon.move_clock(8 * DAY);
    daemon.restart().await;
    daemon.advance_time(7 * DAY - 1).await;
    assert_eq!(daemon.phase("t"), Some(Phase::Completed));
    assert!(diff(&daemon.sandboxes.get("t").unwrap()).await.contains("\n+work\n"));
}

#[tokio::test]
async fn a_failed_task_stays_while_it_has_a_disk() {
    let daemon = TestDaemon::start().await;
    let task = daemon.task("t").await;
    let locked = task.lock_lifecycle().await.unwrap();
    locked.kill().await;
    locked.force_phase(Phase::Failed, None).await;
    drop(locked);
    daemon.advance_time(400 * DAY).await;
    assert!(task.directory.machine().exists());
}
