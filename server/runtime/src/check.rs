//! The script that a candidate must pass in a guest, and the reading of what it printed.
//!
//! Guests may be emulated, so the script's jobs run side by side. Each prints whole lines:
//! `failed COMMAND: OUTPUT`, `index KIND VALUE` or `env KEY=VALUE`. The last line is `done`.

use crate::registries::Index;
use crate::{RuntimeSpec, catalog};

const PRELUDE: &str = r#"
run() { out=$(eval "$1" 2>&1 </dev/null) || { set -f; printf 'failed %s: %.300s\n' "$1" "$(echo $out)"; false; }; }
has() { command -v "$1" >/dev/null 2>&1; }
first_url() { out=${out#*"$1"}; out=http${out#*http}; echo "index python ${out%%[ >)]*}"; }
if has npm; then
    run 'npm config get registry --no-update-notifier --logs-max=0' &&
        echo "index npm ${out##*[[:space:]]}"
fi &
if [ -n "${UV_DEFAULT_INDEX-}" ] && { has uv || has pip; }; then
    echo "index python $UV_DEFAULT_INDEX"
elif has uv; then
    run 'COLUMNS=999 uv help pip install' && first_url 'default package index'
elif has pip; then
    run 'COLUMNS=999 pip install --help' && first_url '--index-url'
fi &
if has go; then
    run 'go env GOPROXY GOSUMDB' && { set -f; echo index go $out; }
fi &
"#;

/// Runs the packages' activation scripts once, so that no command has to.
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

/// conda's own bookkeeping, the shell's, and two names that web servers and Makefiles also read.
const NOT_KEPT: [&str; 7] = ["CONDA_", "_", "PWD=", "OLDPWD=", "SHLVL=", "HOST=", "BUILD="];

pub(crate) fn script(spec: &RuntimeSpec) -> String {
    let mut script = PRELUDE.to_owned();
    if spec.image.is_none() {
        script += ACTIVATION;
        for command in catalog::collect(&spec.name, |row| row.checks) {
            script += &format!("run '{command}' &\n");
        }
    }
    script + "wait\necho done\n"
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Findings {
    pub env: Vec<String>,
    pub indexes: Vec<Index>,
}

/// The error says what failed.
pub(crate) fn read(output: &str) -> Result<Findings, String> {
    let (mut findings, mut failures) = (Findings::default(), Vec::new());
    for line in output.lines() {
        match line.split_once(' ') {
            Some(("failed", failure)) => failures.push(failure.replace(char::is_control, " ")),
            Some(("index", index)) => findings.indexes.extend(Index::parse(index)),
            Some(("env", entry)) if !NOT_KEPT.iter().any(|start| entry.starts_with(start)) => {
                findings.env.push(entry.to_owned());
            }
            _ => {}
        }
    }
    if output.lines().last() != Some("done") {
        failures.push("the check did not run to its end".into());
    }
    if failures.is_empty() { Ok(findings) } else { Err(failures.join("; ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_run_without_failures_passes() {
        assert!(read("").unwrap_err().contains("did not run to its end"));
        assert_eq!(read("failed rg: \x1b[2Jno\ndone\n").unwrap_err(), "rg:  [2Jno");
        let findings = read("env CC=gcc\nenv CONDA_BACKUP_CC=\nenv HOST=x\ndone\n").unwrap();
        assert_eq!(findings.env, ["CC=gcc"]);
    }
}
