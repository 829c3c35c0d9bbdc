//! The ChatGPT logins that Codex, OpenCode and Pi store on this machine.
//!
//! Only a login's access token is taken. A refresh token works once, so only the harness that stored
//! it may use it: any other use would sign the user out.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;
use std::{env, fs, io};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;
use strum::VariantArray;

use crate::agents::HarnessId;
use crate::environment;
use crate::error::HarnessError;
use crate::provider::{
    Access, CHATGPT, CHATGPT_CLAIM, MIN_KEY_BYTES, OPENAI, PI_CHATGPT, Provider, Route,
};

/// Pi is asked to renew a token that lasts fewer minutes than this.
const MIN_MINUTES: u64 = 15;
const SECRET_FIELDS: [&str; 7] =
    ["access", "refresh", "key", "access_token", "refresh_token", "id_token", "OPENAI_API_KEY"];

/// Returns the harness's logins for these providers. A login that cannot be used is an error only if
/// there is no other.
pub(crate) fn find(
    id: HarnessId,
    providers: &[Provider],
    program: &Path,
) -> Result<Vec<Access>, HarnessError> {
    let Some(path) = file(id) else { return Ok(Vec::new()) };
    let stored = match read(&path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.map_err(|cause| HarnessError::UnreadableLogin { id, path, cause })?,
    };
    let logins = providers.iter().filter_map(|provider| Login::of(id, provider.name, &stored));
    let (usable, failed): (Vec<_>, _) =
        logins.map(|login| login.access(id, program)).partition(Result::is_ok);
    if usable.is_empty() { failed } else { usable }.into_iter().collect()
}

/// The tokens and keys that any harness has stored on this machine, whether or not they are in use.
pub fn stored_secrets() -> Vec<String> {
    let stored = HarnessId::VARIANTS.iter().filter_map(|&id| read(&file(id)?).ok());
    stored.flat_map(|stored| secrets_in(&stored)).collect()
}

/// The tokens and keys in the content of a harness's `auth.json`.
fn secrets_in(stored: &Value) -> Vec<String> {
    let entries = stored.as_object().into_iter().flat_map(|entries| entries.values());
    let values = entries.chain([stored]).flat_map(|entry| SECRET_FIELDS.map(|name| &entry[name]));
    let secrets = values.filter_map(Value::as_str).filter(|it| it.len() >= MIN_KEY_BYTES);
    secrets.map(String::from).collect()
}

fn file(id: HarnessId) -> Option<PathBuf> {
    let (variable, directory, name) = match id {
        HarnessId::Codex => ("CODEX_HOME", ".codex", "auth.json"),
        HarnessId::Opencode => ("XDG_DATA_HOME", ".local/share", "opencode/auth.json"),
        HarnessId::Pi => ("PI_CODING_AGENT_DIR", ".pi/agent", "auth.json"),
        HarnessId::ClaudeCode | HarnessId::Cursor | HarnessId::Antigravity => return None,
    };
    let moved = env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
    Some(moved.or_else(|| Some(env::home_dir()?.join(directory)))?.join(name))
}

fn read(path: &Path) -> io::Result<Value> {
    Ok(serde_json::from_str(fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?)
}

struct Login<'a> {
    provider: &'static Provider,
    token: &'a str,
    account: Option<&'a str>,
    expires_at_unix: Option<u64>,
}

impl<'a> Login<'a> {
    /// The login for the provider `name` in the harness's file.
    fn of(id: HarnessId, name: &str, stored: &'a Value) -> Option<Self> {
        let provider = match id {
            HarnessId::Pi if name == OPENAI.name => &OPENAI,
            HarnessId::Pi if name == PI_CHATGPT.name => {
                &Provider { name: PI_CHATGPT.name, ..CHATGPT }
            }
            _ if name == CHATGPT.name => &CHATGPT,
            _ => return None,
        };
        if id == HarnessId::Codex {
            let (token, account) =
                (&stored["tokens"]["access_token"], &stored["tokens"]["account_id"]);
            let token = token.as_str().filter(|_| stored["auth_mode"] != "apikey")?;
            let expires_at_unix = claims(token)["exp"].as_u64();
            return Some(Self { provider, token, account: account.as_str(), expires_at_unix });
        }
        let entry = &stored[name];
        Some(Self {
            provider,
            token: entry["access"].as_str().filter(|_| entry["type"] == "oauth")?,
            account: entry["accountId"].as_str(),
            expires_at_unix: entry["expires"].as_u64().map(|milliseconds| milliseconds / 1000),
        })
    }

    fn access(self, id: HarnessId, program: &Path) -> Result<Access, HarnessError> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let lasts = |minutes| self.expires_at_unix.is_none_or(|end| end > now + minutes * 60);
        let (provider, name) = (self.provider, self.provider.name);
        let renewed = (id == HarnessId::Pi && !lasts(MIN_MINUTES)).then(|| {
            let mut pi = Command::new(program);
            pi.args(["auth", "print-bearer-token", "--provider", name, "--min-expiry"]);
            environment::printed_token(pi.arg(format!("{MIN_MINUTES}m")))
        });
        let secret = match renewed {
            Some(Ok(token)) => token,
            _ if lasts(0) => self.token.to_owned(),
            failed => {
                let cause = failed.and_then(Result::err);
                return Err(HarnessError::ExpiredLogin { id, provider: name, cause });
            }
        };
        let mut route =
            Route { is_renewed: true, ..Route::new(provider, provider.credentials[0], None) };
        if provider.hosts == CHATGPT.hosts {
            let claimed = &claims(&secret)[CHATGPT_CLAIM]["chatgpt_account_id"];
            route.chatgpt_account =
                Some(self.account.or(claimed.as_str()).unwrap_or_default().into());
        }
        Ok(Access { route, secret })
    }
}

/// The unverified claims of a JSON Web Token, or null.
fn claims(token: &str) -> Value {
    let payload = token.split('.').nth(1).unwrap_or_default().trim_end_matches('=');
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).unwrap_or_default())
        .unwrap_or_default()
}
