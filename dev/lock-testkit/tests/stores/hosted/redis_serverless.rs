//! Redis behind the rules of ElastiCache Serverless and of Upstash.

use futures_util::StreamExt;
use lock_testkit::Deployment;
use lock_testkit::servers::redis::{ask, cluster, start, tell};

use super::relay::{self, Verdict, keys};
use super::*;
use crate::forgetting::survives_eviction;
use crate::suite::{PROMPT, within};

/// Its `PUBLISH` is sharded, so a script may publish only within the slot of its keys.
const SHARDED_PUBLISH: &str = "
local function tag(name) return string.match(name, '{(.-)}') or name end
local function sharded(call, refuse)
  return function(command, ...)
    if command ~= 'PUBLISH' or tag((...)) == tag(KEYS[1]) then return call(command, ...) end
    return refuse('ERR Script attempted to access keys that do not hash to the same slot')
  end
end
local real = redis
local redis = { call = sharded(real.call, error), pcall = sharded(real.pcall, real.error_reply) }
function redis.sha1hex() return real.sha1hex(tostring(real.call)) end
";

fn elasticache_rules(command: &mut Vec<String>) -> Verdict {
    if keys(command).is_some_and(<[_]>::is_empty) {
        return Err("ERR Lua scripts without any input keys are not supported");
    }
    match &*command[0] {
        "WAIT" => return Err("ERR unknown command 'wait', with args beginning with: '1' '500'"),
        "INFO" => relay::answer(command, "# Server\r\nredis_version:7.1\r\n"),
        "EVAL" => command[1].insert_str(0, SHARDED_PUBLISH),
        _ => {}
    }
    Ok(0)
}

/// It looks like a cluster of one node.
fn elasticache() -> Option<Deployment> {
    let cluster = cluster::start_with(1, 0, None)?;
    let relay = relay::start(vec![cluster.servers[0].addr()], elasticache_rules);
    let announce = format!("CONFIG SET cluster-announce-port {}", relay.port());
    tell(&cluster.servers[0], &announce);
    Some(cluster.through(relay))
}

#[tokio::test]
async fn replicas_on_elasticache_says_that_wait_is_missing_and_what_covers_a_failover() {
    let service = started!(elasticache());
    let url = service.url() + "?replicas=1";
    assert_refused(&url, "WAIT command, which this server lacks").await;
    assert_refused(&url, "check fencing tokens").await;
}

#[tokio::test]
async fn elasticache_at_its_storage_limit_admits_no_second_holder_and_no_fixed_setting_is_advised()
{
    let service = started!(elasticache());
    let (server, url) = (&service.servers[0], service.url());
    let diagnosis = lock_core::__private::diagnose(&connect(&url).await).await;
    let diagnosis = format!("{:?}", diagnosis.unwrap());
    assert!(
        !diagnosis.contains("maxmemory") && !diagnosis.contains("appendonly"),
        "{diagnosis}"
    );
    survives_eviction(&url, server, "volatile-lru").await;
}

#[tokio::test]
async fn waiters_on_elasticache_poll_unless_braces_let_scripts_wake_them() {
    let service = started!(elasticache());
    let server = &service.servers[0];
    let channels = || ask::<Vec<String>>(server, &["PUBSUB", "CHANNELS"]).len();

    let locker = connect(&service.url()).await;
    let _guard = take(&locker, "k").await;
    let _waiter = tokio::spawn(locker.lock("k").wait(PATIENCE).acquire());
    let monitor = ::redis::Client::open(format!("redis://{}", server.addr())).unwrap();
    let mut monitor = monitor.get_async_monitor().await.unwrap();
    let commands = monitor.on_message::<String>().filter(|line| {
        std::future::ready(line.contains("\"EVALSHA\"") && line.contains("\"enter\""))
    });
    let polls = commands.take(12).count();
    // One that waited for a wake-up would ask once a second.
    assert_eq!(within(PROMPT, "it polls", polls).await, 12);
    assert_eq!(channels(), 0);
    assert!(warnings(&locker).await.contains("LOCK_NAMESPACE={lock}"));

    let tagged = Locker::builder().url(service.url()).namespace("{lock}");
    let tagged = tagged.connect().await.unwrap();
    let _guard = take(&tagged, "k").await;
    let _waiter = tokio::spawn(tagged.lock("k").wait(PATIENCE).acquire());
    eventually("it subscribes", async || channels() == 1).await;
    assert_eq!(warnings(&tagged).await, "[]");
}

#[tokio::test]
async fn upstash_is_refused_on_connecting_unless_the_url_admits_best_effort() {
    let server = started!(start(&[]));
    let relay = relay::start(vec![server.addr()], |command| {
        if command[0] == "INFO" {
            let info = "# Server\r\nupstash_version:1.13.3\r\nredis_version:6.2.6\r\n";
            relay::answer(command, info);
        }
        Ok(0)
    });
    let error = Locker::connect(&format!("redis://{relay}"))
        .await
        .unwrap_err();
    assert!(matches!(error, LockError::Config { .. }), "{error}");
    let message = error.to_string();
    assert!(
        message.contains("Upstash") && message.contains("best_effort=true"),
        "{message}"
    );
    let locker = connect(&format!("redis://{relay}?best_effort=true")).await;
    assert_free(&locker, "k").await;
}
