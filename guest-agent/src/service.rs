//! The gRPC service, which hands each call to the module that does the work.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use dynocap_proto::guest::agent_service_server::AgentService;
use dynocap_proto::guest::*;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::disk::{self, WorkDisk};
use crate::error::{ErrorContext, status};
use crate::exec::{self, Commands, Reaper};
use crate::root::{self, Layers};
use crate::user::Users;
use crate::workspace::Workspace;
use crate::{Isolation, copy, identity, network};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = ReceiverStream<Result<T, Status>>;

pub struct Agent {
    isolation: Isolation,
    reaper: Reaper,
    /// Set by a Prepare call with `without_disks`, which has also set up the network.
    early_setup: Mutex<Option<Commands>>,
    sandbox: OnceLock<Arc<Sandbox>>,
}

/// The state that the Prepare call sets up.
pub struct Sandbox {
    pub disk: WorkDisk,
    pub users: Users,
    pub commands: Commands,
    /// Set by Configure.
    pub layers: OnceLock<Layers>,
    /// Held during a Freeze call, so that only one runs at a time.
    freeze_lock: Mutex<()>,
}

impl Agent {
    pub fn new(isolation: Isolation) -> io::Result<Self> {
        let (early_setup, sandbox) = Default::default();
        Ok(Self { isolation, reaper: Reaper::start()?, early_setup, sandbox })
    }

    fn sandbox(&self) -> Result<Arc<Sandbox>, Status> {
        let sandbox = self.sandbox.get().cloned();
        sandbox.ok_or_else(|| Status::failed_precondition("the machine is not prepared"))
    }

    /// Does the part of Prepare that needs no disk.
    fn set_up_without_disks(&self, request: &PrepareRequest) -> io::Result<Commands> {
        network::configure(request.interface.as_ref())?;
        Commands::new(self.isolation, self.reaper.clone())
    }

    fn build_sandbox(&self, request: &PrepareRequest, commands: Commands) -> io::Result<Sandbox> {
        let disk = WorkDisk::mount(self.isolation)?;
        let was_new = !std::fs::exists("work/root")?;
        root::enter(self.isolation)?;
        if was_new {
            disk.reserve_space();
        }
        request.interface.iter().try_for_each(network::set_name_server)?;
        Ok(Sandbox {
            disk,
            users: Users::new(self.isolation)?,
            commands,
            layers: OnceLock::new(),
            freeze_lock: Mutex::new(()),
        })
    }

    fn apply_configuration(&self, request: &ConfigureRequest) -> io::Result<Layers> {
        if self.isolation == Isolation::Vm {
            identity::reseed(&request.entropy)?;
            identity::set_clock(request.unix_nanos)?;
        }
        rustix::system::sethostname(request.hostname.as_bytes()).context("set the host name")?;
        let layers = root::mount_layers(&request.mounts, self.isolation)?;
        request.files.iter().try_for_each(identity::write_file)?;
        Ok(layers)
    }
}

impl Sandbox {
    fn workspace(&self) -> io::Result<&Workspace> {
        let workspace = self.layers.get().and_then(|layers| layers.workspace.as_ref());
        workspace.ok_or_else(|| io::Error::other("the sandbox has no project"))
    }

    pub async fn sync(self: &Arc<Self>) -> io::Result<()> {
        let sandbox = self.clone();
        tokio::task::spawn_blocking(move || sandbox.disk.sync()).await?
    }
}

/// The sending end of a response stream, for blocking code.
pub struct Sender<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Sender<T> {
    /// Blocks while the daemon is not reading. Fails once the daemon has cancelled the call.
    pub fn send(&self, message: T) -> io::Result<()> {
        self.0.blocking_send(Ok(message)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// Runs `produce` on a new thread, and streams the messages that it sends.
fn stream_from_thread<T: Send + 'static>(
    produce: impl FnOnce(&Sender<T>) -> io::Result<()> + Send + 'static,
) -> Reply<Replies<T>> {
    let (sender, receiver) = mpsc::channel(1);
    let sender = Sender(sender);
    let work = move || {
        if let Err(error) = produce(&sender) {
            let _ = sender.0.blocking_send(Err(status(error)));
        }
    };
    std::thread::Builder::new().spawn(work).map_err(status)?;
    Ok(Response::new(receiver.into()))
}

#[tonic::async_trait]
impl AgentService for Agent {
    type ExecStream = Replies<ExecResponse>;
    type ListChangesStream = Replies<ListChangesResponse>;
    type ReadFilesStream = Replies<ReadFilesResponse>;
    type CopyOutStream = Replies<CopyOutResponse>;
    type FreezeStream = Replies<FreezeResponse>;

    async fn ping(&self, _: Request<PingRequest>) -> Reply<PingResponse> {
        Ok(Response::new(PingResponse {}))
    }

    async fn format(&self, _: Request<FormatRequest>) -> Reply<FormatResponse> {
        let mut command = disk::format_command().map_err(status)?;
        let child = self.reaper.spawn(&mut command).context("run mke2fs").map_err(status)?;
        match child.exit.await {
            Ok(0) => Ok(Response::new(FormatResponse {})),
            _ => Err(Status::internal("mke2fs failed")),
        }
    }

    async fn prepare(&self, request: Request<PrepareRequest>) -> Reply<PrepareResponse> {
        let (request, mut early_setup) = (request.get_ref(), exec::lock(&self.early_setup));
        let commands = early_setup.take().map_or_else(|| self.set_up_without_disks(request), Ok);
        let commands = commands.map_err(status)?;
        if request.without_disks {
            *early_setup = Some(commands);
        } else {
            let sandbox = self.build_sandbox(request, commands).map_err(status)?;
            self.sandbox.get_or_init(|| Arc::new(sandbox));
        }
        Ok(Response::new(PrepareResponse {}))
    }

    async fn configure(&self, request: Request<ConfigureRequest>) -> Reply<ConfigureResponse> {
        let sandbox = self.sandbox()?;
        let layers = self.apply_configuration(request.get_ref()).map_err(status)?;
        if request.get_ref().rehearsal {
            root::rehearse().context("rehearse the mounts").map_err(status)?;
        } else {
            sandbox.layers.get_or_init(|| layers);
        }
        sandbox.disk.reserve_space();
        Ok(Response::new(ConfigureResponse {}))
    }

    async fn set_clock(&self, request: Request<SetClockRequest>) -> Reply<SetClockResponse> {
        if self.isolation == Isolation::Vm {
            identity::set_clock(request.get_ref().unix_nanos).map_err(status)?;
        }
        Ok(Response::new(SetClockResponse {}))
    }

    async fn exec(&self, request: Request<Streaming<ExecRequest>>) -> Reply<Self::ExecStream> {
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(exec::run(self.sandbox()?, request.into_inner(), sender));
        Ok(Response::new(receiver.into()))
    }

    async fn control(&self, request: Request<ControlRequest>) -> Reply<ControlResponse> {
        self.sandbox()?.commands.control(request.into_inner()).await.map_err(status)?;
        Ok(Response::new(ControlResponse {}))
    }

    async fn list_changes(
        &self,
        request: Request<ListChangesRequest>,
    ) -> Reply<Self::ListChangesStream> {
        let (sandbox, directories) = (self.sandbox()?, request.into_inner().directories);
        stream_from_thread(move |sender| sandbox.workspace()?.list_changes(&directories, sender))
    }

    async fn read_files(&self, request: Request<ReadFilesRequest>) -> Reply<Self::ReadFilesStream> {
        let (sandbox, paths) = (self.sandbox()?, request.into_inner().paths);
        stream_from_thread(move |sender| sandbox.workspace()?.read_files(&paths, sender))
    }

    async fn copy_in(&self, request: Request<Streaming<CopyInRequest>>) -> Reply<CopyInResponse> {
        let sandbox = self.sandbox()?;
        copy::receive(sandbox.clone(), request.into_inner()).await.map_err(status)?;
        sandbox.sync().await.map_err(status)?;
        Ok(Response::new(CopyInResponse {}))
    }

    async fn copy_out(&self, request: Request<CopyOutRequest>) -> Reply<Self::CopyOutStream> {
        let (sandbox, path) = (self.sandbox()?, request.into_inner().path);
        stream_from_thread(move |sender| {
            sandbox.users.switch_thread()?;
            copy::send(&path, sender)
        })
    }

    async fn freeze(&self, request: Request<FreezeRequest>) -> Reply<Self::FreezeStream> {
        let sandbox = self.sandbox()?;
        if request.get_ref().unless_alone && exec::is_only_process() {
            let (sender, receiver) = mpsc::channel(1);
            let _ = sender.try_send(Ok(FreezeResponse {}));
            return Ok(Response::new(receiver.into()));
        }
        stream_from_thread(move |sender| {
            let _one_at_a_time = sandbox.freeze_lock.lock();
            sandbox.disk.while_frozen(|| {
                if sender.send(FreezeResponse {}).is_ok() {
                    futures::executor::block_on(sender.0.closed());
                }
            })
        })
    }

    async fn sync(&self, _: Request<SyncRequest>) -> Reply<SyncResponse> {
        self.sandbox()?.sync().await.map_err(status)?;
        Ok(Response::new(SyncResponse {}))
    }
}
