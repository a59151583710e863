//! The layer between redb and the state file. It encrypts every page, and fsyncs in small steps.
//!
//! Pages are encrypted with XTS-AES-256 (IEEE 1619), as a disk would be. This covers keys and freed pages as
//! well as values. XTS keeps a page's size, and each 16-byte block is independent of the others, so a torn
//! write harms no more than it does without encryption. It does not authenticate. The rows' MACs do that.

use std::fmt;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use aes::cipher::{BlockCipherDecrypt as _, BlockCipherEncrypt as _, KeyInit as _};
use aes::{Aes256, Block};
use redb::{BackendError, StorageBackend};

use crate::disk::{DataFile, File as _};

const PAGE_BYTES: usize = 4096;
const BLOCK_BYTES: usize = 16;

/// An fsync of the journal waits for everything that was sent to the disk before it. If a flush wrote many
/// megabytes with one fsync, every tenant's next commit would wait for all that. So a write that finds this
/// many unsynced bytes fsyncs them first.
const SYNC_STEP_BYTES: usize = 256 << 10;

/// XTS over whole pages. The `xts-mode` crate gives the same result, but passes AES one block at a time,
/// which is ten times as slow.
struct PageCipher {
    data: Aes256,
    tweak: Aes256,
}

impl PageCipher {
    fn new(data_key: [u8; 32], tweak_key: [u8; 32]) -> Self {
        Self { data: Aes256::new(&data_key.into()), tweak: Aes256::new(&tweak_key.into()) }
    }

    fn encrypt(&self, number: u64, page: &mut [u8]) {
        self.transform(number, page, |blocks| self.data.encrypt_blocks(blocks));
    }

    fn decrypt(&self, number: u64, page: &mut [u8]) {
        self.transform(number, page, |blocks| self.data.decrypt_blocks(blocks));
    }

    fn transform(&self, number: u64, page: &mut [u8], apply_aes: impl FnOnce(&mut [Block])) {
        let mut first_tweak = Block::from(u128::from(number).to_le_bytes());
        self.tweak.encrypt_block(&mut first_tweak);
        let first_tweak = u128::from_le_bytes(first_tweak.into());

        let (blocks, _) = page.as_chunks_mut::<BLOCK_BYTES>();
        xor_tweaks(blocks, first_tweak);
        apply_aes(Block::cast_slice_from_core_mut(blocks));
        xor_tweaks(blocks, first_tweak);
    }
}

/// Each block's tweak is the previous one multiplied by x in GF(2^128).
fn xor_tweaks(blocks: &mut [[u8; BLOCK_BYTES]], mut tweak: u128) {
    for block in blocks {
        *block = (u128::from_le_bytes(*block) ^ tweak).to_le_bytes();
        tweak = (tweak << 1) ^ ((tweak >> 127) * 0x87);
    }
}

pub struct EncryptedPages {
    file: DataFile,
    cipher: PageCipher,
    unsynced_bytes: AtomicUsize,
}

impl EncryptedPages {
    pub fn new(file: DataFile) -> Self {
        let cipher = PageCipher::new(file.key.derive("pages"), file.key.derive("page tweaks"));
        Self { file, cipher, unsynced_bytes: AtomicUsize::new(0) }
    }

    fn read_pages(&self, first_page: u64, pages: &mut [u8]) -> io::Result<()> {
        self.file.read(first_page * PAGE_BYTES as u64, pages)?;
        for (number, page) in (first_page..).zip(pages.chunks_mut(PAGE_BYTES)) {
            // redb expects a page that was never written to read as zeroes.
            if page.iter().any(|&byte| byte != 0) {
                self.cipher.decrypt(number, page);
            }
        }
        Ok(())
    }

    fn write_pages(&self, first_page: u64, mut pages: Vec<u8>) -> io::Result<()> {
        for (number, page) in (first_page..).zip(pages.chunks_mut(PAGE_BYTES)) {
            self.cipher.encrypt(number, page);
        }
        self.file.write(first_page * PAGE_BYTES as u64, &pages)
    }
}

/// The whole pages that cover a range of bytes. Only redb's header is not a run of whole pages itself.
struct PageSpan {
    first_page: u64,
    bytes: usize,
    /// Where the range starts in the first page.
    start: usize,
}

impl PageSpan {
    fn covering(offset: u64, length: usize) -> Self {
        let start = (offset % PAGE_BYTES as u64) as usize;
        Self {
            first_page: offset / PAGE_BYTES as u64,
            bytes: (start + length).next_multiple_of(PAGE_BYTES),
            start,
        }
    }
}

impl StorageBackend for EncryptedPages {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.file.size()?)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(self.file.resize(length)?)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), BackendError> {
        let span = PageSpan::covering(offset, buffer.len());
        if span.bytes == buffer.len() {
            return Ok(self.read_pages(span.first_page, buffer)?);
        }
        let mut pages = vec![0; span.bytes];
        self.read_pages(span.first_page, &mut pages)?;
        buffer.copy_from_slice(&pages[span.start..][..buffer.len()]);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        if self.unsynced_bytes.load(Ordering::Relaxed) >= SYNC_STEP_BYTES {
            self.sync_data()?;
        }
        self.unsynced_bytes.fetch_add(bytes.len(), Ordering::Relaxed);

        let span = PageSpan::covering(offset, bytes.len());
        if span.bytes == bytes.len() {
            return Ok(self.write_pages(span.first_page, bytes.to_vec())?);
        }
        let mut pages = vec![0; span.bytes];
        self.read_pages(span.first_page, &mut pages)?;
        pages[span.start..][..bytes.len()].copy_from_slice(bytes);
        Ok(self.write_pages(span.first_page, pages)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.unsynced_bytes.store(0, Ordering::Relaxed);
        Ok(self.file.sync()?)
    }
}

impl fmt::Debug for EncryptedPages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EncryptedPages")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Storage;

    fn empty_pages(size: usize) -> (EncryptedPages, impl Sized) {
        let directory = tempfile::tempdir().unwrap();
        let (file, name) = DataFile::create(&Storage::for_test(&directory), "test").unwrap();
        let pages = EncryptedPages::new(file);
        pages.set_len(size as u64).unwrap();
        (pages, (name, directory))
    }

    #[test]
    fn the_cipher_agrees_with_another_implementation_of_xts() {
        let plaintext: Vec<u8> = (0..PAGE_BYTES).map(|index| (index * 7) as u8).collect();
        let reference = xts_mode::Xts128::new(Aes256::new(&[1; 32].into()), Aes256::new(&[2; 32].into()));
        let cipher = PageCipher::new([1; 32], [2; 32]);

        for number in [0, 1, 1 << 40] {
            let mut expected = plaintext.clone();
            reference.encrypt_sector(&mut expected, xts_mode::get_tweak_default(number.into()));
            let mut page = plaintext.clone();
            cipher.encrypt(number, &mut page);
            assert_eq!(page, expected);

            cipher.decrypt(number, &mut page);
            assert_eq!(page, plaintext);
        }
    }

    #[test]
    fn a_write_across_pages_leaves_the_bytes_around_it() {
        let (pages, _files) = empty_pages(3 * PAGE_BYTES);
        pages.write(0, &[1; PAGE_BYTES]).unwrap();
        pages.write(PAGE_BYTES as u64 - 2, &[2; 4]).unwrap();

        let mut bytes = [9; 8];
        pages.read(PAGE_BYTES as u64 - 4, &mut bytes).unwrap();
        assert_eq!(bytes, [1, 1, 2, 2, 2, 2, 0, 0]);
    }

    #[test]
    fn at_most_one_step_of_pages_is_unsynced() {
        let (pages, _files) = empty_pages(3 * SYNC_STEP_BYTES);
        let mut most_unsynced = 0;
        for offset in (0..3 * SYNC_STEP_BYTES).step_by(PAGE_BYTES) {
            pages.write(offset as u64, &[7; PAGE_BYTES]).unwrap();
            most_unsynced = most_unsynced.max(pages.unsynced_bytes.load(Ordering::Relaxed));
        }
        assert_eq!(most_unsynced, SYNC_STEP_BYTES);
    }
}
