//! The fault test's checkout, to which every round applies the same result.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use crate::checkout::{Contents, contents, is_replacing};
use crate::{Project, Running, TestEnv, wait_until};

/// The finished task whose result is applied.
pub const TASK: &str = "result";
const FILES: u32 = 60;
/// Edits, adds, deletes and renames files, and turns a file into a directory and back.
const EDITS: &str = "for file in edited/*; do echo new >> $file; done
mv moved renamed; rm -r directory file; echo new > directory; mkdir file; echo new > file/inside";

pub struct Checkout<'a> {
    env: &'a TestEnv,
    project: Project<'a>,
    old: Contents,
    new: Contents,
}

impl<'a> Checkout<'a> {
    pub fn new(env: &'a TestEnv) -> Self {
        let files = [("moved/a", "a\n"), ("directory/b", "b\n"), ("file", "c\n")];
        let project = env.directory("checkout", &files);
        (0..FILES).for_each(|number| project.write(format!("edited/{number}"), "old\n"));
        project.dynocap(["clone", ".", TASK]).ok();
        env.sh(TASK, EDITS);
        env.dynocap(["finish", TASK]).ok();

        let old = contents(project.path());
        project.sh(EDITS);
        let checkout = Self { env, new: contents(project.path()), project, old };
        checkout.make_old();
        checkout
    }

    fn make_old(&self) {
        fs::remove_dir_all(self.project.path()).unwrap();
        for (path, content) in &self.old {
            self.project.write(path, content.as_ref().expect("no directory is empty"));
        }
    }

    pub fn start_apply(&self) -> Running {
        self.env.dynocap(["apply", TASK]).spawn()
    }

    /// Returns once the first file has moved, or the apply has ended.
    pub fn wait_for_replacing(&self, apply: &mut Running) {
        while self.project.path().join("directory/b").exists() && apply.is_running() {
            sleep(Duration::from_micros(100));
        }
    }

    /// Runs one more command, and requires the checkout to be all old or all new after it. Returns
    /// whether it was new, and leaves it old.
    pub fn audit(&self, acknowledged: bool) -> bool {
        self.env.dynocap(["ls"]).ok();
        assert!(!is_replacing(self.env.home()), "a command returned during an apply");
        // A daemon whose client was killed may still be deleting its staging directory.
        let journals = self.env.home().join("applying");
        wait_until("no journal is left", || journals.read_dir().map_or(0, Iterator::count) == 0);
        let found = contents(self.project.path());
        let is_new = found == self.new;
        assert!(is_new || found == self.old, "the checkout is neither old nor new: {found:#?}");
        assert!(is_new || !acknowledged, "an acknowledged apply is lost");
        if is_new {
            self.make_old();
        }
        is_new
    }
}
