//! The sandbox's processes as `/proc` shows them, for where there are no cgroups.

use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::Mutex;

/// How long a process may take to leave the system call that it is in.
const STOP_DEADLINE: Duration = Duration::from_secs(10);

/// Held while processes are being stopped, and while one is being started. Were that one stopped
/// before it runs its program, the agent would wait for it, and so never hear that it may go on.
pub static TURN: Mutex<()> = Mutex::const_new(());

/// All but the agent.
pub fn all() -> io::Result<impl Iterator<Item = Pid>> {
    let pids = fs::read_dir("/proc")?.flatten();
    let pids = pids.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    Ok(pids.filter(|pid| !pid.is_init()))
}

/// A process's hard limit on file locks.
pub fn mark(pid: Pid) -> Option<u64> {
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    let values = limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?;
    values.split_whitespace().nth(1)?.parse().ok()
}

/// Runs `during` with every process stopped. Those that were stopped before stay so.
pub fn while_all_stopped(during: impl FnOnce()) -> io::Result<()> {
    let (turn, start) = (TURN.blocking_lock(), Instant::now());
    let mut stopped = Vec::new();
    loop {
        let mut settled = true;
        for pid in all()? {
            let state = state(pid);
            if !matches!(state, None | Some(b'T' | b't' | b'Z')) {
                let is_new = !stopped.contains(&pid);
                if kill_process(pid, Signal::STOP).is_ok() && is_new {
                    stopped.push(pid);
                }
                settled = false;
            }
        }
        // One that waits for a stopped `vfork` child never shows as stopped, and writes nothing.
        if settled || start.elapsed() > STOP_DEADLINE {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    drop(turn);
    during();
    // Children first, so that no shell sees its job stopped.
    for &pid in stopped.iter().rev() {
        let _ = kill_process(pid, Signal::CONT);
    }
    Ok(())
}

fn state(pid: Pid) -> Option<u8> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // It follows the name, which is in parentheses and may contain them.
    stat.get(stat.iter().rposition(|&byte| byte == b')')? + 2).copied()
}
