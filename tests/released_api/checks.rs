//! Macros that compile only while an item has its released shape. None of the code that they make is run.

/// Stands for an argument of any type.
pub fn any<T>() -> T {
    panic!("only the compiler looks at this call")
}

/// Each can be called with these arguments, and returns this type.
macro_rules! functions {
    ($($($path:ident)::+($($argument:ty),*) $(-> $result:ty)?;)*) => {$(
        let _ = || {
            let _: ($($result)?) = $($path)::+($(crate::checks::any::<$argument>()),*);
        };
    )*};
}

macro_rules! constants {
    ($($($path:ident)::+: $type:ty),* $(,)?) => {$(
        let _: $type = $($path)::+;
    )*};
}

macro_rules! aliases {
    ($($alias:ty = $type:ty),* $(,)?) => {$(
        let _: Option<$alias> = None::<$type>;
    )*};
}

/// Each can be read. The struct may have more.
macro_rules! fields {
    ($owner:ty: $($field:tt: $type:ty),* $(,)?) => {
        let _ = |owner: &$owner| {
            $(let _: &$type = &owner.$field;)*
        };
    };
}

/// Each can be built. The enum may have more.
macro_rules! variants {
    ($owner:ident: $($variant:ident $(($($part:ty),*))? $({$($field:ident: $type:ty),*})?),* $(,)?) => {$(
        let _ = || $owner::$variant
            $(($(crate::checks::any::<$part>()),*))?
            $({$($field: crate::checks::any::<$type>()),*})?;
    )*};
}

macro_rules! traits {
    ($owner:ty: $($bound:path),* $(,)?) => {{
        fn implements<T: $($bound +)*>() {}
        implements::<$owner>();
    }};
}
