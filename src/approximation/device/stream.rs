//! A module draws its initial weights and its dropout from libtorch's global generators, which are also the user's.
//! We borrow them, and put back their state. `tch` cannot read that state, so `context.cpp` does.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Mutex;

use crate::{Error, ErrorKind, Result};

unsafe extern "C" {
    safe fn autodidact_borrow_generator(device: i32, seed: u64) -> *mut c_void;
    fn autodidact_return_generator(loan: *mut c_void);
}

/// A device's generator, seeded anew until this is dropped.
struct SeededGenerator(NonNull<c_void>);

impl SeededGenerator {
    fn new(device: tch::Device, seed: u64) -> Result<Self> {
        let number = match device {
            tch::Device::Cuda(index) => index as i32,
            tch::Device::Mps => -2,
            _ => -1,
        };
        let failed = || Error::new(ErrorKind::Device, format!("libtorch: the generator of {device:?} cannot be read"));
        NonNull::new(autodidact_borrow_generator(number, seed)).map(Self).ok_or_else(failed)
    }
}

impl Drop for SeededGenerator {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `autodidact_borrow_generator`, and is given back only here.
        unsafe { autodidact_return_generator(self.0.as_ptr()) }
    }
}

/// Whatever `call` draws on the CPU or on `device` follows from `seed`, and moves no stream of the user's.
pub fn with_own_stream<T>(device: tch::Device, seed: u64, call: impl FnOnce() -> Result<T>) -> Result<T> {
    static GENERATORS: Mutex<()> = Mutex::new(());
    let _turn = crate::threads::lock(&GENERATORS);
    let _cpu = SeededGenerator::new(tch::Device::Cpu, seed)?;
    let _gpu = if device == tch::Device::Cpu { None } else { Some(SeededGenerator::new(device, seed)?) };
    call()
}
