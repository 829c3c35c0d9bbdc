//! One job's sandbox.

use std::io::{self, Read};
use std::sync::Mutex;

use bytes::Bytes;
use dynocap_client::archive::Tar;
use dynocap_client::intercept::InterceptFilter;
use dynocap_client::layer::Notify;
use dynocap_client::{Client, ExecEvent, Lease, Update, v1};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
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
    forwards: Mutex<Vec<AbortOnDropHandle<()>>>,
    pub replay_session: Option<ReplaySession>,
    pub user: v1::User,
    /// The indices of the harness's turns among the sandbox's commands.
    agent_commands: Mutex<Vec<u32>>,
    /// The daemon removes the sandbox when the lease ends, as it does if dynobox is killed.
    _lease: Lease,
}

impl Guest {
    pub async fn create(
        client: Client,
        request: v1::CreateSandboxRequest,
        layout: Layout,
        notify: Notify<'_>,
    ) -> Result<Self, SiteError> {
        let report = |update| match update {
            Update::Progress(progress) => notify(&progress.step),
            Update::InteractiveStep(text) | Update::Warning(text) => notify(&text),
        };
        let id = client.create_sandbox(request.clone(), &report).await?.id;
        let lease = client.lease_sandbox(&id).await?;
        Ok(Self {
            client,
            id,
            layout,
            request,
            forwards: Mutex::default(),
            replay_session: None,
            user: v1::User::Unspecified,
            agent_commands: Mutex::default(),
            _lease: lease,
        })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Runs a port's forwarding until the sandbox is closed.
    pub fn hold(&self, forward: impl Future<Output = ()> + Send + 'static) {
        self.forwards.lock().unwrap().push(AbortOnDropHandle::new(tokio::spawn(forward)));
    }

    async fn exec(&self, command: Command, sink: Sink<'_>) -> Result<Option<Exit>, SiteError> {
        let replay_env =
            self.replay_session.iter().flat_map(|_| ReplaySession::ENV).map(Bytes::from);
        let root_env = ROOT_ENV.iter().copied().filter(|_| self.user == v1::User::Root);
        // The harness's settings are in this home, also for root and for an image's own user.
        let env = [("HOME", dynocap_harness::HOME)]
            .into_iter()
            .chain(root_env)
            .chain(command.env.iter().map(|(name, value)| (&**name, &**value)));
        let env = env.map(|(name, value)| format!("{name}={value}").into());
        let start = v1::ExecStart {
            sandbox: self.id.clone(),
            argv: command.argv.into_iter().map(Bytes::from).collect(),
            cwd: self.layout.work_dir.clone().into(),
            env: replay_env.chain(env).collect(),
            user: self.user.into(),
            reveal_layers: command.sees_project,
            ..Default::default()
        };
        let mut exec = self.client.exec(start, command.stdin.into()).await?;
        loop {
            let flow = match exec.next().await? {
                ExecEvent::Stdout(data) => sink(Output::Stdout, &data),
                ExecEvent::Stderr(data) => sink(Output::Stderr, &data),
                ExecEvent::Started(started) if command.is_agent => {
                    self.agent_commands.lock().unwrap().push(started.index);
                    continue;
                }
                ExecEvent::Exit(exit) => {
                    return Ok(Some(Exit { code: exit.code, note: exit.note }));
                }
                ExecEvent::Started(_) => continue,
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
        self.client.copy_archive_in(&self.id, tar, into).err_into().boxed()
    }

    fn files(&self) -> Pending<'_, Files> {
        Box::pin(async {
            let copy = job_directory()?;
            let unpack = |tar: &mut dyn Read| unpack_untrusted(tar, copy.path()).map(|()| copy);
            let copied =
                self.client.copy_archive_out(&self.id, &self.layout.work_dir, unpack).await;
            let copied = copied.map_err(io::Error::other).flatten();
            copied.map(Files::Copied).map_err(SiteError::FetchFiles)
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
            let log = self.client.list_connections(&self.id).await?;
            let hosts = |test: fn(&v1::Connection) -> bool| {
                log.connections.iter().filter(|c| test(c)).map(|c| c.host.clone()).collect()
            };
            Ok(Unreached {
                refused: hosts(|connection| connection.outcome() == v1::Outcome::Refused),
                private: hosts(|connection| {
                    connection.refusal() == v1::RefusalKind::PrivateAddress
                }),
                failed: hosts(|connection| connection.outcome() == v1::Outcome::Failed),
                connected: hosts(|connection| connection.intercepted),
                is_partial: log.omitted > 0,
            })
        })
    }

    fn expose_port(&self, port: u16) -> Pending<'_, u16> {
        Box::pin(async move {
            let forward = self.client.forward_in_reverse(&self.id, port, 0).await?;
            let guest_port = forward.guest_port();
            self.hold(forward.run(drop).map(drop));
            Ok(guest_port)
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
                audit: false,
                audit_directory: String::new(),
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
            let commands = Some(self.agent_commands.lock().unwrap().clone());
            let commands = commands.filter(|commands| !commands.is_empty())?;
            let scratch_dir = self.layout.scratch_dir.clone();
            Some(match self.client.audit(&self.id).await {
                Ok(events) => {
                    crate::blocking(move || attribute(&events, &commands, &scratch_dir)).await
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
            // If this call fails, the daemon removes the sandbox when the lease ends.
            self.client.discard(&self.id).await.ok();
            drop(self);
        })
    }
}
