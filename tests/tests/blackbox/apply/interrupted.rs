//! An apply is all or nothing under real signals, locally and with `--host`.

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use dynocap_tests::checkout::{Contents, contents, is_replacing};
use dynocap_tests::process::{Signal, kill};
use dynocap_tests::remote::RemoteHost;
use dynocap_tests::{Backend, Project, Running, TestEnv, binary, wait_until};

/// A finished task `t` that changes every file of its project.
struct Scene<'a> {
    env: &'a TestEnv,
    project: Project<'a>,
    files: Vec<String>,
}

impl<'a> Scene<'a> {
    fn new(env: &'a TestEnv, count: u32) -> Self {
        let files: Vec<_> = (0..count).map(|n| format!("d{:02}/f{n:04}", n / 100)).collect();
        let old: Vec<_> = files.iter().map(|path| (path.as_str(), "old\n")).collect();
        let project = env.directory("app", &old);
        project.dynocap(["clone", ".", "t"]).ok();
        env.sh("t", "for file in d*/f*; do echo new > $file; done");
        env.dynocap(["finish", "t"]).ok();
        Self { env, project, files }
    }

    fn all(&self, content: &str) -> Contents {
        self.files.iter().map(|path| (PathBuf::from(path), Some(content.to_owned()))).collect()
    }

    fn is_new(&self, index: usize) -> bool {
        fs::read(self.project.path().join(&self.files[index])).is_ok_and(|it| it == b"new\n")
    }

    /// Starts an apply, and suspends the process that writes when some files are new and some old.
    /// That is `daemon`, or without one the command itself.
    fn suspend_halfway(&self, daemon: Option<u32>) -> Running {
        let last = self.files.len() - 1;
        for _ in 0..20 {
            let mut apply = self.env.dynocap(["apply", "t"]).spawn();
            let writer = daemon.unwrap_or(apply.pid());
            while !self.is_new(0) && apply.is_running() {
                sleep(Duration::from_micros(200));
            }
            if apply.is_running() {
                kill(writer, Signal::STOP);
                // The signal takes a moment to reach a thread that is on another processor.
                sleep(Duration::from_millis(50));
                if !self.is_new(last - 100) {
                    return apply;
                }
                kill(writer, Signal::CONT);
            }
            // On a loaded machine, the apply can end before this thread runs again.
            let outcome = apply.wait();
            assert_eq!(outcome.code, 0, "{outcome}");
            self.make_old();
        }
        panic!("every apply ended before it could be suspended");
    }

    fn make_old(&self) {
        self.files.iter().for_each(|path| self.project.write(path, "old\n"));
    }

    /// The maps are too large to print.
    #[track_caller]
    fn assert_holds(&self, expected: &Contents) {
        let found = contents(self.project.path());
        let odd = found.iter().find(|(path, content)| expected.get(*path) != Some(content));
        assert_eq!((odd, found.len()), (None, expected.len()));
    }

    /// The writer of a cancelled apply may reach its commit before it hears of that.
    #[track_caller]
    fn assert_whole_and_make_old(&self) -> bool {
        let is_new = self.is_new(0);
        self.assert_holds(&self.all(if is_new { "new\n" } else { "old\n" }));
        self.make_old();
        is_new
    }

    fn ctrl_c_leaves_it_whole(&self, daemon: Option<u32>) {
        let mut apply = self.suspend_halfway(daemon);
        apply.signal(Signal::INT);
        kill(daemon.unwrap_or(apply.pid()), Signal::CONT);
        let outcome = apply.wait();
        match self.assert_whole_and_make_old() {
            false => outcome.assert_fails(130, "Interrupted. "),
            true if outcome.code == 0 => {}
            true => outcome.assert_fails(130, "the whole result was applied"),
        }
    }

    fn edits_survive_the_undo(&self, daemon: Option<u32>) {
        let apply = self.suspend_halfway(daemon);
        let mut expected = self.all("old\n");
        for path in [&self.files[0], self.files.last().unwrap()] {
            self.project.sh(&format!("echo mine >> {path}"));
            expected.insert(path.into(), Some("old\nmine\n".into()));
        }
        kill(daemon.unwrap_or(apply.pid()), Signal::CONT);
        apply.wait().assert_fails(1, "it changed while the result was being applied");
        self.assert_holds(&expected);
        self.make_old();
    }
}

#[test]
fn killing_the_daemon_during_an_apply_of_5000_files_leaves_them_all_old() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let scene = Scene::new(&env, 5000);
    let daemon = env.daemon_pid().unwrap();
    let apply = scene.suspend_halfway(Some(daemon));
    kill(daemon, Signal::KILL);
    apply.wait().assert_fails(1, "has been undone");
    scene.assert_holds(&scene.all("old\n"));

    env.dynocap(["apply", "t"]).ok();
    scene.assert_holds(&scene.all("new\n"));
}

#[test]
fn a_local_apply_survives_ctrl_c_kills_and_edits() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let scene = Scene::new(&env, 1000);
    let daemon = env.daemon_pid().unwrap();
    scene.ctrl_c_leaves_it_whole(Some(daemon));
    scene.edits_survive_the_undo(Some(daemon));

    scene.suspend_halfway(Some(daemon)).signal(Signal::KILL);
    kill(daemon, Signal::CONT);
    env.dynocap(["ls"]).ok();
    assert!(!is_replacing(env.home()));
    wait_until("the clean-up", || env.home().join("applying").read_dir().unwrap().count() == 0);
    scene.assert_whole_and_make_old();

    // Both processes die, as in a power cut, and a service manager starts the daemon again.
    scene.suspend_halfway(Some(daemon)).signal(Signal::KILL);
    kill(daemon, Signal::KILL);
    let other = TestEnv::on(Backend::CHEAPEST);
    let refused = other.dynocap(["clone", ".", "c"]).dir(scene.project.path()).run();
    refused.assert_fails(1, "belongs to an unfinished apply");
    assert!(scene.is_new(0));
    let _daemon = env.command(binary("dynocapd")).spawn();
    wait_until("the daemon", || env.daemon_pid().is_some());
    scene.assert_holds(&scene.all("old\n"));
    env.dynocap(["daemon", "--stop"]).ok();
}

#[test]
fn an_apply_with_a_host_survives_ctrl_c_kills_and_edits() {
    let host = RemoteHost::start(Backend::CHEAPEST, &[]);
    let env = host.user("ann");
    let scene = Scene::new(&env, 1000);
    scene.ctrl_c_leaves_it_whole(None);
    scene.edits_survive_the_undo(None);

    scene.suspend_halfway(None).signal(Signal::KILL);
    let cloned = scene.project.dynocap(["clone", ".", "c"]).ok();
    assert!(cloned.stderr().contains("has been undone"), "{cloned}");
    scene.assert_holds(&scene.all("old\n"));
    assert_eq!(env.sh("c", "cat d*/f* | sort -u; ls -A | grep -c ."), "old\n10\n");

    env.dynocap(["apply", "t"]).ok();
    scene.assert_holds(&scene.all("new\n"));
}
