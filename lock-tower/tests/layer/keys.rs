//! From a request to its key.

use crate::support::*;
use axum::Router;
use axum::body::Body;
use axum::routing::any;
use http::{HeaderValue, Request};
use lock_tower::LockLayer;
use lock_tower::lock_core::{Lease, LockError, distributed_lock, key, testing};

fn with_tenants(uri: &str, tenants: &[&[u8]]) -> Request<Body> {
    let mut request = request(uri);
    for tenant in tenants {
        let value = HeaderValue::from_bytes(tenant).unwrap();
        request.headers_mut().append("x-tenant", value);
    }
    request
}

#[tokio::test]
async fn a_route_value_gives_the_same_key_as_the_macro() {
    let _locks = testing::install();
    let app = echo(order_lock());
    let uuid = "67E55044-10B1-426F-9247-BB680E5FE0C8";
    for (in_path, id, expected) in [
        ("007", "7", "order:7"),
        ("+7", "7", "order:7"),
        ("%37", "7", "order:7"),
        ("Abc", "Abc", "order:Abc"),
        ("caf%C3%A9", "café", "order:café"),
        ("a%2Fb:c%25", "a/b:c%", "order:a%2Fb%3Ac%25"),
        (uuid, uuid, "order:67e55044-10b1-426f-9247-bb680e5fe0c8"),
    ] {
        let reply = post(&app, &format!("/orders/{in_path}")).await;
        assert_eq!(reply.text, expected);
        assert_eq!(key!("order:<id>").as_str(), expected);
    }
}

#[tokio::test]
async fn a_raw_value_is_neither_escaped_nor_normalised() {
    let _locks = testing::install();
    let app = echo(LockLayer::new("order:<id:raw>"));
    assert_eq!(post(&app, "/orders/007").await.text, "order:007");
    assert_eq!(post(&app, "/orders/a:b").await.text, "order:a:b");
}

#[tokio::test]
async fn one_template_reads_the_route_the_query_and_a_header() {
    let _locks = testing::install();
    let app = echo(LockLayer::new("<header.X-Tenant>:<id>:<query.part>"));
    let request = with_tenants("/orders/7?x=%FF&p%61rt=a+b%26c", &["zoë".as_bytes()]);
    assert_eq!(send(&app, request).await.text, "zoë:7:a b&c");
}

#[tokio::test]
async fn nested_routes_and_wildcards_have_values_too() {
    let _locks = testing::install();
    let files = echo_at("/files/{*path}", LockLayer::new("<user>:<path>"));
    let app = Router::new().nest("/users/{user}", files);
    assert_eq!(post(&app, "/users/1/files/a/b").await.text, "1:a%2Fb");
}

#[tokio::test]
async fn a_missing_repeated_or_bad_value_is_400_and_runs_nothing() {
    let locks = testing::install();
    let (app, visits) = gated(LockLayer::new("<id>:<query.part>:<header.x-tenant>"));
    let long = format!("/orders/{}?part=a", "x".repeat(1024));
    let cases: [(&str, &[&[u8]], &str); 10] = [
        ("/orders/7", &[b"t"], "`part` is missing"),
        ("/orders/7?part=a&part=b", &[b"t"], "`part` is repeated"),
        ("/orders/7?part=%FF", &[b"t"], "`part` is not UTF-8"),
        ("/orders/7?part=", &[b"t"], "empty"),
        ("/orders/7?part=a", &[], "`x-tenant` is missing"),
        ("/orders/7?part=a", &[b"t", b"u"], "`x-tenant` is repeated"),
        ("/orders/7?part=a", &[b"\xff"], "`x-tenant` is not UTF-8"),
        ("/orders/7?part=a", &[b""], "empty"),
        ("/orders/%FF?part=a", &[b"t"], "not UTF-8"),
        (&long, &[b"t"], "bytes"),
    ];
    for (uri, tenants, cause) in cases {
        let reply = send(&app, with_tenants(uri, tenants)).await;
        assert_eq!(reply.status, 400, "{uri}");
        assert!(reply.text.contains(cause), "{uri}: {}", reply.text);
        assert!(!reply.text.contains("xxx"), "{}", reply.text);
    }
    assert!(visits.is_empty());
    assert!(locks.locker().list("").await.unwrap().is_empty());
}

#[tokio::test]
async fn a_placeholder_that_the_route_lacks_is_the_servers_fault() {
    let _locks = testing::install();
    let (app, visits) = gated(LockLayer::new("order:<order_id>"));
    assert_eq!(post(&app, "/orders/7").await.status, 500);
    assert!(visits.is_empty());

    let twice = Router::new().nest("/users/{id}", echo(order_lock()));
    assert_eq!(post(&twice, "/users/1/orders/7").await.status, 500);
}

#[test]
fn try_new_names_the_mistake_in_a_template() {
    for (template, fix) in [
        ("order:{id}", "write `<id>`"),
        ("order:<id", "unmatched"),
        ("<a><b>", "put a `:` or `/` between"),
        ("order:<body.id>", "`<query.name>` or `<header.name>`"),
        ("order:<header.é>", "not a header name"),
        ("", "empty"),
    ] {
        let error = LockLayer::try_new(template).unwrap_err();
        assert!(matches!(error, LockError::InvalidKey { .. }));
        assert!(error.to_string().contains(fix), "{error}");
    }
}

#[test]
#[should_panic(expected = "write `<id>` instead of `{id}`")]
fn new_panics_on_a_malformed_template() {
    let _ = LockLayer::new("order:{id}");
}

#[tokio::test]
async fn from_fn_locks_its_key_or_nothing() {
    let locks = testing::install();
    let layer = LockLayer::from_fn(|request| {
        let tenant = request.headers.get("x-tenant")?.to_str().unwrap();
        Some(key!("tenant:<tenant>"))
    });
    let key = async |lease: Option<Lease>| lease.map_or("none".into(), |it| it.key().to_string());
    let app = Router::new().route("/", any(key)).layer(layer);
    assert_eq!(
        send(&app, with_tenants("/", &[b"a:b"])).await.text,
        "tenant:a%3Ab"
    );
    assert_eq!(send(&app, with_tenants("/", &[b""])).await.status, 400);

    locks.set_unavailable(true);
    assert_eq!(post(&app, "/").await.text, "none");
}

#[distributed_lock(key = "order:<id>", wait = "0s", lease = lease)]
async fn pay(id: u64) -> Result<u64, LockError> {
    Ok(lease.token())
}

#[tokio::test]
async fn the_layer_excludes_an_annotated_function() {
    let _locks = testing::install();
    let (app, mut visits) = gated(order_lock());
    start(&app, "/orders/007");
    let _visit = visits.next().await;
    assert!(matches!(pay(7).await, Err(LockError::Busy { .. })));
    assert!(pay(8).await.is_ok());
}

#[tokio::test]
async fn an_annotated_function_and_a_second_layer_re_enter() {
    let locks = testing::install();
    let handler = async |lease: Lease| {
        pay(7)
            .await
            .map(|token| (token == lease.token()).to_string())
    };
    let route = any(handler).layer(order_lock());
    let app = Router::new()
        .route("/orders/{id}", route)
        .route_layer(order_lock());
    assert_eq!(post(&app, "/orders/7").await.text, "true");
    assert!(is_free(&locks.locker(), "order:7").await);
}

#[tokio::test]
async fn under_two_layers_a_handler_extracts_the_innermost_lease() {
    let _locks = testing::install();
    let app = echo(order_lock()).route_layer(LockLayer::new("shop"));
    assert_eq!(post(&app, "/orders/7").await.text, "order:7");
}
