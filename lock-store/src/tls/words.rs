//! Puts a failure of TLS into words, with its fix.

use crate::StoreError;

/// What a store's URL calls things.
pub struct TlsWords {
    /// The options for the roots, the client's certificate and its key.
    pub files: [&'static str; 3],
    /// How to do without a check of the host's name.
    pub any_name: &'static str,
}

impl TlsWords {
    pub const USUAL: Self = Self {
        files: ["cacert", "cert", "key"],
        any_name: "add `ssl_check_hostname=false` beside `cacert`",
    };

    /// `None` unless TLS has failed. Client crates hand on the errors of rustls only as text.
    pub fn explain(&self, error: &str) -> Option<StoreError> {
        let ([ca, cert, key], any_name) = (self.files, self.any_name);
        let has = |signs: &[&str]| signs.iter().any(|sign| error.contains(sign));
        let is_alert = has(&["fatal alert"]);
        let fix = if has(&["UnknownIssuer", "BadSignature"]) {
            format!(
                ": no trusted root has issued the server's certificate, so name one that has with `{ca}`"
            )
        } else if has(&["not valid for name"]) {
            format!(
                ": connect by a name that `openssl x509 -text` shows in the certificate, or {any_name}"
            )
        } else if has(&["CaUsedAsEndEntity"]) {
            ": issue the server's certificate again with basicConstraints=CA:FALSE".into()
        } else if has(&["UnsupportedCertVersion"]) {
            ": issue the certificate again as X.509 version 3, with a subjectAltName".into()
        } else if is_alert && has(&["Certificate", "UnknownCA", "DecryptError"]) {
            format!(": the server wants another client certificate, so check `{cert}` and `{key}`")
        } else if has(&["peer certificate"])
            && has(&[
                "certificate expired",
                "not valid yet",
                "Expired",
                "NotValidYet",
            ])
        {
            ": renew the server's certificate, or correct this host's clock".into()
        } else if has(&["corrupt message"]) {
            ": the server does not speak TLS on this port".into()
        } else if is_alert || has(&["peer certificate", "peer is incompatible"]) {
            String::new()
        } else {
            return None;
        };
        Some(StoreError::refused(format!("TLS failed ({error}){fix}")))
    }
}
