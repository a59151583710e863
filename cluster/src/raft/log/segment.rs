//! One file of a journal: a sequence of encrypted frames, followed by zeroes. Every function here blocks.
//!
//! ```text
//! frame:   marker (8 bytes)   length (4)   nonce (12)   ciphertext and tag (length)
//! ```
//!
//! A frame is encrypted with AES-256-GCM under the file's own key, and is valid only at its own offset. It
//! is appended with one write and one fsync, and the next one is not begun before that. So only the last
//! frame can be torn by a crash. A bad frame with a good one after it has been tampered with. The marker,
//! which is the same in all the frames of a file, makes it cheap to look for that good frame.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use countersign_actors::disk::{DataFile, File as _, TemporaryName};
use countersign_actors::{Storage, disk_fault};
use countersign_core::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MARKER_BYTES: usize = 8;
const NONCE_BYTES: usize = 12;
const PREFIX_BYTES: usize = MARKER_BYTES + size_of::<u32>() + NONCE_BYTES;

/// An fsync is quicker if the write did not make the file longer. So a small frame that does is followed by
/// this many zeroes, which the next frames overwrite.
const PADDING_BYTES: usize = 256 << 10;
/// After a frame of this size, writing the zeroes would cost more than they save.
const MAX_PADDED_FRAME_BYTES: usize = 16 << 10;

/// Where a frame is in its file.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    offset: u64,
    length: usize,
}

impl Extent {
    pub fn end(self) -> u64 {
        self.offset + self.length as u64
    }
}

/// Where the next frame of a file goes.
#[derive(Default)]
pub(super) struct AppendPoint {
    pub last_frame: Extent,
    file_size: u64,
}

pub(super) struct Segment {
    pub name: String,
    file: DataFile,
    cipher: LessSafeKey,
    marker: [u8; MARKER_BYTES],
}

impl Segment {
    pub fn create(storage: &Storage, name: String) -> Result<(Self, TemporaryName)> {
        let (file, temporary_name) = DataFile::create(storage, &name)?;
        Ok((Self::new(name, file), temporary_name))
    }

    pub fn open(storage: &Storage, name: String) -> Result<Self> {
        let file = DataFile::open(storage, &name)?;
        Ok(Self::new(name, file))
    }

    fn new(name: String, file: DataFile) -> Self {
        let key = UnboundKey::new(&AES_256_GCM, &file.key.derive("frames")).expect("the key has 32 bytes");
        let marker = file.key.derive("marker");
        Self { name, cipher: LessSafeKey::new(key), marker: std::array::from_fn(|index| marker[index]), file }
    }

    /// Appends `value` durably, and advances `point` past it. The nonce must be random, because the offset
    /// of a torn frame is used again.
    pub fn append(
        &self,
        point: &mut AppendPoint,
        value: &impl Serialize,
        nonce: [u8; NONCE_BYTES],
    ) -> Result<()> {
        let offset = point.last_frame.end();
        let mut frame = postcard::to_extend(value, vec![0; PREFIX_BYTES]).map_err(disk_fault)?;
        let tag = self
            .cipher
            .seal_in_place_separate_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(offset.to_be_bytes()),
                &mut frame[PREFIX_BYTES..],
            )
            .map_err(disk_fault)?;
        frame.extend_from_slice(tag.as_ref());

        let length = u32::try_from(frame.len() - PREFIX_BYTES).map_err(disk_fault)?;
        frame[..PREFIX_BYTES].copy_from_slice(&[&self.marker[..], &length.to_be_bytes(), &nonce].concat());
        let extent = Extent { offset, length: frame.len() };
        if extent.end() > point.file_size && extent.length <= MAX_PADDED_FRAME_BYTES {
            frame.resize(extent.length + PADDING_BYTES, 0);
        }

        self.file.write(offset, &frame).map_err(disk_fault)?;
        self.file.sync().map_err(disk_fault)?;
        *point =
            AppendPoint { last_frame: extent, file_size: point.file_size.max(offset + frame.len() as u64) };
        Ok(())
    }

    pub fn read<T: DeserializeOwned>(&self, extent: Extent) -> Result<T> {
        let mut bytes = vec![0; extent.length];
        self.file.read(extent.offset, &mut bytes).map_err(disk_fault)?;
        let (_, plaintext) = self.decrypt(&bytes, extent.offset).ok_or_else(|| self.tampered())?;
        self.decode(&plaintext)
    }

    /// Passes each frame to `visit`, up to the end or to a torn frame. Returns the point after the last one.
    pub fn scan<T: DeserializeOwned>(
        &self,
        mut visit: impl FnMut(Extent, T) -> Result<()>,
    ) -> Result<AppendPoint> {
        let file_size = self.file.size().map_err(disk_fault)?;
        let mut bytes = vec![0; file_size as usize];
        self.file.read(0, &mut bytes).map_err(disk_fault)?;
        let frame_at = |offset: u64| self.decrypt(&bytes[offset as usize..], offset);

        let mut last_frame = Extent::default();
        while let Some((extent, plaintext)) = frame_at(last_frame.end()) {
            visit(extent, self.decode(&plaintext)?)?;
            last_frame = extent;
        }

        if (last_frame.end()..file_size).any(|offset| frame_at(offset).is_some()) {
            return Err(self.tampered());
        }
        Ok(AppendPoint { last_frame, file_size })
    }

    /// Makes the last frame durable, and wipes whatever follows it. After a crash or a failed fsync, that
    /// frame may be only in the operating system's cache, and only a new write is sure to reach the disk.
    pub fn repair(&self, point: &AppendPoint) -> Result<()> {
        let Extent { offset, length } = point.last_frame;
        let mut bytes = vec![0; (point.file_size - offset) as usize];
        self.file.read(offset, &mut bytes[..length]).map_err(disk_fault)?;
        self.file.write(offset, &bytes).map_err(disk_fault)?;
        self.file.sync().map_err(disk_fault)
    }

    /// Decrypts the frame at the start of `bytes`, if there is one that is valid at `offset`.
    fn decrypt(&self, bytes: &[u8], offset: u64) -> Option<(Extent, Vec<u8>)> {
        let (length, rest) = bytes.strip_prefix(&self.marker)?.split_first_chunk()?;
        let (nonce, rest) = rest.split_first_chunk()?;
        let mut body = rest.get(..u32::from_be_bytes(*length) as usize)?.to_vec();
        let extent = Extent { offset, length: PREFIX_BYTES + body.len() };

        let nonce = Nonce::assume_unique_for_key(*nonce);
        let plaintext = self.cipher.open_in_place(nonce, Aad::from(offset.to_be_bytes()), &mut body).ok()?;
        let plaintext_length = plaintext.len();
        body.truncate(plaintext_length);
        Some((extent, body))
    }

    fn decode<T: DeserializeOwned>(&self, plaintext: &[u8]) -> Result<T> {
        postcard::from_bytes(plaintext).map_err(|_| {
            Error::unsupported(format!("this release cannot read {}: upgrade the node", self.name))
        })
    }

    pub fn tampered(&self) -> Error {
        Error::integrity(format!("{} was changed behind the node's back", self.name))
    }
}
