//! `dynocap fork`.

use dynocap_tests::{Backend, TestEnv};

fn forks_share_the_past_and_nothing_after(backend: Backend) {
    let env = TestEnv::on(backend);
    env.project("app", &[("log", "imported\n")]).dynocap(["clone", ".", "base"]).ok();
    env.sh("base", "echo shared >> log; echo installed > /usr/bin/tool");
    // Writes all the while, so the copy is only sound if the disk is held still.
    env.sh("base", "(while :; do date > ~/busy; sync ~/busy; done) >/dev/null 2>&1 &");

    env.dynocap(["fork", "base", "live"]).ok();
    env.dynocap(["fork", "base", "live"]).run().assert_fails(1, "taken");
    env.sh("base", "echo base >> log");
    env.sh("live", "echo live >> log; grep -q installed /usr/bin/tool; ! pgrep -f 'do [d]ate'");
    env.dynocap(["daemon", "--stop"]).ok();
    env.dynocap(["fork", "base", "from-disk"]).ok();
    assert_eq!(env.phase("base"), "stopped");
    env.dynocap(["rm", "base", "--force", "--purge"]).ok();

    for (name, last) in [("live", "live"), ("from-disk", "base")] {
        env.dynocap(["finish", name]).ok();
        let patch = env.dynocap(["diff", name]).ok().stdout();
        assert!(patch.ends_with(&format!("\n imported\n+shared\n+{last}\n")), "{patch}");
    }
    env.dynocap(["fork", "live", "late"]).run().assert_fails(1, "completed");
}

/// The disk of a sandbox that nothing has reached is not copied, so each way to reach it counts.
#[test]
fn a_fork_has_the_files_however_they_came() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let project = env.project("app", &[("log", "imported\n")]);
    project.dynocap(["clone", ".", "base"]).ok();
    project.write("log", "later\n");
    env.dynocap(["fork", "base", "fresh"]).ok();
    project.dynocap(["cp", "log", "fresh:copied"]).ok();
    env.dynocap(["fork", "fresh", "child"]).ok();
    env.dynocap(["fork", "child", "grandchild"]).ok();
    env.dynocap(["daemon", "--stop"]).ok();
    env.dynocap(["start", "grandchild"]).ok();
    env.dynocap(["fork", "grandchild", "resumed"]).ok();

    assert_eq!(env.sh("resumed", "cat log copied"), "imported\nlater\n");
    assert_eq!(env.dynocap(["diff", "base"]).ok().stdout(), "");
}

#[test]
fn forks_of_a_vm_share_the_past_and_nothing_after() {
    forks_share_the_past_and_nothing_after(Backend::Vm);
}

#[cfg(target_os = "linux")]
#[test]
fn forks_of_namespaces_share_the_past_and_nothing_after() {
    forks_share_the_past_and_nothing_after(Backend::Namespace);
}
