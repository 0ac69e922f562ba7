//! Bytes on the wire: JSON splicing, SSE framing, each API's events and usage, each provider's errors.
