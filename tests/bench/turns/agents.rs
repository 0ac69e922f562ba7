//! Agents that take two turns each, and measure how late each token is.
//!
//! Real agents do not move in step, so these begin over the length of one turn. For the length of the next all are at
//! work, and only that time counts.

use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until};

use crate::{EVENT_GAP, EVENTS, Outcome, TOKEN_MARK};

struct Token {
    /// When a provider with no network before it would have given it.
    due: Instant,
    delay: Duration,
    is_first: bool,
}

/// Prints an empty line as the time that counts begins, and one as it ends. Then it prints a JSON array: how many turns'
/// worth of tokens came in that time, and in ms their median delay, its 99th percentile, and the median for first tokens.
pub async fn run(url: Uri, body: Bytes, at_once: u32) -> Outcome<()> {
    let began = Instant::now();
    let turn = EVENT_GAP * EVENTS;
    let agents = Vec::from_iter((0..at_once).map(|agent| {
        // The golden ratio spreads the agents evenly over the time between two events.
        let start = EVENT_GAP * (EVENTS * agent / at_once) + EVENT_GAP.mul_f64((f64::from(agent) * 0.618_034).fract());
        let turns = take_turns(url.clone(), body.clone(), began + start);
        tokio::spawn(async { turns.await.map_err(|error| error.to_string()) })
    }));
    let counted = began + turn..began + 2 * turn;
    for moment in [counted.start, counted.end] {
        sleep_until(moment).await;
        println!();
    }
    let mut tokens = Vec::new();
    for agent in agents {
        tokens.extend(agent.await??);
    }
    let arrived = tokens.iter().filter(|token| counted.contains(&(token.due + token.delay))).count();
    tokens.retain(|token| counted.contains(&token.due));
    let all = Vec::from_iter(tokens.iter().map(|token| token.delay));
    let firsts = tokens.iter().filter(|token| token.is_first).map(|token| token.delay).collect();
    println!(
        "{:?}",
        [arrived as f64 / f64::from(EVENTS), percentile(all.clone(), 50), percentile(all, 99), percentile(firsts, 50)]
    );
    Ok(())
}

fn percentile(mut delays: Vec<Duration>, percent: usize) -> f64 {
    let rank = delays.len() * percent / 100;
    delays.select_nth_unstable(rank).1.as_secs_f64() * 1000.0
}

async fn take_turns(url: Uri, body: Bytes, start: Instant) -> Outcome<Vec<Token>> {
    sleep_until(start).await;
    let address = url.authority().ok_or("the URL has no host")?.as_str();
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (mut sender, connection) = handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    let mut tokens = Vec::new();
    for _ in 0..2 {
        let request = Request::post(url.path())
            .header("host", address)
            .header("content-type", "application/json")
            .header("accept", "text/event-stream")
            .header("authorization", "Bearer bench")
            .body(Full::new(body.clone()))?;
        tokens.extend(take_turn(&mut sender, request).await?);
    }
    Ok(tokens)
}

async fn take_turn(sender: &mut SendRequest<Full<Bytes>>, request: Request<Full<Bytes>>) -> Outcome<Vec<Token>> {
    sender.ready().await?;
    let mut due = Instant::now();
    let mut response = sender.send_request(request).await?;
    let mut tokens = Vec::new();
    while let Some(frame) = response.frame().await {
        let now = Instant::now();
        for _ in frame?.into_data().unwrap_or_default().iter().filter(|byte| char::from(**byte) == TOKEN_MARK) {
            tokens.push(Token { due, delay: now - due, is_first: tokens.is_empty() });
            due += EVENT_GAP;
        }
    }
    if tokens.len() != EVENTS as usize {
        return Err(format!("a response with status {} had {} tokens", response.status(), tokens.len()).into());
    }
    Ok(tokens)
}
