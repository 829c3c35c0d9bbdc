//! A secret arrives at its host and nowhere else, whichever client sends it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use dynocap_tests::network::{IsolatedNetwork, Origin};
use dynocap_tests::{Cmd, TestEnv};

use super::{CANARY, PLACEHOLDER, assert_logged};

const CURL: &str = "curl -sS -H \"Authorization: $KEY\"";

fn set_up(isolated: &IsolatedNetwork) -> (TestEnv, Origin) {
    let env = TestEnv::new();
    let origin = Origin::new(env.root(), &["api.test", "other.test"]);
    origin.listen("0.0.0.0:80");
    origin.listen("0.0.0.0:443");
    for name in ["api.test", "other.test", "impostor.test"] {
        isolated.point(name, IsolatedNetwork::PUBLIC);
    }
    (env, origin)
}

fn with_secret(command: Cmd, origin: &Origin) -> Cmd {
    command.args(["--secret", "KEY@api.test", "--ca-cert"]).arg(origin.root()).env("KEY", CANARY)
}

/// The `Authorization` of each request since the last call that had one.
fn arrived(origin: &Origin) -> Vec<String> {
    let keys = origin.take_seen().into_iter().flat_map(|mut s| s.headers.remove("authorization"));
    keys.map(|key| key.to_str().unwrap().to_owned()).collect()
}

fn basic(password: &str) -> String {
    format!("Basic {}", STANDARD.encode(format!("me:{password}")))
}

#[test]
fn a_secret_arrives_at_its_host_and_nowhere_else() {
    IsolatedNetwork::run(&["node:24"], |isolated| {
        let (env, origin) = set_up(&isolated);
        let project = env.project("app", &[("streams.mjs", include_str!("streams.mjs"))]);
        let clone =
            project.dynocap(["clone", ".", "t", "--runtime", "node:24", "--network", "nat"]);
        with_secret(clone, &origin).args(["--secret", "KEY@impostor.test"]).ok();

        assert_is_not_inherited(&env);
        only_its_host_gets_it(&env, &origin);
        let streams = env.exec("t", ["node", "streams.mjs"]).ok().stdout();
        assert_eq!(
            Vec::from_iter(streams.lines()),
            [
                &format!(r#""data: one\n\ndata: {PLACEHOLDER}\n\n""#),
                "1000005",
                &format!("{} yes", "*".repeat(CANARY.len())),
                &format!("key={PLACEHOLDER}"),
                "from the island",
            ]
        );
        assert_eq!(arrived(&origin), [CANARY; 6]);
        a_fork_inherits_it_and_a_restart_needs_it_again(&env, &origin);

        env.dynocap(["finish", "t"]).ok();
        assert_logged(&env, "t", &["tcp impostor.test:443 failed: TLS to the server failed"]);
        env.dynocap(["daemon", "--stop"]).ok();
        assert_is_not_in_the_home(&env);
    });
}

/// The command that had the variable is the one that started the daemon.
fn assert_is_not_inherited(env: &TestEnv) {
    let machines = env.daemon_children();
    assert!(!machines.is_empty());
    for pid in machines.into_iter().chain(env.daemon_pid()) {
        let variables = std::fs::read(format!("/proc/{pid}/environ")).unwrap();
        let variables = String::from_utf8_lossy(&variables);
        assert!(variables.contains("PATH=") && !variables.contains(CANARY), "process {pid}");
    }
}

fn only_its_host_gets_it(env: &TestEnv, origin: &Origin) {
    let echoed =
        env.sh("t", &format!("{CURL} -i --compressed https://api.test/echo | tee echo.txt"));
    assert!(echoed.contains(&format!("x-echo: {PLACEHOLDER}\r\n")), "{echoed}");
    assert!(echoed.ends_with(&format!("key={PLACEHOLDER}\n")), "{echoed}");
    let [seen] = &origin.take_seen()[..] else { panic!("not one request") };
    assert_eq!(seen.headers["authorization"], CANARY);
    assert_eq!(seen.headers["accept-encoding"], "identity");

    let script = "curl -sS -u me:$KEY https://api.test/echo
                  git ls-remote https://me:$KEY@api.test/repo.git main";
    let expected = format!("key={}\n{}\trefs/heads/main\n", basic(PLACEHOLDER), "1".repeat(40));
    assert_eq!(env.sh("t", script), expected);
    let keys = arrived(origin);
    assert!(keys.len() > 1 && keys.iter().all(|key| *key == basic(CANARY)), "{keys:?}");

    // Another host, its own host in the clear, another host behind its name, and a server that
    // cannot prove its name.
    let script = format!(
        "{CURL} https://other.test/ http://api.test/ >/dev/null
         {CURL} -H 'Host: other.test' https://api.test/
         {CURL} https://impostor.test/
         curl -sSv https://other.test/ 2>&1 | grep -c 'issuer: CN=origin CA'"
    );
    let output = env.sh("t", &script);
    let [fronted, impostor, "1"] = Vec::from_iter(output.lines())[..] else { panic!("{output}") };
    assert!(fronted.contains("refused a request to api.test:443"), "{output}");
    assert!(impostor.contains("not valid for name"), "{output}");
    assert_eq!(arrived(origin), [PLACEHOLDER; 2]);
}

fn a_fork_inherits_it_and_a_restart_needs_it_again(env: &TestEnv, origin: &Origin) {
    let call = format!("{CURL} https://api.test/ >/dev/null; cat /etc/dynocap/ca.pem");
    env.dynocap(["fork", "t", "twin"]).ok();
    assert_ne!(env.sh("twin", &call), env.sh("t", &call), "each has a CA of its own");
    env.dynocap(["daemon", "--stop"]).ok();
    env.dynocap(["start", "twin"]).ok();
    assert_eq!(env.sh("twin", "echo ${KEY-unset}"), "unset\n");
    with_secret(env.dynocap(["start", "t"]), origin).ok();
    env.sh("t", &call);
    assert_eq!(arrived(origin), [CANARY; 3]);
}

/// The home holds the store, the logs, the result and the fork's work disk.
fn assert_is_not_in_the_home(env: &TestEnv) {
    // In base64, the text depends on where in a group of three bytes the value begins.
    let encoded = (0..3).map(|skip| STANDARD.encode(&CANARY[skip..skip + 18]));
    let forms: Vec<_> = encoded.chain([CANARY.to_owned()]).collect();
    // tar skips the holes of a sparse disk. The layers were made before there was a secret.
    let search = |forms: &[String]| {
        let script = "tar -cS --exclude=layers -C \"$0\" . | grep -acF \"$1\"";
        let search = env.command("sh").args(["-c", script]).arg(env.home()).arg(forms.join("\n"));
        search.run().stdout()
    };
    assert_ne!(search(&[PLACEHOLDER.to_owned()]), "0\n");
    assert_eq!(search(&forms), "0\n");
}

#[test]
fn python_and_go_trust_the_gateway_with_no_set_up() {
    IsolatedNetwork::run(&["python:3.14", "go:1.26"], |isolated| {
        let (env, origin) = set_up(&isolated);
        for (name, runtime) in [("py", "python:3.14"), ("go", "go:1.26")] {
            with_secret(env.dynocap(["run", "--name", name, "--runtime", runtime]), &origin).ok();
        }

        let python = "import http.client, os
client = http.client.HTTPSConnection('api.test')
client.request('GET', '/', headers={'Authorization': os.environ['KEY']})
print(client.getresponse().status)";
        assert_eq!(env.exec("py", ["python", "-c", python]).ok().stdout(), "200\n");
        assert_eq!(arrived(&origin), [CANARY]);

        // The `go` command is a Go program, and needs no compiling.
        let go = "GOPROXY=https://me:$KEY@api.test GOSUMDB=off go list -m -e a.test/m@latest";
        env.sh("go", go);
        let keys = arrived(&origin);
        assert!(!keys.is_empty() && keys.iter().all(|key| *key == basic(CANARY)), "{keys:?}");
    });
}
