//! Sources that are not on the daemon's disk: Git URLs and uploads.

pub mod servers;

use std::fs;
use std::net::TcpListener;

use dynocap_tests::process::Signal;
use dynocap_tests::{Backend, Failure, Project, TestEnv, binary, v1, wait_for, wait_until};
use serde_json::json;

const TOKEN: &str = "made-up/token";

/// Has `file` on `main`, a tag, a branch and a pull request, each with its own name as the content.
fn upstream(env: &TestEnv) -> Project<'_> {
    let project = env.project("app", &[("file", "v1\n"), ("package.json", "{}\n")]);
    project.sh("
        on() { echo $1 > file; git commit -qam $1; git update-ref refs/$1 HEAD; }
        git tag -am First v1; git checkout -q --detach; on heads/main; on heads/side; on pull/1/head
        git checkout -q main");
    project
}

async fn create(env: &TestEnv, name: &str, location: v1::source::Location) -> Result<(), Failure> {
    let request = v1::CreateSandboxRequest {
        name: name.into(),
        backend: v1::Backend::Namespace.into(),
        source: Some(v1::Source { location: Some(location), ..Default::default() }),
        runtime: Some(v1::RuntimeSpec { name: "shell:1".into(), ..Default::default() }),
        ..Default::default()
    };
    let mut events = env.client().await.sandboxes().create_sandbox(request).await?.into_inner();
    while events.message().await?.is_some() {}
    Ok(())
}

async fn upload(env: &TestEnv, tar: &[u8]) -> v1::source::Location {
    let parts = tar.chunks(1 << 16).map(|part| v1::UploadRequest { tar: part.to_vec().into() });
    let parts = tokio_stream::iter(parts.collect::<Vec<_>>());
    let uploaded = env.client().await.files().upload(parts).await.unwrap();
    v1::source::Location::UploadId(uploaded.into_inner().upload_id)
}

#[tokio::test]
async fn https_clones_with_a_token_that_goes_nowhere_else() {
    let mut env = TestEnv::on(Backend::Namespace);
    let (port, certificate) = servers::https(env.root(), TOKEN);
    env.set("GIT_SSL_CAINFO", &certificate);
    let trusted =
        std::env::var_os("SSL_CERT_FILE").unwrap_or("/etc/ssl/certs/ca-certificates.crt".into());
    let bundle = env.root().join("bundle.pem");
    fs::write(&bundle, [fs::read(trusted).unwrap(), fs::read(&certificate).unwrap()].concat())
        .unwrap();
    env.set("SSL_CERT_FILE", bundle);
    env.set("no_proxy", "127.0.0.1");
    env.set("GIT_TERMINAL_PROMPT", "0");
    let project = upstream(&env);
    project.git(["config", "--global", "credential.helper", "store"]);
    let url = format!("https://127.0.0.1:{port}/app");
    let clone = |name: &str| {
        env.dynocap(["clone", &url, name, "--git-token-env", "TOKEN", "--json"]).env("TOKEN", TOKEN)
    };

    let look = "cat file; git status -sb; git remote get-url origin";
    let commit = project.git(["rev-parse", "v1^{commit}"]);
    for (name, reference, seen) in [
        ("branch", "side", "heads/side\n## side...origin/side"),
        ("tag", "v1", "v1\n## HEAD (no branch)"),
        ("commit", commit.trim(), "v1\n## HEAD (no branch)"),
        ("pull", "pull/1/head", "pull/1/head\n## HEAD (no branch)"),
    ] {
        clone(name).args(["--ref", reference]).ok();
        assert_eq!(env.sh(name, look), format!("{seen}\n{url}\n"));
    }
    let with_userinfo = format!("https://me:made-up%2Ftoken@127.0.0.1:{port}/app");
    let cloned = env.dynocap(["clone", &with_userinfo, "plain", "--json"]).ok();
    assert_eq!(cloned.json()["runtime"], "shell:1");
    let git = v1::GitRepository { url: url.clone(), token: TOKEN.into(), ..Default::default() };
    create(&env, "by-daemon", v1::source::Location::Git(git)).await.unwrap();
    for name in ["plain", "by-daemon"] {
        assert_eq!(env.sh(name, look), format!("heads/main\n## main...origin/main\n{url}\n"));
    }

    clone("t").args(["--ref", "nothing"]).run().assert_json_error("not_found");
    clone("t").env("TOKEN", "wrong").run().assert_fails(1, "--git-token-env");
    clone("t").args(["--history", "head"]).run().assert_fails(2, "--history");
    let lost = env.dynocap(["clone", &format!("{with_userinfo}-lost"), "t"]).run();
    lost.assert_fails(1, "not found");
    assert!(
        !format!("{}{}{}", cloned.stdout(), cloned.stderr(), lost.stderr()).contains("made-up")
    );
    let grep = env.command("grep").args(["-rlF", "made-up", "--exclude=runtime*", "home", "user"]);
    assert_eq!(grep.run().stdout(), "");
}

#[test]
fn ssh_clones_with_a_key_from_a_known_host_only() {
    let mut env = TestEnv::on(Backend::Namespace);
    let port = servers::ssh(&env);
    // OpenSSH finds its files through the password database, not HOME.
    let known_hosts = env.root().join("known_hosts");
    let options = "-F /dev/null -o BatchMode=yes -o IdentityFile=none -o GlobalKnownHostsFile=none";
    env.set(
        "GIT_SSH_COMMAND",
        format!("ssh {options} -o UserKnownHostsFile={}", known_hosts.display()),
    );
    let project = upstream(&env);
    let user = project.sh("id -un");
    let url = format!("ssh://{}@127.0.0.1:{port}{}", user.trim(), project.path().display());
    let clone = |host_key: &str, key: &str| {
        let host_key = fs::read_to_string(env.root().join(host_key)).unwrap();
        fs::write(&known_hosts, format!("[127.0.0.1]:{port} {host_key}")).unwrap();
        env.dynocap(["clone", &url, "t", "--ssh-key", key])
    };

    clone("other-key.pub", "user-key").run().assert_fails(1, "Host key verification failed");
    clone("host-key.pub", "other-key").run().assert_fails(1, "Permission denied");
    clone("host-key.pub", "no-key").run().assert_fails(1, "no-key");
    clone("host-key.pub", "user-key").ok();
    assert_eq!(env.sh("t", "cat file; git remote get-url origin"), format!("heads/main\n{url}\n"));
}

#[test]
fn a_url_that_fails_or_hangs_leaves_nothing() {
    let mut env = TestEnv::on(Backend::Namespace);
    env.set("no_proxy", "127.0.0.1");
    for url in ["ext::touch ran", "ssh://-oProxyCommand=touch%20ran/app", "file:///app"] {
        env.dynocap(["clone", url, "t", "--json"]).run().assert_json_error("invalid_usage");
    }

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/app", silent.local_addr().unwrap());
    silent.set_nonblocking(true).unwrap();
    // In a session of its own, it has no terminal, however the tests are run.
    let mut clone = env.command("setsid").arg(binary("dynocap")).args(["clone", &url, "t"]).spawn();
    let (mut connection, _) = wait_for("Git to connect", || silent.accept().ok());
    clone.signal(Signal::INT);
    assert_eq!(clone.wait().code, 130);
    connection.set_nonblocking(true).unwrap();
    wait_until("Git to hang up", || std::io::copy(&mut connection, &mut std::io::sink()).is_ok());

    drop(silent);
    env.dynocap(["clone", &url, "t"]).run().assert_fails(1, "git ls-remote");
    assert_eq!(env.dynocap(["ls", "--json"]).json(), json!([]));
    assert_eq!(env.command("find").args(["home/tmp", "tmp", "-mindepth", "1"]).ok().stdout(), "");
}

#[tokio::test]
async fn an_uploaded_checkout_becomes_a_task() {
    let env = TestEnv::on(Backend::Namespace);
    let project = upstream(&env);
    project.sh("echo edit >> file; echo '*.log' > .gitignore; touch a.log; tar -cf ../app.tar .");
    let archive = fs::read(env.root().join("app.tar")).unwrap();

    let refused = create(&env, "t", upload(&env, b"not an archive").await).await.unwrap_err();
    assert!(refused.to_string().contains("tar archive"), "{refused}");
    create(&env, "t", upload(&env, &archive).await).await.unwrap();
    let look = "git status --short; git log --format=%s side; git tag";
    assert_eq!(env.sh("t", look), project.sh(look));
    assert_eq!(env.sh("t", "ls"), "file\npackage.json\n");
    assert_eq!(env.dynocap(["diff", "t"]).ok().stdout(), "");
}
