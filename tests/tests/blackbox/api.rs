//! The parts of the gRPC API that no `dynocap` command uses.

use dynocap_tests::v1::*;
use dynocap_tests::{Client, ErrorCode, Failure, TestEnv, wait_until};

async fn create(client: &Client, request: CreateSandboxRequest) -> Result<Sandbox, Failure> {
    let mut events = client.sandboxes().create_sandbox(request).await?.into_inner();
    loop {
        let event = events.message().await?.expect("a last message").event;
        if let Some(create_sandbox_response::Event::Sandbox(sandbox)) = event {
            return Ok(sandbox);
        }
    }
}

async fn layer(env: &TestEnv, client: &Client, name: &str) -> String {
    let directory = env.directory(name, &[("file", name)]);
    let tar = env.command("tar").args(["-cf", "-", "file"]).dir(directory.path()).ok().stdout;
    let chunks = tokio_stream::iter([CreateLayerRequest { tar: tar.into() }]);
    client.files().create_layer(chunks).await.unwrap().into_inner().digest
}

#[tokio::test(flavor = "multi_thread")]
async fn layers_are_read_only_and_hidden_ones_show_only_on_request() {
    let env = TestEnv::new();
    let client = env.client().await;
    let mount =
        |digest, path: &'static str, hidden| LayerMount { digest, guest_path: path.into(), hidden };
    let (open, secret) = (layer(&env, &client, "open").await, layer(&env, &client, "secret").await);
    let request = |layers| CreateSandboxRequest { name: "t".into(), layers, ..Default::default() };

    let unknown = mount(format!("sha256:{}", "0".repeat(64)), "/opt/a", false);
    let misplaced = mount(open.clone(), "/opt/../workspace", false);
    for (bad, code) in [(unknown, ErrorCode::NotFound), (misplaced, ErrorCode::InvalidUsage)] {
        assert_eq!(create(&client, request(vec![bad])).await.unwrap_err().code, code);
    }
    let layers = vec![mount(open, "/opt/open", false), mount(secret, "/srv/my dynos", true)];
    create(&client, request(layers)).await.unwrap();
    let script = "cat /opt/open/file; ! touch /opt/open/new; ! cat '/srv/my dynos/file'";
    assert_eq!(env.sh("t", &script.replace("; !", " && !")), "open");

    let argv = vec!["cat".into(), "/srv/my dynos/file".into()];
    let start = ExecStart { sandbox: "t".into(), argv, reveal_layers: true, ..Default::default() };
    let start = ExecRequest { input: Some(exec_request::Input::Start(start)) };
    let mut events = client.execs().exec(tokio_stream::iter([start])).await.unwrap().into_inner();
    let mut stdout = Vec::new();
    while let Some(response) = events.message().await.unwrap() {
        if let Some(exec_response::Event::Stdout(data)) = response.event {
            stdout.extend(data);
        }
    }
    assert_eq!(stdout, b"secret");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_makes_no_second_sandbox_and_a_lease_ends_with_its_call() {
    let env = TestEnv::new();
    let client = env.client().await;
    let request = CreateSandboxRequest { idempotency_key: "once".into(), ..Default::default() };
    let (first, second) =
        tokio::join!(create(&client, request.clone()), create(&client, request.clone()));
    let id = first.unwrap().id;
    assert_eq!(second.unwrap().id, id);
    assert_eq!(create(&client, request).await.unwrap().id, id);
    assert_eq!(env.daemon_children().len(), 1);

    let lease = LeaseSandboxRequest { sandbox: id.clone() };
    let mut lease = client.sandboxes().lease_sandbox(lease).await.unwrap().into_inner();
    lease.message().await.unwrap().unwrap();
    assert_eq!(env.phase(&id), "running");
    drop(lease);
    wait_until("the sandbox is gone", || env.dynocap(["inspect", &id]).run().code == 1);
    assert_eq!(env.daemon_children(), [0; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_result_is_read_by_path_and_never_through_a_link() {
    let env = TestEnv::new();
    env.project("app", &[("a", "a\n")]).dynocap(["clone", ".", "t"]).ok();
    env.sh("t", "echo b > b; ln -s ../../baseline link");
    env.dynocap(["finish", "t"]).ok();
    let client = env.client().await;
    let read = async |path: &'static str| {
        let request = ReadResultRequest { sandbox: "t".into(), path: path.into() };
        let mut chunks = client.finishes().read_result(request).await?.into_inner();
        Ok::<_, Failure>(chunks.message().await?.unwrap().data)
    };
    assert_eq!(read("files/b").await.unwrap(), "b\n");
    for outside in ["../baseline", "/etc/passwd"] {
        assert_eq!(read(outside).await.unwrap_err().code, ErrorCode::NotFound, "{outside}");
    }
    let through_link = read("files/link").await.unwrap_or_default();
    assert!(through_link.len() <= "../../baseline".len(), "the link was followed");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_daemon_serves_health_and_reflection() {
    use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus};
    use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
    use tonic_reflection::pb::v1::{ServerReflectionRequest, server_reflection_client};

    let env = TestEnv::new();
    let channel = env.client().await.channel();
    let mut health = tonic_health::pb::health_client::HealthClient::new(channel.clone());
    let status = health.check(HealthCheckRequest::default()).await.unwrap().into_inner().status();
    assert_eq!(status, ServingStatus::Serving);

    let list = Some(MessageRequest::ListServices(String::new()));
    let list = ServerReflectionRequest { host: String::new(), message_request: list };
    let mut reflection = server_reflection_client::ServerReflectionClient::new(channel);
    let answers = reflection.server_reflection_info(tokio_stream::iter([list])).await;
    let listed = format!("{:?}", answers.unwrap().into_inner().message().await.unwrap());
    for service in ["Sandbox", "Exec", "Finish", "File", "Network", "Runtime", "Daemon"] {
        assert!(listed.contains(&format!("dynocap.v1.{service}Service")), "{listed}");
    }
}
