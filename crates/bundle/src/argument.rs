//! Typed arguments, and the parameters that they are checked against.

use std::fmt;
use std::marker::PhantomData;

use crate::{DType, Element};

/// An address that no Rust value owns, such as that of GPU memory from another library. Nothing but its element type
/// is checked.
#[derive(Debug, PartialEq, Eq)]
pub struct Ptr<T>(u64, PhantomData<fn() -> T>);

impl<T> Ptr<T> {
    /// The pointer to `address`.
    pub fn new(address: u64) -> Ptr<T> {
        Ptr(address, PhantomData)
    }

    /// The address that it was made from.
    pub fn address(self) -> u64 {
        self.0
    }
}

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Ptr<T> {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

/// Borrowed memory behind an argument.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// The GPU that it is on, or `None` for the host.
    pub device: Option<usize>,
    pub bytes: u64,
    pub is_writable: bool,
}

/// One argument of a launch: a number, a borrowed slice, array or `Vec`, or a [`Ptr`].
#[derive(Debug)]
pub struct Argument<'a> {
    bits: u64,
    dtype: DType,
    is_pointer: bool,
    memory: Option<Memory>,
    borrow: PhantomData<&'a mut ()>,
}

impl Argument<'_> {
    /// # Safety
    /// The memory must be borrowed for the argument's lifetime, and exclusively if it is writable.
    #[doc(hidden)]
    pub unsafe fn borrowing<T: Element>(address: u64, memory: Memory) -> Self {
        Argument { memory: Some(memory), ..Ptr::<T>::new(address).into() }
    }

    #[doc(hidden)]
    pub fn bits(&self) -> u64 {
        self.bits
    }

    #[doc(hidden)]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[doc(hidden)]
    pub fn memory(&self) -> Option<Memory> {
        self.memory
    }
}

impl<T: Element> From<T> for Argument<'_> {
    fn from(value: T) -> Self {
        Argument { bits: value.bits(), dtype: T::DTYPE, is_pointer: false, memory: None, borrow: PhantomData }
    }
}

impl<T: Element> From<Ptr<T>> for Argument<'_> {
    fn from(pointer: Ptr<T>) -> Self {
        Argument { bits: pointer.0, dtype: T::DTYPE, is_pointer: true, memory: None, borrow: PhantomData }
    }
}

macro_rules! borrowed {
    ($([$($generics:tt)*] $container:ty;)*) => {$(
        impl<'a, T: Element, $($generics)*> From<&'a $container> for Argument<'a> {
            fn from(elements: &'a $container) -> Self {
                let memory = Memory { device: None, bytes: size_of_val(&elements[..]) as u64, is_writable: false };
                // SAFETY: the argument has the borrow's lifetime.
                unsafe { Argument::borrowing::<T>(elements.as_ptr() as u64, memory) }
            }
        }

        impl<'a, T: Element, $($generics)*> From<&'a mut $container> for Argument<'a> {
            fn from(elements: &'a mut $container) -> Self {
                let memory = Memory { device: None, bytes: size_of_val(&elements[..]) as u64, is_writable: true };
                // SAFETY: the argument has the borrow's lifetime.
                unsafe { Argument::borrowing::<T>(elements.as_mut_ptr() as u64, memory) }
            }
        }
    )*};
}
borrowed! { [] [T]; [] Vec<T>; [const N: usize] [T; N]; }

/// All of a launch's arguments: a tuple of up to 24 values that convert into [`Argument`], or a `Vec` of those.
pub trait Arguments<'a> {
    /// The arguments in order.
    fn into_vec(self) -> Vec<Argument<'a>>;
}

impl<'a> Arguments<'a> for Vec<Argument<'a>> {
    fn into_vec(self) -> Vec<Argument<'a>> {
        self
    }
}

macro_rules! tuples {
    ($($first:ident $($rest:ident)*)?) => {
        impl<'a, $($first: Into<Argument<'a>>, $($rest: Into<Argument<'a>>),*)?> Arguments<'a> for ($($first, $($rest),*)?) {
            #[allow(non_snake_case)]
            fn into_vec(self) -> Vec<Argument<'a>> {
                let ($($first, $($rest),*)?) = self;
                vec![$($first.into(), $($rest.into()),*)?]
            }
        }
        $(tuples!($($rest)*);)?
    };
}
tuples!(A B C D E F G H I J K L M N O P Q R S T U V W X);

/// What a kernel takes in one position. It displays as `name: *fp32`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name in the kernel's source.
    pub name: String,
    /// The scalar's type or the pointer's element. It is `None` for a pointer to anything, as in IR text.
    pub dtype: Option<DType>,
    /// Whether it is a pointer.
    pub is_pointer: bool,
    /// Whether the kernel may write through it.
    pub is_written: bool,
}

fn spelling(dtype: Option<DType>, is_pointer: bool) -> String {
    format!("{}{}", if is_pointer { "*" } else { "" }, dtype.map_or("void", DType::name))
}

impl Parameter {
    /// `type_name` is as [`Parameter::type_name`] gives it.
    #[doc(hidden)]
    pub fn new(name: &str, type_name: &str, is_written: bool) -> Parameter {
        let (dtype, is_pointer) = (DType::from_name(type_name.trim_start_matches('*')), type_name.starts_with('*'));
        Parameter { name: name.into(), dtype, is_pointer, is_written }
    }

    /// Its type as a signature spells it, such as `i32` or `*fp16`.
    pub fn type_name(&self) -> String {
        spelling(self.dtype, self.is_pointer)
    }

    fn objection(&self, argument: &Argument, is_reachable: &dyn Fn(Option<usize>) -> bool) -> Option<String> {
        if argument.is_pointer != self.is_pointer || self.dtype.is_some_and(|dtype| dtype != argument.dtype) {
            let found = spelling(Some(argument.dtype), argument.is_pointer);
            return Some(format!("must be {}, not {found}", self.type_name()));
        }
        let memory = argument.memory?;
        if self.is_written && !memory.is_writable {
            return Some("is written by the kernel, so it must be borrowed mutably".into());
        }
        let place = memory.device.map_or("in host memory".into(), |index| format!("on GPU {index}"));
        (!is_reachable(memory.device)).then(|| format!("is {place}, which is not where the kernel runs"))
    }

    /// The arguments' bits, if they suit the parameters of the kernel called `name`.
    #[doc(hidden)]
    pub fn bind(
        name: &str,
        parameters: &[Parameter],
        arguments: &[Argument],
        is_reachable: &dyn Fn(Option<usize>) -> bool,
    ) -> Result<Vec<u64>, String> {
        if arguments.len() != parameters.len() {
            return Err(format!("{name} takes {} arguments, not {}", parameters.len(), arguments.len()));
        }
        let bits = |(parameter, argument): (&Parameter, &Argument)| match parameter.objection(argument, is_reachable) {
            Some(objection) => Err(format!("{name}: argument '{}' {objection}", parameter.name)),
            None => Ok(argument.bits),
        };
        parameters.iter().zip(arguments).map(bits).collect()
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.type_name())
    }
}
