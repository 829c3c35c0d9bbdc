//! Copies [`Settings`] into the framework's configuration objects.
//!
//! These objects are not tied to a dispatch queue. Unless a comment says otherwise, each setter
//! accepts any value of its type, and invalid values are reported later by validation.

use std::path::{Path, PathBuf};

use objc2::AnyThread;
use objc2::rc::Retained;
use objc2_foundation::{NSArray, NSError, NSFileHandle, NSString, NSURL};
use objc2_virtualization::{
    VZDiskImageCachingMode, VZDiskImageStorageDeviceAttachment, VZDiskImageSynchronizationMode,
    VZFileHandleNetworkDeviceAttachment, VZFileHandleSerialPortAttachment, VZLinuxBootLoader,
    VZMACAddress, VZNetworkDeviceConfiguration, VZSerialPortConfiguration,
    VZStorageDeviceConfiguration, VZVirtioBlockDeviceConfiguration,
    VZVirtioConsoleDeviceSerialPortConfiguration, VZVirtioEntropyDeviceConfiguration,
    VZVirtioNetworkDeviceConfiguration, VZVirtioSocketDeviceConfiguration,
    VZVirtualMachineConfiguration,
};

use super::describe;
use crate::{Disk, Network, Settings, SettingsError};

#[derive(Debug, thiserror::Error)]
pub enum ConfigurationError {
    #[error(transparent)]
    Files(#[from] SettingsError),
    #[error("{0:?} is not a valid path")]
    Path(PathBuf),
    #[error("{0:?} is not a MAC address")]
    MacAddress(String),
    #[error("cannot attach the disk {}: {reason}", path.display())]
    Disk { path: PathBuf, reason: String },
    #[error("Virtualization.framework refused the machine: {0}")]
    Invalid(String),
}

type Configured<T> = Result<Retained<T>, ConfigurationError>;

pub fn validated(settings: &Settings) -> Configured<VZVirtualMachineConfiguration> {
    settings.check_files()?;
    let boot_loader = boot_loader(settings)?;
    let disks = settings.disks.iter().map(disk).collect::<Result<Vec<_>, _>>()?;
    let networks = settings.network.iter().map(network).collect::<Result<Vec<_>, _>>()?;
    let console = console();
    // SAFETY: these three classes are created with a plain `new`, and the setters accept any value.
    // The default platform is the generic platform, which the Linux boot loader needs.
    unsafe {
        let vsock = VZVirtioSocketDeviceConfiguration::new().into_super();
        let entropy = VZVirtioEntropyDeviceConfiguration::new().into_super();
        let machine = VZVirtualMachineConfiguration::new();
        machine.setBootLoader(Some(&boot_loader));
        machine.setCPUCount(settings.cpus as usize);
        machine.setMemorySize(u64::from(settings.memory_mib) << 20);
        machine.setStorageDevices(&NSArray::from_retained_slice(&disks));
        machine.setNetworkDevices(&NSArray::from_retained_slice(&networks));
        machine.setSerialPorts(&NSArray::from_retained_slice(&[console]));
        machine.setSocketDevices(&NSArray::from_retained_slice(&[vsock]));
        machine.setEntropyDevices(&NSArray::from_retained_slice(&[entropy]));
        machine
            .validateWithError()
            .map_err(|error| ConfigurationError::Invalid(describe(&error)))?;
        Ok(machine)
    }
}

fn boot_loader(settings: &Settings) -> Configured<VZLinuxBootLoader> {
    let (kernel, initramfs) = (url(&settings.kernel)?, url(&settings.initramfs)?);
    // SAFETY: both URLs are file URLs, as the boot loader requires.
    unsafe {
        let loader = VZLinuxBootLoader::initWithKernelURL(VZLinuxBootLoader::alloc(), &kernel);
        loader.setInitialRamdiskURL(Some(&initramfs));
        loader.setCommandLine(&NSString::from_str(&settings.command_line));
        Ok(loader)
    }
}

fn disk(disk: &Disk) -> Configured<VZStorageDeviceConfiguration> {
    let (url, serial) = (url(&disk.path)?, NSString::from_str(&disk.serial));
    let refused = |error: Retained<NSError>| ConfigurationError::Disk {
        path: disk.path.clone(),
        reason: describe(&error),
    };
    // SAFETY: the URL is a file URL, and the identifier is validated before it is set.
    unsafe {
        let attachment =
            VZDiskImageStorageDeviceAttachment::initWithURL_readOnly_cachingMode_synchronizationMode_error(
                VZDiskImageStorageDeviceAttachment::alloc(),
                &url,
                disk.read_only,
                // Other projects report that the other caching modes corrupt ext4.
                VZDiskImageCachingMode::Cached,
                // The guest syncs after every command, and `Full` would flush the drive each time.
                VZDiskImageSynchronizationMode::Fsync,
            )
            .map_err(refused)?;
        VZVirtioBlockDeviceConfiguration::validateBlockDeviceIdentifier_error(&serial)
            .map_err(refused)?;
        let device = VZVirtioBlockDeviceConfiguration::initWithAttachment(
            VZVirtioBlockDeviceConfiguration::alloc(),
            &attachment,
        );
        device.setBlockDeviceIdentifier(&serial);
        Ok(device.into_super())
    }
}

fn network(network: &Network) -> Configured<VZNetworkDeviceConfiguration> {
    let address = NSString::from_str(&network.mac_address);
    // SAFETY: the descriptor is a connected datagram socket, which nothing in this process closes.
    // A malformed address yields nil, which the binding returns as `None`.
    unsafe {
        let address = VZMACAddress::initWithString(VZMACAddress::alloc(), &address)
            .ok_or_else(|| ConfigurationError::MacAddress(network.mac_address.clone()))?;
        let attachment = VZFileHandleNetworkDeviceAttachment::initWithFileHandle(
            VZFileHandleNetworkDeviceAttachment::alloc(),
            &borrow_descriptor(network.descriptor),
        );
        attachment.setMaximumTransmissionUnit(network.mtu as isize);
        let device = VZVirtioNetworkDeviceConfiguration::new();
        device.setMACAddress(&address);
        device.setAttachment(Some(&attachment));
        Ok(device.into_super())
    }
}

/// Configures the guest's `hvc0` console, which writes to this process's stderr and has no input.
fn console() -> Retained<VZSerialPortConfiguration> {
    // SAFETY: either file handle may be nil, and stderr stays open.
    unsafe {
        let attachment =
            VZFileHandleSerialPortAttachment::initWithFileHandleForReading_fileHandleForWriting(
                VZFileHandleSerialPortAttachment::alloc(),
                None,
                Some(&NSFileHandle::fileHandleWithStandardError()),
            );
        let port = VZVirtioConsoleDeviceSerialPortConfiguration::new();
        port.setAttachment(Some(&attachment));
        port.into_super()
    }
}

fn borrow_descriptor(descriptor: i32) -> Retained<NSFileHandle> {
    NSFileHandle::initWithFileDescriptor_closeOnDealloc(NSFileHandle::alloc(), descriptor, false)
}

fn url(path: &Path) -> Configured<NSURL> {
    NSURL::from_file_path(path).ok_or_else(|| ConfigurationError::Path(path.to_owned()))
}
