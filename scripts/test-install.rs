// `test-install` puts this after the README's snippets.

#[tokio::main]
async fn main() -> std::io::Result<()> {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let mut client = tokio::net::TcpStream::connect(listener.local_addr()?).await?;
    tokio::spawn(async { axum::serve(listener, routes()).await });
    let request = b"POST /orders/7/ship HTTP/1.0\r\n\r\n";
    client.write_all(request).await?;

    let paid = pay(7).await.inspect_err(|error| println!("{error}"));
    let mut response = String::new();
    client.read_to_string(&mut response).await?;
    println!("paid: {}, {response}", paid.is_ok());
    Ok(())
}
