//! Tells URLs from paths, and takes credentials out of them.

use bstr::{BString, ByteSlice};

/// Whether Git would take `source` for a URL: it has a colon before any slash. Such a directory
/// name needs `./` in front.
pub fn is_url(source: &str) -> bool {
    source.split('/').next().is_some_and(|start| start.contains(':'))
}

/// The URL as it may be shown or stored: without user name, password or query.
pub fn strip_userinfo(url: &str) -> String {
    Url::split(url).to_string_with(None)
}

/// A remote's URL without credentials, if it means anything away from this host.
pub fn remote_url_for_guest(url: &[u8]) -> Option<BString> {
    let text = url.to_str().ok().filter(|text| is_url(text) && !names_helper(text))?;
    let url = Url::split(text);
    (url.scheme != Some("file")).then(|| url.to_string_with(url.ssh_user()).into())
}

/// Whether it has the form `transport::address`, which an IPv6 address must not be taken for.
fn names_helper(url: &str) -> bool {
    url.split_once("::").is_some_and(|(start, _)| !start.contains(['/', '[']))
}

/// A URL in Git's syntax, which includes `user@host:path`.
pub struct Url<'a> {
    scheme: Option<&'a str>,
    pub user: Option<&'a str>,
    pub password: Option<&'a str>,
    /// From the host on.
    rest: &'a str,
}

impl<'a> Url<'a> {
    /// Accepts what may be fetched.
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
        // A colon that starts no port betrays a password with a slash in it.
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

    /// An SSH login such as `git` is part of the address. An HTTPS user name is often a token.
    pub fn ssh_user(&self) -> Option<&'a str> {
        self.user.filter(|_| self.is_ssh())
    }

    /// With its port.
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
