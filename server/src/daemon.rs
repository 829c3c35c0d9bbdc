//! Runs the daemon: locks the home, recovers, serves, and stops every machine before exiting.

use std::fs::{self, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dynocap_proto::Failure;
use dynocap_workspace::apply;
use futures::future::OptionFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::access::Caller;
use crate::api::remote::Listener;
use crate::api::{self, Api};
use crate::clock::Clock;
use crate::error::{Context, Result, blocking};
use crate::home::Home;
use crate::launcher::Launcher;
use crate::record::ClientPolicy;
use crate::sandbox::Sandboxes;

/// How long open calls get to send their last messages after the machines have stopped.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);

pub struct Config {
    pub home: PathBuf,
    pub socket: PathBuf,
    pub cache: PathBuf,
    /// Distinguishes this build from other builds of the same version.
    pub build_id: String,
    /// The address on which to serve remote clients, and the policy for those clients.
    pub listen: Option<(String, ClientPolicy)>,
    /// Called when the daemon accepts calls. The argument is the address for remote clients, if
    /// any.
    pub on_ready: Box<dyn FnOnce(Option<SocketAddr>) + Send>,
}

/// Serves until SIGTERM, SIGINT or a `StopDaemon` call. The socket is created when the daemon is
/// ready.
pub async fn run(config: Config) -> Result<(), Failure> {
    Ok(serve(config).await?)
}

async fn serve(config: Config) -> Result<()> {
    raise_descriptor_limit();
    dynocap_machine::start_spawners();
    let home = Arc::new(Home::lock(&config.home, &config.cache)?);
    let listen = |kind| signal(kind).at("listen for signals in", &config.home);
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let client_disk_gib = config.listen.as_ref().map(|(_, policy)| policy.quota.disk_gib);
    let mut remote = None;
    if let Some((address, policy)) = config.listen {
        remote = Some(Listener::bind(&address, policy, home.clone()).await?);
    }

    let root = config.home.clone();
    for recovered in blocking(move || Ok(apply::recover(&root))).await? {
        tracing::warn!("{recovered}");
    }

    let stop = CancellationToken::new();
    let launcher = Arc::new(Launcher::new(home.clone()));
    match launcher.runtimes.migrate().await {
        Ok(moved) => moved.iter().for_each(|name| tracing::info!(%name, "renamed a runtime")),
        // A full disk must not keep the daemon from starting.
        Err(error) => tracing::warn!(%error, "could not rename a runtime"),
    }
    let sandboxes = Sandboxes::recover(
        home.clone(),
        launcher.clone(),
        Clock::Host,
        stop.clone(),
        client_disk_gib,
    )
    .await?;
    tokio::spawn(sandboxes.clone().run_timer());

    let listener = bind(&config.socket).at("listen on", &config.socket)?;
    home.reserve_space();
    (config.on_ready)(remote.as_ref().map(Listener::address));
    tracing::info!(socket = %config.socket.display(), pid = std::process::id(), "serving");
    let api = Api {
        home: home.clone(),
        sandboxes: sandboxes.clone(),
        launcher,
        build_id: config.build_id,
        stop: stop.clone(),
    };
    let local = api::serve(api.routes(Caller::default())?, listener, stop.clone());
    let remote = OptionFuture::from(remote.map(|remote| remote.serve(api, stop.clone())));
    let server = tokio::spawn(futures::future::join(local, remote));

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = stop.cancelled() => {}
    }
    tracing::info!("stopping");
    stop.cancel();
    let unlinked = fs::remove_file(&config.socket).at("delete", &config.socket);
    sandboxes.stop_all().await;
    let _ = tokio::time::timeout(SHUTDOWN_GRACE, server).await;
    unlinked
}

fn bind(socket: &Path) -> io::Result<UnixListener> {
    // This daemon holds the home's lock, so an existing socket was left by a daemon that died.
    match fs::remove_file(socket) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let listener = UnixListener::bind(socket)?;
    fs::set_permissions(socket, Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// Raises the limit on open files. Every sandbox and connection holds descriptors, and the default
/// limit on macOS is 256.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    // macOS reports no maximum, but refuses a limit above OPEN_MAX.
    let wanted = limit.maximum.unwrap_or(10_240).min(65_536);
    if limit.current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit })
    {
        tracing::warn!(%error, "could not raise the limit on open files");
    }
}
