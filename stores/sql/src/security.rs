//! How safely to connect, in the words of any driver. Where options disagree, the safer one counts.

use lock_store::{StoreResult, StoreUrl, flag, refuse};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Security {
    Plain,
    /// TLS if the server offers it.
    Prefer,
    Encrypt,
    /// And a certificate from a trusted authority.
    Chain,
    /// And for the host's name.
    Name,
}

use Security::*;

/// Flags that ask for a check, and what is left of TLS if they say no.
const CHECKS: [(&str, Security); 7] = [
    ("verify_ca", Encrypt),
    ("verifyServerCertificate", Encrypt),
    ("ssl_verify_cert", Encrypt),
    ("rejectUnauthorized", Encrypt),
    ("verify_identity", Chain),
    ("ssl_verify_identity", Chain),
    ("ssl_check_hostname", Chain),
];

/// What a URL says about TLS.
pub struct TlsOptions {
    pub security: Option<Security>,
    /// The roots, the client's certificate and its key.
    pub files: [Option<String>; 3],
}

impl Security {
    /// `source` is the option or variable that has the word.
    pub fn parse(word: &str, source: &str) -> StoreResult<Self> {
        Ok(
            match &*word.trim().to_ascii_lowercase().replace(['-', '_'], "") {
                "disable" | "disabled" => Plain,
                "allow" | "prefer" | "preferred" => Prefer,
                "require" | "required" | "noverify" | "skipverify" | "trust" => Encrypt,
                "verifyca" => Chain,
                "verifyfull" | "verifyidentity" => Name,
                _ => {
                    return refuse(format!(
                        "`{source}` must be disable, prefer, require, verify-ca or verify-full"
                    ));
                }
            },
        )
    }
}

impl TlsOptions {
    /// `mode` and `names` are this database's own names for the options. Prisma's `sslaccept` means at
    /// least `least`.
    pub fn take(
        url: &mut StoreUrl,
        mode: &'static str,
        names: [&'static str; 3],
        least: Option<Security>,
    ) -> StoreResult<Self> {
        // The levels that are spelt out; and if TLS is only switched on, how much of it is meant.
        let (mut asked, mut is_on, mut meant) = (Vec::new(), false, Name);
        if let Some(word) = url.take(mode) {
            asked.push(Security::parse(&word, mode)?);
        }
        for name in ["ssl", "tls", "useSSL", "require_ssl"] {
            let Some(value) = url.take_alias(name) else {
                continue;
            };
            match (flag(&value), &*value.replace([' ', '"'], "")) {
                (Some(true), _) | (_, "{}") => is_on = true,
                (Some(false), _) if name == "require_ssl" => {}
                (Some(false), _) => asked.push(Plain),
                (_, "{rejectUnauthorized:true}") => asked.push(Name),
                (_, "{rejectUnauthorized:false}") => asked.push(Encrypt),
                _ => asked.push(Security::parse(&value, name).map_err(|error| {
                    error.and(format!(", and an authority is named with `{}`", names[0]))
                })?),
            }
        }
        for (name, without) in CHECKS {
            match url.take_flag(name)? {
                Some(true) => asked.push(Name),
                Some(false) => meant = meant.min(without),
                None => {}
            }
        }
        let factory = url.take_alias("sslfactory").unwrap_or_default();
        if url.take_flag("trustServerCertificate")? == Some(true)
            || factory.ends_with(".NonValidatingFactory")
        {
            meant = Encrypt;
        } else if factory.ends_with(".DefaultJavaSSLFactory") {
            asked.push(if is_on { Name } else { Chain });
        } else if !factory.is_empty() {
            return refuse(format!("`sslfactory` is Java's alone: use `{mode}`"));
        }
        let mut files = [
            url.take_any(&[names[0], "sslrootcert", "sslca", "serverSslCert"]),
            url.take(names[1]),
            url.take(names[2]),
        ];
        if let Some(accept) = url.take_alias("sslaccept") {
            asked.extend(match accept.trim() {
                "strict" => Some(Name),
                "accept_invalid_certs" => least,
                _ => return refuse("`sslaccept` must be strict or accept_invalid_certs"),
            });
            // Prisma's `sslcert` is the authority.
            if let [None, Some(_), None] = files {
                files.swap(0, 1);
            }
        }
        let [ca, cert, key] = names;
        let pem = format!("name unencrypted PEM files with `{ca}`, `{cert}` and `{key}`");
        url.forbid(
            "sslidentity sslpassword ssl_capath trustStore keyStore",
            &pem,
        )?;
        url.forbid(
            "trustCertificateKeyStoreUrl clientCertificateKeyStoreUrl",
            &pem,
        )?;
        url.forbid(
            "sslcrl sslcrldir",
            "no revocation list is read, so remove it",
        )?;
        let security = match (asked.into_iter().max(), is_on) {
            (None | Some(Plain | Prefer), true) => Some(meant),
            (asked, _) => asked,
        };
        Ok(Self { security, files })
    }
}
