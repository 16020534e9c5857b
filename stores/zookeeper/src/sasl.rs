//! The client's side of SASL DIGEST-MD5 (RFC 2831), with no protection of later traffic.

use md5::{Digest, Md5};

/// The realm and the server's name are fixed in ZooKeeper.
const URI: &str = "zookeeper/zk-sasl-md5";

/// The answer to a challenge, and the reply that proves that the server knows the password too.
pub(crate) fn answer(
    challenge: &[u8],
    user: &str,
    password: &str,
    ours: &str,
) -> Option<[String; 2]> {
    let challenge = str::from_utf8(challenge).ok()?;
    let field = |name| Some(challenge.split_once(name)?.1.split_once('"')?.0);
    let (realm, nonce) = (field("realm=\"")?, field("nonce=\"")?);
    let secret = Md5::digest([user, realm, password].map(latin1_if_possible).join(&b':'));
    let key = hex([&secret[..], format!(":{nonce}:{ours}").as_bytes()].concat());
    let proof = |method| {
        let request = hex(format!("{method}:{URI}"));
        hex(format!("{key}:{nonce}:00000001:{ours}:auth:{request}"))
    };
    let user = user.replace('\\', r"\\").replace('"', r#"\""#);
    let response = format!(
        "charset=utf-8,username=\"{user}\",realm=\"{realm}\",nonce=\"{nonce}\",nc=00000001,\
         cnonce=\"{ours}\",digest-uri=\"{URI}\",response={},qop=auth",
        proof("AUTHENTICATE")
    );
    Some([response, format!("rspauth={}", proof(""))])
}

fn hex(bytes: impl AsRef<[u8]>) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(bytes).into()))
}

fn latin1_if_possible(text: &str) -> Vec<u8> {
    let latin1: Result<_, _> = text.chars().map(u8::try_from).collect();
    latin1.unwrap_or_else(|_| text.into())
}

#[test]
fn fuzz() {
    let sample = r#"realm="zk-sasl-md5",nonce="OA6MG9tEQGm2hh",charset=utf-8,algorithm=md5-sess"#;
    lock_fuzz::fuzz(&[sample], |challenge| answer(challenge, "u", "p", "n"));
}
