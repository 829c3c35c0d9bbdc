//! Tests that a guest's clock follows the host's clock.

use super::daemon::*;
use crate::clock::SECOND_NANOS;
use crate::sandbox::Sandbox;

fn guest_time(daemon: &TestDaemon, sandbox: &Sandbox) -> i64 {
    *daemon.backend.agent_of(sandbox).unix_nanos.lock().unwrap() / SECOND_NANOS
}

#[tokio::test]
async fn the_guest_clock_follows_forwards_and_backwards() {
    let daemon = TestDaemon::start().await;
    let task = daemon.task("t").await;
    assert!(daemon.sandboxes.check_clock().is_empty(), "a right clock is left alone");
    daemon.advance_time(TTL / 2).await;
    assert_eq!(guest_time(&daemon, &task), START + TTL / 2);
    daemon.advance_time(-DAY).await;
    assert_eq!(guest_time(&daemon, &task), START + TTL / 2 - DAY);
}

#[tokio::test]
async fn the_guest_clock_follows_a_change_during_the_machines_start() {
    let daemon = TestDaemon::start().await;
    daemon.backend.starts.close();
    let set_back = async {
        within_deadline(daemon.backend.starts.reached()).await;
        daemon.advance_time(-DAY).await;
        daemon.backend.starts.open();
    };
    let (task, ()) = tokio::join!(daemon.task("t"), set_back);
    daemon.check_clock().await;
    assert_eq!(guest_time(&daemon, &task), START - DAY);
}

#[tokio::test]
async fn the_guest_clock_is_set_again_after_a_call_that_failed() {
    let daemon = TestDaemon::start().await;
    let task = daemon.task("t").await;
    *daemon.backend.agent_of(&task).clock_failures.lock().unwrap() = 1;
    daemon.advance_time(-DAY).await;
    assert_eq!(guest_time(&daemon, &task), START);
    daemon.check_clock().await;
    assert_eq!(guest_time(&daemon, &task), START - DAY);
}
