//! Lets in clients on gRPC's C core, such as Python's and Ruby's, with no option on their side.
//!
//! They send the socket's path, percent-encoded, as `:authority`, and h2 refuses a `%` there before any service sees
//! the request. Nothing reads that header, so each `%` in it becomes `-` on the way in. The length stays, and with it
//! both sides' HPACK tables.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const PREFACE_BYTES: u32 = 24;
const FRAME_HEAD_BYTES: usize = 9;
const HEADERS_FRAME: u8 = 1;
/// The name with its length, as the C core writes it: literally, and with no Huffman coding.
const NAME: &[u8] = b"\x0a:authority";
/// The longest plain value whose length fits in one byte.
const MAX_VALUE_BYTES: u8 = 126;

/// The server's end of an HTTP/2 connection, with the header mended.
pub fn mended(connection: tokio::net::UnixStream) -> impl AsyncRead + AsyncWrite + Unpin {
    let (reader, writer) = connection.into_split();
    tokio::io::join(Mended { reader, place: Place::START }, writer)
}

struct Mended<R> {
    reader: R,
    place: Place,
}

impl<R: AsyncRead + Unpin> AsyncRead for Mended<R> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let earlier = buffer.filled().len();
        ready!(Pin::new(&mut self.reader).poll_read(context, buffer))?;
        self.place = buffer.filled_mut()[earlier..].iter_mut().fold(self.place, Place::pass);
        Poll::Ready(Ok(()))
    }
}

/// Where the next byte falls in what the client sends.
#[derive(Clone, Copy)]
enum Place {
    FrameHead {
        bytes: [u8; FRAME_HEAD_BYTES],
        seen: usize,
    },
    /// `field` is `None` outside a HEADERS frame.
    Payload {
        left: u32,
        field: Option<Field>,
    },
}

#[derive(Clone, Copy)]
enum Field {
    Name { matched: usize },
    Value { left: u8 },
}

impl Place {
    const START: Self = Self::Payload { left: PREFACE_BYTES, field: None };

    fn pass(self, byte: &mut u8) -> Self {
        let (left, field) = match self {
            Self::Payload { left, field } => (left - 1, field.map(|field| field.pass(byte))),
            Self::FrameHead { mut bytes, seen } => {
                bytes[seen] = *byte;
                if seen + 1 < FRAME_HEAD_BYTES {
                    return Self::FrameHead { bytes, seen: seen + 1 };
                }
                let [high, middle, low, kind, ..] = bytes;
                (u32::from_be_bytes([0, high, middle, low]), (kind == HEADERS_FRAME).then_some(Field::UNSEEN))
            }
        };
        if left == 0 { Self::FrameHead { bytes: [0; _], seen: 0 } } else { Self::Payload { left, field } }
    }
}

impl Field {
    const UNSEEN: Self = Self::Name { matched: 0 };

    fn pass(self, byte: &mut u8) -> Self {
        match self {
            Self::Name { matched } => match NAME.get(matched) {
                Some(expected) if byte == expected => Self::Name { matched: matched + 1 },
                None if (1..=MAX_VALUE_BYTES).contains(byte) => Self::Value { left: *byte },
                _ => Self::Name { matched: usize::from(*byte == NAME[0]) },
            },
            Self::Value { left } => {
                if *byte == b'%' {
                    *byte = b'-';
                }
                if left > 1 { Self::Value { left: left - 1 } } else { Self::UNSEEN }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, 0, 0, 0, 0, 1], payload].concat()
    }

    #[test]
    fn only_the_authority_in_a_headers_frame_changes() {
        const SENT: &[u8] = b"\x40\x0a:authority\x0crun%2Fa.sock\x40\x04note\x04100%";
        const MENDED: &[u8] = b"\x40\x0a:authority\x0crun-2Fa.sock\x40\x04note\x04100%";
        let connection = |headers| {
            let (preface, settings) = (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), frame(4, b""));
            let (headers, data) = (frame(HEADERS_FRAME, headers), frame(0, &SENT.repeat(20)));
            [preface, settings, headers.clone(), data, headers].concat()
        };
        let mut bytes = connection(SENT);
        bytes.iter_mut().fold(Place::START, Place::pass);
        assert_eq!(bytes, connection(MENDED));
    }
}
