//! What the tests of PostgreSQL, MariaDB and SQLite share.

mod db;
pub(crate) mod load;
pub(crate) mod server;
pub(crate) mod table;

use std::io::read_to_string;
use std::process::{Command, Stdio};
pub(crate) use std::time::{Duration, Instant};

pub(crate) use futures_util::future::{join_all, try_join_all};
pub(crate) use lock_core::{Guard, LockError, Locker};
pub(crate) use lock_testkit::{Certs, Direction, PATIENCE, Proxy, eventually};
use lock_testkit::{Process, Worker};
pub(crate) use tokio::time::sleep;

pub(crate) use self::db::{Db, Dialect, Session};
pub(crate) use crate::suite::{
    Room, SHORT, assert_busy, assert_free, assert_kept, assert_told, hold, ms, take, token,
};

/// No error may show it.
pub(crate) const PASSWORD: &str = "hunter2";

/// Makes a test of each case that every dialect has, or with `and a server`, also of those that
/// need a network.
macro_rules! sql_cases {
    ($start:expr) => {
        sql_cases! { @ $start; table:
            racing_clients_create_the_table_and_it_tells_who_holds_what,
            a_dropped_table_comes_back_and_its_holder_is_kept_or_told,
            the_documented_ddl_is_the_table_that_is_created,
            bad_options_are_refused_by_name,
            format_1_is_read_and_a_newer_one_is_held_and_never_changed,
            idle_rows_are_swept_and_a_key_used_again_gets_a_larger_token,
            a_row_is_idle_from_its_release,
            results_are_swept_and_no_lock_has_their_names,
            no_log_shows_a_result,
            a_listing_spans_pages,
            a_hundred_waiters_on_a_pool_of_two_starve_no_renewal,
            sixty_four_clients_race_for_new_keys_and_see_no_error,
        }
    };
    ($start:expr, and a server) => {
        sql_cases!($start);
        sql_cases! { @ $start; server:
            a_holder_keeps_its_key_through_a_crash_of_the_server,
            a_free_grant_and_its_release_are_one_request_each,
            renewals_share_statements_on_a_small_pool,
            a_row_that_someone_has_locked_holds_up_no_other_renewal,
            a_try_does_not_wait_for_a_renewal_that_cannot_be_written,
            an_insert_that_stalled_past_a_sweep_is_refused,
            sessions_in_different_time_zones_agree_on_a_lease,
            a_user_who_may_not_create_tables_works_on_the_documented_one,
            a_wrong_password_database_or_permission_is_a_prompt_error,
            a_server_that_turns_read_only_is_left_for_the_one_now_at_its_address,
        }
        mod load {
            use super::*;
            sql_cases! { @ $start; load:
                a_long_stall_under_load_leaves_a_small_record,
                a_far_holder_renews_and_releases_among_impatient_tasks,
                a_holder_keeps_its_lease_among_two_hundred_processes,
            }
        }
    };
    (@ $start:expr; $group:ident: $($case:ident,)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $case() {
            if crate::sql::is_own_process(concat!(module_path!(), "::", stringify!($case)))
                && let Some(db) = $start
            {
                crate::sql::$group::$case(&db).await;
            }
        }
    )*};
}

/// Runs the test in a child process, unless this is that child. All lockers of a process share one
/// thread, so one case's crowd of them would delay the renewals of another.
pub(crate) fn is_own_process(path: &str) -> bool {
    const CHILD: &str = "LOCK_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return true;
    }
    let (_crate, name) = path.split_once("::").unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", name]).env(CHILD, "1");
    let mut process = Process::spawn(command.stdout(Stdio::piped()));
    let output = read_to_string(process.child().stdout.take().unwrap()).unwrap();
    assert!(output.contains("test result: ok. 1 passed"), "{output}");
    false
}

pub(crate) async fn connect(url: &str) -> Locker {
    let locker = Locker::builder().url(url).namespace("lock").connect().await;
    locker.unwrap_or_else(|error| panic!("{url}: {error}"))
}

/// Connecting or locking fails without using the wait, for a reason that mentions `cause`.
pub(crate) async fn assert_refused(url: &str, cause: &str) {
    let attempt = async {
        let request = Locker::connect(url).await?.lock("k");
        request.wait(Duration::MAX).run(token).await
    };
    let result = tokio::time::timeout(PATIENCE, attempt).await;
    let error = result.expect("it was retried").expect_err(url);
    let printed = format!("{error} {error:?}");
    assert!(
        matches!(error, LockError::Config { .. }),
        "{url}: {printed}"
    );
    assert!(printed.contains(cause), "{url}: no {cause:?} in {printed}");
    assert!(!printed.contains(PASSWORD), "{printed}");
}

/// The problems that `lockctl doctor` would report.
async fn problems(locker: &Locker) -> Vec<String> {
    let diagnosis = lock_core::__private::diagnose(locker).await.unwrap();
    assert!(diagnosis.server.is_some());
    assert!(diagnosis.clock_skew.is_none_or(|skew| skew.abs() < 5.0));
    diagnosis.warnings.into_iter().map(|w| w.problem).collect()
}

/// There is one problem for each of `causes`, in order, and no other.
pub(crate) async fn assert_problems(locker: &Locker, causes: &[&str]) {
    let problems = problems(locker).await;
    let found = problems.iter().zip(causes).filter(|(p, c)| p.contains(**c));
    let counts = (problems.len(), found.count());
    assert_eq!(counts, (causes.len(), causes.len()), "{problems:?}");
}

pub(crate) async fn hold_all(locker: &Locker, count: usize, ttl: Duration) -> Vec<Guard> {
    let hold = |index| {
        locker
            .lock(format!("k{index}"))
            .ttl(ttl)
            .wait(PATIENCE)
            .acquire()
    };
    try_join_all((0..count).map(hold)).await.unwrap()
}
