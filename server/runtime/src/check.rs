//! The script that a candidate must pass in a guest, and the parser of the script's output.
//!
//! The script runs its jobs in parallel, because an emulated guest is slow. Each job prints whole
//! lines: `failed COMMAND: OUTPUT`, `index KIND VALUE` or `env KEY=VALUE`. The last line is `done`.

use crate::registries::Index;
use crate::{RuntimeSpec, catalog};

const PRELUDE: &str = r#"
run() { out=$(eval "$1" 2>&1 </dev/null) || { set -f; printf 'failed %s: %.300s\n' "$1" "$(echo $out)"; false; }; }
has() { command -v "$1" >/dev/null 2>&1; }
first_url() { out=${out#*"$1"}; out=http${out#*http}; echo "index python ${out%%[ >)]*}"; }
if has npm; then
    # This machine is discarded, so saving Node's compiled code would only take time.
    run 'NODE_DISABLE_COMPILE_CACHE=1 npm config get registry --no-update-notifier --logs-max=0' &&
        echo "index npm ${out##*[[:space:]]}"
fi &
# Yarn takes seconds to start under emulation. Where nothing can have configured it, its source has the answer.
yarn_default() {
    [ -z "$is_from_image${YARN_REGISTRY-}${NPM_CONFIG_REGISTRY-}" ] &&
        grep -m 1 '^var YARN_REGISTRY = ' /usr/lib/cli.js | grep -o "https://[^']*"
}
if has yarn && out=$({ yarn_default || yarn config get registry; } 2>/dev/null </dev/null); then
    echo "index host ${out##*[[:space:]]} ${YARN_NPM_REGISTRY_SERVER-}"
fi &
uv_index=${UV_DEFAULT_INDEX-${UV_INDEX_URL-}}
if has uv && [ -z "$uv_index" -o -z "${PIP_INDEX_URL-}" ]; then
    run 'COLUMNS=999 uv help pip install' && first_url 'default package index'
elif has pip && [ -z "${PIP_INDEX_URL-}" ]; then
    run 'COLUMNS=999 pip install --help' && first_url '--index-url'
fi &
if has uv || has pip; then
    for url in $uv_index ${PIP_INDEX_URL-}; do echo "index python $url"; done
fi
if has cargo; then
    # A stable Cargo has no command that prints its default index, but names the host that it cannot resolve.
    probe=$(mktemp -d) && mkdir $probe/src && : > $probe/src/lib.rs
    printf '[package]\nname = "a"\nversion = "1.0.0"\n[dependencies]\nitoa = "1"\n' > $probe/Cargo.toml
    (cd $probe && CARGO_HOME=$probe CARGO_NET_RETRY=0 cargo fetch 2>&1) |
        sed -n 's|.*resolve host: \([a-z0-9.-]*\).*|index cargo https://\1|p'
fi &
if has mvn || has gradle; then echo index java; fi
if has apt-get; then
    set -f; echo index host $(apt-get indextargets --no-release-info --format '$(REPO_URI)' 2>/dev/null)
fi &
if has apk; then set -f; echo index host $(grep -o 'http[^ ]*' /etc/apk/repositories); fi &
if has go; then
    run 'go env GOPROXY GOSUMDB' && { set -f; echo index host $out; }
fi &
"#;

/// Runs the packages' activation scripts once and prints the variables that they set, so that
/// commands in a sandbox need no activation.
const ACTIVATION: &str = r#"
set -- /usr/etc/conda/activate.d/*.sh
[ -e "$1" ] && CONDA_PREFIX=/usr bash -c '
    declare -A _before
    for _name in $(compgen -e); do _before[$_name]=${!_name}; done
    for _script; do . "$_script"; done >/dev/null 2>&1 </dev/null
    for _name in $(compgen -e); do
        [ "${_before[$_name]-}" = "${!_name}" ] || echo "env $_name=${!_name//[[:cntrl:]]/ }"
    done' bash "$@" &
"#;

/// Prefixes of the variables to discard after activation: the internal variables of conda and the
/// shell, and `HOST` and `BUILD`, which web servers and Makefiles would misread.
const DISCARDED_VARIABLES: [&str; 7] =
    ["CONDA_", "_", "PWD=", "OLDPWD=", "SHLVL=", "HOST=", "BUILD="];

pub(crate) fn script(spec: &RuntimeSpec) -> String {
    let is_from_image = if spec.is_from_image() { "yes" } else { "" };
    let mut script = format!("is_from_image={is_from_image}{PRELUDE}");
    if spec.image.is_none() {
        script += ACTIVATION;
        for command in catalog::checks(&spec.name) {
            script += &format!("run '{command}' &\n");
        }
    }
    script + "wait\necho done\n"
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct CheckResults {
    pub env: Vec<String>,
    pub indexes: Vec<Index>,
}

/// A description of each check that failed.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub(crate) struct FailedChecks(Vec<String>);

/// Parses the script's output.
pub(crate) fn read(output: &str) -> Result<CheckResults, FailedChecks> {
    let (mut results, mut failures) = (CheckResults::default(), Vec::new());
    for line in output.lines() {
        match line.split_once(' ') {
            Some(("failed", failure)) => failures.push(failure.replace(char::is_control, " ")),
            Some(("index", index)) => results.indexes.extend(Index::parse(index)),
            Some(("env", entry))
                if !DISCARDED_VARIABLES.iter().any(|start| entry.starts_with(start)) =>
            {
                results.env.push(entry.to_owned());
            }
            _ => {}
        }
    }
    if output.lines().last() != Some("done") {
        failures.push("the check did not run to its end".into());
    }
    if failures.is_empty() { Ok(results) } else { Err(FailedChecks(failures)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_run_without_failures_passes() {
        assert!(read("").unwrap_err().to_string().contains("did not run to its end"));
        assert_eq!(read("failed rg: \x1b[2Jno\ndone\n").unwrap_err().to_string(), "rg:  [2Jno");
        let results = read("env CC=gcc\nenv CONDA_BACKUP_CC=\nenv HOST=x\ndone\n").unwrap();
        assert_eq!(results.env, ["CC=gcc"]);
    }
}
