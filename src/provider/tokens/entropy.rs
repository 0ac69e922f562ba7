//! The host's own random numbers, which blind RSA. A worker's seeded generator is too easy to predict for that.

use std::io;
use std::rc::Rc;

use rsa::rand_core::{TryCryptoRng, TryRng, utils};

#[derive(Clone)]
pub struct Entropy(Rc<dyn Fn() -> Option<u64>>);

impl Entropy {
    /// `draw` must be fit for cryptography, and give `None` when it fails.
    pub fn new(draw: impl Fn() -> Option<u64> + 'static) -> Self {
        Self(Rc::new(draw))
    }
}

impl TryRng for Entropy {
    type Error = io::Error;

    fn try_next_u32(&mut self) -> io::Result<u32> {
        Ok(self.try_next_u64()? as u32)
    }

    fn try_next_u64(&mut self) -> io::Result<u64> {
        (self.0)().ok_or_else(|| io::Error::other("the host gave no random numbers"))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        utils::fill_bytes_via_next_word(bytes, || self.try_next_u64())
    }
}

impl TryCryptoRng for Entropy {}
