//! Reads the user's proxy settings and CA roots, which are sent with each request that starts a
//! machine.

use std::path::{Path, PathBuf};
use std::{env, fs};

use dynocap_proto::{ErrorCode, Failure, v1};

/// The variables in which users behind an inspecting proxy usually name the proxy's certificate.
const ROOT_VARIABLES: [&str; 4] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

/// Builds a network spec that has only the proxy and CA roots from this process's environment, plus
/// the roots in `ca_files`.
pub fn network_of_user(ca_files: &[PathBuf]) -> Result<v1::NetworkSpec, Failure> {
    let variable = |names: &[&str]| {
        names
            .iter()
            .find_map(|name| env::var(name).ok().filter(|v| !v.is_empty()))
            .unwrap_or_default()
    };
    let proxy = v1::Proxy {
        http_proxy: variable(&["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]),
        https_proxy: variable(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
        no_proxy: variable(&["no_proxy", "NO_PROXY"]),
    };
    let mut named: Vec<PathBuf> =
        ROOT_VARIABLES.iter().filter_map(env::var_os).map(Into::into).collect();
    named.sort();
    named.dedup();
    // A variable that names an unreadable file is ignored, because the sandbox may never use the
    // network.
    let mut roots: String = named.iter().filter_map(|path| certificates(path).ok()).collect();
    for path in ca_files {
        roots += &certificates(path)?;
    }
    Ok(v1::NetworkSpec { proxy: Some(proxy), ca_roots: roots.into(), ..Default::default() })
}

/// Reads the certificates in a PEM file, and leaves out any private key in the file.
fn certificates(path: &Path) -> Result<String, Failure> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let failure = |why: String| {
        let message = format!("Cannot use {} as a CA root: {why}.", path.display());
        Failure::new(ErrorCode::InvalidUsage, message, "Name a file of PEM certificates.")
    };
    let bytes = fs::read(path).map_err(|error| failure(error.to_string()))?;
    let (mut kept, mut is_inside) = (String::new(), false);
    for line in String::from_utf8_lossy(&bytes).lines().map(str::trim) {
        is_inside |= line.ends_with(BEGIN);
        if is_inside {
            kept.extend([line.trim_start_matches('\u{feff}'), "\n"]);
        }
        is_inside &= line != END;
    }
    if kept.is_empty() { Err(failure("it holds no PEM certificate".into())) } else { Ok(kept) }
}
