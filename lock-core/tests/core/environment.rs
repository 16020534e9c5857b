//! `LOCK_URL`, `LOCK_NAMESPACE`, `LOCK_OWNER` and the global locker.

use lock_core::{LockError, Locker, distributed_lock, global, init};

use crate::child::{is_child, with_variables};

/// The owner of the lock that this takes from the global locker.
#[distributed_lock(key = "environment:<process>")]
async fn owner(process: u32) -> Result<String, LockError> {
    let holders = global()
        .await?
        .list(&format!("environment:{process}"))
        .await?;
    Ok(holders[0].owner.clone())
}

async fn refusal(url: &str) -> String {
    match Locker::connect(url).await {
        Err(error @ LockError::Config { .. }) => format!("{error} {error:?}"),
        other => panic!("{url:?} gave {other:?}"),
    }
}

#[tokio::test]
#[cfg(debug_assertions)]
async fn a_debug_build_without_a_url_uses_files_and_warns_once() {
    for variables in [&[][..], &[("LOCK_URL", "")], &[("LOCK_URL", " \"\"\n")]] {
        let test = async {
            assert!(format!("{:?}", Locker::from_env().await.unwrap()).contains("file:"));
            let process = std::process::id();
            assert!(
                owner(process)
                    .await
                    .unwrap()
                    .ends_with(&format!(":{process}"))
            );
        };
        if let Some(stderr) = with_variables(variables, test).await {
            assert_eq!(stderr.matches("LOCK_URL is not set").count(), 1, "{stderr}");
        }
    }
}

#[tokio::test]
async fn variables_may_come_as_an_env_file_leaves_them() {
    let variables = [
        ("LOCK_URL", " \"MEMORY:\"\r\n"),
        ("LOCK_NAMESPACE", "'shop' "),
        ("LOCK_OWNER", "web 1\n"),
    ];
    let test = async {
        assert_eq!(owner(1).await.unwrap(), "web 1");
        let _held = global().await.unwrap().lock("k").acquire().await.unwrap();
        for (namespace, free) in [("shop", false), ("lock", true), ("", true)] {
            let other = Locker::builder()
                .namespace(namespace)
                .connect()
                .await
                .unwrap();
            assert_eq!(
                other.lock("k").try_acquire().await.is_ok(),
                free,
                "{namespace}"
            );
        }
    };
    with_variables(&variables, test).await;
}

#[tokio::test]
async fn init_sets_the_global_once_and_wins_over_the_environment() {
    let test = async {
        let locker = Locker::builder()
            .url("memory:")
            .owner("chosen")
            .connect()
            .await
            .unwrap();
        init(locker.clone()).unwrap();
        assert_eq!(owner(1).await.unwrap(), "chosen");
        assert!(matches!(init(locker), Err(LockError::Config { .. })));
    };
    with_variables(&[("LOCK_URL", "nonsense")], test).await;
}

#[tokio::test]
async fn a_variable_that_is_no_url_is_named() {
    let test = async {
        let message = owner(1).await.unwrap_err().to_string();
        assert!(message.contains("LOCK_URL: the URL must"), "{message}");
    };
    with_variables(&[("LOCK_URL", "${REDIS_URL}")], test).await;
}

#[tokio::test]
async fn a_failure_to_connect_is_not_remembered_and_nothing_stands_in() {
    let folder = tempfile::tempdir().unwrap();
    let obstacle = folder.path().join("locks");
    if !is_child() {
        std::fs::write(&obstacle, "a file where the folder should be").unwrap();
    }
    let test = async {
        assert!(matches!(owner(1).await, Err(LockError::Config { .. })));
        let url = std::env::var("LOCK_URL").unwrap();
        std::fs::remove_file(url.strip_prefix("file://").unwrap()).unwrap();
        owner(1).await.unwrap();
    };
    with_variables(
        &[("LOCK_URL", &format!("file://{}", obstacle.display()))],
        test,
    )
    .await;
}

#[test]
fn one_locker_outlives_the_runtime_that_made_it() {
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap()
    };
    let folder = tempfile::tempdir().unwrap();
    let url = format!("file://{}", folder.path().display());
    let locker = runtime().block_on(Locker::connect(&url)).unwrap();
    let guard = runtime().block_on(locker.lock("k").acquire()).unwrap();
    let token = guard.token();
    drop(guard);
    assert!(
        runtime()
            .block_on(locker.lock("k").acquire())
            .unwrap()
            .token()
            > token
    );
}

#[tokio::test]
async fn a_bad_url_names_its_cause_and_no_password() {
    for (url, cause) in [
        ("", "must start with a scheme"),
        ("localhost:6379", "must start with a scheme"),
        (
            "LOCK_URL=redis://:hunter2@localhost",
            "must start with a scheme",
        ),
        ("riak://u:hunter2@localhost", "unknown scheme"),
        ("redis://u:hunter2#x@localhost", "percent-encode"),
        ("redis://u:hunter2@localhost # live", "has a comment"),
        ("redis://u:x #hunter2@localhost", "%23"),
        ("redis://u:hunter2/x@localhost", "percent-encode"),
        ("redis://u:hunter2@local\nhost", "line break"),
        ("memory:?ttl=3", "known ones are token_offset"),
        ("memory:?token_offset=-1", "whole number"),
        ("memory:?token_offset=9007199254740992", "at most"),
        ("memory://name", "namespace"),
        ("file://tmp/locks", "three slashes"),
        ("file:~/locks", "whole path"),
    ] {
        let message = refusal(url).await;
        assert!(
            message.contains(cause) && !message.contains("hunter2"),
            "{message}"
        );
        assert!(!format!("{:?}", Locker::builder().url(url)).contains("hunter2"));
    }
}

#[tokio::test]
async fn a_namespace_or_owner_past_its_limit_is_refused() {
    let builder = Locker::builder().url("memory:");
    let longest = builder
        .clone()
        .namespace("n".repeat(128))
        .owner("o".repeat(256));
    longest.connect().await.unwrap();
    for (builder, cause) in [
        (builder.clone().namespace("n".repeat(129)), "at most 128"),
        (builder.clone().namespace("a\nb"), "control character"),
        (builder.owner("o".repeat(257)), "at most 256"),
    ] {
        let message = builder.connect().await.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
