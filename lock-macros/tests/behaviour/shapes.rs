//! The functions that the attribute accepts. Each body proves that it holds the expected key.

use std::fmt::{Debug, Display};
use std::rc::Rc;
use std::str::FromStr;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Path, State};
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use lock_core::{LockError, distributed_lock, testing};
use tower::ServiceExt;

use crate::support::{Outcome, is_held, rival};

struct Order {
    id: u64,
    lines: (String, u8),
}

fn order() -> Order {
    Order {
        id: 7,
        lines: ("tea".into(), 2),
    }
}

impl Order {
    #[distributed_lock(key = "order:<self.id>")]
    async fn item(&self) -> Outcome<&str> {
        assert!(is_held("order:7").await);
        Ok(&self.lines.0)
    }
    #[distributed_lock(key = "order:<self.id>")]
    async fn count(&mut self) -> Outcome<&mut u8> {
        assert!(is_held("order:7").await);
        Ok(&mut self.lines.1)
    }
    #[distributed_lock(key = "order:<self.id>")]
    async fn renumber(mut self, id: u64) -> Outcome<Self> {
        self.id = id;
        assert!(is_held("order:7").await);
        Ok(self)
    }
}

#[tokio::test]
async fn methods_take_any_receiver() {
    let _locks = testing::install();
    let mut order = order();
    assert_eq!(order.item().await.unwrap(), "tea");
    *order.count().await.unwrap() += 1;
    let order = order.renumber(8).await.unwrap();
    assert_eq!((order.id, order.lines.1), (8, 3));
}

#[tokio::test]
async fn placeholders_name_fields_and_the_bindings_of_patterns() {
    #[distributed_lock(key = "<order.id>:<order.lines.0>:<id>:<left>:<type>")]
    async fn work(
        order: &Order,
        Order { id, .. }: Order,
        (mut left, _): (u8, u8),
        r#type: &str,
    ) -> Outcome<u8> {
        assert!(is_held("7:tea:7:1:gift").await);
        left += 1;
        Ok(left)
    }
    let _locks = testing::install();
    assert_eq!(work(&order(), order(), (1, 0), "gift").await.unwrap(), 2);
}

#[tokio::test]
async fn generics_and_borrows_pass_through() {
    #[distributed_lock(key = "<name>:<id>")]
    async fn pick<'a, T, E, const N: usize>(
        name: impl Display,
        id: &T,
        from: &'a [String; N],
    ) -> Result<&'a str, E>
    where
        T: Display + ?Sized,
        E: From<LockError>,
    {
        assert!(is_held("shelf:a").await);
        Ok(&from[N - 1])
    }
    let _locks = testing::install();
    let shelf = ["tea".to_owned(), "jam".to_owned()];
    let picked: Outcome<_> = pick("shelf", "a", &shelf).await;
    assert_eq!(picked.unwrap(), "jam");
}

#[tokio::test]
async fn the_return_type_can_be_or_contain_impl_trait() {
    #[distributed_lock(key = "k")]
    async fn words(text: &str) -> Outcome<impl Iterator<Item = impl Display>> {
        assert!(is_held("k").await);
        Ok(text.split(' '))
    }
    #[distributed_lock(key = "k", wait = "0s", on_error = |_| "busy")]
    async fn state() -> impl Display {
        "ran"
    }
    let _locks = testing::install();
    assert_eq!(words("a b").await.unwrap().count(), 2);
    assert_eq!(state().await.to_string(), "ran");
    let _guard = rival("k").await;
    assert_eq!(state().await.to_string(), "busy");
}

#[tokio::test]
async fn the_return_type_guides_inference_and_coercion() {
    #[distributed_lock(key = "k")]
    async fn boxed(text: &str) -> Result<Box<dyn Debug>, Box<dyn std::error::Error>> {
        if text.is_empty() {
            return Ok(Box::new("nothing"));
        }
        Ok(Box::new(u8::from_str(text)?))
    }
    let _locks = testing::install();
    assert_eq!(format!("{:?}", boxed("").await.unwrap()), "\"nothing\"");
    assert_eq!(format!("{:?}", boxed("7").await.unwrap()), "7");
}

#[tokio::test]
async fn the_future_is_send_if_the_body_is_but_need_not_be() {
    #[distributed_lock(key = "k:<order.id>")]
    async fn sendable(order: &Order) -> Outcome<bool> {
        Ok(is_held("k:7").await)
    }
    #[distributed_lock(key = "k:<id>")]
    async fn local(id: Rc<u8>) -> Outcome<Rc<u8>> {
        assert!(is_held("k:7").await);
        Ok(id)
    }
    let _locks = testing::install();
    let task = tokio::spawn(async { sendable(&order()).await });
    assert!(task.await.unwrap().unwrap());
    assert_eq!(*local(Rc::new(7)).await.unwrap(), 7);
}

#[tokio::test]
async fn attributes_and_visibility_are_kept() {
    #[deny(warnings, unfulfilled_lint_expectations)]
    #[allow(clippy::mixed_attributes_style)]
    mod inner {
        #[expect(non_snake_case)]
        #[lock_core::distributed_lock(key = "k:<id>")]
        #[expect(unused_mut)]
        pub(super) async fn Work(
            #[cfg(false)] absent: Missing,
            mut id: u8,
        ) -> super::Outcome<bool> {
            #![expect(unused_variables)]
            let spare = id;
            Ok(super::is_held("k:7").await)
        }
    }
    let _locks = testing::install();
    assert!(inner::Work(7).await.unwrap());
}

#[tokio::test]
async fn the_users_names_and_ours_stay_apart() {
    #[no_implicit_prelude]
    mod bare {
        #[::lock_core::distributed_lock(key = "<key>:<request>", ttl = "1m", on_lost = "continue")]
        pub(super) async fn sum(
            key: u8,
            request: u8,
            outcome: u8,
            output: u8,
        ) -> super::Outcome<u8> {
            ::std::assert!(super::is_held("1:2").await);
            super::Outcome::Ok(key + request + outcome + output)
        }
    }
    let _locks = testing::install();
    assert_eq!(bare::sum(1, 2, 3, 4).await.unwrap(), 10);
}

#[tokio::test]
async fn macro_rules_can_supply_the_options_or_the_function() {
    macro_rules! from_options {
        ($key:literal, $ttl:expr) => {
            #[distributed_lock(key = $key, ttl = $ttl)]
            async fn first(id: u8) -> Outcome<bool> {
                Ok(is_held("k:1").await)
            }
        };
    }
    macro_rules! from_function {
        ($id:ident: $ty:ty, $body:block) => {
            #[distributed_lock(key = "k:<id>")]
            async fn second($id: $ty) -> Outcome<bool> $body
        };
    }
    from_options!("k:<id>", "1m");
    from_function!(id: u8, { Ok(id == 2 && is_held("k:2").await) });
    let _locks = testing::install();
    assert!(first(1).await.unwrap());
    assert!(second(2).await.unwrap());
}

#[tokio::test]
async fn an_axum_handler_locks_on_what_it_extracts() {
    fn conflict(_: LockError) -> Response {
        StatusCode::CONFLICT.into_response()
    }
    #[distributed_lock(key = "<shop>:<id>", wait = "0s", on_error = conflict, detach)]
    async fn ship(State(shop): State<String>, Path(id): Path<u64>) -> Response {
        format!("held: {}", is_held("north:7").await).into_response()
    }
    let _locks = testing::install();
    let app = Router::new()
        .route("/{id}", get(ship))
        .with_state("north".to_owned());
    let call = async || {
        let request = Request::get("/007").body(Body::empty()).unwrap();
        app.clone().oneshot(request).await.unwrap()
    };
    assert_eq!(
        to_bytes(call().await.into_body(), 100).await.unwrap(),
        "held: true"
    );
    let _guard = rival("north:7").await;
    assert_eq!(call().await.status(), StatusCode::CONFLICT);
}
