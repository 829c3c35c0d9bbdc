//! The calls into Virtualization.framework, which are all of this project's Objective-C.
//!
//! A machine may be used only on its serial dispatch queue, where its callbacks also run. It lives
//! as long as the process, so it and the objects that must outlive a call are leaked: nothing can
//! then be freed too early, or on the wrong thread.
#![allow(unsafe_code)]

mod configuration;
mod delegate;

use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, mem};

use block2::RcBlock;
use dispatch2::{DispatchQueue, DispatchQueueAttr, DispatchRetained};
use objc2::rc::{Retained, autoreleasepool};
use objc2::runtime::ProtocolObject;
use objc2::{AnyThread, Message, available};
use objc2_foundation::NSError;
use objc2_virtualization::{VZVirtioSocketConnection, VZVirtioSocketDevice, VZVirtualMachine};

use self::configuration::ConfigurationError;
use self::delegate::Delegate;
use crate::Settings;
use crate::supervisor::{Ending, Event, Events};

const STOP_WAIT: Duration = Duration::from_secs(2);

/// Why this Mac cannot run machines, if it cannot.
pub fn unsupported_reason() -> Option<&'static str> {
    if !cfg!(target_arch = "aarch64") {
        return Some("it needs Apple silicon, and a build for it");
    }
    // The newest call that we make sets the network's MTU.
    if !available!(macos = 13.0) {
        return Some("it needs macOS 13 or later");
    }
    // SAFETY: a class property, which has no preconditions.
    let supported = unsafe { VZVirtualMachine::isSupported() };
    (!supported).then_some("this Mac offers no virtualization; it may be a virtual machine itself")
}

pub struct VirtualMachine {
    queue: DispatchRetained<DispatchQueue>,
    machine: Confined,
    events: Events,
    connected: Arc<AtomicBool>,
}

/// A machine on its way to its queue.
#[derive(Clone, Copy)]
struct Confined(&'static VZVirtualMachine);

// SAFETY: only `VirtualMachine::on_queue` uses the reference, and does so on the machine's queue.
unsafe impl Send for Confined {}

impl Confined {
    // A method, so that a closure captures the wrapper and not the reference in it.
    fn get(self) -> &'static VZVirtualMachine {
        self.0
    }
}

impl VirtualMachine {
    /// Begins the boot, whose outcome arrives as an event.
    pub fn start(settings: &Settings, events: Events) -> Result<Self, ConfigurationError> {
        let queue = DispatchQueue::new("dynocap.machine", DispatchQueueAttr::SERIAL);
        let machine = autoreleasepool(|_| {
            let configuration = configuration::validated(settings)?;
            // SAFETY: the configuration is valid and the queue is serial. The initialiser is the
            // one call that may be made off the queue.
            Ok::<_, ConfigurationError>(unsafe {
                VZVirtualMachine::initWithConfiguration_queue(
                    VZVirtualMachine::alloc(),
                    &configuration,
                    &queue,
                )
            })
        })?;
        let machine = Confined(leak(machine));
        let this = Self { queue, machine, events: events.clone(), connected: Arc::default() };

        this.on_queue(move |machine| {
            // The machine holds its delegate weakly.
            let delegate = leak(Delegate::new(events.clone()));
            let started = RcBlock::new(move |error: *mut NSError| {
                // SAFETY: the error is null, or valid during this call.
                events.report(match unsafe { error.as_ref() } {
                    None => Event::Started,
                    Some(error) => Event::Ended(Ending::Failed(describe(error))),
                });
            });
            // SAFETY: we are on the queue, and a new machine can be started. The block holds only
            // values that any thread may use and drop.
            unsafe {
                machine.setDelegate(Some(ProtocolObject::from_ref(delegate)));
                machine.startWithCompletionHandler(&started);
            }
        });
        Ok(this)
    }

    /// Begins a connection to a vsock port of the running guest. Only the first to succeed is kept.
    pub fn dial(&self, port: u32) {
        let (events, connected) = (self.events.clone(), self.connected.clone());
        self.on_queue(move |machine| {
            // SAFETY: we are on the queue.
            let device = unsafe { machine.socketDevices() }.firstObject();
            let Some(Ok(device)) = device.map(Retained::downcast::<VZVirtioSocketDevice>) else {
                let failure = Ending::Failed("the machine has no vsock device".to_owned());
                return events.report(Event::Ended(failure));
            };
            let answered =
                RcBlock::new(move |connection: *mut VZVirtioSocketConnection, _: *mut NSError| {
                    // SAFETY: the connection is null, or valid during this call.
                    match unsafe { connection.as_ref() }.map(stream_of) {
                        Some(Ok((stream, owner))) => {
                            if !connected.swap(true, Ordering::Relaxed) {
                                // The framework may end a connection whose object has gone.
                                mem::forget(owner);
                                events.report(Event::Connected(stream));
                            }
                        }
                        Some(Err(_)) | None => events.report(Event::Refused),
                    }
                });
            // SAFETY: we are on the queue. The block holds only values that any thread may use.
            unsafe { device.connectToPort_completionHandler(port, &answered) };
        });
    }

    /// Pulls the plug, and waits a moment for the framework to let go of the disks.
    pub fn stop(self) {
        let (done, wait) = mpsc::channel();
        self.on_queue(move |machine| {
            let stopped = RcBlock::new(move |_: *mut NSError| {
                let _ = done.send(());
            });
            // SAFETY: we are on the queue, so the state cannot change between the two calls.
            unsafe {
                if machine.canStop() {
                    machine.stopWithCompletionHandler(&stopped);
                }
            }
        });
        // Whatever the outcome, the end of this process ends the machine.
        let _ = wait.recv_timeout(STOP_WAIT);
    }

    fn on_queue(&self, work: impl FnOnce(&VZVirtualMachine) + Send + 'static) {
        let machine = self.machine;
        self.queue.exec_async(move || autoreleasepool(|_| work(machine.get())));
    }
}

/// Our own blocking handle on a connection, with the object that keeps the connection open.
fn stream_of(
    connection: &VZVirtioSocketConnection,
) -> io::Result<(UnixStream, Retained<VZVirtioSocketConnection>)> {
    // SAFETY: a property of a live object, read in the callback that delivered it.
    let descriptor = unsafe { connection.fileDescriptor() };
    if descriptor < 0 {
        return Err(io::ErrorKind::NotConnected.into());
    }
    // SAFETY: the connection owns the descriptor, and outlives this borrow.
    let borrowed = unsafe { BorrowedFd::borrow_raw(descriptor) };
    let stream = UnixStream::from(borrowed.try_clone_to_owned()?);
    stream.set_nonblocking(false)?;
    Ok((stream, connection.retain()))
}

fn leak<T: Message>(object: Retained<T>) -> &'static T {
    Box::leak(Box::new(object))
}

/// The description is often only "Internal Virtualization error", so add the causes.
fn describe(error: &NSError) -> String {
    let mut text = error.localizedDescription().to_string();
    let reason = error.localizedFailureReason().map(|reason| reason.to_string());
    let causes = error.underlyingErrors().to_vec();
    for detail in reason.into_iter().chain(causes.iter().map(|cause| describe(cause))) {
        if !text.contains(&detail) {
            text = format!("{text} {detail}");
        }
    }
    text
}
