use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use prost::Message;

use super::{Logger, Scalars, unix_time};
use crate::{Error, Result};

const PREFIX: &str = "events.out.tfevents.";
const SUFFIX: &str = ".autodidact";

/// Writes an event file that TensorBoard reads.
#[derive(Debug)]
pub(crate) struct TensorBoardLogger {
    path: PathBuf,
    /// The file is created when there is something to write.
    file: Option<File>,
    /// TensorBoard forgets what it has read from this step on.
    first_step: u64,
}

pub(crate) fn is_event_file(name: &str) -> bool {
    name.starts_with(PREFIX) && name.ends_with(SUFFIX)
}

impl TensorBoardLogger {
    pub fn new(folder: &Path) -> Self {
        // TensorBoard reads files in the order of their names.
        let path = folder.join(format!("{PREFIX}{:.6}{SUFFIX}", unix_time()));
        Self { path, file: None, first_step: 0 }
    }

    fn write_summary(&mut self, step: u64, values: Vec<SummaryValue>) -> Result<()> {
        const START: i32 = 1;
        let event = Event { step: step as i64, summary: Some(Summary { values }), ..Event::default() };
        let write = || {
            if self.file.is_none() {
                let version = Event { file_version: Some("brain.Event:2".to_owned()), ..Event::default() };
                let session = Some(Session { status: START });
                let start = Event { step: self.first_step as i64, session, ..Event::default() };
                self.file.insert(File::create(&self.path)?).write_all(&[record(version), record(start)].concat())?;
            }
            self.file.as_mut().map_or(Ok(()), |file| file.write_all(&record(event)))
        };
        write().map_err(|cause| Error::io("write", &self.path, cause))
    }
}

/// A TFRecord: the length and the message, each followed by its checksum.
fn record(event: Event) -> Vec<u8> {
    let message = Event { wall_time: unix_time(), ..event }.encode_to_vec();
    let length = (message.len() as u64).to_le_bytes();
    let masked_checksum = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    [&length[..], &masked_checksum(&length), &message, &masked_checksum(&message)].concat()
}

impl Logger for TensorBoardLogger {
    fn scalars(&mut self, step: u64, scalars: &Scalars) -> Result<()> {
        let value = |(name, value): (&str, f64)| SummaryValue {
            tag: name.to_owned(),
            simple_value: Some(value as f32),
            ..SummaryValue::default()
        };
        self.write_summary(step, scalars.iter().map(value).collect())
    }

    fn text(&mut self, step: u64, name: &str, text: &str) -> Result<()> {
        const STRING_TYPE: i32 = 7;
        // TensorBoard renders Markdown, in which only an indented block stays plain text.
        let block: String = text.split(['\n', '\r']).map(|line| format!("    {line}\n")).collect();
        let value = SummaryValue {
            tag: name.to_owned(),
            simple_value: None,
            tensor: Some(Tensor { dtype: STRING_TYPE, strings: vec![block] }),
            metadata: Some(Metadata { plugin: Some(Plugin { name: "text".to_owned() }) }),
        };
        self.write_summary(step, vec![value])
    }

    fn resume(&mut self, step: u64) -> Result<()> {
        self.first_step = step + 1;
        Ok(())
    }
}

// The few fields of TensorBoard's schema that we write, under its field numbers.

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    session: Option<Session>,
}

#[derive(Message)]
struct Session {
    #[prost(int32, tag = "1")]
    status: i32,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<SummaryValue>,
}

#[derive(Message)]
struct SummaryValue {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
    #[prost(message, optional, tag = "8")]
    tensor: Option<Tensor>,
    #[prost(message, optional, tag = "9")]
    metadata: Option<Metadata>,
}

#[derive(Message)]
struct Tensor {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(string, repeated, tag = "8")]
    strings: Vec<String>,
}

#[derive(Message)]
struct Metadata {
    #[prost(message, optional, tag = "1")]
    plugin: Option<Plugin>,
}

#[derive(Message)]
struct Plugin {
    #[prost(string, tag = "1")]
    name: String,
}
