//! Tests that crash an apply, or save files during an apply, at every point between two changes to
//! the disk.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use dynocap_layer::LayerWriter;
use tempfile::TempDir;

use super::journal::{Journal, State};
use super::*;
use crate::export::{Change, Mode, Version};

thread_local! {
    /// When false, the tests simulate a disk that cannot exchange two names.
    pub static MAY_EXCHANGE: Cell<bool> = const { Cell::new(true) };
    static AT_CRASH_POINT: RefCell<Option<Box<dyn FnMut()>>> = const { RefCell::new(None) };
}

pub fn reach_crash_point() {
    AT_CRASH_POINT.with_borrow_mut(|hook| hook.as_mut().map(|hook| hook()));
}

/// Ends the work under test. No code in `apply` cleans up on drop, so the effect is the same as a
/// kill.
struct Crash;

fn crash() {
    panic::resume_unwind(Box::new(Crash));
}

/// Runs `work`, and calls `hook` at each crash point. Returns `None` if the hook crashed the work.
fn with_hook<T>(hook: impl FnMut() + 'static, work: impl FnOnce() -> T) -> Option<T> {
    AT_CRASH_POINT.set(Some(Box::new(hook)));
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    AT_CRASH_POINT.set(None);
    match outcome {
        Err(panic) if !panic.is::<Crash>() => panic::resume_unwind(panic),
        outcome => outcome.ok(),
    }
}

/// Runs `work`, and calls `event` at one crash point. Returns false if the work ends before that
/// point.
fn at_point(point: usize, event: impl FnOnce() + 'static, work: impl FnOnce()) -> bool {
    let (passed, mut event) = (Rc::new(Cell::new(0)), Some(event));
    let counter = passed.clone();
    let hook = move || {
        if counter.replace(counter.get() + 1) == point {
            event.take().unwrap()();
        }
    };
    with_hook(hook, work);
    passed.get() > point
}

/// Runs `case` for the points 0, 1, 2 and so on until it returns false, on both kinds of disk.
fn for_each_point(case: impl Fn(usize) -> bool) {
    for may_exchange in [true, false] {
        MAY_EXCHANGE.set(may_exchange);
        let points = (0..).inspect(|point| println!("point {point}, exchange {may_exchange}"));
        assert!(points.take_while(|&point| case(point)).count() > 15);
    }
}

/// Contents by path. A link's content is `->` and its target, and an empty directory's is `/`.
type Tree = BTreeMap<String, String>;

/// Each path with its old and its new content.
const CHANGES: [(&str, Option<&str>, Option<&str>); 11] = [
    ("a/b/added", None, Some("added\n")),
    ("binary", Some("\0old"), Some("\0new")),
    ("dir", None, Some("now a file\n")),
    ("dir/gone", Some("gone\n"), None),
    ("file", Some("file\n"), None),
    ("file/inside", None, Some("now a directory\n")),
    ("gone/deep/file", Some("gone\n"), None),
    ("link", Some("->old"), Some("->new")),
    ("long", Some("old\n2\n3\n4\n"), Some("new\n2\n3\n4\n")),
    ("short", Some("old\n"), Some("new\n")),
    ("z", Some("old\n"), Some("new\n")),
];
const EDITED: [&str; 3] = ["long", "short", "z"];

fn old() -> Tree {
    CHANGES.iter().filter_map(|&(path, old, _)| Some((path.into(), old?.into()))).collect()
}

fn new() -> Tree {
    CHANGES.iter().filter_map(|&(path, _, new)| Some((path.into(), new?.into()))).collect()
}

fn write_tree(root: &Path, tree: &Tree) {
    for (path, content) in tree {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match content.strip_prefix("->") {
            Some(target) => symlink(target, path).unwrap(),
            None => fs::write(path, content).unwrap(),
        }
    }
}

fn read_tree(root: &Path) -> Tree {
    let (mut tree, mut pending) = (Tree::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        let content = if let Ok(target) = path.read_link() {
            format!("->{}", target.display())
        } else if path.is_file() {
            fs::read_to_string(&path).unwrap()
        } else if path.read_dir().unwrap().next().is_none() {
            "/".to_owned()
        } else {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        };
        tree.insert(path.strip_prefix(root).unwrap().to_str().unwrap().into(), content);
    }
    tree
}

/// Appends a line to each of the `EDITED` files that exists, and returns those files.
fn append_lines(root: &Path) -> Vec<&'static str> {
    let append = |path: &&str| {
        let file = File::options().append(true).open(root.join(path));
        file.map(|mut file| file.write_all(b"mine\n").unwrap()).is_ok()
    };
    EDITED.into_iter().filter(append).collect()
}

fn with_lines(mut tree: Tree, edited: &[&str]) -> Tree {
    edited.iter().for_each(|&path| tree.get_mut(path).unwrap().push_str("mine\n"));
    tree
}

struct Fixture {
    scratch: TempDir,
    home: PathBuf,
    cache: PathBuf,
    project: PathBuf,
    baseline: Layer,
}

impl Fixture {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let [home, project] = ["home", "project"].map(|name| scratch.path().join(name));
        fs::create_dir(&home).unwrap();
        write_tree(&project, &old());
        let baseline = LayerWriter::create(&home.join("layer")).unwrap().finish().unwrap();
        Self { scratch, cache: home.join("cache"), home, project, baseline }
    }

    fn apply(&self) -> Result<(), ApplyError> {
        self.apply_unless(&|| false)
    }

    fn apply_unless(&self, cancelled: Cancelled<'_>) -> Result<(), ApplyError> {
        let mut spool = Spool::create(&self.baseline, &self.home).unwrap();
        let mut version = |content: &str| match content.strip_prefix("->") {
            Some(target) => Version::link(target.into()),
            None => {
                spool.write_all(content.as_bytes()).map(|()| spool.keep(Mode::Regular)).unwrap()
            }
        };
        let changes = CHANGES.map(|(path, old, new)| {
            let (before, after) = (old.map(&mut version), new.map(&mut version));
            Change { path: path.into(), from: None, before, after }
        });
        let target = Target::open(&self.project).unwrap();
        let _lock = recovery::lock_for_apply(&self.home, &target.path, cancelled)?;
        let plan = plan::Plan::new(&changes, &target, &mut spool, Default::default())?;
        commit::commit(
            &plan,
            &target,
            &spool,
            (&self.home, "result".into()),
            Some(&self.cache),
            cancelled,
        )
    }

    /// Crashes an apply when every file but `z` is new.
    fn half_applied() -> Self {
        let fixture = Self::new();
        let short = fixture.project.join("short");
        let hook = move || {
            if fs::read(&short).is_ok_and(|content| content == b"new\n") {
                crash();
            }
        };
        assert!(with_hook(hook, || fixture.apply()).is_none());
        fixture
    }

    /// Recovers, checks that no journal is left, and returns the project's contents.
    fn recovered_tree(&self) -> Tree {
        let recovered = recover(&self.home);
        assert!(Journal::list(&self.home).is_empty(), "{recovered:?}");
        read_tree(&self.project)
    }

    fn is_applied(&self) -> bool {
        applied_at(&self.home.join("result")).is_some()
    }

    fn expected(&self) -> Tree {
        if self.is_applied() { new() } else { old() }
    }

    /// An event that appends lines, and the files that it has edited.
    fn editor(&self) -> (impl FnOnce() + 'static, Rc<RefCell<Vec<&'static str>>>) {
        let (project, edited) = (self.project.clone(), Rc::new(RefCell::new(Vec::new())));
        let shared = edited.clone();
        (move || *shared.borrow_mut() = append_lines(&project), edited)
    }

    fn journal(&self) -> Journal {
        Journal::list(&self.home).pop().unwrap()
    }

    fn staging(&self) -> PathBuf {
        self.project.join(format!("{}{}", staging::PREFIX, self.journal().id))
    }
}

#[test]
fn a_crash_at_any_point_ends_all_old_or_all_new() {
    let completed = Cell::new(0);
    for_each_point(|point| {
        let fixture = Fixture::new();
        let crashed = at_point(point, crash, || fixture.apply().unwrap());
        if MAY_EXCHANGE.get() {
            assert!(EDITED.iter().all(|path| fixture.project.join(path).exists()));
        }
        assert_eq!(fixture.recovered_tree(), fixture.expected());
        completed.set(completed.get() + u32::from(crashed && fixture.is_applied()));
        fixture.apply().unwrap();
        assert_eq!((read_tree(&fixture.project), fixture.is_applied()), (new(), true));
        crashed
    });
    assert!(completed.get() > 0);
}

#[test]
fn files_saved_at_any_point_keep_their_edits() {
    for_each_point(|point| {
        let fixture = Fixture::new();
        let (edit, edited) = fixture.editor();
        let reached = at_point(point, edit, || match fixture.apply() {
            Ok(()) => assert!(fixture.is_applied()),
            Err(error) => assert!(matches!(error, ApplyError::Conflicts(_)), "{error}"),
        });
        assert_eq!(read_tree(&fixture.project), with_lines(fixture.expected(), &edited.borrow()));
        reached
    });
}

#[test]
fn files_saved_after_a_crash_at_any_point_keep_their_edits() {
    for_each_point(|point| {
        let fixture = Fixture::new();
        let crashed = at_point(point, crash, || fixture.apply().unwrap());
        let edited = append_lines(&fixture.project);
        assert_eq!(fixture.recovered_tree(), with_lines(fixture.expected(), &edited));
        crashed
    });
}

#[test]
fn a_recovery_can_crash_at_any_point() {
    for_each_point(|point| {
        let fixture = Fixture::half_applied();
        assert_eq!(append_lines(&fixture.project), EDITED);
        let crashed = at_point(point, crash, || drop(recover(&fixture.home)));
        assert_eq!(fixture.recovered_tree(), with_lines(old(), &EDITED));
        crashed
    });
}

#[test]
fn files_saved_at_any_point_of_a_recovery_keep_their_edits() {
    for_each_point(|point| {
        let fixture = Fixture::half_applied();
        let (edit, edited) = fixture.editor();
        let reached = at_point(point, edit, || drop(recover(&fixture.home)));
        assert_eq!(fixture.recovered_tree(), with_lines(old(), &edited.borrow()));
        reached
    });
}

#[test]
fn cancelling_at_any_point_changes_nothing() {
    for_each_point(|point| {
        let (fixture, asked) = (Fixture::new(), Cell::new(0));
        let outcome = fixture.apply_unless(&|| asked.replace(asked.get() + 1) >= point);
        assert!(matches!(outcome, Ok(()) | Err(ApplyError::Cancelled)), "{outcome:?}");
        assert_eq!(read_tree(&fixture.project), if outcome.is_ok() { new() } else { old() });
        assert!(Journal::list(&fixture.home).is_empty());
        outcome.is_err()
    });
}

#[test]
fn a_write_to_a_file_that_was_open_before_the_apply_survives() {
    let fixture = Fixture::new();
    let mut open = File::options().append(true).open(fixture.project.join("long")).ok();
    let short = fixture.project.join("short");
    let hook = move || {
        if fs::read(&short).unwrap() == b"new\n"
            && let Some(mut file) = open.take()
        {
            file.write_all(b"mine\n").unwrap();
        }
    };
    let error = with_hook(hook, || fixture.apply()).unwrap().unwrap_err();
    assert!(error.to_string().contains("\"long\": it changed while"), "{error}");
    assert_eq!(read_tree(&fixture.project), with_lines(old(), &["long"]));
}

#[test]
fn an_edit_that_cannot_be_merged_stays_and_the_earlier_file_is_kept() {
    let fixture = Fixture::half_applied();
    let kept = format!("dynocap-recovered-{}", &fixture.journal().id[..8]);
    let mine = [("a/b/added", "mine\n"), ("binary", "\0mine"), ("short", "mine\n")];
    let mine: Tree = mine.map(|(path, content)| (path.into(), content.into())).into();
    write_tree(&fixture.project, &mine);

    let told = recover(&fixture.home)[0].to_string();
    assert!(mine.keys().all(|path| told.contains(&format!("{path:?}: it stays"))), "{told}");
    assert!(told.contains(&format!("{kept}/binary")), "{told}");
    let mut expected = old();
    expected.extend(["binary", "short"].map(|it| (format!("{kept}/{it}"), old()[it].clone())));
    expected.extend(mine);
    assert_eq!(fixture.recovered_tree(), expected);
}

#[test]
fn a_checkout_that_the_user_has_repaired_stays_as_it_is() {
    for repaired in [old(), new()] {
        let fixture = Fixture::half_applied();
        let (staging, aside) = (fixture.staging(), fixture.scratch.path().join("aside"));
        fs::rename(&staging, &aside).unwrap();
        fs::remove_dir_all(&fixture.project).unwrap();
        write_tree(&fixture.project, &repaired);
        fs::rename(aside, staging).unwrap();
        assert_eq!(fixture.recovered_tree(), repaired);
        assert_eq!(fixture.expected(), repaired);
    }
}

#[test]
fn without_its_staging_directory_an_apply_can_only_be_repeated() {
    let fixture = Fixture::half_applied();
    fs::remove_dir_all(fixture.staging()).unwrap();
    assert!(matches!(recover(&fixture.home)[0].outcome, Outcome::Abandoned));
    fixture.apply().unwrap();
    assert_eq!(read_tree(&fixture.project)["z"], "new\n");
}

#[test]
fn an_import_recovers_a_moved_project_and_refuses_one_of_another_home() {
    let mut fixture = Fixture::half_applied();
    let moved = fixture.scratch.path().join("moved");
    fs::rename(&fixture.project, &moved).unwrap();
    fixture.project = moved.clone();
    assert!(recover(&fixture.home).is_empty());

    let error = recover_before_import(fixture.scratch.path(), &moved, &|| false).unwrap_err();
    assert!(matches!(error, ApplyError::HalfApplied { .. }), "{error}");
    assert_eq!(recover_before_import(&fixture.home, &moved, &|| false).unwrap().len(), 1);
    assert_eq!(read_tree(&moved), old());
}

#[test]
fn a_result_cannot_write_in_the_home() {
    let mut fixture = Fixture::new();
    fixture.home = fixture.project.join("a");
    fs::create_dir(&fixture.home).unwrap();
    let error = fixture.apply().unwrap_err();
    assert!(error.to_string().contains("\"a\": it is dynocap's home"), "{error}");
    assert!(!fixture.home.join("b").exists());
}

#[test]
fn a_result_cannot_write_in_the_cache() {
    let mut fixture = Fixture::new();
    fixture.cache = fixture.project.join("a");
    fs::create_dir(&fixture.cache).unwrap();
    let error = fixture.apply().unwrap_err();
    assert!(error.to_string().contains("\"a\": it is dynocap's cache"), "{error}");
    assert!(!fixture.cache.join("b").exists());
}

#[test]
fn a_forged_journal_writes_nothing_outside_the_directory_that_holds_its_staging() {
    let json = |path: &[u8]| serde_json::to_string(path).unwrap();
    for forged in ["../outside/long", "/long", ".git/long", "out/long", "directory"] {
        let fixture = Fixture::half_applied();
        let outside = fixture.scratch.path().canonicalize().unwrap().join("outside");
        let project = fixture.project.canonicalize().unwrap();
        write_tree(&outside, &new());
        symlink(&outside, project.join("out")).unwrap();
        let [from, to] = match forged {
            "directory" => [&project, &outside].map(|it| json(it.as_os_str().as_encoded_bytes())),
            path => [json(b"long"), json(path.as_bytes())],
        };
        let journal = fixture.journal();
        let text = fs::read_to_string(journal.path()).unwrap();
        assert!(journal.state == State::Replacing && text.contains(&from));
        fs::write(journal.path(), text.replace(&from, &to)).unwrap();

        recover(&fixture.home);
        assert_eq!(read_tree(&outside), new(), "{forged}");
        assert!(!project.join(".git").exists());
    }
}
