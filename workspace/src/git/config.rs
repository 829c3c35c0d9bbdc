//! Git settings: the user's, a repository's, and the subset that is copied to a guest.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use super::command::Git;
use super::object::Format;
use super::url::remote_url_for_guest;
use crate::root::read_text;

/// The settings that are copied to a guest. They affect `git status` or commits, and none names a
/// program.
const COPIED_KEYS: &[&str] = &[
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.quotepath",
    "core.safecrlf",
    "core.symlinks",
    "diff.renames",
    "status.renames",
    "status.showuntrackedfiles",
    "user.email",
    "user.name",
];
/// The settings of a sparse checkout.
pub const SPARSE_KEYS: [&str; 2] = ["core.sparsecheckout", "core.sparsecheckoutcone"];

/// What an import needs from the user's global Git configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GitSettings {
    pub user_name: String,
    pub user_email: String,
    pub global_ignore: Vec<u8>,
    pub global_attributes: Vec<u8>,
    /// Other settings, by lower-case key. Only the keys that affect `git status` are used.
    pub config: BTreeMap<String, String>,
}

impl GitSettings {
    /// Reads the current user's settings, as they apply in `dir`. Only clients may call this,
    /// because a daemon may serve other users. The result is empty if Git is not installed.
    pub fn of_user(dir: &Path) -> Self {
        let dir = if dir.is_dir() { dir } else { Path::new("/") };
        let git = Git::as_user().current_dir(dir);
        let listed = git.args(["config", "--list", "--null", "--show-scope"]).run();
        let listed = listed.unwrap_or_default();
        let fields: Vec<_> = listed.split_str("\0").collect();
        let settings = fields.as_chunks().0.iter();
        let own = settings.filter(|[scope, _]| !matches!(*scope, b"local" | b"worktree"));
        let config = Config::parse(&bstr::join("\0", own.map(|[_, setting]| setting)));

        let text = |key: &str| Some(config.get(key)?.to_str_lossy().into_owned());
        let identity = |variable, key| env::var(variable).ok().or_else(|| text(key));
        let global_file = |key: &str, default: &str| {
            let path = config.path(key, dir).or_else(|| {
                let base = env::var_os("XDG_CONFIG_HOME").filter(|base| !base.is_empty());
                let base =
                    base.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".config")));
                Some(base?.join(default))
            });
            path.map(|path| read_text(&path)).unwrap_or_default()
        };
        let copied = COPIED_KEYS.iter().filter(|key| !key.starts_with("user."));
        Self {
            user_name: identity("GIT_AUTHOR_NAME", "user.name").unwrap_or_default(),
            user_email: identity("GIT_AUTHOR_EMAIL", "user.email").unwrap_or_default(),
            global_ignore: global_file("core.excludesfile", "git/ignore"),
            global_attributes: global_file("core.attributesfile", "git/attributes"),
            config: copied.filter_map(|key| Some((key.to_string(), text(key)?))).collect(),
        }
    }
}

/// Keys and values, lowest precedence first. Sections and names are in lower case, as Git lists
/// them.
#[derive(Clone, Default)]
pub struct Config(Vec<(BString, BString)>);

impl Config {
    /// Parses the output of `git config --list --null`.
    pub fn parse(listed: &[u8]) -> Self {
        let settings = listed.split_str("\0").filter(|setting| !setting.is_empty());
        let pairs =
            settings.map(|setting| setting.split_once_str("\n").unwrap_or((setting, b"true")));
        Self(pairs.map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// The minimal settings with which Git accepts a directory as a repository.
    pub fn for_format(format: Format) -> Self {
        let mut config = Self::default();
        if format == Format::Sha256 {
            config.set("core.repositoryformatversion", "1");
            config.set("extensions.objectformat", "sha256");
        } else {
            config.set("core.repositoryformatversion", "0");
        }
        config
    }

    pub fn set(&mut self, key: &str, value: impl AsRef<[u8]>) {
        self.0.retain(|(other, _)| other != key);
        self.0.push((key.into(), value.as_ref().into()));
    }

    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.0.iter().rev().find(|(other, _)| other == key).map(|(_, value)| value.as_slice())
    }

    pub fn is_true(&self, key: &str) -> bool {
        let value = self.get(key).unwrap_or_default().to_ascii_lowercase();
        matches!(value.as_slice(), b"true" | b"yes" | b"on" | b"1")
    }

    pub fn path(&self, key: &str, relative_to: &Path) -> Option<PathBuf> {
        let path = Path::new(OsStr::from_bytes(self.get(key)?));
        match path.strip_prefix("~") {
            Ok(in_home) => Some(env::home_dir()?.join(in_home)),
            Err(_) => Some(relative_to.join(path)),
        }
    }

    pub fn format(&self) -> Format {
        match self.get("extensions.objectformat") {
            Some(b"sha256") => Format::Sha256,
            _ => Format::Sha1,
        }
    }

    /// Copies the settings that every guest gets. The repository's values override the user's.
    pub fn copy_settings(&mut self, user: &GitSettings, repository: &Config) {
        for &key in COPIED_KEYS {
            let global = match key {
                "user.name" => Some(&user.user_name),
                "user.email" => Some(&user.user_email),
                _ => user.config.get(key),
            };
            let global = global.filter(|value| !value.is_empty()).map(String::as_bytes);
            if let Some(value) = repository.get(key).or(global) {
                self.set(key, value);
            }
        }
    }

    pub fn copy_keys(&mut self, repository: &Config, keys: &[&str]) {
        let wanted = repository.0.iter().filter(|(key, _)| keys.iter().any(|other| key == other));
        self.0.extend(wanted.cloned());
    }

    /// Copies the remotes without their credentials. With `upstreams`, also copies what each branch
    /// tracks.
    pub fn copy_remotes(&mut self, repository: &Config, upstreams: bool) {
        for (key, value) in &repository.0 {
            let value = match split_key(key) {
                (b"remote", Some(_), b"url" | b"pushurl") => remote_url_for_guest(value),
                (b"remote", Some(_), b"fetch" | b"promisor" | b"partialclonefilter") => {
                    Some(value.clone())
                }
                (b"branch", Some(_), b"merge") if upstreams => Some(value.clone()),
                // The value is a remote's name or, after `git push -u URL`, a URL that may hold
                // credentials.
                (b"branch", Some(_), b"remote") if upstreams => {
                    Some(value.clone()).filter(|name| !name.contains(&b':'))
                }
                _ => None,
            };
            // The key can hold a URL too, as the name of a remote.
            if let Some(value) = value.filter(|_| !key.contains(&b':')) {
                self.0.push((key.clone(), value));
            }
        }
    }

    pub fn is_partial_clone(&self) -> bool {
        self.0
            .iter()
            .any(|(key, _)| key.ends_with(b".promisor") || key == "extensions.partialclone")
    }

    /// Turns a partial clone into an ordinary clone, which never fetches a missing object by
    /// itself.
    pub fn remove_promisors(&mut self) {
        self.0.retain(|(key, _)| !matches!(split_key(key).2, b"promisor" | b"partialclonefilter"));
    }

    pub fn to_text(&self) -> Vec<u8> {
        let quoted = |text: &[u8]| {
            let text = text.replace("\\", "\\\\").replace("\"", "\\\"").replace("\n", "\\n");
            [b"\"", &text.replace("\0", "")[..], b"\""].concat()
        };
        let (mut text, mut current) = (Vec::new(), None);
        for (key, value) in &self.0 {
            let (section, subsection, name) = split_key(key);
            if current.replace((section, subsection)) != Some((section, subsection)) {
                let subsection = subsection.map(|name| [b" ", &quoted(name)[..]].concat());
                text.extend([b"[", section, &subsection.unwrap_or_default(), b"]\n"].concat());
            }
            text.extend([b"\t", name, b" = ", &quoted(value), b"\n"].concat());
        }
        text
    }
}

fn split_key(key: &[u8]) -> (&[u8], Option<&[u8]>, &[u8]) {
    let (section, rest) = key.split_once_str(".").unwrap_or_default();
    match rest.rsplit_once_str(".") {
        Some((subsection, name)) => (section, Some(subsection), name),
        None => (section, None, rest),
    }
}
