//! Requests about the Leases of one namespace, and what their failures mean.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use futures_util::AsyncBufRead;
use http::header::{CONTENT_TYPE, DATE};
use http::{Method, Request, StatusCode};
use kube::Client;
use kube::client::AuthError;
use lock_store::{Context, Diagnosis, Fault, StoreError, StoreResult, network};
use serde_json::{Value, json};

/// As a Role names it.
#[derive(Clone, Copy)]
pub(crate) enum Verb {
    Get,
    Create,
    Patch,
    Delete,
    List,
    Watch,
}

impl Verb {
    fn name_and_method(self) -> (&'static str, Method) {
        match self {
            Self::Get => ("get", Method::GET),
            Self::Create => ("create", Method::POST),
            Self::Patch => ("patch", Method::PATCH),
            Self::Delete => ("delete", Method::DELETE),
            Self::List => ("list", Method::GET),
            Self::Watch => ("watch", Method::GET),
        }
    }
}

/// For each verb, whether this locker has used it with success.
pub(crate) type Allowed = Arc<[AtomicBool; 6]>;

pub(crate) struct Api {
    client: Client,
    host: String,
    allowed: Allowed,
    pub(crate) context: Context,
}

pub(crate) struct Reply {
    /// `None` after one of the statuses that were expected in place of a success.
    pub(crate) body: Option<Value>,
    pub(crate) date: Option<SystemTime>,
}

impl Api {
    pub(crate) fn new(
        (client, host): (Client, String),
        allowed: Allowed,
        context: Context,
    ) -> Self {
        Self {
            client,
            host,
            allowed,
            context,
        }
    }

    fn request(
        &self,
        verb: Verb,
        rest: &str,
        body: Option<Value>,
    ) -> StoreResult<Request<Vec<u8>>> {
        let namespace = self.client.default_namespace();
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases{rest}");
        request(verb, &path, body)
    }

    pub(crate) async fn call(
        &self,
        verb: Verb,
        rest: &str,
        body: Option<Value>,
        expected: &[StatusCode],
    ) -> StoreResult<Reply> {
        let request = self.request(verb, rest, body)?.map(Into::into);
        let (head, body) = self
            .client
            .send(request)
            .await
            .map_err(|error| failure(error).and(format!(", at {}", self.host)))?
            .into_parts();
        let body = body.collect_bytes().await.map_err(failure)?;
        let body: Option<Value> = serde_json::from_slice(&body).ok().filter(Value::is_object);
        let date = head.headers.get(DATE).and_then(|date| date.to_str().ok());
        let date = date.and_then(|date| httpdate::parse_http_date(date).ok());
        match body {
            Some(_) if head.status.is_success() => {
                self.allowed[verb as usize].store(true, Relaxed);
                Ok(Reply { body, date })
            }
            // A proxy's page is no word of the API server's.
            Some(_) if expected.contains(&head.status) => Ok(Reply { body: None, date }),
            _ => {
                let message = body.as_ref().and_then(|body| body["message"].as_str());
                Err(self.refusal(verb, head.status.as_u16(), message))
            }
        }
    }

    pub(crate) async fn stream(&self, query: &str) -> StoreResult<impl AsyncBufRead + use<>> {
        let request = self.request(Verb::Watch, query, None)?;
        let stream = self.client.request_stream(request).await;
        self.allowed[Verb::Watch as usize].fetch_or(stream.is_ok(), Relaxed);
        stream.map_err(|error| match error {
            kube::Error::Api(status) => {
                self.refusal(Verb::Watch, status.code, Some(&status.message))
            }
            error => failure(error),
        })
    }

    fn refusal(&self, verb: Verb, status: u16, message: Option<&str>) -> StoreError {
        // An API server that has just started may not have read the Roles yet.
        let forbidden = match self.allowed[verb as usize].load(Relaxed) {
            true => Fault::NotApplied,
            false => Fault::Refused,
        };
        let (verb, namespace) = (verb.name_and_method().0, self.client.default_namespace());
        let Some(message) = message.map(|text| text.replace(char::is_control, " ")) else {
            return StoreError::unknown(format!(
                "a reply with status {status} is not the API server's"
            ));
        };
        let (fault, text) = match status {
            // A token that once worked is being rotated, and the next connection reads it again.
            401 if self.context.has_connected.load(Relaxed) => (Fault::NotApplied, LOGIN.into()),
            401 => (Fault::Refused, LOGIN.into()),
            403 if message.contains(&format!("cannot {verb} resource")) => (
                forbidden,
                format!(
                    "add the verb `{verb}` on leases.coordination.k8s.io to the Role in {namespace}: {message}"
                ),
            ),
            400 | 403..=405 => (Fault::Refused, message),
            400..=499 => (Fault::NotApplied, message),
            _ => (Fault::Unknown, message),
        };
        StoreError::new(fault, format!("{text} (status {status})"))
    }

    pub(crate) async fn diagnose(&self) -> StoreResult<Diagnosis> {
        let version = self.client.apiserver_version().await.map_err(failure)?;
        let version = format!("Kubernetes {}", version.git_version.escape_debug());
        let mut found = Diagnosis::of(version, None);
        for (verb, effect) in [
            ("create", "no new key can be locked"),
            ("patch", "no lease can be renewed or released"),
            ("watch", "waiters poll"),
            ("list", "locks cannot be listed, and idle Leases stay"),
            ("delete", "idle Leases stay"),
        ] {
            let review = json!({"spec": {"resourceAttributes": {
                "namespace": self.client.default_namespace(),
                "group": "coordination.k8s.io", "resource": "leases", "verb": verb,
            }}});
            let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
            let review = self
                .client
                .request(request(Verb::Create, path, Some(review))?);
            let review: Value = review.await.map_err(failure)?;
            if review["status"]["allowed"] != true {
                found.warn(
                    format!("the Role lacks `{verb}` on leases, so {effect}"),
                    format!("add `{verb}` to its verbs"),
                );
            }
        }
        Ok(found)
    }
}

const LOGIN: &str = "the API server does not accept the token or the client certificate";

fn request(verb: Verb, path: &str, body: Option<Value>) -> StoreResult<Request<Vec<u8>>> {
    let kind = match verb {
        Verb::Patch => "application/merge-patch+json",
        _ => "application/json",
    };
    let request = Request::builder()
        .method(verb.name_and_method().1)
        .uri(path);
    let body = body.map_or_else(Vec::new, |body| body.to_string().into());
    let request = request.header(CONTENT_TYPE, kind).body(body);
    request.map_err(StoreError::refused)
}

pub(crate) fn failure(error: kube::Error) -> StoreError {
    let login = match &error {
        kube::Error::Auth(error) => Some(error),
        kube::Error::Service(error) => error.downcast_ref(),
        _ => None,
    };
    // Their texts have the plugin's output, which may be a token.
    if let Some(AuthError::AuthExecRun { .. } | AuthError::AuthExecParse(_)) = login {
        return StoreError::not_applied(
            "the kubeconfig's credential plugin has failed: run it to see why",
        );
    }
    match error {
        // And these have the proxy's password.
        kube::Error::ProxyProtocolUnsupported { .. }
        | kube::Error::ProxyProtocolDisabled { .. } => {
            StoreError::refused("the proxy's URL must start with http://")
        }
        kube::Error::Auth(_) | kube::Error::RustlsTls(_) => StoreError::refused(error.to_string()),
        error => network::http_failure(&error, "the kubeconfig's `certificate-authority`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_plugins_output_nor_a_proxys_password_is_told() {
        let failed = || AuthError::AuthExecRun {
            cmd: "plugin --password hunter2".into(),
            out: Box::new(std::process::Output {
                status: Default::default(),
                stdout: Vec::new(),
                stderr: Vec::new(),
            }),
        };
        let proxy_url = Box::new("socks4://user:hunter2@proxy".parse().unwrap());
        for error in [
            kube::Error::Auth(failed()),
            kube::Error::Service(failed().into()),
            kube::Error::ProxyProtocolUnsupported { proxy_url },
        ] {
            assert!(error.to_string().contains("hunter2"));
            assert!(!format!("{:?}", failure(error)).contains("hunter2"));
        }
    }
}
