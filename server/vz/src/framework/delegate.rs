//! The delegate through which the framework reports that a machine has stopped.

use objc2::rc::Retained;
use objc2::runtime::{NSObject, NSObjectProtocol};
use objc2::{AnyThread, DefinedClass, define_class, msg_send};
use objc2_foundation::NSError;
use objc2_virtualization::{VZVirtualMachine, VZVirtualMachineDelegate};

use super::describe;
use crate::supervisor::{Event, Events, ExitReason};

define_class!(
    // SAFETY: NSObject has no requirements for subclasses, and `Delegate` does not implement
    // `Drop`.
    #[unsafe(super(NSObject))]
    #[name = "DynocapMachineDelegate"]
    #[ivars = Events]
    pub struct Delegate;

    // SAFETY: NSObject implements the protocol.
    unsafe impl NSObjectProtocol for Delegate {}

    // SAFETY: the selectors and signatures match the protocol, whose remaining method is optional.
    unsafe impl VZVirtualMachineDelegate for Delegate {
        #[unsafe(method(guestDidStopVirtualMachine:))]
        fn powered_off(&self, _: &VZVirtualMachine) {
            self.ivars().report(Event::Ended(ExitReason::PoweredOff));
        }

        #[unsafe(method(virtualMachine:didStopWithError:))]
        fn failed(&self, _: &VZVirtualMachine, error: &NSError) {
            self.ivars().report(Event::Ended(ExitReason::Failed(describe(error))));
        }
    }
);

impl Delegate {
    pub fn new(events: Events) -> Retained<Self> {
        let this = Self::alloc().set_ivars(events);
        // SAFETY: this is the signature of NSObject's `init`.
        unsafe { msg_send![super(this), init] }
    }
}
