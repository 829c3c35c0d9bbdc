//! Random trees and random edits from a seed. The black-box tests include this file too.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use bstr::{BString, ByteSlice};
use rand::prelude::*;

/// Files and links by path. As in Git, directories are implied.
pub type Tree = BTreeMap<BString, Node>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    File { content: BString, executable: bool },
    Link(BString),
}

pub fn write_tree(tree: &Tree, root: &Path) {
    for (path, node) in tree {
        let path = root.join(OsStr::from_bytes(path));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match node {
            Node::Link(target) => symlink(OsStr::from_bytes(target), path).unwrap(),
            Node::File { content, executable } => {
                fs::write(&path, content).unwrap();
                let mode = if *executable { 0o755 } else { 0o644 };
                fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
            }
        }
    }
}

/// Reads everything in `root` except `.git`.
pub fn read_tree(root: &Path) -> Tree {
    let mut tree = Tree::new();
    let mut directories = vec![root.to_owned()];
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
            let (path, metadata) = (entry.path(), entry.metadata().unwrap());
            let key = path.strip_prefix(root).unwrap().as_os_str().as_bytes().into();
            if entry.file_name() == ".git" {
                continue;
            } else if metadata.is_dir() {
                directories.push(path);
            } else if metadata.is_symlink() {
                let target = fs::read_link(path).unwrap().into_os_string().into_vec();
                tree.insert(key, Node::Link(target.into()));
            } else {
                let executable = metadata.permissions().mode() & 0o100 != 0;
                tree.insert(
                    key,
                    Node::File { content: fs::read(path).unwrap().into(), executable },
                );
            }
        }
    }
    tree
}

/// There are few names, so that paths often collide and change type.
const NAMES: &[&[u8]] = &[
    b"a",
    b"b",
    b"src",
    b"lib.rs",
    b"README",
    b"readme",
    b"my logo.png",
    b" lead",
    b"trail ",
    b"a b/c",
    b"-rf",
    b"tab\there",
    b"new\nline",
    b"cr\r",
    b"q\"uote",
    b"it's",
    b"back\\slash",
    b"caf\xc3\xa9",
    b"cafe\xcc\x81",
    b"\xff\xfe",
    b"\x1b[2J",
    b"*",
    b"dev/null",
    b"x b/x",
    b".hidden",
];
const LINES: &[&[u8]] = &[
    b"\n",
    b"}\n",
    b"dos\r\n",
    b"\r\n",
    b"-- a/x\n",
    b"++ b/x\n",
    b"@@ -1 +1 @@\n",
    b"trailing \n",
    b"diff --git a/x b/x\n",
    b"\\ No newline at end of file\n",
    b"GIT binary patch\n",
    b"\xe9\xff\n",
];
const TARGETS: &[&[u8]] =
    &[b"..", b"/", b"/etc/passwd", b"dangling", b"../up", b"odd \xff\ntarget"];

/// A tree before and after random edits.
pub struct Case {
    pub before: Tree,
    pub after: Tree,
    /// A shell script that makes the same edits in the current directory.
    pub script: String,
    random: StdRng,
}

impl Case {
    pub fn new(seed: u64) -> Self {
        let random = StdRng::seed_from_u64(seed);
        let mut case =
            Self { before: Tree::new(), after: Tree::new(), script: String::new(), random };
        for _ in 0..case.random.random_range(0..24) {
            let path = case.new_path();
            case.create(path);
        }
        case.before = case.after.clone();
        case.script = "set -e\n".to_owned();
        for _ in 0..case.random.random_range(1..12) {
            case.edit();
        }
        case
    }

    fn edit(&mut self) {
        let Some(file) = self.after.keys().choose(&mut self.random).cloned() else {
            let path = self.new_path();
            return self.create(path);
        };
        let ends = file.find_iter("/").chain([file.len()]);
        let file_or_directory: BString = file[..ends.choose(&mut self.random).unwrap()].into();
        let (fresh, below) = (self.new_path(), self.new_path());
        match (self.random.random_range(0..12), self.after[&file].clone()) {
            (0, _) => self.create(fresh),
            (1, _) => self.create(file_or_directory),
            (2, _) => self.remove(&file_or_directory),
            (3, _) => {
                self.remove(&file_or_directory);
                self.create(bstr::join("/", [file_or_directory, below]).into());
            }
            (4 | 5, _) => self.rename(&file_or_directory, &fresh),
            (6, Node::File { content, executable }) => {
                self.run(if executable { "chmod -x" } else { "chmod +x" }, &[&file]);
                self.after.insert(file, Node::File { content, executable: !executable });
            }
            (choice @ 7..=10, Node::File { content, executable }) => {
                let content = self.alter(&content);
                self.write(&file, content, executable);
                if choice == 7 {
                    self.rename(&file, &fresh);
                }
            }
            _ => self.run("touch -h", &[&file]),
        }
    }

    fn new_path(&mut self) -> BString {
        let depth = self.random.random_range(1..=3);
        let mut name = |level: usize| {
            let common = if level + 1 < depth && self.random.random() { 3 } else { NAMES.len() };
            NAMES[self.random.random_range(..common)]
        };
        bstr::join("/", (0..depth).map(&mut name)).into()
    }

    fn text(&mut self, lines: usize) -> Vec<u8> {
        let mut line = |_| match self.random.random_ratio(1, 4) {
            true => LINES.choose(&mut self.random).unwrap().to_vec(),
            false => format!("line {}\n", self.random.random::<u16>()).into_bytes(),
        };
        (0..lines).flat_map(&mut line).collect()
    }

    fn alter(&mut self, content: &[u8]) -> BString {
        let mut content = content.to_vec();
        for _ in 0..self.random.random_range(1..4) {
            let start = self.random.random_range(..=content.len());
            let lines = self.random.random_range(0..3);
            let text = self.text(lines);
            match self.random.random_range(0..8) {
                0 => content.truncate(start),
                1 => content.extend(text),
                2 => content.insert(start, 0),
                3..=5 if start < content.len() => content[start] ^= 1,
                _ => drop(content.splice(start..content.len().min(start + 20), text)),
            }
        }
        content.into()
    }

    fn create(&mut self, path: BString) {
        self.make_room(&path);
        let size = self.random.random_range(1..60);
        let content = match self.random.random_range(0..12) {
            0 | 1 => {
                let target = BString::from(*TARGETS.choose(&mut self.random).unwrap());
                self.run("ln -s", &[&target, &path]);
                self.after.insert(path, Node::Link(target));
                return;
            }
            2 => Vec::new(),
            3 => b"the same\n".to_vec(),
            4 => (0..size * 3).map(|_| self.random.random()).collect(),
            5 => (0..size * 300).map(|_| self.random.random()).collect(),
            _ => self.text(size),
        };
        let executable = self.random.random_ratio(1, 5);
        self.write(&path, content.into(), executable);
        if executable {
            self.run("chmod +x", &[&path]);
        }
    }

    fn write(&mut self, path: &BString, content: BString, executable: bool) {
        self.script += &format!("printf '{}' > {}\n", escaped(&content), word(path));
        self.after.insert(path.clone(), Node::File { content, executable });
    }

    fn remove(&mut self, path: &BString) {
        self.run("rm -rf", &[path]);
        self.after.retain(|other, _| !is_within(other, path));
    }

    /// Removes whatever is at `path`, and makes every parent of `path` a directory.
    fn make_room(&mut self, path: &BString) {
        let above = self.after.keys().find(|other| is_within(path, other)).cloned();
        self.remove(above.as_ref().unwrap_or(path));
        if let Some((parent, _)) = path.rsplit_once_str("/") {
            self.run("mkdir -p", &[&parent.into()]);
        }
    }

    fn rename(&mut self, from: &BString, to: &BString) {
        if is_within(from, to) || is_within(to, from) {
            return;
        }
        self.make_room(to);
        self.run("mv", &[from, to]);
        let moved: Vec<_> = self.after.extract_if(.., |path, _| is_within(path, from)).collect();
        for (path, node) in moved {
            self.after.insert([to.as_slice(), &path[from.len()..]].concat().into(), node);
        }
    }

    fn run(&mut self, command: &str, operands: &[&BString]) {
        let operands: Vec<_> = operands.iter().map(|operand| word(operand)).collect();
        self.script += &format!("{command} -- {}\n", operands.join(" "));
    }
}

fn is_within(path: &[u8], directory: &[u8]) -> bool {
    path.strip_prefix(directory).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

/// Escapes bytes in a form that both `printf` and Bash's `$'…'` understand.
fn escaped(bytes: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b' ' | b'/' | b'.' | b'a'..=b'z' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    bytes.iter().map(escape).collect()
}

fn word(bytes: &[u8]) -> String {
    format!("$'{}'", escaped(bytes))
}
