//! A command together with all its descendants, however they detach themselves.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};

use super::{lock, processes};
use crate::Isolation;
use crate::error::Doing;

const CGROUPS: &str = "/sys/fs/cgroup";
const COMMANDS: &str = "/sys/fs/cgroup/commands";

/// Memory that commands cannot have, so that the agent still answers when they run out.
const RESERVED_BYTES: u64 = 48 << 20;

/// Processes and threads without a cgroup to limit them. The kernel counts per user namespace.
const MAX_TASKS: u64 = 8192;

pub struct Families {
    isolation: Isolation,
    created: AtomicU64,
    /// Cgroups are slow to make and to remove, so one is used again once it is empty.
    cgroups: Mutex<Vec<Arc<Cgroup>>>,
}

pub enum Family {
    Cgroup {
        cgroup: Arc<Cgroup>,
        earlier_oom_kills: u64,
    },
    /// Without cgroups, a family is told by its limit on file locks: children inherit it across
    /// sessions and namespaces, and Linux has not enforced it since 2.4.
    Marked(u64),
}

pub struct Cgroup {
    path: PathBuf,
    procs: File,
    events: File,
    memory_events: File,
}

impl Families {
    pub fn new(isolation: Isolation) -> io::Result<Self> {
        if isolation == Isolation::Vm {
            limit_commands().doing("set up cgroups")?;
        }
        Ok(Self { isolation, created: AtomicU64::new(0), cgroups: Mutex::default() })
    }

    pub fn found(&self) -> io::Result<Family> {
        let serial = self.created.fetch_add(1, Ordering::Relaxed) + 1;
        if self.isolation == Isolation::Namespace {
            let own = getrlimit(Resource::Locks).maximum.unwrap_or(1 << 40);
            return Ok(Family::Marked(own.saturating_sub(serial)));
        }
        let mut cgroups = lock(&self.cgroups);
        let idle = cgroups.iter().find(|own| Arc::strong_count(own) == 1 && own.is_empty());
        let cgroup = match idle {
            Some(cgroup) => cgroup.clone(),
            None => {
                let cgroup = Arc::new(Cgroup::create(serial).doing("create a cgroup")?);
                cgroups.push(cgroup.clone());
                cgroup
            }
        };
        Ok(Family::Cgroup { earlier_oom_kills: cgroup.oom_kills(), cgroup })
    }
}

impl Family {
    /// For a new process: makes only system calls.
    pub fn join(&self) -> io::Result<()> {
        match *self {
            Self::Cgroup { ref cgroup, .. } => rustix::io::write(&cgroup.procs, b"0").map(drop)?,
            Self::Marked(mark) => {
                let tasks =
                    getrlimit(Resource::Nproc).current.map_or(MAX_TASKS, |own| own.min(MAX_TASKS));
                setrlimit(Resource::Nproc, Rlimit { current: Some(tasks), maximum: Some(tasks) })?;
                setrlimit(Resource::Locks, Rlimit { current: Some(mark), maximum: Some(mark) })?;
            }
        }
        Ok(())
    }

    /// Returns once no member is left.
    pub async fn kill(&self) -> io::Result<()> {
        let mut pause = Duration::from_millis(1);
        while self.kill_members()? {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(100));
        }
        Ok(())
    }

    pub fn ran_out_of_memory(&self) -> bool {
        match self {
            Self::Cgroup { cgroup, earlier_oom_kills } => cgroup.oom_kills() > *earlier_oom_kills,
            Self::Marked(_) => false,
        }
    }

    /// Returns whether there were any.
    fn kill_members(&self) -> io::Result<bool> {
        match self {
            Self::Cgroup { cgroup, .. } if cgroup.is_empty() => Ok(false),
            Self::Cgroup { cgroup, .. } => {
                fs::write(cgroup.path.join("cgroup.kill"), "1").map(|()| true)
            }
            Self::Marked(mark) => {
                let members = processes::all()?.filter(|&pid| processes::mark(pid) == Some(*mark));
                Ok(members.filter(|&pid| kill_process(pid, Signal::KILL).is_ok()).count() > 0)
            }
        }
    }
}

impl Cgroup {
    fn create(serial: u64) -> io::Result<Self> {
        let path = PathBuf::from(format!("{COMMANDS}/{serial}"));
        fs::create_dir(&path)?;
        Ok(Self {
            procs: File::options().write(true).open(path.join("cgroup.procs"))?,
            events: File::open(path.join("cgroup.events"))?,
            memory_events: File::open(path.join("memory.events"))?,
            path,
        })
    }

    fn is_empty(&self) -> bool {
        counter(&self.events, "populated ") == Some(0)
    }

    fn oom_kills(&self) -> u64 {
        counter(&self.memory_events, "oom_kill ").unwrap_or(0)
    }
}

fn limit_commands() -> io::Result<()> {
    fs::write(format!("{CGROUPS}/cgroup.subtree_control"), "+memory +pids")?;
    fs::create_dir(COMMANDS)?;
    fs::write(format!("{COMMANDS}/cgroup.subtree_control"), "+memory")?;
    let available = counter(&File::open("/proc/meminfo")?, "MemAvailable:").unwrap_or(0) << 10;
    let limit = available.saturating_sub(RESERVED_BYTES).max(available / 2);
    fs::write(format!("{COMMANDS}/memory.max"), limit.to_string())?;
    // Three quarters of the kernel's own limit, so that a fork bomb leaves the agent its threads.
    let threads = counter(&File::open("/proc/sys/kernel/threads-max")?, "").unwrap_or(4096);
    fs::write(format!("{COMMANDS}/pids.max"), (threads.min(32768) / 4 * 3).to_string())
}

/// The number that follows `label` at the start of a line, near the top of a kernel's file.
fn counter(file: &File, label: &str) -> Option<u64> {
    let mut buffer = [0; 256];
    let length = file.read_at(&mut buffer, 0).ok()?;
    let text = str::from_utf8(&buffer[..length]).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}
