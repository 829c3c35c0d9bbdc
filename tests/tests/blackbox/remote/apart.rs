//! The commands, with a client and a host that share no disk and no loopback.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::path::Path;

use dynocap_tests::agent::{KEY, ScriptedModel, pinned, with_fake_harness};
use dynocap_tests::network::IsolatedNetwork;
use dynocap_tests::remote::{Relay, Split};
use dynocap_tests::{Backend, TestEnv, serve, wait_for, wait_until};
use serde_json::{Value, json};

fn split(isolated: &IsolatedNetwork, backend: Backend) -> Split {
    Split::new(isolated, TestEnv::on(backend), backend)
}

#[test]
fn the_main_job_in_a_vm_with_nothing_allowed() {
    IsolatedNetwork::run(&["shell:1"], |isolated| {
        let split = split(&isolated, Backend::Vm);
        let env = &split.client;
        let lines = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";
        let files = [("lines", lines), ("old", "moved\n"), ("gone", "x"), (".gitignore", "*.log")];
        let project = env.project("my app", &files);
        project.symlink("link", "a//./b");
        project.write_executable(format!("{}/run", "deep".repeat(50)), "");
        project.commit("More");
        project.write("ignored.log", "");
        project.write(".env", "KEY=value\n");
        project.write(".env.test", "");
        project.write("kept back", "");

        let preview = project.dynocap(["clone", ".", "--dry-run", "--json"]).json();
        assert_eq!(preview["runtime"], "shell:1");
        assert!(preview["paths"].as_array().unwrap().contains(&json!("kept back")));
        let cloned = project
            .dynocap(["clone", ".", "t", "--exclude", "kept*", "--include", ".env.test"])
            .ok();
        assert!(cloned.stderr().contains("\".env\""), "{cloned}");
        let seen =
            "git status --short --ignored; git log --format=%s; readlink link; test -x deep*/run";
        assert_eq!(env.sh("t", seen), "?? .env.test\nMore\nBegin\na//./b\n");

        env.sh(
            "t",
            "sed -i s/1/one/ lines; mv old new; rm gone; ln -sf lines link; touch Makefile .env",
        );
        env.sh("t", "git add lines; git commit -qm Guest");
        assert!(env.dynocap(["diff", "t"]).ok().stdout().contains("+one"));
        let result = env.dynocap(["finish", "t", "--json"]).json();
        let path = |field: &str| Path::new(result[field].as_str().unwrap());
        assert!(path("patch").starts_with(env.home()) && path("bundle").is_file(), "{result}");
        assert_eq!(fs::read(path("resultDirectory").join("files/new")).unwrap(), b"moved\n");
        assert_eq!(
            env.dynocap(["ls", "--json"]).json()[0]["resultDirectory"],
            result["resultDirectory"]
        );

        project.sh("cp -a . ../copy");
        project.sh(&format!("cd ../copy; {}", result["applyCommand"].as_str().unwrap()));
        assert_eq!(project.read("../copy/lines"), lines.replace('1', "one"));

        // A copy that was deleted comes again.
        fs::remove_dir_all(path("resultDirectory")).unwrap();
        let inspected = env.dynocap(["inspect", "t", "--json"]).json();
        assert_eq!(inspected["sourcePath"], project.path().to_str().unwrap());
        assert!(inspected["patchPath"] == result["patch"] && path("patch").is_file());

        project.write("lines", lines.replace('9', "nine"));
        env.dynocap(["apply", "t", "--json"]).run().assert_json_error("confirmation_required");
        let elsewhere =
            env.dynocap(["apply", "t", "--yes", "--home", "other", "--host", "10.7.0.1"]);
        elsewhere.run().assert_fails(2, "not cloned from a directory on this machine");
        let applied = env.dynocap(["apply", "t", "--yes", "--json"]).json();
        assert_eq!(applied["mergedPaths"], json!(["lines"]));
        assert_eq!(project.read("link"), lines.replace('1', "one").replace('9', "nine"));
        assert_eq!(project.sh("cat new; test ! -e gone"), "moved\n");

        env.dynocap(["rm", "t", "--purge"]).ok();
        assert!(!path("patch").exists());
        assert_eq!(env.daemon_pid(), None);
    });
}

#[test]
fn the_other_commands() {
    IsolatedNetwork::run(&["shell:1", "node:24"], |isolated| {
        let split = split(&isolated, Backend::Namespace);
        let env = &split.client;
        let project = env.directory("app", &[("package.json", "{}"), ("data/a", "in\n")]);
        let doctor = project.dynocap(["doctor", "--json"]).json();
        assert_eq!((&doctor["host"], &doctor["socket"]), (&json!("10.7.0.1:7443"), &Value::Null));
        assert!(env.dynocap(["version", "--json"]).json()["hostVersion"].is_string());
        assert!(env.dynocap(["runtime", "ls"]).ok().stdout().contains("node:24"));
        assert_eq!(project.dynocap(["clone", ".", "t", "--json"]).json()["runtime"], "node:24");

        project.dynocap(["cp", "data", "t:/tmp"]).ok();
        assert_eq!(
            env.exec("t", ["tee", "-a", "/tmp/data/a"]).input("piped\n").ok().stdout(),
            "piped\n"
        );
        project.dynocap(["cp", "t:/tmp/data/a", "out"]).ok();
        assert_eq!(project.read("out"), "in\npiped\n");
        assert_eq!(env.dynocap(["logs", "t"]).ok().stdout(), "piped\n");
        assert_eq!(env.exec("t", ["sh", "-c", "exit 7"]).run().code, 7);
        let mut shell =
            env.dynocap(["exec", "t", "-t", "--timeout", "0", "--", "tty"]).on_terminal();
        shell.expect("/dev/pts/");
        assert_eq!(shell.wait(), 0);

        let port = serve(|_, _| Some(b"from the client".into())).port();
        let mut reverse =
            env.dynocap(["forward", "t", "--reverse", &format!("{port}:8000")]).spawn();
        reverse.expect("Forwarding");
        assert_eq!(env.sh("t", "curl -sS 127.0.0.1:8000"), "from the client");

        let script =
            "net.createServer(s => s.end('from the guest')).listen(9000, () => console.log('up'))";
        let mut server = env.exec("t", ["node", "-e", script]).spawn();
        server.expect("up");
        let mut forward = env.dynocap(["forward", "t", "9001:9000"]).spawn();
        forward.expect("Forwarding");
        let (mut stream, mut answer) =
            (TcpStream::connect("127.0.0.1:9001").unwrap(), String::new());
        stream.read_to_string(&mut answer).unwrap();
        assert_eq!(answer, "from the guest");
        drop((server, forward, reverse));

        for line in
            ["fork t u", "extend u --ttl 600", "network u --set filtered", "finish u", "prune"]
        {
            env.dynocap(line.split(' ')).ok();
        }
        let nearby = env.dynocap(["run", "--resolve", "client.test=10.7.0.2"]).run();
        nearby.assert_fails(1, "--allow-remote private-network");
        env.dynocap(["run", "--name", "raw"]).ok();
        assert_eq!(env.dynocap(["ps", "--json"]).json()[0]["id"], "raw");
        env.dynocap(["destroy", "raw", "--force"]).ok();
        assert_eq!(env.dynocap(["ls", "--json", "--host", "local"]).json(), json!([]));
    });
}

const DYNO: &str = "
setup: ['cp {app}/notes .']
scenarios:
  - name: s
    prompt: p
    cliMocks: {publish: {response: {exitCode: 0, stdout: mocked}}}
    assertions:
      - {type: artifact.contains, path: copy, text: Mondaymocked}
      - {type: finalMessage.contains, text: All done.}
";

#[test]
fn a_dyno_with_a_real_harness_and_a_model_on_the_client_s_loopback() {
    IsolatedNetwork::run(&["node:24"], |isolated| {
        let split =
            Split::new(&isolated, with_fake_harness(Backend::Namespace), Backend::Namespace);
        let model = ScriptedModel::start(&["publish | cat notes - > copy"]);
        let project = split.client.project("app", &[("notes", "Monday")]);
        project.write("a.dyno.yaml", DYNO.replace("{app}", project.path().to_str().unwrap()));
        let run =
            project.dynobox(["run", "--host", "build", "--network", "none", "--harness", "pi"]);
        let run = run
            .args(["--model", "anthropic/claude-sonnet-4-6", "--harness-path"])
            .arg(pinned("pi"));
        run.env("ANTHROPIC_BASE_URL", model.url()).env("DYNOCAP_HOST", "unused").ok();
        assert_eq!(model.credentials(), [KEY; 2]);
        assert_eq!(split.client.daemon_pid(), None);
        wait_until("the job's sandbox to go", || {
            split.operator(&["ls", "--json"]).json() == json!([])
        });
    });
}

/// All at once, since each side takes half a minute to give up on a silent link.
#[test]
fn a_link_that_is_cut_in_an_upload_an_exec_and_a_finish_loses_nothing() {
    IsolatedNetwork::run(&["shell:1"], |isolated| {
        let split = split(&isolated, Backend::Namespace);
        let env = &split.client;
        let project = env.project("app", &[("a", "")]);
        for name in ["busy", "done"] {
            project.dynocap(["clone", ".", name]).ok();
        }
        let sum = env.sh("done", "head -c 5000000 /dev/urandom | tee big | sha256sum");
        let large = env.directory("large", &[]);
        let large_sum = large.sh("head -c 5000000 /dev/urandom | tee big | sha256sum");

        let [mut up, mut down] = [(); 2].map(|()| Relay::to("10.7.0.1:7443", 1 << 20));
        let upload =
            large.dynocap(["clone", ".", "large", "--json", "--host", &up.address]).spawn();
        let download = env.dynocap(["finish", "done", "--json", "--host", &down.address]).spawn();
        let mut exec =
            env.exec("busy", ["sh", "-c", "echo work > a; echo begun; sleep 9999"]).spawn();
        exec.expect("begun");
        let mut finish = env.dynocap(["finish", "busy", "--json"]).spawn();
        finish.expect("Waiting for 1 running command");
        up.wait_for_stall();
        down.wait_for_stall();
        split.set_plugged(false);

        exec.wait().assert_fails(1, "connection to the daemon failed");
        upload.wait().assert_json_error("daemon_unavailable");
        finish.wait().assert_json_error("daemon_unavailable");
        let error = download.wait().assert_json_error("daemon_unavailable");
        assert!(error["recovery"].as_str().unwrap().contains("dynocap finish done"), "{error}");
        // The host gives up by itself too, and keeps no part of the upload.
        let leftovers = || split.on_host().args(["sh", "-c", "ls $DYNOCAP_HOME/tmp"]).ok().stdout();
        wait_until("the host to drop the upload", || leftovers().is_empty());
        split.operator(&["logs", "laptop/busy", "--follow"]).ok();

        split.set_plugged(true);
        let listed = wait_for("the link", || {
            Some(env.dynocap(["ls", "--json"]).run()).filter(|outcome| outcome.code == 0)
        });
        let listed = listed.json();
        assert_eq!(
            (listed.as_array().unwrap().len(), &listed[1]["resultDirectory"]),
            (2, &Value::Null)
        );
        assert_eq!(env.dynocap(["logs", "busy"]).ok().stdout(), "begun\n");
        for name in ["busy", "done"] {
            project.sh(env.dynocap(["finish", name, "--json"]).json()["applyCommand"]
                .as_str()
                .unwrap());
        }
        assert_eq!(project.sh("cat a; sha256sum < big"), format!("work\n{sum}"));
        large.dynocap(["clone", ".", "large"]).ok();
        assert_eq!(env.sh("large", "sha256sum < big"), large_sum);
    });
}
