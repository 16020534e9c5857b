//! `lockctl revoke`.

use clap::ArgMatches;

use crate::failure::{Failure, NOT_FOUND};
use crate::{args, text};

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn revoke(args: &ArgMatches) -> Result<(), Failure> {
    let locker = args::store(args).connect().await?;
    let key = args::required::<String>(args, "KEY").as_str();
    let (held, outcome) = if args.get_flag("force") {
        let outcome = "is free; its last holder may work on until its next renewal";
        (locker.force_release(key).await?, outcome)
    } else {
        let outcome = "is revoked; it is free once its holders let go or their ttl ends";
        (locker.revoke(key).await?, outcome)
    };
    if !held {
        let message = format!(
            "key {key:?} has no lease to revoke: check the key and the namespace with `lockctl list`"
        );
        return Err(Failure::new(NOT_FOUND, message));
    }
    Ok(text::print(format!("key {key:?} {outcome}\n"))?)
}
