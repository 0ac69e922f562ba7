//! Takes the state and the history that the module sends to a port on loopback, and saves them.

use std::convert::Infallible;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use fusebox::saved_state::SavedState;
use http::{Method, Request, Response, StatusCode, header::AUTHORIZATION};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use subtle::ConstantTimeEq;

use super::archive::Archive;
use super::file::StateFile;
use crate::cli::io::{random_hex, say};
use crate::cli::render::StateLink;

const LARGEST_STATE: usize = 64 << 20;
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(50);

pub struct StateReceiver {
    pub link: StateLink,
    saver: Arc<Saver>,
    /// The file's spend only has to reach a fleet.
    is_for_fleet: bool,
}

struct Saver {
    /// Every user of the machine can reach the port.
    token: String,
    /// With the last problem, so that each is said once.
    file: Mutex<(StateFile, Option<String>)>,
    archive: Mutex<Archive>,
    /// When the module took the state that was last saved, in Unix milliseconds.
    taken_at: AtomicU64,
}

impl StateReceiver {
    /// Serves on a thread of its own until the process ends.
    pub fn start(file: StateFile, is_for_fleet: bool) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let saved = file.saved().map(serde_json::to_string).transpose()?;
        let link = StateLink { port: listener.local_addr()?.port(), token: random_hex()?, saved };
        let token = link.token.clone();
        let archive = Mutex::new(Archive::new(&file.folder));
        let file = Mutex::new((file, None));
        let saver = Arc::new(Saver { token, file, archive, taken_at: AtomicU64::default() });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let serving = Arc::clone(&saver).serve(listener);
        thread::spawn(move || runtime.block_on(serving));
        Ok(Self { link, saver, is_for_fleet })
    }

    pub fn has_saved_since(&self, unix_ms: u64) -> bool {
        self.saver.taken_at.load(Ordering::Relaxed) > unix_ms
    }

    /// False while the gateway before this one is still draining.
    pub fn may_write(&self) -> bool {
        self.saver.may_write()
    }

    pub fn what_is_unsaved(&self) -> &'static str {
        if self.is_for_fleet {
            "the saved spend has not reached the fleet yet"
        } else {
            "the latest spend was not saved"
        }
    }

    /// Lets the next gateway know that it may wait for this one.
    pub fn begin_draining(&self) {
        self.saver.file.lock().unwrap_or_else(PoisonError::into_inner).0.lock.begin_draining();
    }
}

impl Saver {
    async fn serve(self: Arc<Self>, listener: tokio::net::TcpListener) {
        loop {
            let saver = Arc::clone(&self);
            let service = service_fn(move |request| Arc::clone(&saver).respond(request));
            match listener.accept().await {
                Ok((socket, _)) => {
                    drop(tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service)))
                }
                Err(_) => tokio::time::sleep(AFTER_FAILED_ACCEPT).await,
            }
        }
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
        let token = request.headers().get(AUTHORIZATION);
        let mut response = Response::default();
        if !token.is_some_and(|token| token.as_bytes().ct_eq(self.token.as_bytes()).into()) {
            *response.status_mut() = StatusCode::FORBIDDEN;
            return Ok(response);
        }
        if request.method() == Method::DELETE {
            let is_retired = if request.uri().path() == "/history" {
                self.archive.lock().unwrap_or_else(PoisonError::into_inner).retire().is_ok()
            } else {
                // No later state has to be waited for.
                self.change(|file| file.retire().map(|()| true), u64::MAX)
            };
            if !is_retired {
                *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
            }
            return Ok(response);
        }
        let taken_at = request.uri().path().trim_start_matches('/').parse().unwrap_or(0);
        let is_incomplete = request.headers().contains_key(SavedState::INCOMPLETE_HEADER);
        let is_for_archive = request.method() == Method::POST;
        let body = Limited::new(request.into_body(), LARGEST_STATE).collect().await.map_err(anyhow::Error::from_boxed);
        if is_for_archive {
            match body.ok().and_then(|body| self.archive(&body.to_bytes())) {
                Some(answer) => *response.body_mut() = answer,
                None => *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR,
            }
            return Ok(response);
        }
        let state = body.and_then(|body| Ok(SavedState::parse(&body.to_bytes())?));
        self.change(|file| file.save(state?, is_incomplete), taken_at);
        Ok(response)
    }

    fn may_write(&self) -> bool {
        self.file.lock().unwrap_or_else(PoisonError::into_inner).0.lock.is_held()
    }

    fn archive(&self, request: &[u8]) -> Option<String> {
        let request = serde_json::from_slice(request).ok()?;
        let may_write = self.may_write();
        let answer = self.archive.lock().unwrap_or_else(PoisonError::into_inner).answer(&request, may_write);
        serde_json::to_string(&answer).ok()
    }

    /// Returns whether the change was made.
    fn change(&self, change: impl FnOnce(&mut StateFile) -> Result<bool>, taken_at: u64) -> bool {
        let (file, last_problem) = &mut *self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let changed = change(file);
        let is_made = matches!(changed, Ok(true));
        let problem = changed.err().map(|error| format!("{error:#}"));
        match &problem {
            _ if problem == *last_problem => {}
            Some(problem) => say(format!("warning: spend and forced breakers are not being saved: {problem}")),
            None => say("spend and forced breakers are being saved again"),
        }
        if is_made {
            self.taken_at.store(taken_at, Ordering::Relaxed);
        }
        *last_problem = problem;
        is_made
    }
}
