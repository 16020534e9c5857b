//! From the URL and the environment to a client.

use std::env;

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use lock_store::{StoreError, StoreResult, StoreUrl, Tls, refuse};

use crate::lease::is_label;

#[derive(Clone)]
pub(crate) struct Cluster {
    namespace: Option<String>,
    kubeconfig: Option<String>,
    context: Option<String>,
}

impl Cluster {
    pub(crate) fn take(url: &mut StoreUrl) -> StoreResult<Self> {
        let namespace = url.path.trim_matches('/').to_owned();
        let has_server = !url.hosts(0)?.is_empty() || url.user.is_some() || url.password.is_some();
        if has_server || url.scheme.contains('+') || !(namespace.is_empty() || is_label(&namespace))
        {
            return refuse(
                "write `kubernetes:`, or kubernetes:///namespace with three slashes and a lower-case \
                 name: the server and the login are those of the pod, or of KUBECONFIG",
            );
        }
        Ok(Self {
            namespace: Some(namespace).filter(|name| !name.is_empty()),
            kubeconfig: url.take("kubeconfig"),
            context: url.take("context"),
        })
    }

    /// Reads the files anew, so a token or a certificate that was rotated is picked up. Returns the
    /// server's host too.
    pub(crate) async fn client(self) -> StoreResult<(Client, String)> {
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        let is_named = self.kubeconfig.is_some() || self.context.is_some() || is_set("KUBECONFIG");
        let mut config = if is_set("KUBERNETES_SERVICE_HOST") && !is_named {
            Config::incluster().map_err(|error| {
                StoreError::refused(format!(
                    "{error}: the pod needs automountServiceAccountToken"
                ))
            })?
        } else {
            let file = self
                .kubeconfig
                .map_or_else(Kubeconfig::read, Kubeconfig::read_from);
            let options = KubeConfigOptions {
                context: self.context,
                ..KubeConfigOptions::default()
            };
            let config = Config::from_custom_kubeconfig(file.map_err(unusable)?, &options);
            config.await.map_err(unusable)?
        };
        config.default_retry = false;
        config.default_namespace = self.namespace.unwrap_or(config.default_namespace);
        if !is_label(&config.default_namespace) {
            return refuse("the kubeconfig's namespace is no valid name");
        }
        Tls::ensure_default_provider()?;
        let host = config.cluster_url.host().unwrap_or_default().to_owned();
        // It runs the credential plugin, and meanwhile the last connection may be renewing leases.
        let client = tokio::task::spawn_blocking(|| Client::try_from(config)).await;
        let client = client.map_err(StoreError::not_applied)?;
        Ok((
            client.map_err(|error| crate::api::failure(error).before_sending())?,
            host,
        ))
    }
}

fn unusable(error: KubeconfigError) -> StoreError {
    StoreError::refused(match error {
        // Its text quotes the file, which has secrets.
        KubeconfigError::Parse(_) => {
            "the kubeconfig is not valid: try `kubectl config view`".into()
        }
        KubeconfigError::LoadContext(name) => format!("the kubeconfig has no context {name:?}"),
        error => format!("no kubeconfig can be used ({error}): set KUBECONFIG to one that works"),
    })
}
