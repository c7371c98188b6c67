//! Bounds beyond `i64`, such as that of every `u64`, which the library does not compare.
//!
//! Whether one range holds another depends only on the order of their ends. So both schemas get
//! smaller stand-ins for their large numbers, in the same order.

use std::collections::BTreeSet;

use serde_json::{Number, Value};

/// Every number above this is whole.
const LARGE: i64 = 1 << 53;

/// Gives both schemas stand-ins, if they need any. `multipleOf` depends on more than the order.
pub(super) fn within_i64(mut schemas: [Value; 2]) -> [Value; 2] {
    let mut magnitudes = BTreeSet::new();
    let mut is_needed = false;
    let mut has_multiples = false;
    for schema in &mut schemas {
        visit(schema, &mut |value| {
            has_multiples |= value.get("multipleOf").is_some_and(Value::is_number);
            if let Some(magnitude) = value.as_number().and_then(large_magnitude) {
                magnitudes.insert(magnitude);
                is_needed |= !value.is_i64();
            }
        });
    }
    for schema in schemas.iter_mut().filter(|_| is_needed && !has_multiples) {
        visit(schema, &mut |value| {
            if let Some(magnitude) = value.as_number().and_then(large_magnitude) {
                // With whole numbers between any two.
                let rank = magnitudes.range(..=magnitude).count() as i64;
                let sign = if value.as_f64() < Some(0.0) { -1 } else { 1 };
                *value = (sign * (LARGE + rank * 1024)).into();
            }
        });
    }
    schemas
}

/// A key that sorts exactly: the float's bits tell apart those that no `u128` holds.
fn large_magnitude(number: &Number) -> Option<(u128, u64)> {
    let float = number.as_f64()?.abs();
    let whole = number.as_i128().map_or(float as u128, i128::unsigned_abs);
    (whole > LARGE as u128).then_some((whole, float.to_bits()))
}

fn visit(value: &mut Value, action: &mut impl FnMut(&mut Value)) {
    action(value);
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| visit(it, action)),
        Value::Object(fields) => fields.values_mut().for_each(|it| visit(it, action)),
        _ => {}
    }
}
