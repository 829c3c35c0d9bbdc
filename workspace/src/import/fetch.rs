//! Checks out a repository from an HTTPS or SSH URL.

use std::path::{self, Path, PathBuf};
use std::{env, fmt};

use bstr::ByteSlice;
use percent_encoding::percent_decode_str;

use super::ImportError;
use crate::git::GitError;
use crate::git::command::{Cancelled, Git};
use crate::git::url::{Url, strip_userinfo};

/// A credential helper that reads the credentials from its environment, which other users cannot
/// see.
const CREDENTIAL_HELPER: &str = "!f() { test \"$1\" != get || printf 'username=%s\\npassword=%s\\n' \
                                 \"$DYNOCAP_GIT_USER\" \"$DYNOCAP_GIT_PASSWORD\"; }; f";

#[derive(Clone, Default)]
pub struct Remote {
    pub url: String,
    /// A branch, tag or commit. The default is the remote's HEAD.
    pub reference: Option<String>,
    /// The password for an HTTPS URL.
    pub token: Option<String>,
    pub ssh_key: Option<PathBuf>,
    /// Whether to use this process's Git and SSH settings, as a client does. A daemon must not use
    /// its own account's settings for clients, and so fetches only over HTTPS.
    pub use_user_config: bool,
}

impl Remote {
    /// Runs the checks that [`fetch`] makes before connecting.
    pub fn check(&self) -> Result<(), ImportError> {
        Session::new(self, &|| false).map(drop)
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").field("url", &strip_userinfo(&self.url)).finish_non_exhaustive()
    }
}

/// Clones the remote into `into`, which must be missing or empty. Submodules are not fetched,
/// because the repository chose their URLs and the user did not.
pub fn fetch(remote: &Remote, into: &Path, cancelled: Cancelled<'_>) -> Result<(), ImportError> {
    let into = path::absolute(into).map_err(ImportError::io("find", into))?;
    let session = Session::new(remote, cancelled)?;
    session.check_out(&into).map_err(|error| match error {
        ImportError::Git { mut message, .. } => {
            for secret in [&session.user, &session.password].into_iter().flatten() {
                message = message.replace(secret, "***");
            }
            ImportError::Fetch { url: strip_userinfo(&remote.url), message }
        }
        other => other,
    })
}

struct Session<'a> {
    remote: &'a Remote,
    url: Url<'a>,
    user: Option<String>,
    password: Option<String>,
    ssh_command: Option<String>,
    cancelled: Cancelled<'a>,
}

impl<'a> Session<'a> {
    fn new(remote: &'a Remote, cancelled: Cancelled<'a>) -> Result<Self, ImportError> {
        let url = Url::parse(&remote.url).map_err(ImportError::BadUrl)?;
        let decoded = |part: Option<&str>| {
            let part = part.filter(|part| !part.is_empty() && !url.is_ssh())?;
            Some(percent_decode_str(part).decode_utf8_lossy().into_owned())
        };
        let token = remote.token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        let user = decoded(url.user);
        let password = token.map(str::to_owned).or_else(|| decoded(url.password));
        for (refused, reason) in [
            (url.is_ssh() && !remote.use_user_config, "the daemon fetches HTTPS only"),
            (url.is_ssh() && token.is_some(), "a token needs an HTTPS URL"),
            (!url.is_ssh() && remote.ssh_key.is_some(), "an SSH key needs an SSH URL"),
            (
                [&user, &password].into_iter().flatten().any(|s| s.contains(char::is_control)),
                "its credentials have a control character",
            ),
        ] {
            if refused {
                return Err(ImportError::BadUrl(reason));
            }
        }
        if let Some(name) = &remote.reference
            && (name.is_empty()
                || name.starts_with(['-', '+'])
                || name.contains(|c: char| c.is_control() || " :*?[\\".contains(c)))
        {
            return Err(ImportError::BadReference(name.clone()));
        }
        let ssh_command = remote.ssh_key.as_deref().map(ssh_command).transpose()?;
        Ok(Self { remote, url, user, password, ssh_command, cancelled })
    }

    fn check_out(&self, into: &Path) -> Result<(), ImportError> {
        let address = self.url.to_string_with(self.url.ssh_user());
        let clone = self.git().args(["clone", "--quiet", "--template=", "--origin=origin"]);
        let clone = clone.args(self.remote.reference.as_ref().map(|_| "--no-checkout"));
        clone.args(["--no-recurse-submodules", "--", &address]).args([into]).run()?;
        let Some(reference) = &self.remote.reference else { return Ok(()) };

        let git = || self.git().current_dir(into);
        let exists = |name: &str| {
            let commit = format!("{name}^{{commit}}");
            git().args(["rev-parse", "--quiet", "--verify", &commit]).query().map(|id| id.is_some())
        };
        let branch = reference.strip_prefix("refs/heads/").unwrap_or(reference);
        let upstream = format!("refs/remotes/origin/{branch}");
        let target = if branch != "HEAD" && exists(&upstream)? {
            vec!["-B", branch, "--track", &upstream]
        } else if exists(reference)? {
            vec!["--detach", reference]
        } else {
            // A clone does not fetch every ref. For example, it leaves out pull requests and their
            // commits.
            match git().args(["fetch", "--quiet", "origin", reference]).run() {
                Err(GitError::Failed { message, .. })
                    if message.contains("find remote ref") || message.contains("not our ref") =>
                {
                    let (url, reference) = (strip_userinfo(&address), reference.clone());
                    return Err(ImportError::UnknownReference { url, reference });
                }
                fetched => fetched?,
            };
            vec!["--detach", "FETCH_HEAD"]
        };
        git().args(["checkout", "--quiet", "--force"]).args(target).args(["--"]).run()?;
        Ok(())
    }

    fn git(&self) -> Git<'a> {
        let mut settings = vec![("core.hooksPath", "/dev/null"), ("core.fsmonitor", "false")];
        let (mut git, mut count) = (Git::isolated(), 0);
        if self.remote.use_user_config {
            git = Git::as_user();
            count = env::var("GIT_CONFIG_COUNT").map_or(0, |count| count.parse().unwrap_or(0));
        } else {
            settings.extend([("http.lowSpeedLimit", "1"), ("http.lowSpeedTime", "120")]);
            // Without a HOME, curl finds the account's `.netrc` through the password file.
            git = git.env("HOME", "/dev/null");
            // The host's CA roots are passed on, because they do not belong to any one user.
            for (ours, gits) in
                [("SSL_CERT_FILE", "GIT_SSL_CAINFO"), ("SSL_CERT_DIR", "GIT_SSL_CAPATH")]
            {
                if let Some(path) = env::var_os(ours) {
                    git = git.env(gits, path);
                }
            }
        }
        // The credentials are set for this server only, so that a redirect to another server does
        // not receive them.
        let key = |name| format!("credential.https://{}.{name}", self.url.host());
        let (helper, username) = (key("helper"), key("username"));
        settings.extend(self.user.as_deref().map(|user| (username.as_str(), user)));
        if self.password.is_some() {
            // An empty value disables the user's own helpers, which would answer first or store the
            // token.
            settings.push((&helper, ""));
        }
        if self.password.is_some() || self.user.is_some() {
            settings.push((&helper, CREDENTIAL_HELPER));
            git = git
                .env("DYNOCAP_GIT_USER", self.user.as_deref().unwrap_or("x-access-token"))
                .env("DYNOCAP_GIT_PASSWORD", self.password.as_deref().unwrap_or_default());
        }
        if let Some(command) = &self.ssh_command {
            git = git.env("GIT_SSH_COMMAND", command);
        }
        for (key, value) in settings {
            git = git.env(format!("GIT_CONFIG_KEY_{count}"), key);
            git = git.env(format!("GIT_CONFIG_VALUE_{count}"), value);
            count += 1;
        }
        let git = git.env("GIT_CONFIG_COUNT", count.to_string());
        git.env("GIT_ALLOW_PROTOCOL", "https:ssh").until(self.cancelled)
    }
}

/// Returns the user's SSH command, with options to offer `key` and no key from an agent.
fn ssh_command(key: &Path) -> Result<String, ImportError> {
    let found = key.canonicalize().map_err(ImportError::io("read the SSH key", key))?;
    let quoted = found.to_str().and_then(|path| shlex::try_quote(path).ok());
    let quoted = quoted.ok_or(ImportError::BadUrl("the SSH key's path is not UTF-8"))?;
    let base = match env::var("GIT_SSH_COMMAND") {
        Ok(command) => command,
        Err(_) => {
            let git = Git::as_user().current_dir(Path::new("/"));
            let configured = git.args(["config", "--get", "core.sshCommand"]).query()?;
            configured.map_or("ssh".to_owned(), |command| command.to_str_lossy().into_owned())
        }
    };
    Ok(format!("{base} -o IdentitiesOnly=yes -i {quoted}"))
}
