//! Joins the daemon's socket to the agent, and notices when the machine or the daemon has ended.
//!
//! The framework's callbacks and our own threads all report to one channel, which one loop reads.
//! Bytes are relayed, where the descriptor could have been passed to the daemon, because the end
//! of that stream may be the only sign of a guest that panicked: no callback tells of a reboot.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

/// A connection to a port that has no listener yet may be refused, or never be answered.
const REDIAL_AFTER_REFUSAL: Duration = Duration::from_millis(10);
const REDIAL_AFTER_SILENCE: Duration = Duration::from_millis(100);
/// How long the framework gets to say why a connection closed.
const EXPLANATION_WAIT: Duration = Duration::from_millis(200);
const RELAY_BUFFER_BYTES: usize = 256 << 10;

pub enum Event {
    Started,
    Refused,
    Connected(UnixStream),
    Ended(Ending),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ending {
    #[error("the daemon has let go of the machine")]
    Dismissed,
    #[error("the guest's agent closed its connection")]
    AgentGone,
    #[error("the guest powered off")]
    PoweredOff,
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone)]
pub struct Events(Sender<Event>);

impl Events {
    pub fn report(&self, event: Event) {
        // Nobody listens once the machine has ended, and then nothing matters.
        let _ = self.0.send(event);
    }
}

pub struct Supervisor {
    events: Events,
    inbox: Receiver<Event>,
}

impl Supervisor {
    /// The end of `lifeline` ends the machine: macOS has no parent-death signal. The daemon's socket
    /// would not do, as nobody reads it during the boot, or while a hung guest blocks the relay.
    pub fn new(mut lifeline: impl Read + Send + 'static) -> Self {
        let (sender, inbox) = mpsc::channel();
        let events = Events(sender);
        let watcher = events.clone();
        thread::spawn(move || {
            let _ = io::copy(&mut lifeline, &mut io::sink());
            watcher.report(Event::Ended(Ending::Dismissed));
        });
        Self { events, inbox }
    }

    pub fn events(&self) -> Events {
        self.events.clone()
    }

    /// Returns when the machine has ended or should. `dial` begins one attempt to reach the agent.
    pub fn run(self, daemon: UnixStream, dial: impl Fn()) -> Ending {
        let agent = match self.reach_agent(dial) {
            Ok(agent) => Arc::new(agent),
            Err(ending) => return ending,
        };
        let daemon = Arc::new(daemon);
        self.relay((daemon.clone(), Ending::Dismissed), (agent.clone(), Ending::AgentGone));
        self.relay((agent, Ending::AgentGone), (daemon, Ending::Dismissed));

        let mut endings = self.inbox.iter().filter_map(|event| match event {
            Event::Ended(ending) => Some(ending),
            _ => None,
        });
        match endings.next().expect("we hold a sender") {
            Ending::AgentGone => self.explanation().unwrap_or(Ending::AgentGone),
            ending => ending,
        }
    }

    fn reach_agent(&self, dial: impl Fn()) -> Result<UnixStream, Ending> {
        let mut started = false;
        loop {
            match self.inbox.recv_timeout(REDIAL_AFTER_SILENCE) {
                Ok(Event::Started) => started = true,
                Ok(Event::Refused) => thread::sleep(REDIAL_AFTER_REFUSAL),
                Ok(Event::Connected(agent)) => return Ok(agent),
                Ok(Event::Ended(ending)) => return Err(ending),
                Err(_) => {}
            }
            if started {
                dial();
            }
        }
    }

    fn explanation(&self) -> Option<Ending> {
        loop {
            if let Event::Ended(ending @ (Ending::PoweredOff | Ending::Failed(_))) =
                self.inbox.recv_timeout(EXPLANATION_WAIT).ok()?
            {
                return Some(ending);
            }
        }
    }

    /// Copies bytes one way. Each socket comes with what its closing means.
    fn relay(&self, from: (Arc<UnixStream>, Ending), to: (Arc<UnixStream>, Ending)) {
        let events = self.events();
        thread::spawn(move || {
            let mut buffer = vec![0; RELAY_BUFFER_BYTES];
            let ending = loop {
                match (&*from.0).read(&mut buffer) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Ok(0) | Err(_) => break from.1,
                    Ok(length) if (&*to.0).write_all(&buffer[..length]).is_err() => break to.1,
                    Ok(_) => {}
                }
            };
            events.report(Event::Ended(ending));
        });
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::thread::JoinHandle;

    use super::*;

    /// The far ends of a supervisor whose first dial is ignored and whose second is refused.
    struct Rig {
        daemon: UnixStream,
        agent: UnixStream,
        events: Events,
        ending: JoinHandle<Ending>,
        _lifeline: UnixStream,
    }

    fn connected() -> Rig {
        let (mut daemon, daemon_end) = UnixStream::pair().unwrap();
        let (mut agent, agent_end) = UnixStream::pair().unwrap();
        let (lifeline, _lifeline) = UnixStream::pair().unwrap();
        let supervisor = Supervisor::new(lifeline);
        let (events, framework) = (supervisor.events(), supervisor.events());
        let ending = thread::spawn(move || {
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
        Rig { daemon, agent, events, ending, _lifeline }
    }

    #[test]
    fn relays_until_the_daemon_hangs_up() {
        let Rig { mut daemon, mut agent, ending, _lifeline, .. } = connected();
        let sent: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
        let mut received = vec![0; sent.len()];
        thread::scope(|scope| {
            scope.spawn(|| agent.write_all(&sent).unwrap());
            daemon.read_exact(&mut received).unwrap();
        });
        assert!(received == sent);
        drop(daemon);
        assert_eq!(ending.join().unwrap(), Ending::Dismissed);
    }

    #[test]
    fn ends_with_the_agents_connection() {
        let Rig { daemon: _daemon, agent, ending, _lifeline, .. } = connected();
        drop(agent);
        assert_eq!(ending.join().unwrap(), Ending::AgentGone);
    }

    #[test]
    fn prefers_the_frameworks_explanation() {
        let rig = connected();
        for ending in [Ending::AgentGone, Ending::PoweredOff] {
            rig.events.report(Event::Ended(ending));
        }
        assert_eq!(rig.ending.join().unwrap(), Ending::PoweredOff);
    }

    #[test]
    fn never_dials_a_machine_that_did_not_start() {
        let failure = || Ending::Failed("no memory".into());
        let (lifeline, _held) = UnixStream::pair().unwrap();
        let supervisor = Supervisor::new(lifeline);
        supervisor.events().report(Event::Ended(failure()));
        assert_eq!(supervisor.run(UnixStream::pair().unwrap().0, || panic!("dialled")), failure());
    }

    #[test]
    fn ends_with_the_lifeline_even_during_the_boot() {
        let supervisor = Supervisor::new(io::empty());
        supervisor.events().report(Event::Started);
        assert_eq!(supervisor.run(UnixStream::pair().unwrap().0, || {}), Ending::Dismissed);
    }
}
