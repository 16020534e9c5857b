//! `lockctl forget`.

use clap::ArgMatches;

use crate::failure::{Failure, NOT_FOUND};
use crate::{args, text};

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn forget(args: &ArgMatches) -> Result<(), Failure> {
    let locker = args::store(args).connect().await?;
    let key = args::required::<String>(args, "KEY").as_str();
    if !locker.forget(key).await? {
        let message = format!("key {key:?} has no run to forget: check the key and the namespace");
        return Err(Failure::new(NOT_FOUND, message));
    }
    if let Ok([holder, ..]) = locker.holders(key).await.as_deref() {
        let owner = text::escaped(&holder.owner);
        text::note(&format!(
            "{owner} holds the key: if it is alive, it finishes its run, and the next call repeats that"
        ));
    }
    Ok(text::print(format!(
        "key {key:?} is forgotten; the next call runs\n"
    ))?)
}
