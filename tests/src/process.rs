//! Inspects and signals the processes that a test started.

use std::fs;
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

/// Signals a process, which may have ended already. After SIGKILL, waits until the process is dead.
pub fn kill(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).expect("a process id"), signal);
    if signal == Signal::KILL {
        crate::wait_until("a killed process to die", || !is_alive(pid));
    }
}

/// Whether the process exists. A zombie counts only while its other threads are still ending and
/// hold its descriptors.
pub fn is_alive(pid: u32) -> bool {
    let has_threads = fs::read_dir(format!("/proc/{pid}/task")).is_ok_and(|all| all.count() > 1);
    has_threads || living().iter().any(|(each, _)| *each == pid)
}

pub fn children(parent: u32) -> Vec<u32> {
    living().into_iter().filter(|(_, each)| *each == parent).map(|(pid, _)| pid).collect()
}

/// Lists the id and the parent's id of each live process.
fn living() -> Vec<(u32, u32)> {
    let mut system = System::new().unwrap();
    let details = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
    let living = system.processes().values().filter(|p| p.status() != ProcessStatus::Zombie);
    living.map(|p| (p.pid().as_u32(), p.parent().map_or(0, |parent| parent.as_u32()))).collect()
}

/// A process's peak memory use, in bytes. Linux only.
pub fn peak_memory(pid: u32) -> u64 {
    kibibytes(&format!("/proc/{pid}/status"), "VmHWM:") << 10
}

/// Makes [`peak_memory`] count from now. Linux only.
pub fn reset_peak_memory(pid: u32) {
    fs::write(format!("/proc/{pid}/clear_refs"), "5").unwrap();
}

/// A process's anonymous resident memory, in bytes. Linux only.
pub fn private_memory(pid: u32) -> u64 {
    kibibytes(&format!("/proc/{pid}/status"), "RssAnon:") << 10
}

/// The total CPU time of a process's threads.
pub fn cpu_time(pid: u32) -> Duration {
    let (mut system, pid) = (System::new().unwrap(), sysinfo::Pid::from_u32(pid));
    let details = ProcessRefreshKind::nothing().with_cpu();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, details);
    Duration::from_millis(system.process(pid).expect("it runs").accumulated_cpu_time())
}

fn kibibytes(file: &str, label: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{file}: {error}"));
    let value = text.lines().find_map(|line| line.strip_prefix(label)).expect(label);
    value.trim().trim_end_matches(" kB").parse().unwrap()
}
