//! Both ends of an agent's turn. They are compiled so that one core can play them for more streams than a gateway holds.
//!
//! `turns provide PORT` is the provider, and `turns ask URL BODY_FILE AT_ONCE` the agents.

mod agents;
mod provider;

use std::error::Error;
use std::time::Duration;

use tokio::time::timeout;

const EVENTS: u32 = 200;
const EVENT_GAP: Duration = Duration::from_millis(20);
/// Each token has this once, and nothing else in a stream has it. An agent can thus count tokens in any gateway's events.
const TOKEN_MARK: char = '~';
const LONGEST_RUN: Duration = Duration::from_secs(120);

type Outcome<T> = Result<T, Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["provide", port] => provider::serve(port.parse()?).await,
        ["ask", url, body, at_once] => {
            timeout(LONGEST_RUN, agents::run(url.parse()?, std::fs::read(body)?.into(), at_once.parse()?)).await?
        }
        _ => Err("usage: turns provide PORT, or turns ask URL BODY_FILE AT_ONCE".into()),
    }
}
