//! One job's sandbox.

use std::io;
use std::sync::OnceLock;

use bytes::Bytes;
use dynocap_client::archive::{CHUNK_BYTES, Tar, copy_in};
use dynocap_client::intercept::InterceptFilter;
use dynocap_client::layer::Notify;
use dynocap_client::{Client, Failure, v1};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt, TryStreamExt, stream};
use tokio_util::io::{StreamReader, SyncIoBridge};
use tokio_util::task::AbortOnDropHandle;

use super::attribution::attribute;
use super::{ROOT_ENV, ReplaySession, http};
use crate::address::{host_pattern, is_loopback};
use crate::evidence::{Audit, Unreached};
use crate::run::site::{
    Command, Exit, Files, HttpWatch, JobEnvironment, Layout, Output, Pending, Sink, SiteError,
    job_directory, unpack_untrusted,
};

pub struct Guest {
    client: Client,
    id: String,
    layout: Layout,
    /// The request that created the sandbox.
    request: v1::CreateSandboxRequest,
    forwards: Vec<AbortOnDropHandle<()>>,
    pub replay_session: Option<ReplaySession>,
    pub user: v1::User,
    /// The index of the harness's run among the sandbox's commands.
    agent_command: OnceLock<u32>,
    /// The daemon removes the sandbox when this call ends, as it does if dynobox is killed.
    _lease: tonic::Streaming<v1::LeaseSandboxResponse>,
}

impl Guest {
    pub async fn create(
        client: Client,
        request: v1::CreateSandboxRequest,
        layout: Layout,
        notify: Notify<'_>,
    ) -> Result<Self, SiteError> {
        use v1::create_sandbox_response::Event;
        let mut events = client.sandboxes().create_sandbox(request.clone()).await?.into_inner();
        let id = loop {
            match events.message().await?.ok_or(SiteError::IncompleteAnswer)?.event {
                Some(Event::Sandbox(sandbox)) => break sandbox.id,
                Some(Event::Progress(progress)) => notify(&progress.step),
                Some(Event::Warning(warning)) => notify(&warning),
                None => {}
            }
        };
        let lease = v1::LeaseSandboxRequest { sandbox: id.clone() };
        let mut lease = client.sandboxes().lease_sandbox(lease).await?.into_inner();
        lease.message().await?.ok_or(SiteError::IncompleteAnswer)?;
        Ok(Self {
            client,
            id,
            layout,
            request,
            forwards: Vec::new(),
            replay_session: None,
            user: v1::User::Unspecified,
            agent_command: OnceLock::new(),
            _lease: lease,
        })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn hold(&mut self, forward: AbortOnDropHandle<()>) {
        self.forwards.push(forward);
    }

    async fn exec(&self, command: Command, sink: Sink<'_>) -> Result<Option<Exit>, SiteError> {
        use v1::exec_request::Input;
        use v1::exec_response::Event;
        let replay_env =
            self.replay_session.iter().flat_map(|_| ReplaySession::ENV).map(Bytes::from);
        let root_env = ROOT_ENV.iter().copied().filter(|_| self.user == v1::User::Root);
        let env = root_env.chain(command.env.iter().map(|(name, value)| (&**name, &**value)));
        let env = env.map(|(name, value)| format!("{name}={value}").into());
        let start = Input::Start(v1::ExecStart {
            sandbox: self.id.clone(),
            argv: command.argv.into_iter().map(Bytes::from).collect(),
            cwd: self.layout.work_dir.clone().into(),
            env: replay_env.chain(env).collect(),
            user: self.user.into(),
            reveal_layers: command.sees_project,
            ..Default::default()
        });
        let stdin =
            command.stdin.chunks(CHUNK_BYTES).map(|part| Input::Stdin(part.to_vec().into()));
        let inputs = [start].into_iter().chain(stdin);
        let requests: Vec<_> = inputs.map(|input| v1::ExecRequest { input: Some(input) }).collect();
        let mut events = self.client.execs().exec(stream::iter(requests)).await?.into_inner();
        loop {
            let flow = match events.message().await?.ok_or(SiteError::IncompleteAnswer)?.event {
                Some(Event::Stdout(data)) => sink(Output::Stdout, &data),
                Some(Event::Stderr(data)) => sink(Output::Stderr, &data),
                Some(Event::Started(started)) if command.is_agent => {
                    self.agent_command.get_or_init(|| started.index);
                    continue;
                }
                Some(Event::Exit(exit)) => {
                    return Ok(Some(Exit { code: exit.code, note: exit.note }));
                }
                _ => continue,
            };
            if flow.is_break() {
                return Ok(None);
            }
        }
    }
}

impl JobEnvironment for Guest {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn run<'a>(&'a self, command: Command, sink: Sink<'a>) -> Pending<'a, Option<Exit>> {
        self.exec(command, sink).boxed()
    }

    fn unpack<'a>(&'a self, tar: Tar, into: &'a str) -> Pending<'a, ()> {
        copy_in(&self.client, &self.id, tar, into).err_into().boxed()
    }

    fn files(&self) -> Pending<'_, Files> {
        Box::pin(async {
            let path = self.layout.work_dir.clone().into();
            let request = v1::CopyOutRequest { sandbox: self.id.clone(), path };
            let parts = self.client.files().copy_out(request).await?.into_inner();
            let parts =
                parts.map_ok(|part| part.tar).map_err(|s| io::Error::other(Failure::from(s)));
            let (tar, copy) = (SyncIoBridge::new(StreamReader::new(parts)), job_directory()?);
            crate::blocking(|| match unpack_untrusted(tar, copy.path()) {
                Ok(()) => Ok(Files::Copied(copy)),
                Err(error) => Err(SiteError::FetchFiles(error)),
            })
            .await
        })
    }

    fn watch_http(
        &self,
        watched: Vec<url::Url>,
        mocked: Vec<String>,
        bodies: bool,
    ) -> Pending<'_, HttpWatch> {
        let outside = watched.iter().filter(|url| !is_loopback(url));
        let watch = outside.map(host_pattern).collect();
        http::watch(&self.client, &self.id, InterceptFilter { watch, answer: mocked, bodies })
            .boxed()
    }

    fn unreached(&self) -> Pending<'_, Unreached> {
        Box::pin(async {
            let request = v1::ListConnectionsRequest { sandbox: self.id.clone() };
            let log = self.client.network().list_connections(request).await?.into_inner();
            let hosts = |test: fn(&v1::Connection) -> bool| {
                log.connections.iter().filter(|c| test(c)).map(|c| c.host.clone()).collect()
            };
            Ok(Unreached {
                refused: hosts(|connection| connection.outcome() == v1::Outcome::Refused),
                failed: hosts(|connection| connection.outcome() == v1::Outcome::Failed),
                connected: hosts(|connection| connection.intercepted),
                is_partial: log.omitted > 0,
            })
        })
    }

    fn is_sandbox(&self) -> bool {
        true
    }

    fn blank_sandbox(&self) -> Pending<'_, Option<Box<dyn JobEnvironment>>> {
        Box::pin(async {
            let network =
                v1::NetworkSpec { mode: v1::NetworkMode::None.into(), ..Default::default() };
            // Waiting for room could last for ever, because this job holds some of the room.
            let request = v1::CreateSandboxRequest {
                network: Some(network),
                layers: Vec::new(),
                wait_for_room: false,
                ..self.request.clone()
            };
            let layout = Layout { work_dir: "/".into(), ..Layout::default() };
            let guest = Self::create(self.client.clone(), request, layout, &|_| {}).await?;
            Ok(Some(Box::new(guest) as _))
        })
    }

    fn audit(&self) -> BoxFuture<'_, Option<Audit>> {
        Box::pin(async {
            let (command, scratch_dir) =
                (*self.agent_command.get()?, self.layout.scratch_dir.clone());
            Some(match self.client.audit(&self.id).await {
                Ok(events) => {
                    crate::blocking(move || attribute(&events, command, &scratch_dir)).await
                }
                Err(failure) => {
                    let why = format!("The daemon did not give the record: {}", failure.message);
                    Audit { gaps: vec![why], ..Audit::default() }
                }
            })
        })
    }

    fn replay_session(&self) -> Option<&ReplaySession> {
        self.replay_session.as_ref()
    }

    fn close(self: Box<Self>, _: bool) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let request =
                v1::RemoveSandboxRequest { sandbox: self.id.clone(), force: true, purge: true };
            // If this call fails, the daemon removes the sandbox when the lease ends.
            self.client.sandboxes().remove_sandbox(request).await.ok();
            drop(self);
        })
    }
}
