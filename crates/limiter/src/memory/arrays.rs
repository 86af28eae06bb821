//! CUDA arrays. The driver does not tell their size, so they are charged for their elements, and
//! any padding shows up in NVML's figure.

use super::account::Kind;
use super::buffers;
use crate::driver::Outcome;
use crate::driver::types::{Array, FlatArray, Opaque, Pointer};
use crate::hooks::Call;
use crate::session::Session;

/// With these flags the depth counts layers or faces, and is the same at every mipmap level.
const LAYERED_OR_CUBEMAP: u32 = 0x01 | 0x04;
/// With these flags the memory is allocated by `cuMemCreate`, and is charged there.
const SPARSE_OR_DEFERRED: u32 = 0x40 | 0x80;

impl From<FlatArray> for Array {
    fn from(FlatArray { width, height, format, channels }: FlatArray) -> Self {
        Self { width, height, depth: 0, format, channels, flags: 0 }
    }
}

pub fn create(
    session: &'static Session,
    call: Call<'_>,
    array: Pointer<Opaque>,
    shape: Option<Array>,
    levels: u32,
) -> Outcome {
    let bytes = shape.map_or(0, |shape| size(shape, levels));
    buffers::create(session, &session.allocations.arrays, call, array, Kind::Buffer, bytes)
}

pub fn destroy(session: &'static Session, call: Call<'_>, array: Opaque) -> Outcome {
    buffers::destroy(&session.allocations.arrays, array, || call.pass_on())
}

fn size(array: Array, levels: u32) -> u64 {
    if array.flags & SPARSE_OR_DEFERRED != 0 {
        return 0;
    }
    let layered = array.flags & LAYERED_OR_CUBEMAP != 0;
    let elements = |level: u32| {
        let depth = if layered { array.depth } else { array.depth >> level };
        [array.width >> level, array.height >> level, depth]
            .into_iter()
            .fold(1, |product: u64, side| product.saturating_mul(side.max(1)))
    };
    let all = (0..levels.clamp(1, u64::BITS)).map(elements).fold(0, u64::saturating_add);
    all.saturating_mul(element_bytes(array))
}

/// The size of one element, by `CUarray_format`. Compressed and video formats count as one byte.
fn element_bytes(array: Array) -> u64 {
    let channel = match array.format {
        0x01 | 0x08 | 0xc0..=0xc2 | 0xc6..=0xc8 => 1,
        0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => 2,
        0x03 | 0x0a | 0x20 => 4,
        _ => return 1,
    };
    channel * u64::from(array.channels)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_halve_every_side_but_the_layers() {
        let cube = Array { width: 8, height: 8, depth: 4, format: 0x20, channels: 2, flags: 0 };
        assert_eq!(size(cube, 1), 256 * 8);
        assert_eq!(size(cube, 3), (256 + 32 + 4) * 8);
        assert_eq!(size(Array { flags: 0x01, ..cube }, 3), (256 + 64 + 16) * 8);
        assert_eq!(size(Array { flags: 0x40, ..cube }, 3), 0);
        assert_eq!(size(Array { width: u64::MAX, ..cube }, u32::MAX), u64::MAX);
    }
}
