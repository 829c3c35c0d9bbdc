//! Shows and changes what a sandbox reaches.

use dynocap_proto::{Failure, v1};

use crate::Client;

impl Client {
    /// Returns a sandbox's network policy and its most recent connections, oldest first.
    pub async fn list_connections(
        &self,
        sandbox: &str,
    ) -> Result<v1::ListConnectionsResponse, Failure> {
        let request = v1::ListConnectionsRequest { sandbox: sandbox.into() };
        Ok(self.network().list_connections(request).await?.into_inner())
    }

    /// Allows and denies hosts in a running sandbox. A denial closes the open connections.
    pub async fn change_hosts(&self, request: v1::ChangeHostsRequest) -> Result<(), Failure> {
        Ok(self.network().change_hosts(request).await.map(drop)?)
    }

    /// Gives a secret of a running sandbox a new value.
    pub async fn renew_secret(&self, request: v1::RenewSecretRequest) -> Result<(), Failure> {
        Ok(self.network().renew_secret(request).await.map(drop)?)
    }

    /// Changes a running sandbox's mode. A stricter mode closes the open connections.
    pub async fn set_network_mode(
        &self,
        sandbox: &str,
        mode: v1::NetworkMode,
    ) -> Result<(), Failure> {
        let request = v1::SetNetworkModeRequest { sandbox: sandbox.into(), mode: mode.into() };
        self.network().set_network_mode(request).await?;
        Ok(())
    }
}
