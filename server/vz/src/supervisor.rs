//! Relays between the daemon's socket and the agent, and notices when the machine or daemon ends.
//!
//! The framework's callbacks and this crate's threads all send events to one channel, which one
//! loop reads. The agent's descriptor could be passed to the daemon instead of being relayed. But
//! no callback reports a reboot, so the end of the agent's stream may be the only sign of a guest
//! panic, and this process must see it.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

/// A connection to a port with no listener yet may be refused or may never be answered, so both
/// cases are retried.
const REDIAL_AFTER_REFUSAL: Duration = Duration::from_millis(10);
const REDIAL_AFTER_TIMEOUT: Duration = Duration::from_millis(100);
/// How long to wait, after the agent's connection closes, for the framework to report the cause.
const EXIT_REASON_WAIT: Duration = Duration::from_millis(200);
const RELAY_BUFFER_BYTES: usize = 256 << 10;

pub enum Event {
    Started,
    Refused,
    Connected(UnixStream),
    Ended(ExitReason),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExitReason {
    #[error("the daemon has let go of the machine")]
    DaemonDisconnected,
    #[error("the guest's agent closed its connection")]
    AgentDisconnected,
    #[error("the guest powered off")]
    PoweredOff,
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone)]
pub struct Events(Sender<Event>);

impl Events {
    pub fn report(&self, event: Event) {
        // Sending fails only after the machine has ended, when events no longer matter.
        let _ = self.0.send(event);
    }
}

pub struct Supervisor {
    events: Events,
    inbox: Receiver<Event>,
}

impl Supervisor {
    /// Creates a supervisor that ends the machine when `liveness_pipe` closes, because macOS has no
    /// parent-death signal. The daemon's socket cannot serve this purpose: nothing reads that
    /// socket during the boot, or while a hung guest blocks the relay.
    pub fn new(mut liveness_pipe: impl Read + Send + 'static) -> Self {
        let (sender, inbox) = mpsc::channel();
        let events = Events(sender);
        let watcher = events.clone();
        thread::spawn(move || {
            let _ = io::copy(&mut liveness_pipe, &mut io::sink());
            watcher.report(Event::Ended(ExitReason::DaemonDisconnected));
        });
        Self { events, inbox }
    }

    pub fn events(&self) -> Events {
        self.events.clone()
    }

    /// Returns when the machine has ended or should be stopped. `dial` starts one attempt to
    /// connect to the agent.
    pub fn run(self, daemon: UnixStream, dial: impl Fn()) -> ExitReason {
        let agent = match self.reach_agent(dial) {
            Ok(agent) => Arc::new(agent),
            Err(exit_reason) => return exit_reason,
        };
        let daemon = Arc::new(daemon);
        self.relay(
            (daemon.clone(), ExitReason::DaemonDisconnected),
            (agent.clone(), ExitReason::AgentDisconnected),
        );
        self.relay(
            (agent, ExitReason::AgentDisconnected),
            (daemon, ExitReason::DaemonDisconnected),
        );

        let mut exit_reasons = self.inbox.iter().filter_map(|event| match event {
            Event::Ended(exit_reason) => Some(exit_reason),
            _ => None,
        });
        match exit_reasons.next().expect("we hold a sender") {
            ExitReason::AgentDisconnected => {
                self.framework_exit_reason().unwrap_or(ExitReason::AgentDisconnected)
            }
            exit_reason => exit_reason,
        }
    }

    fn reach_agent(&self, dial: impl Fn()) -> Result<UnixStream, ExitReason> {
        let mut started = false;
        loop {
            match self.inbox.recv_timeout(REDIAL_AFTER_TIMEOUT) {
                Ok(Event::Started) => started = true,
                Ok(Event::Refused) => thread::sleep(REDIAL_AFTER_REFUSAL),
                Ok(Event::Connected(agent)) => return Ok(agent),
                Ok(Event::Ended(exit_reason)) => return Err(exit_reason),
                Err(_) => {}
            }
            if started {
                dial();
            }
        }
    }

    fn framework_exit_reason(&self) -> Option<ExitReason> {
        loop {
            if let Event::Ended(exit_reason @ (ExitReason::PoweredOff | ExitReason::Failed(_))) =
                self.inbox.recv_timeout(EXIT_REASON_WAIT).ok()?
            {
                return Some(exit_reason);
            }
        }
    }

    /// Copies bytes in one direction. Each socket is paired with the reason to report if it closes.
    fn relay(&self, from: (Arc<UnixStream>, ExitReason), to: (Arc<UnixStream>, ExitReason)) {
        let events = self.events();
        thread::spawn(move || {
            let mut buffer = vec![0; RELAY_BUFFER_BYTES];
            let exit_reason = loop {
                match (&*from.0).read(&mut buffer) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Ok(0) | Err(_) => break from.1,
                    Ok(length) if (&*to.0).write_all(&buffer[..length]).is_err() => break to.1,
                    Ok(_) => {}
                }
            };
            events.report(Event::Ended(exit_reason));
        });
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::thread::JoinHandle;

    use super::*;

    /// The test's ends of a supervisor's sockets. The supervisor's first dial is ignored, and its
    /// second dial is refused.
    struct Fixture {
        daemon: UnixStream,
        agent: UnixStream,
        events: Events,
        exit_reason: JoinHandle<ExitReason>,
        _liveness_pipe: UnixStream,
    }

    fn connected() -> Fixture {
        let (mut daemon, daemon_end) = UnixStream::pair().unwrap();
        let (mut agent, agent_end) = UnixStream::pair().unwrap();
        let (liveness_pipe, _liveness_pipe) = UnixStream::pair().unwrap();
        let supervisor = Supervisor::new(liveness_pipe);
        let (events, framework) = (supervisor.events(), supervisor.events());
        let exit_reason = thread::spawn(move || {
            let dials = Cell::new(0);
            supervisor.run(daemon_end, || match dials.replace(dials.get() + 1) {
                0 => {}
                1 => framework.report(Event::Refused),
                _ => framework.report(Event::Connected(agent_end.try_clone().unwrap())),
            })
        });
        daemon.write_all(b"early").unwrap();
        events.report(Event::Started);
        let mut early = [0; 5];
        agent.read_exact(&mut early).unwrap();
        assert_eq!(&early, b"early");
        Fixture { daemon, agent, events, exit_reason, _liveness_pipe }
    }

    #[test]
    fn relays_until_the_daemon_hangs_up() {
        let Fixture { mut daemon, mut agent, exit_reason, _liveness_pipe, .. } = connected();
        let sent: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
        let mut received = vec![0; sent.len()];
        thread::scope(|scope| {
            scope.spawn(|| agent.write_all(&sent).unwrap());
            daemon.read_exact(&mut received).unwrap();
        });
        assert!(received == sent);
        drop(daemon);
        assert_eq!(exit_reason.join().unwrap(), ExitReason::DaemonDisconnected);
    }

    #[test]
    fn ends_when_the_agent_disconnects() {
        let Fixture { daemon: _daemon, agent, exit_reason, _liveness_pipe, .. } = connected();
        drop(agent);
        assert_eq!(exit_reason.join().unwrap(), ExitReason::AgentDisconnected);
    }

    #[test]
    fn prefers_the_exit_reason_that_the_framework_reports() {
        let fixture = connected();
        for exit_reason in [ExitReason::AgentDisconnected, ExitReason::PoweredOff] {
            fixture.events.report(Event::Ended(exit_reason));
        }
        assert_eq!(fixture.exit_reason.join().unwrap(), ExitReason::PoweredOff);
    }

    #[test]
    fn never_dials_a_machine_that_did_not_start() {
        let failure = || ExitReason::Failed("no memory".into());
        let (liveness_pipe, _held) = UnixStream::pair().unwrap();
        let supervisor = Supervisor::new(liveness_pipe);
        supervisor.events().report(Event::Ended(failure()));
        assert_eq!(supervisor.run(UnixStream::pair().unwrap().0, || panic!("dialled")), failure());
    }

    #[test]
    fn ends_when_the_liveness_pipe_closes_even_during_the_boot() {
        let supervisor = Supervisor::new(io::empty());
        supervisor.events().report(Event::Started);
        assert_eq!(
            supervisor.run(UnixStream::pair().unwrap().0, || {}),
            ExitReason::DaemonDisconnected
        );
    }
}
