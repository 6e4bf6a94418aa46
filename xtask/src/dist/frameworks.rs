//! Stand-ins for the two frameworks of macOS that the plugin calls, to check a certificate by the system's own roots.
//!
//! A linker needs only a framework's path on the Mac and the names that it exports. The names here are those that the
//! crates `core-foundation-sys` and `security-framework-sys` declare and the plugin reaches. If a newer release of a
//! dependency reaches another, the link fails with `undefined symbol`: add it to the framework of the crate that
//! declares it.

use std::fs;
use std::path::Path;

use anyhow::Result;

const FRAMEWORKS: [(&str, &str); 2] = [
    (
        "CoreFoundation",
        "CFArrayCreate CFDataCreate CFDateCreate CFErrorCopyDescription CFErrorGetCode CFRelease
         CFStringCreateWithBytes CFStringGetBytes CFStringGetCStringPtr CFStringGetLength
         kCFAbsoluteTimeIntervalSince1970 kCFAllocatorDefault kCFTypeArrayCallBacks",
    ),
    (
        "Security",
        "SecCertificateCopySubjectSummary SecCertificateCreateWithData SecCopyErrorMessageString SecPolicyCreateSSL
         SecTrustCreateWithCertificates SecTrustEvaluateWithError SecTrustSetAnchorCertificates
         SecTrustSetAnchorCertificatesOnly SecTrustSetOCSPResponse SecTrustSetVerifyDate",
    ),
];

/// Writes them as Apple's text-based stubs, into a folder that the linker is to search.
pub fn write_stubs(folder: &Path) -> Result<()> {
    for (name, symbols) in FRAMEWORKS {
        let symbols: Vec<String> = symbols.split_whitespace().map(|symbol| format!("_{symbol}")).collect();
        let stub = format!(
            "--- !tapi-tbd\n\
             tbd-version: 4\n\
             targets: [ x86_64-macos, arm64-macos ]\n\
             install-name: '/System/Library/Frameworks/{name}.framework/Versions/A/{name}'\n\
             exports:\n  - targets: [ x86_64-macos, arm64-macos ]\n    symbols: [ {} ]\n\
             ...\n",
            symbols.join(", ")
        );
        let framework = folder.join(format!("{name}.framework"));
        fs::create_dir_all(&framework)?;
        fs::write(framework.join(format!("{name}.tbd")), stub)?;
    }
    Ok(())
}
