//! Encodes the TMA descriptors that a kernel takes by value, and remembers recent ones.

use std::ffi::c_void;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys::{self, CUtensorMap, CUtensorMapDataType as DataType, CUtensorMapSwizzle as Swizzle};
use kernelc_ir::launch::TensorMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::plan::Geometry;

/// A model's layers share kernels, each with its own weights.
const REMEMBERED: usize = 1024;

/// Encoded maps, by their position among one kernel's and their geometry.
#[derive(Default)]
pub struct TensorMaps(Mutex<FxHashMap<(usize, Geometry), CUtensorMap>>);

impl TensorMaps {
    /// `None` if TMA cannot describe one. A context must be current.
    pub fn encode(&self, maps: &[TensorMap], arguments: &[u64], grid: [u32; 3]) -> Option<SmallVec<[CUtensorMap; 4]>> {
        let mut encoded = SmallVec::new();
        for (position, map) in maps.iter().enumerate() {
            let key = (position, Geometry::of(map, arguments, grid));
            let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(found) = known.get(&key) {
                encoded.push(*found);
                continue;
            }
            if known.len() == REMEMBERED {
                known.clear();
            }
            // Sanitizers report every refusal by the driver, so it sees only what is legal.
            let fresh = key.1.is_legal().then(|| encode(map, &key.1))??;
            known.insert(key, fresh);
            encoded.push(fresh);
        }
        Some(encoded)
    }
}

fn encode(map: &TensorMap, Geometry { base, extents, strides }: &Geometry) -> Option<CUtensorMap> {
    let data_type = match map.element_bytes {
        1 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT8,
        2 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        4 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        8 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT64,
        _ => return None,
    };
    let swizzle = match map.swizzle_bytes {
        0 => Swizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
        32 => Swizzle::CU_TENSOR_MAP_SWIZZLE_32B,
        64 => Swizzle::CU_TENSOR_MAP_SWIZZLE_64B,
        128 => Swizzle::CU_TENSOR_MAP_SWIZZLE_128B,
        _ => return None,
    };
    let rank = extents.len();
    if rank > 5 || map.tile.len() != rank || strides.len() + 1 != rank {
        return None;
    }
    let (mut encoded, every_element) = (CUtensorMap { opaque: [0; 16] }, [1; 5]);
    // SAFETY: each array has the length that the rank implies, and the driver does not read through `base`.
    let status = unsafe {
        sys::cuTensorMapEncodeTiled(
            &mut encoded,
            data_type,
            rank as u32,
            *base as *mut c_void,
            extents.as_ptr(),
            strides.as_ptr(),
            map.tile.as_ptr(),
            every_element.as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    };
    status.result().ok().map(|()| encoded)
}
