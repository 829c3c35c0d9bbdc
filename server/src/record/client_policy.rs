//! The permissions and the quota that the operator gives to remote clients.

use dynocap_proto::v1;

use super::Quota;

#[derive(Clone, Debug)]
pub struct ClientPolicy {
    pub permissions: Vec<Permission>,
    pub quota: Quota,
    /// The daemon's own proxy settings, which clients with [`Permission::HostProxy`] use.
    pub proxy: v1::Proxy,
}

macro_rules! permissions {
    ($($variant:ident = $name:literal, $action:literal;)*) => {
        /// A permission to do something outside a client's own sandboxes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Permission {
            $($variant,)*
        }

        impl Permission {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// A phrase that completes the sentence "This host lets clients …".
            pub fn action(self) -> &'static str {
                match self {
                    $(Self::$variant => $action,)*
                }
            }
        }
    };
}

permissions! {
    Namespace = "namespace", "use the namespace backend, which is not a VM";
    PrivateNetwork = "private-network", "reach private addresses around the host";
    HostNetwork = "host-network", "reach the host's loopback, own and link-local addresses";
    HostProxy = "host-proxy", "connect through the proxy in the daemon's environment";
    GitUrls = "git-urls", "have the daemon fetch a Git URL";
    Images = "images", "have the daemon pull an OCI image";
    Runtimes = "runtimes", "define, remove and prune the runtimes that all share";
    HostFiles = "host-files", "read and write the host's files";
    Stop = "stop", "stop the daemon";
}
