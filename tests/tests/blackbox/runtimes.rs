//! The runtimes built from packages: what runs in them, and how they are prepared.

use std::fs;
use std::path::Path;

use dynocap_tests::process::{Signal, kill};
use dynocap_tests::{Backend, TestEnv, wait_until};
use serde_json::{Value, json};

/// Clones a project of these files as `t`, and returns its runtime's `runtime.json`.
fn clone(env: &TestEnv, runtime: &str, flags: &[&str], files: &[(&str, &str)]) -> Value {
    env.project("app", files).dynocap(["clone", ".", "t"]).args(flags).ok();
    assert_eq!(env.dynocap(["inspect", "t", "--json"]).json()["runtime"], runtime);
    let prepared = env.dynocap(["runtime", "prepare", "--json", "--runtime", runtime]).json();
    let manifest = Path::new(prepared["directory"].as_str().unwrap()).join("runtime.json");
    serde_json::from_slice(&fs::read(manifest).unwrap()).unwrap()
}

#[test]
fn the_shell_runtime_is_an_ordinary_linux_system() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let files = [("Makefile", "test:\n\ttest \"$$(printf é | wc -m)\" = 1\n")];
    let manifest = clone(&env, "shell:1", &[], &files);
    assert_eq!(manifest["registries"], json!([]));
    let facts = env.sh(
        "t",
        "make -s test
        id -un; echo ~; getent hosts localhost >/dev/null; getconf GNU_LIBC_VERSION
        printf é | iconv -t latin1 | wc -c; TZ=Asia/Tokyo date -d @0 +%H
        touch /usr/bin/mine /usr/local/bin/mine
        for bundle in /etc/ssl/cert.pem /etc/pki/tls/certs/ca-bundle.crt $(git config http.sslCAInfo)
        do cmp $bundle /etc/ssl/certs/ca-certificates.crt; done
        rg -l test Makefile",
    );
    assert_eq!(facts, "dev\n/home/dev\nglibc 2.34\n1\n09\nMakefile\n");
}

#[test]
fn a_built_in_runtime_never_changes_and_each_printed_name_is_accepted() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let has_tree = |name: &str, options: &[&str]| {
        env.dynocap(["run", "--name", name]).args(options).ok();
        env.exec(name, ["sh", "-c", "command -v tree"]).run().code == 0
    };
    let prepared =
        env.dynocap(["runtime", "prepare", "--runtime", "shell:1", "--with", "tree"]).ok();
    let printed = prepared.stdout();
    let variant = printed.split(' ').find(|word| word.starts_with("shell:1+")).unwrap();
    assert!(has_tree("variant", &["--runtime", variant]));
    assert!(!has_tree("built-in", &["--runtime", "shell:1"]));
    assert!(!has_tree("raw", &[]));
    let listed = env.dynocap(["inspect", "raw", "--json"]).json();
    assert!(!has_tree("again", &["--runtime", listed["runtime"].as_str().unwrap()]));
}

#[test]
fn node_runs_a_project_s_tests() {
    let files = [
        (
            "package.json",
            r#"{"name":"sum","version":"1.0.0","bin":"sum.js","scripts":{"test":"node --test"}}"#,
        ),
        ("sum.js", "#!/usr/bin/env node\nexports.sum = (a, b) => a + b;\n"),
        (
            "sum.test.js",
            "require('node:test')('adds', t => t.assert.equal(require('./sum').sum(1, 2), 3));",
        ),
    ];
    for (major, flags) in [("24", &[][..]), ("22", &["--runtime", "node:22"])] {
        let env = TestEnv::on(Backend::CHEAPEST);
        let manifest = clone(&env, &format!("node:{major}"), flags, &files);
        for tool in ["npm", "yarn"] {
            let url = env.sh("t", &format!("{tool} config get registry"));
            let host = json!(url.trim().split('/').nth(2).expect(&url));
            assert!(
                manifest["registries"].as_array().unwrap().contains(&host),
                "{tool}: {manifest}"
            );
        }
        // The copy has no run path to lean on, so it finds libstdc++ as a foreign program must.
        let output = env.sh(
            "t",
            "npm test; npm install --global --offline . && /usr/bin/sum
            cp /usr/bin/node /tmp/foreign; /tmp/foreign --version",
        );
        assert!(output.contains("pass 1") && output.contains(&format!("\nv{major}.")), "{output}");
    }
}

#[test]
fn python_runs_a_project_s_tests() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let test = "import sqlite3, ssl, sys, unittest\nclass Basics(unittest.TestCase):\n  def test_it(self):\n    \
                self.assertEqual(sys.version_info[:2], (3, 14))\n    \
                self.assertTrue(ssl.create_default_context().get_ca_certs())\n";
    let files = [
        ("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.14'\n"),
        ("test_app.py", test),
        ("wheel/tiny.py", "print('installed')\n"),
        ("wheel/tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n"),
        ("wheel/tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"),
        ("wheel/tiny-1.dist-info/RECORD", ""),
    ];
    let manifest = clone(&env, "python:3.14", &[], &files);
    assert_ne!(manifest["registries"], json!([]));
    let output = env.sh(
        "t",
        "uv run --offline python -m unittest 2>&1
        (cd wheel && python -m zipfile -c /tmp/tiny-1-py3-none-any.whl *)
        uv pip install --system --offline /tmp/tiny-*.whl; python -m tiny; pip --version",
    );
    for expected in ["Ran 1 test", "\ninstalled\n", "/usr/lib/python3.14/site-packages/pip"] {
        assert!(output.contains(expected), "{output}");
    }
}

#[test]
fn go_runs_a_project_s_tests() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let test = "package sum\nimport \"testing\"\nfunc TestSum(t *testing.T) { if Sum(1, 2) != 3 { t.Fail() } }\n";
    let files = [
        ("go.mod", "module sum\ngo 1.26\n"),
        ("sum.go", "package sum\nfunc Sum(a, b int) int { return a + b }\n"),
        ("sum_test.go", test),
    ];
    let manifest = clone(&env, "go:1.26", &["--runtime", "go:1.26"], &files);
    assert_ne!(manifest["registries"], json!([]));
    // GOROOT comes from the package's activation script. The flags only save compile time.
    let output = env.sh("t", "echo $GOROOT; go test -v -vet=off -gcflags='all=-N -l -dwarf=false'");
    assert!(output.starts_with("/usr/go\n") && output.contains("--- PASS: TestSum"), "{output}");
}

/// The channel is one that has every package that is asked for, but Go only up to 1.26.
#[test]
fn a_missing_version_is_never_substituted_and_a_corrupt_package_never_used() {
    let mut env = TestEnv::on(Backend::CHEAPEST);
    env.own_cache();
    let names = "bash ca-certificates coreutils curl diffutils findutils gawk git grep gzip less \
        libgcc libstdcxx make openssh patch procps-ng ripgrep sed tar unzip which xz e2fsprogs \
        binutils bzip2 file jq pkg-config rsync util-linux wget zip";
    let sysroots = ["sysroot_linux-64", "sysroot_linux-aarch64"].map(|name| (name, "2.34"));
    let packages = names.split(' ').map(|name| (name, "1")).chain(sysroots);
    let records = packages.chain([("go-nocgo", "1.26.0"), ("gcc", "14"), ("gxx", "14")]).map(|(name, version)| {
        let record = json!({
            "name": name, "version": version, "build": "0", "build_number": 0, "sha256": "0".repeat(64),
        });
        (format!("{name}-{version}-0.conda"), record)
    });
    let index = json!({"packages.conda": records.collect::<serde_json::Map<_, _>>()}).to_string();
    let channel =
        dynocap_tests::serve(move |path, headers| match path.rsplit_once("/conda-forge/")?.1 {
            _ if !headers.iter().any(|header| header.ends_with("Basic bWU6aHVudGVyMg==")) => None,
            "noarch/repodata.json" => Some(index.clone().into()),
            "linux-64/repodata.json" | "linux-aarch64/repodata.json" => Some(b"{}".to_vec()),
            file => file.ends_with(".conda").then(|| b"not the package".to_vec()),
        });
    env.set("CONDA_CHANNEL_ALIAS", format!("http://me:hunter2@{channel}/mirror"));

    let project = env.project("app", &[("go.mod", "module app\n")]);
    let error = project.dynocap(["clone", ".", "t"]).run();
    error.assert_fails(1, "cannot supply runtime go:1.27");
    error.assert_fails(1, "--runtime go:1.26");
    assert_eq!(env.dynocap(["ls", "--json"]).json(), json!([]));

    let prepare = |flags: &[&str]| env.dynocap(["runtime", "prepare"]).args(flags).run();
    prepare(&["--runtime", "node:20"]).assert_fails(2, "node:24, node:22, python:3.14");
    prepare(&["--with", "no-such-package"]).assert_fails(1, "no-such-package");
    let corrupt = prepare(&["--runtime", "go:1.26"]);
    corrupt.assert_fails(1, "is corrupt");
    assert!(!format!("{corrupt}{error}{}", env.daemon_log()).contains("hunter2"));
    assert_eq!(env.dynocap(["runtime", "ls", "--json"]).json(), json!([]));
}

#[test]
fn an_interrupted_or_concurrent_preparation_publishes_one_whole_runtime() {
    let mut env = TestEnv::on(Backend::CHEAPEST);
    let cache = env.own_cache();
    let directory = cache.join("runtimes").join(std::env::consts::ARCH).join("json@1");
    let prepare = ["runtime", "prepare", "--json", "--runtime", "json:1", "--with", "jq"];

    let interrupted = env.dynocap(prepare).spawn();
    let staged = || fs::read_dir(directory.join("staging")).into_iter().flatten().flatten();
    let is_half_written = || staged().any(|file| file.metadata().is_ok_and(|m| m.len() > 1 << 20));
    wait_until("the image is being written", is_half_written);
    kill(env.daemon_pid().unwrap(), Signal::KILL);
    assert_eq!(interrupted.wait().code, 1);
    assert_eq!(env.dynocap(["runtime", "ls", "--json"]).json(), json!([]));

    let mut other = TestEnv::on(Backend::CHEAPEST);
    other.set("DYNOCAP_CACHE", &cache);
    let both = [&env, &other].map(|env| env.dynocap(prepare).arg("--verbose").spawn());
    let [first, second] = both.map(|running| running.wait());
    assert_eq!(first.json(), second.json());
    assert_eq!(first.json()["runtimes"], json!([{"name": "json", "version": "1"}]));
    let builds = format!("{}{}", first.stderr(), second.stderr());
    assert_eq!(builds.matches("Writing the image").count(), 1, "{builds}");
    let log = fs::read_to_string(first.json()["buildLogPath"].as_str().unwrap()).unwrap();
    assert!(log.contains(" jq-") && log.contains("Published sha256:"), "{log}");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 3);

    // The name keeps its meaning, pruning keeps the runtime, and a sandbox outlives its removal.
    assert!(env.dynocap(["prune", "--json"]).json()["freedBytes"].as_u64().unwrap() > 100 << 20);
    assert_eq!(fs::read_dir(cache.join("downloads")).unwrap().count(), 0);
    env.dynocap(["run", "--name", "t", "--runtime", "json:1"]).ok();
    env.dynocap(["runtime", "rm", "json:1"]).ok();
    assert_eq!(env.sh("t", "echo [1,2] | jq add"), "3\n");
    env.dynocap(["run", "--runtime", "json:1"]).run().assert_fails(2, "not supported");
}
