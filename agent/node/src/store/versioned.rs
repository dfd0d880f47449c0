//! The envelope of the agent's own files, which says what format is inside.

use std::{io, path::Path};

use kproxy_gate::files;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub fn encode(content: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Envelope { version: VERSION, content })?)
}

pub fn read<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    match files::read_json(path)? {
        Envelope { version: VERSION, content } => Ok(content),
        Envelope { version, .. } => {
            Err(io::Error::other(format!("its format is {version}, and this agent reads {VERSION}")))
        }
    }
}
