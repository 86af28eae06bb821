//! A mutex and a value set once, as std has them.

use alloc::boxed::Box;
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};

pub struct Mutex<T> {
    raw: UnsafeCell<libc::pthread_mutex_t>,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that holds the lock reaches the value.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self {
            raw: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER),
            value: UnsafeCell::new(value),
        }
    }

    pub fn lock(&self) -> Guard<'_, T> {
        // SAFETY: the mutex is initialised, and cannot move while a guard borrows it.
        unsafe { libc::pthread_mutex_lock(self.raw.get()) };
        Guard(self, PhantomData)
    }

    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        // SAFETY: as in `lock`.
        let locked = unsafe { super::glibc::pthread_mutex_trylock(self.raw.get()) } == 0;
        locked.then(|| Guard(self, PhantomData))
    }
}

/// Holds a mutex, and stays on the thread that locked it.
pub struct Guard<'a, T>(&'a Mutex<T>, PhantomData<*mut T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: we hold the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: we hold the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        // SAFETY: this thread holds the lock.
        unsafe { libc::pthread_mutex_unlock(self.0.raw.get()) };
    }
}

/// A value that lives as long as the process. It has no lock that a fork could leave held: threads
/// that race each make a value, and all get the first. The others are leaked, not dropped.
pub struct Once<T>(AtomicPtr<T>);

impl<T: Sync + 'static> Once<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null or leads to a leaked box.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &'static T {
        self.get().unwrap_or_else(|| {
            let made = Box::into_raw(Box::new(make()));
            let swap =
                self.0.compare_exchange(ptr::null_mut(), made, Ordering::AcqRel, Ordering::Acquire);
            // SAFETY: both are leaked boxes.
            unsafe { &*swap.err().unwrap_or(made) }
        })
    }

    /// Leaks the value, so that the next call makes a new one.
    pub fn forget(&self) {
        self.0.store(ptr::null_mut(), Ordering::Release);
    }
}
