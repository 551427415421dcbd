//! The bytes of a compiled policy: a line that names the format, and then the program in postcard's encoding, with a CRC-32C.

use crc::{CRC_32_ISCSI, Crc};

use crate::Error;
use crate::program::Program;

const KIND: &[u8] = b"autodidact compiled policy, version ";
const VERSION: &[u8] = b"1\n";
const CHECKSUM: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

impl Program {
    #[doc(hidden)]
    pub fn to_bytes(&self) -> Result<Vec<u8>, postcard::Error> {
        Ok([KIND, VERSION, &postcard::to_allocvec_crc32(self, CHECKSUM.digest())?].concat())
    }

    #[doc(hidden)]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let other_kind = "it is not a compiled policy; `autodidact export FILE --out policy.bin` makes one";
        let other_version = "it is of a later format than this release reads; update autodidact-runtime";
        let rest = bytes.strip_prefix(KIND).ok_or(Error::Format(other_kind))?;
        let rest = rest.strip_prefix(VERSION).ok_or(Error::Format(other_version))?;
        let program = postcard::from_bytes_crc32(rest, CHECKSUM.digest()).ok().filter(Self::is_sound);
        program.ok_or(Error::Format("the compiled policy is damaged or cut short"))
    }
}
