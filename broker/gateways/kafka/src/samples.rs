//! Well-formed requests with odd contents, for fuzzing the gateway.

use bytes::BufMut;

use crate::apis::APIS;
use crate::layout::FieldLayout;

const NUMBERS: [i128; 10] = [0, 0, 0, 1, 1, 2, -1, -2, 1000, i32::MIN as i128];
const TEXTS: [&str; 7] = ["t", "t", "t", "", "g", "consumer", "retention.ms"];

struct Sampler<'a> {
    out: Vec<u8>,
    version: i16,
    is_flexible: bool,
    below: &'a mut dyn FnMut(usize) -> usize,
}

/// Returns a request, without its length prefix, for each version of each API. `below(n)` picks a number under `n`.
pub fn requests(below: &mut dyn FnMut(usize) -> usize) -> Vec<Vec<u8>> {
    let versions = APIS.iter().flat_map(|api| api.versions.clone().map(move |version| (api, version)));
    let sample = |(api, version): (&crate::apis::Api, i16)| {
        let out = [api.key.to_be_bytes(), version.to_be_bytes(), [0; 2], [0; 2], [0; 2]].concat();
        let mut sampler = Sampler { out, version, is_flexible: api.is_flexible(version), below };
        [FieldLayout::Struct(&[]), FieldLayout::Struct(api.layout)].into_iter().for_each(|shape| sampler.put(shape));
        sampler.out
    };
    versions.map(sample).collect()
}

impl Sampler<'_> {
    fn put(&mut self, shape: FieldLayout) {
        match shape {
            FieldLayout::Fixed(bytes) => {
                self.out.put_slice(&NUMBERS[(self.below)(NUMBERS.len())].to_be_bytes()[16 - bytes..])
            }
            FieldLayout::Text | FieldLayout::Bytes => {
                let text = TEXTS[(self.below)(TEXTS.len())];
                self.put_length(text.len(), if let FieldLayout::Text = shape { 2 } else { 4 });
                self.out.put_slice(text.as_bytes());
            }
            FieldLayout::List(item) => {
                let count = (self.below)(3);
                self.put_length(count, 4);
                (0..count).for_each(|_| self.put(*item));
            }
            FieldLayout::Struct(fields) => {
                let version = self.version;
                fields.iter().filter(|field| field.is_in(version)).for_each(|field| self.put(field.shape));
                // Sometimes add a tagged field that no version defines.
                let tagged: &[u8] = if (self.below)(4) == 0 { &[1, 99, 1, 7] } else { &[0] };
                self.out.put_slice(if self.is_flexible { tagged } else { &[] });
            }
        }
    }

    fn put_length(&mut self, length: usize, bytes: usize) {
        if self.is_flexible { self.out.put_u8(length as u8 + 1) } else { self.out.put_uint(length as u64, bytes) }
    }
}
