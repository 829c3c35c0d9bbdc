//! A daemon that serves other machines, and the commands that use one.

mod access;
#[cfg(target_os = "linux")]
mod apart;
mod disk_quota;
mod limits;
mod refusals;

use dynocap_tests::{Client, Failure, v1};

async fn create(
    client: &Client,
    request: v1::CreateSandboxRequest,
) -> Result<v1::Sandbox, Failure> {
    let backend = if cfg!(target_os = "linux") { v1::Backend::Namespace } else { v1::Backend::Vz };
    let request = v1::CreateSandboxRequest { backend: backend.into(), ..request };
    let mut events = client.sandboxes().create_sandbox(request).await?.into_inner();
    loop {
        let event = events.message().await?.expect("a sandbox or an error").event;
        if let Some(v1::create_sandbox_response::Event::Sandbox(sandbox)) = event {
            return Ok(sandbox);
        }
    }
}

fn task_from(location: v1::source::Location) -> v1::CreateSandboxRequest {
    let source = v1::Source { location: Some(location), ..Default::default() };
    v1::CreateSandboxRequest { source: Some(source), ..Default::default() }
}
