//! A repository's name in an upload, which never holds a credential or a path on this machine.

use serde::{Deserialize, Serialize};
use url::Url;

const MAX_BYTES: usize = 512;

/// A name such as `example.com/owner/repo`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Repository(String);

impl Repository {
    /// Names the repository at a remote's URL. Returns `None` for a local remote.
    pub fn of_remote(remote: &str) -> Option<Self> {
        let url = match remote.split_once(':')? {
            (_, rest) if rest.starts_with("//") => remote.to_owned(),
            // Git reads `host:path` as SSH, unless a slash comes before the colon.
            (host, path) if !host.contains('/') => format!("ssh://{host}/{path}"),
            _ => return None,
        };
        let url = Url::parse(&url).ok().filter(|url| url.scheme() != "file")?;
        let path = url.path().trim_matches('/').trim_end_matches(".git").trim_end_matches('/');
        format!("{}/{path}", url.host_str()?.to_lowercase()).try_into().ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Repository {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_valid = name.len() <= MAX_BYTES
            && name.contains('/')
            && !name.split('/').any(str::is_empty)
            && !name.contains(|c: char| c.is_whitespace() || c.is_control() || "@:".contains(c))
            && !name.ends_with(".git");
        is_valid.then_some(Self(name)).ok_or("expected a name such as example.com/owner/repo")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_loses_all_but_its_host_and_path() {
        let name = |remote| Repository::of_remote(remote).map(|name| name.0);
        for remote in [
            "https://me:hunter2@Example.com:8443/a/b.git/?token=t#x",
            "git@example.com:a/b.git",
            "example.com:/a/b",
            "ssh://git@example.com:22/a/b/.git",
        ] {
            assert_eq!(name(remote).as_deref(), Some("example.com/a/b"), "{remote}");
        }
        for remote in
            ["/srv/b.git", "../a:b", "file://host/a/b", "https://example.com/", "ext::ssh -i key h"]
        {
            assert_eq!(name(remote), None, "{remote}");
        }
    }
}
