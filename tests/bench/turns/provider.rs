//! Answers each request with tokens on a fixed schedule, in the API that its path names.

use std::convert::Infallible;

use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpSocket;
use tokio::time::{Instant, sleep_until};

use crate::{EVENT_GAP, EVENTS, Outcome, TOKEN_MARK};

/// What goes before the first token, each token, and what follows the last.
#[derive(Clone)]
struct Script([Bytes; 3]);

impl Script {
    fn chat() -> Self {
        let event = |rest: &str| {
            let head = r#""id":"chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT","object":"chat.completion.chunk","created":1700000000"#;
            format!("data: {{{head},\"model\":\"m\",\"system_fingerprint\":\"fp_44709d6fcb\",{rest}}}\n\n")
        };
        let choice = |delta: &str, finish: &str| {
            event(&format!(r#""choices":[{{"index":0,"delta":{delta},"logprobs":null,"finish_reason":{finish}}}]"#))
        };
        let usage =
            event(r#""choices":[],"usage":{"prompt_tokens":25000,"completion_tokens":200,"total_tokens":25200}"#);
        Self([
            choice(r#"{"role":"assistant","content":""}"#, "null").into(),
            choice(&format!(r#"{{"content":" word{TOKEN_MARK}"}}"#), "null").into(),
            (choice("{}", r#""stop""#) + &usage + "data: [DONE]\n\n").into(),
        ])
    }

    fn messages() -> Self {
        let event = |name: &str, rest: &str| format!("event: {name}\ndata: {{\"type\":\"{name}\"{rest}}}\n\n");
        let message = r#","message":{"id":"msg_01XFDUDYJgAACzvnptvVoYEL","type":"message","role":"assistant","model":"m","content":[],"usage":{"input_tokens":25000,"output_tokens":1}}"#;
        let opening = [
            event("message_start", message),
            event("content_block_start", r#","index":0,"content_block":{"type":"text","text":""}"#),
        ];
        let delta = format!(r#","index":0,"delta":{{"type":"text_delta","text":" word{TOKEN_MARK}"}}"#);
        let ending = [
            event("content_block_stop", r#","index":0"#),
            event("message_delta", r#","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":200}"#),
            event("message_stop", ""),
        ];
        Self([opening.concat().into(), event("content_block_delta", &delta).into(), ending.concat().into()])
    }

    fn play(self) -> impl Body<Data = Bytes, Error = Infallible> {
        let Self([opening, token, ending]) = self;
        let began = Instant::now();
        let tokens = stream::iter(0..EVENTS).then(move |number| {
            let token = token.clone();
            async move {
                sleep_until(began + EVENT_GAP * number).await;
                token
            }
        });
        let events = stream::iter([opening]).chain(tokens).chain(stream::iter([ending]));
        StreamBody::new(events.map(|bytes| Ok(Frame::data(bytes))))
    }
}

pub async fn serve(port: u16) -> Outcome<()> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(([127, 0, 0, 1], port).into())?;
    let listener = socket.listen(4096)?;
    let (chat, messages) = (Script::chat(), Script::messages());
    loop {
        let (connection, _) = listener.accept().await?;
        connection.set_nodelay(true)?;
        let (chat, messages) = (chat.clone(), messages.clone());
        let answer = move |mut request: Request<Incoming>| {
            let script = if request.uri().path().ends_with("/messages") { messages.clone() } else { chat.clone() };
            async move {
                while request.frame().await.is_some() {}
                Response::builder().header("content-type", "text/event-stream").body(script.play())
            }
        };
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(connection), service_fn(answer)));
    }
}
