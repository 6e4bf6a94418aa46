//! Reads the public key of an X.509 version 1 certificate, which rustls does not parse.

const INTEGER: u8 = 0x02;
const SEQUENCE: u8 = 0x30;

/// One value of DER.
struct Element<'a> {
    /// With its tag and length.
    whole: &'a [u8],
    content: &'a [u8],
}

/// The certificate's `SubjectPublicKeyInfo`. None if it is of another version, or is no certificate.
pub fn version_1_public_key(mut certificate: &[u8]) -> Option<&[u8]> {
    let mut parts = take(&mut certificate, SEQUENCE)?.content;
    let mut fields = take(&mut parts, SEQUENCE)?.content;
    // Later versions begin with their number. This one begins with the serial number.
    take(&mut fields, INTEGER)?;
    for _field in ["signature", "issuer", "validity", "subject"] {
        take(&mut fields, SEQUENCE)?;
    }
    Some(take(&mut fields, SEQUENCE)?.whole)
}

/// Takes the first element off `bytes`, if it has this tag.
fn take<'a>(bytes: &mut &'a [u8], tag: u8) -> Option<Element<'a>> {
    let (header, length) = match *bytes.strip_prefix(&[tag])? {
        [length @ ..=0x7f, ..] => (2, usize::from(length)),
        [0x81, length, ..] => (3, usize::from(length)),
        [0x82, high, low, ..] => (4, usize::from(u16::from_be_bytes([high, low]))),
        _ => return None,
    };
    let whole = bytes.split_off(..header + length)?;
    Some(Element { whole, content: &whole[header..] })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sequence(content: &[u8]) -> Vec<u8> {
        let length = match u8::try_from(content.len()) {
            Ok(short @ ..0x80) => vec![short],
            Ok(long) => vec![0x81, long],
            Err(_) => [&[0x82][..], &(content.len() as u16).to_be_bytes()].concat(),
        };
        [&[SEQUENCE][..], &length, content].concat()
    }

    fn certificate(version: &[u8], key: &[u8]) -> Vec<u8> {
        sequence(&sequence(&[version, &[INTEGER, 1, 7], &sequence(b"field").repeat(4), key].concat()))
    }

    #[test]
    fn only_a_whole_certificate_of_version_1_gives_its_key() {
        for key in [50, 200, 300].map(|length| sequence(&vec![9; length])) {
            let whole = certificate(&[], &key);
            assert_eq!(version_1_public_key(&whole), Some(&*key));
            assert!((0..whole.len()).all(|length| version_1_public_key(&whole[..length]).is_none()));
            assert_eq!(version_1_public_key(&certificate(&[0xa0, 3, INTEGER, 1, 2], &key)), None);
        }
    }
}
