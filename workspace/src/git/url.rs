//! Parses Git URLs, distinguishes them from paths, and removes their credentials.

use bstr::{BString, ByteSlice};

/// Whether Git would treat `source` as a URL, which is when a colon comes before any slash. A
/// directory with such a name needs `./` in front.
pub fn is_url(source: &str) -> bool {
    source.split('/').next().is_some_and(|start| start.contains(':'))
}

/// Returns the URL without user name, password or query, so that it is safe to show or store.
pub fn strip_userinfo(url: &str) -> String {
    Url::split(url).to_string_with(None)
}

/// Returns a remote's URL without credentials. Returns `None` for a local path or a remote helper,
/// which a guest cannot use.
pub fn remote_url_for_guest(url: &[u8]) -> Option<BString> {
    let text = url.to_str().ok().filter(|text| is_url(text) && !names_helper(text))?;
    let url = Url::split(text);
    (url.scheme != Some("file")).then(|| url.to_string_with(url.ssh_user()).into())
}

/// Whether the URL has the form `transport::address`. An IPv6 address does not count.
fn names_helper(url: &str) -> bool {
    url.split_once("::").is_some_and(|(start, _)| !start.contains(['/', '[']))
}

/// A URL in Git's syntax, which includes `user@host:path`.
pub struct Url<'a> {
    scheme: Option<&'a str>,
    pub user: Option<&'a str>,
    pub password: Option<&'a str>,
    /// The host, port and path.
    rest: &'a str,
}

impl<'a> Url<'a> {
    /// Parses a URL that may be fetched. The error is the reason for refusing the URL.
    pub fn parse(text: &'a str) -> Result<Self, &'static str> {
        let url = Self::split(text);
        let is_helper = names_helper(text);
        let refusal = if [text, url.rest, url.user.unwrap_or_default()]
            .iter()
            .any(|part| part.trim_start_matches('[').starts_with('-'))
        {
            "it looks like an option"
        } else if text.contains(char::is_control) {
            "it has a control character"
        } else if is_helper || !is_url(text) || !(url.is_ssh() || url.scheme == Some("https")) {
            "only HTTPS and SSH are supported"
        } else if url.host().is_empty() || url.rest.starts_with(':') {
            "it has no host"
        } else {
            return Ok(url);
        };
        Err(refusal)
    }

    fn split(text: &'a str) -> Self {
        let (scheme, rest) = text.split_once("://").map_or((None, text), |(s, r)| (Some(s), r));
        let authority = &rest[..rest.find('/').unwrap_or(rest.len())];
        // A colon that is not followed by a port number means that the password contains a slash.
        let has_bad_port = scheme.is_some()
            && !authority.contains(['@', '['])
            && authority.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
        let Some(at) = (if has_bad_port { rest } else { authority }).rfind('@') else {
            return Self { scheme, user: None, password: None, rest };
        };
        let (userinfo, rest) = (&rest[..at], &rest[at + 1..]);
        let (user, password) =
            userinfo.split_once(':').map_or((userinfo, None), |(u, p)| (u, Some(p)));
        Self { scheme, user: Some(user), password, rest }
    }

    pub fn is_ssh(&self) -> bool {
        matches!(self.scheme, None | Some("ssh" | "git+ssh" | "ssh+git"))
    }

    /// The user name of an SSH URL, such as `git`, which is part of the address. An HTTPS user name
    /// is not returned, because it is often a token.
    pub fn ssh_user(&self) -> Option<&'a str> {
        self.user.filter(|_| self.is_ssh())
    }

    /// The host, including its port.
    pub fn host(&self) -> &'a str {
        self.rest.split('/').next().unwrap_or_default()
    }

    pub fn to_string_with(&self, user: Option<&str>) -> String {
        let scheme = self.scheme.map(|scheme| format!("{scheme}://")).unwrap_or_default();
        let user = user.map(|user| format!("{user}@")).unwrap_or_default();
        let query = self.rest.find(['?', '#']).filter(|_| !self.is_ssh());
        format!("{scheme}{user}{}", &self.rest[..query.unwrap_or(self.rest.len())])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_stripped() {
        for (url, shown, in_guest) in [
            ("https://me:s3cret@h.test/a@b.git", "https://h.test/a@b.git", None),
            ("https://s3cret@h.test:8443/a?token=s3cret", "https://h.test:8443/a", None),
            ("https://me:s3/c@ret@h.test/a", "https://h.test/a", None),
            ("ssh://git:s3cret@[::1]:22/a", "ssh://[::1]:22/a", Some("ssh://git@[::1]:22/a")),
            ("git@h.test:team/a.git", "h.test:team/a.git", Some("git@h.test:team/a.git")),
        ] {
            assert!(Url::parse(url).is_ok(), "{url}");
            assert_eq!(strip_userinfo(url), shown);
            assert_eq!(remote_url_for_guest(url.as_bytes()).unwrap(), in_guest.unwrap_or(shown));
        }
    }

    #[test]
    fn only_https_and_ssh_are_fetched() {
        for url in [
            "ext::sh -c id",
            "https::https://h.test/a",
            "-uid:a",
            "ssh://-oProxyCommand=id/a",
            "git@-oProxyCommand=id:a",
            "file:///a",
            "http://h.test/a",
            "https:///a",
            "https://h.test/a\nb",
        ] {
            assert!(is_url(url) && Url::parse(url).is_err(), "{url}");
        }
        assert!(![".", "a/b", "./a:b", "/a://b"].into_iter().any(is_url));
    }
}
