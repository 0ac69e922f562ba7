//! Agents that each take one turn after another, and measure how late each token is.

use std::time::Duration;

use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use crate::{EVENT_GAP, EVENTS, Outcome, TOKEN_MARK};

/// Prints a JSON array of milliseconds: the median delay and its 99th percentile, and the median for first tokens.
pub async fn run(url: Uri, body: Bytes, at_once: u32, turns_each: u32) -> Outcome<()> {
    // Real agents do not move in step, so these begin over the length of one turn, each at another point between events.
    let start_of =
        |agent: u32| EVENT_GAP * (EVENTS * agent / at_once) + EVENT_GAP.mul_f64((f64::from(agent) * 0.618_034).fract());
    let agents = (0..at_once).map(|agent| {
        let turns = take_turns(url.clone(), body.clone(), start_of(agent), turns_each);
        tokio::spawn(async { turns.await.map_err(|error| error.to_string()) })
    });
    let turns = try_join_all(agents).await?.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
    let firsts = turns.iter().filter_map(|delays| delays.first().copied()).collect();
    let all = turns.concat();
    println!("{:?}", [percentile(all.clone(), 50), percentile(all, 99), percentile(firsts, 50)]);
    Ok(())
}

fn percentile(mut delays: Vec<Duration>, percent: usize) -> f64 {
    let rank = delays.len() * percent / 100;
    delays.select_nth_unstable(rank).1.as_secs_f64() * 1000.0
}

async fn take_turns(url: Uri, body: Bytes, start: Duration, count: u32) -> Outcome<Vec<Vec<Duration>>> {
    sleep(start).await;
    let address = url.authority().ok_or("the URL has no host")?.as_str();
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (mut sender, connection) = handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    let mut turns = Vec::new();
    for _ in 0..count {
        let request = Request::post(url.path())
            .header("host", address)
            .header("content-type", "application/json")
            .header("accept", "text/event-stream")
            .header("authorization", "Bearer bench")
            .body(Full::new(body.clone()))?;
        turns.push(take_turn(&mut sender, request).await?);
    }
    Ok(turns)
}

/// Each token's delay, beyond the time at which a provider with no network before it would have given it.
async fn take_turn(sender: &mut SendRequest<Full<Bytes>>, request: Request<Full<Bytes>>) -> Outcome<Vec<Duration>> {
    sender.ready().await?;
    let mut due = Instant::now();
    let mut response = sender.send_request(request).await?;
    let mut delays = Vec::new();
    while let Some(frame) = response.frame().await {
        let now = Instant::now();
        for _ in frame?.into_data().unwrap_or_default().iter().filter(|byte| char::from(**byte) == TOKEN_MARK) {
            delays.push(now - due);
            due += EVENT_GAP;
        }
    }
    if delays.len() != EVENTS as usize {
        return Err(format!("a response with status {} had {} tokens", response.status(), delays.len()).into());
    }
    Ok(delays)
}
