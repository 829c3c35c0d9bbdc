//! What a remote client may see and do.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use dynocap_tests::remote::RemoteHost;
use dynocap_tests::v1::source::Location;
use dynocap_tests::{Backend, ErrorCode, Failure, TestEnv, v1};
use serde_json::json;

use super::{create, task_from};
use crate::import_url::servers;

#[test]
fn a_client_sees_only_its_own_sandboxes_and_results() {
    let host = RemoteHost::start(Backend::CHEAPEST, &[]);
    let (alice, bob) = (host.user("alice"), host.user("bob"));
    let task = alice.project("app", &[]).dynocap(["clone", ".", "t", "--json", "--audit"]).json();
    host.env.dynocap(["run", "--name", "own"]).ok();
    assert_eq!(bob.dynocap(["ls", "--json"]).json(), json!([]));
    let is_hidden = |lines: &[&str]| {
        for name in ["t", "alice/t", task["id"].as_str().unwrap(), "own"] {
            for line in lines {
                let line = line.replace("NAME", name);
                bob.dynocap(line.split(' ')).run().assert_fails(1, "There is no sandbox");
            }
        }
    };
    is_hidden(&["inspect NAME", "exec NAME -- true", "diff NAME", "logs NAME", "network NAME"]);
    is_hidden(&["fork NAME u", "forward NAME 0:80", "extend NAME --ttl 30", "rm NAME --force"]);
    alice.dynocap(["finish", "t"]).ok();
    assert_eq!(alice.dynocap(["audit", "t", "--json"]).json()["complete"], true);
    is_hidden(&["finish NAME", "apply NAME .", "start NAME", "audit NAME", "rm NAME --purge"]);

    bob.dynocap(["run", "--name", "t"]).ok();
    let all = host.env.dynocap(["ls", "--json"]).json();
    let names: Vec<_> = all.as_array().unwrap().iter().map(|each| each["name"].clone()).collect();
    assert_eq!(names, ["alice/t", "own", "bob/t"]);

    // Whose they are outlasts the daemon.
    host.env.dynocap(["daemon", "--stop"]).ok();
    let host = RemoteHost::in_env(host.env, Backend::CHEAPEST, &[]);
    assert_eq!(host.user("alice").phase("t"), "completed");
    let bob = host.user("bob");
    bob.dynocap(["start", "t"]).ok();
    assert_eq!(bob.dynocap(["ls", "--json"]).json().as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn uploads_layers_and_idempotency_keys_are_each_client_s_own() {
    let host = RemoteHost::start(Backend::CHEAPEST, &[]);
    let (alice, bob) = (host.client("alice").await, host.client("bob").await);
    let tar = host.env.command("tar").args(["-c", "-C", "user", ".gitconfig"]).ok().stdout;
    let layer = tokio_stream::once(v1::CreateLayerRequest { tar: tar.clone().into() });
    let digest = alice.files().create_layer(layer).await.unwrap().into_inner().digest;
    let layer = v1::GetLayerRequest { digest };
    alice.files().get_layer(layer.clone()).await.unwrap();
    let hidden = Failure::from(bob.files().get_layer(layer).await.unwrap_err());
    assert_eq!(hidden.code, ErrorCode::NotFound);

    let upload = tokio_stream::once(v1::UploadRequest { tar: tar.into() });
    let upload_id = alice.files().upload(upload).await.unwrap().into_inner().upload_id;
    let keyed = |request| v1::CreateSandboxRequest { idempotency_key: "k".into(), ..request };
    let request = keyed(task_from(Location::UploadId(upload_id)));
    assert_eq!(create(&bob, request.clone()).await.unwrap_err().code, ErrorCode::NotFound);
    let again = host.client("alice").await;
    let (first, second) =
        tokio::join!(create(&alice, request.clone()), create(&again, request.clone()));
    let id = first.unwrap().id;
    assert_eq!(second.unwrap().id, id);
    assert_eq!(create(&again, request).await.unwrap().id, id);
    assert_ne!(create(&bob, keyed(Default::default())).await.unwrap().id, id);
    assert_eq!(alice.list_sandboxes().await.unwrap().len(), 1);
}

#[tokio::test]
async fn the_host_s_own_things_are_denied_by_default() {
    let host = RemoteHost::start(Backend::Vm, &[]);
    let user = host.user("alice");
    user.directory("app", &[("a", "")]);
    for (line, permission) in [
        ("run --backend namespace", "namespace"),
        ("clone app t --backend namespace", "namespace"),
        ("runtime prepare --backend namespace", "namespace"),
        ("run --resolve a.test=127.0.0.1", "host-network"),
        ("run --image 127.0.0.1:1/app", "images"),
        ("runtime prepare --runtime own:1 --with jq", "runtimes"),
        ("runtime rm own:1", "runtimes"),
        ("daemon --stop", "stop"),
    ] {
        let error = user
            .dynocap(line.split(' '))
            .arg("--json")
            .run()
            .assert_json_error("permission_denied");
        assert!(error.to_string().contains(&format!("--allow-remote {permission}`")), "{error}");
    }

    let client = host.client("alice").await;
    let git =
        v1::GitRepository { url: format!("https://{}/app", host.address), ..Default::default() };
    for location in [path_on(&host), Location::Git(git)] {
        let request = task_from(location);
        let preview = v1::PreviewImportRequest { source: request.source.clone() };
        let previewed =
            Failure::from(client.sandboxes().preview_import(preview).await.unwrap_err());
        assert_eq!(previewed.code, ErrorCode::PermissionDenied);
        assert_eq!(create(&client, request).await.unwrap_err(), previewed);
    }
    let applied = client.finishes().apply(v1::ApplyRequest::default()).await;
    assert_eq!(Failure::from(applied.unwrap_err()).code, ErrorCode::PermissionDenied);
    let daemon = client.daemon().get_daemon(v1::GetDaemonRequest {}).await.unwrap().into_inner();
    assert_eq!((daemon.pid, daemon.remote.unwrap().used), (0, Some(v1::Resources::default())));
}

#[tokio::test]
async fn the_operator_can_allow_them_but_never_lends_its_environment_or_git_settings() {
    let mut env = TestEnv::on(Backend::CHEAPEST);
    env.set("HOST_ONLY", "host-only-value");
    let host = RemoteHost::in_env(env, Backend::CHEAPEST, &["--allow-remote", "host-files,stop"]);
    host.env.command("git").args(["config", "--global", "user.name", "host-only-value"]).ok();
    let request = v1::CreateSandboxRequest { name: "t".into(), ..task_from(path_on(&host)) };
    create(&host.client("alice").await, request).await.unwrap();

    let user = host.user("alice");
    let seen = user.sh("t", "cat on-host; env; git config --list");
    assert!(seen.starts_with("shared") && !seen.contains("host-only-value"), "{seen}");
    user.dynocap(["daemon", "--stop"]).ok();
    assert_eq!(host.daemon.wait().code, 0);
}

#[tokio::test]
async fn a_url_is_fetched_with_the_client_s_git_credentials_and_never_the_host_s() {
    let mut env = TestEnv::on(Backend::CHEAPEST);
    let project = env.project("app", &[("file", "fetched\n")]);
    let (port, certificate) = servers::https(env.root(), "made-up");
    let url = format!("https://127.0.0.1:{port}/app");
    project.git([
        "config",
        "--global",
        "credential.helper",
        "!f() { echo username=x; echo password=made-up; }; f",
    ]);
    let system =
        std::env::var_os("SSL_CERT_FILE").unwrap_or("/etc/ssl/certs/ca-certificates.crt".into());
    let roots = [fs::read(system).unwrap_or_default(), fs::read(&certificate).unwrap()].concat();
    fs::write(env.root().join("roots.pem"), roots).unwrap();
    env.set("SSL_CERT_FILE", env.root().join("roots.pem"));
    env.set("no_proxy", "127.0.0.1");
    env.command("git").args(["ls-remote", &url]).env("GIT_SSL_CAINFO", &certificate).ok();
    let host = RemoteHost::in_env(env, Backend::CHEAPEST, &["--allow-remote", "git-urls"]);

    let client = host.client("alice").await;
    let with = |token: &str| {
        let git = v1::GitRepository { url: url.clone(), token: token.into(), ..Default::default() };
        task_from(Location::Git(git))
    };
    assert!(create(&client, with("")).await.unwrap_err().message.contains("cannot fetch"));
    create(&client, with("made-up")).await.unwrap();

    let user = host.user("alice");
    let clone = user.dynocap(["clone", &url, "t", "--git-token-env", "TOKEN", "--json"]);
    let clone = clone.env("TOKEN", "made-up").env("GIT_SSL_CAINFO", certificate);
    assert_eq!(clone.env("no_proxy", "127.0.0.1").json()["sourceUrl"], url);
    assert_eq!(user.sh("t", "cat file"), "fetched\n");
}

#[test]
fn a_fork_does_not_inherit_a_permission_that_was_withdrawn() {
    let host = RemoteHost::start(Backend::CHEAPEST, &["--allow-remote", "host-network"]);
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let run = "run --name t --allow pinned.test --resolve pinned.test=127.0.0.1";
    host.user("alice").dynocap(run.split(' ')).ok();
    host.env.dynocap(["daemon", "--stop"]).ok();

    let host = RemoteHost::in_env(host.env, Backend::CHEAPEST, &[]);
    let (user, port) = (host.user("alice"), server.local_addr().unwrap().port());
    user.dynocap(["fork", "t", "u"]).ok();
    user.sh("u", &format!("curl -s -m 20 http://pinned.test:{port}/ || true"));
    assert!(server.accept().is_err());
    let log = user.dynocap(["network", "u"]).ok();
    assert!(log.stdout().contains("does not let remote clients"), "{}", log.stdout());
}

fn path_on(host: &RemoteHost) -> Location {
    let project = host.env.project("app", &[("on-host", "shared\n")]);
    Location::LocalPath(project.path().as_os_str().as_bytes().to_vec().into())
}

#[test]
#[cfg(target_os = "linux")]
fn a_sandbox_reaches_the_host_s_addresses_only_if_the_operator_allows_it() {
    use dynocap_tests::network::{IsolatedNetwork, Origin};

    IsolatedNetwork::run(&["shell:1"], |isolated| {
        let mut host = RemoteHost::start(Backend::Vm, &[]);
        let origin = Origin::new(host.env.root(), &["own.test"]);
        let port = origin.listen("0.0.0.0:0");
        isolated.point("own.test", IsolatedNetwork::PUBLIC);
        isolated.point("loopback.test", "127.0.0.1");
        let names = [
            "own.test",
            IsolatedNetwork::PUBLIC,
            IsolatedNetwork::PRIVATE,
            "loopback.test",
            "pinned.test",
        ];
        let fetch = names.map(|name| format!("curl -s http://{name}:{port}/ || true; ")).concat();

        // The gateway is on the host, so a client's proxy would be a way in too.
        let user = host.user("alice");
        let run = user.dynocap(["run", "--name", "t", "--network", "nat"]);
        run.env("http_proxy", format!("http://127.0.0.1:{port}")).ok();
        user.sh("t", &format!("{fetch} curl -s http://proxied.test/ || true"));
        assert_eq!(origin.take_seen().len(), 0);
        assert!(
            user.dynocap(["network", "t"]).ok().stdout().contains("does not let remote clients")
        );

        host.env.dynocap(["daemon", "--stop"]).ok();
        host = RemoteHost::in_env(host.env, Backend::Vm, &["--allow-remote", "host-network"]);
        let user = host.user("alice");
        user.dynocap(["start", "t", "--resolve", "pinned.test=127.0.0.1"]).ok();
        user.sh("t", &fetch);
        // As for a local user, only a pin leads to the loopback.
        assert_eq!(origin.take_seen().len(), 4);
    });
}
