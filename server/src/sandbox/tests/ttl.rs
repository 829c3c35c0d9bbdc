//! Tests of the end of a TTL, and of the operations that race with it.

use std::sync::Arc;

use tokio::task::JoinHandle;

use super::daemon::*;
use crate::error::{Error, Result};
use crate::record::{NetworkChange, Phase};
use crate::sandbox::exec::Exit;
use crate::sandbox::{FinishMode, Sandbox};

/// Asserts that nothing has killed the command yet, by killing it and checking the note.
async fn assert_alive(sandbox: &Arc<Sandbox>, command: JoinHandle<Result<Exit>>) {
    sandbox.commands.kill("the test");
    assert_killed(command, "the test").await;
}

#[tokio::test]
async fn an_extend_that_lands_as_the_ttl_ends_keeps_the_commands_alive_or_fails() {
    let mut outcomes = Vec::new();
    for head_start in 0..4 {
        let daemon = TestDaemon::start().await;
        let task = daemon.task("t").await;
        let command = spawn(&task, &["sleep"]).await;
        daemon.move_clock(TTL);
        let expiry = daemon.check_clock();
        for _ in 0..head_start {
            tokio::task::yield_now().await;
        }
        let extended = task.extend(3600).await;
        expiry.await;
        if extended.is_ok() {
            assert_eq!(daemon.phase("t"), Some(Phase::Running));
            assert_alive(&task, command).await;
        } else {
            assert_eq!(daemon.phase("t"), Some(Phase::Stopped));
            assert_killed(command, "TTL").await;
        }
        outcomes.push(extended.is_ok());
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false), "{outcomes:?}");
}

#[tokio::test]
async fn an_extend_does_not_wait_behind_a_slow_fork() {
    let daemon = TestDaemon::start().await;
    let task = daemon.task("t").await;
    let command = spawn(&task, &["sleep"]).await;
    let fork = daemon.slow_fork(&task).await;

    daemon.advance_time(TTL - 1).await;
    within_deadline(task.extend(3600)).await.unwrap();
    daemon.advance_time(3599).await;
    daemon.backend.disk_copies.open();
    within_deadline(fork).await.unwrap().unwrap();
    assert_alive(&task, command).await;
    write(&task, "later", "still running\n").await;

    daemon.advance_time(1).await;
    assert_eq!(daemon.phase("t"), Some(Phase::Stopped));
}

#[tokio::test]
async fn at_its_ttl_a_task_is_stopped_with_its_disk_and_a_raw_sandbox_is_removed() {
    let daemon = TestDaemon::start().await;
    let (task, extended) = (daemon.task("t").await, daemon.task("extended").await);
    let raw = daemon.raw_sandbox("raw").await;
    extended.extend(3600).await.unwrap();
    write(&task, "notes", "late\n").await;
    let (endless, raw_endless) = (spawn(&task, &["sleep"]).await, spawn(&raw, &["sleep"]).await);
    let unsynced = ("background".into(), "unsynced\n".into());
    daemon.backend.agent_of(&task).files.lock().unwrap().extend([unsynced]);

    daemon.advance_time(TTL - 1).await;
    assert_eq!([daemon.phase("t"), daemon.phase("raw")], [Some(Phase::Running); 2]);
    daemon.advance_time(1).await;
    assert_killed(endless, "`dynocap start` resumes it").await;
    assert_killed(raw_endless, "TTL").await;
    assert_eq!(daemon.phase("t"), Some(Phase::Stopped));
    assert_eq!(task.record().stop_reason.as_deref(), Some("Its TTL ended."));
    assert_eq!(daemon.phase("raw"), None);
    assert!(!raw.directory.path().exists());
    write(&extended, "alive", "").await;
    assert_eq!(daemon.sandboxes.active(), 1);

    let patch = diff(&task).await;
    assert!(patch.contains("\n+late\n") && patch.contains("\n+unsynced\n"), "{patch}");
    task.start(None, NetworkChange::default()).await.unwrap();
    assert_eq!(task.record().expires_at, START + 2 * TTL);
    write(&task, "more", "resumed\n").await;
    daemon.advance_time(TTL).await;
    finish(&task, FinishMode::Wait).await.unwrap().unwrap();
    assert!(diff(&task).await.contains("\n+resumed\n"));
    assert!(task.published("read").unwrap().outcome().unwrap().prior_command_failure);
}

#[tokio::test]
async fn commands_that_arrive_after_the_ttl_are_refused_and_hold_nothing_up() {
    for is_task in [true, false] {
        let daemon = TestDaemon::start().await;
        let sandbox = if is_task { daemon.task("t").await } else { daemon.raw_sandbox("t").await };
        let early = spawn(&sandbox, &["sleep"]).await;
        // The fork holds the lifecycle lock, which pauses the expiry between its two steps.
        let fork = daemon.slow_fork(&sandbox).await;
        daemon.move_clock(TTL);
        let expiry = daemon.check_clock();
        assert_killed(early, "TTL").await;

        let late = within_deadline(spawn(&sandbox, &["sleep"]).await).await.unwrap();
        assert!(matches!(late, Err(Error::WrongPhase { .. })));
        assert!(matches!(sandbox.extend(3600).await, Err(Error::WrongPhase { .. })));
        daemon.backend.disk_copies.open();
        within_deadline(fork).await.unwrap().unwrap();
        expiry.await;
        assert_eq!(daemon.phase("t"), is_task.then_some(Phase::Stopped));
    }
}

#[tokio::test]
async fn a_forced_removal_and_the_daemons_stop_do_not_wait_for_a_guest_that_hangs_at_its_ttl() {
    let daemon = TestDaemon::start().await;
    let (removed, kept) = (daemon.raw_sandbox("removed").await, daemon.task("kept").await);
    let mut commands = Vec::new();
    for sandbox in [&removed, &kept] {
        daemon.backend.agent_of(sandbox).ignores_kills.send_replace(true);
        commands.push(spawn(sandbox, &["sleep"]).await);
    }
    daemon.move_clock(TTL);
    let expiry = daemon.check_clock();
    wait_until(|| [&removed, &kept].iter().all(|each| each.lifecycle_lock.try_lock().is_err()))
        .await;

    within_deadline(daemon.sandboxes.remove(&removed, true, false)).await.unwrap();
    daemon.stop().await;
    expiry.await;
    assert_eq!([daemon.phase("removed"), daemon.phase("kept")], [None, Some(Phase::Stopped)]);
    // If the daemon had waited for the commands, they would have ended with a guest error instead.
    for command in commands {
        assert!(matches!(within_deadline(command).await.unwrap(), Err(Error::Interrupted)));
    }
}

#[tokio::test]
async fn a_task_can_be_started_as_soon_as_its_command_reports_the_ttl() {
    let daemon = TestDaemon::start().await;
    let task = daemon.task("t").await;
    let command = spawn(&task, &["sleep"]).await;
    daemon.move_clock(TTL);
    let expiry = daemon.check_clock();
    assert_killed(command, "TTL").await;
    within_deadline(task.start(None, NetworkChange::default())).await.unwrap();
    expiry.await;
    write(&task, "resumed", "").await;
}

#[tokio::test]
async fn a_waiting_finish_can_be_extended_and_completes_when_the_ttl_ends() {
    let daemon = TestDaemon::start().await;
    let task = daemon.task("t").await;
    let command = spawn(&task, &["sleep"]).await;
    let finished = finish(&task, FinishMode::Wait);
    wait_until(|| daemon.phase("t") == Some(Phase::Stopping)).await;

    within_deadline(task.extend(3600)).await.unwrap();
    daemon.advance_time(3599).await;
    assert_eq!(daemon.phase("t"), Some(Phase::Stopping));
    daemon.advance_time(1).await;
    assert_killed(command, "TTL").await;
    finished.await.unwrap().unwrap();
    assert_eq!(daemon.phase("t"), Some(Phase::Completed));
}

#[tokio::test]
async fn a_forced_finish_kills_the_commands_that_arrive_while_it_waits() {
    let daemon = TestDaemon::start().await;
    let task = daemon.task("t").await;
    let early = spawn(&task, &["sleep"]).await;
    let fork = daemon.slow_fork(&task).await;
    let (waiting, forced) = (finish(&task, FinishMode::Wait), finish(&task, FinishMode::Force));
    assert_killed(early, "by force").await;

    let late = spawn(&task, &["sleep"]).await;
    daemon.backend.disk_copies.open();
    assert_killed(late, "by force").await;
    within_deadline(fork).await.unwrap().unwrap();
    waiting.await.unwrap().unwrap();
    forced.await.unwrap().unwrap();
}
