//! `export --pcapng` against tshark, which must read from each frame what the report says of its hop.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::process::Command;

use lasthop::cli::replay::Replay;
use lasthop::model::{Headers, Ip, Transport, TunnelKind};
use lasthop::view::safe;
use lasthop_view::pcapng::{self, Frames};

const FIELDS: &str = "frame.time_epoch frame.interface_name ip.src ipv6.src ip.dst ipv6.dst tcp.dstport udp.dstport \
                      tcp.seq_raw vxlan.vni frame.len ip.checksum.status _ws.malformed frame.comment geneve.vni";

fn recordings(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| recordings(&entry.unwrap().path())).collect(),
        Err(_) => [path.to_owned()].into_iter().filter(|path| path.extension() == Some("hop".as_ref())).collect(),
    }
}

fn vni(headers: &Headers, kind: TunnelKind) -> Option<u32> {
    headers.inner.filter(|inner| inner.kind == kind)?.vni
}

/// The fields from `ip.src` to `_ws.malformed`, each with a value for every layer that has it.
fn expected(headers: &Headers) -> Vec<String> {
    // A recording has no header for what lies between two tunnels, so such a frame is cut after its outer one.
    if headers.is_doubly_tunnelled() {
        return expected(&Headers { inner: None, quoted: None, ..*headers });
    }
    let layers: Vec<Ip> =
        [Some(headers.ip), headers.inner.map(|inner| inner.ip), headers.quoted].into_iter().flatten().collect();
    let each = |field: &dyn Fn(&Ip) -> Option<String>| layers.iter().filter_map(field).collect::<Vec<_>>().join(",");
    vec![
        each(&|ip| ip.source.is_ipv4().then(|| ip.source.to_string())),
        each(&|ip| ip.source.is_ipv6().then(|| ip.source.to_string())),
        each(&|ip| ip.source.is_ipv4().then(|| ip.destination.to_string())),
        each(&|ip| ip.source.is_ipv6().then(|| ip.destination.to_string())),
        each(&|ip| ip.tcp().map(|tcp| tcp.destination_port.to_string())),
        each(&|ip| if let Transport::Udp(udp) = ip.transport { Some(udp.destination_port.to_string()) } else { None }),
        // tshark gives the raw sequence number of a quoted packet only in ICMPv6.
        headers
            .quoted
            .filter(|quote| quote.source.is_ipv6())
            .as_ref()
            .unwrap_or(headers.own())
            .tcp()
            .map(|tcp| tcp.seq.to_string())
            .unwrap_or_default(),
        vni(headers, TunnelKind::Vxlan).map(|vni| vni.to_string()).unwrap_or_default(),
        (headers.ip.length + 14).to_string(),
        each(&|ip| ip.source.is_ipv4().then(|| "1".into())),
        String::new(),
    ]
}

#[test]
fn tshark_reads_each_hop_as_the_report_has_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let paths =
        [recordings(&root.join("../tracer-user/tests/recordings")), recordings(&root.join("fixtures"))].concat();
    // One report of them all, since tshark is slow to start.
    let mut all = Replay::open(&paths[0]).unwrap().report().unwrap();
    (all.flows, all.recordings[0].started) = (Vec::new(), 1);
    let mut frames = Vec::new();
    for path in &paths {
        let report = Replay::open(path).unwrap().report().unwrap();
        for mut flow in report.flows {
            flow.began += report.recordings[0].started;
            let hops = flow.packets.iter().flat_map(|packet| &packet.hops);
            frames.extend(hops.map(|hop| (1 + flow.began + hop.time, hop.clone(), path)));
            all.flows.push(flow);
        }
    }
    frames.sort_by_key(|frame| frame.0);
    let folder = tempfile::tempdir().unwrap();
    let capture = folder.path().join("all.pcapng");
    pcapng::write_with(BufWriter::new(File::create(&capture).unwrap()), &all, Frames::EveryHop).unwrap();

    let mut tshark = Command::new("tshark");
    tshark.args([
        "-n",
        "-T",
        "fields",
        "-o",
        "ip.check_checksum:TRUE",
        "-o",
        "ip.defragment:FALSE",
        "-o",
        "ipv6.defragment:FALSE",
    ]);
    tshark
        .args(["-d", "udp.port==8472,vxlan", "-r"])
        .arg(&capture)
        .args(FIELDS.split(' ').flat_map(|field| ["-e", field]));
    let output = tshark.output().expect("this test needs tshark");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let rows = String::from_utf8(output.stdout).unwrap();
    assert!(!frames.is_empty() && rows.lines().count() == frames.len());
    for (row, (time, hop, path)) in rows.lines().zip(frames) {
        let (row, context): (Vec<&str>, _) = (row.split('\t').collect(), format!("{}: {}", path.display(), hop.step));
        assert_eq!(row[0], format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000), "{context}");
        assert_eq!(row[1], format!("{}:{}", hop.namespace, hop.device.as_ref().map_or("stack", |device| &device.name)));
        assert_eq!(row[2..13], expected(&hop.headers), "{context}");
        assert!(row[13].contains(&*safe::text(&hop.step.to_string())), "{context}: {}", row[13]);
        let geneve = vni(&hop.headers, TunnelKind::Geneve).map(|vni| format!("{vni:#08x}"));
        assert_eq!(row[14], geneve.unwrap_or_default(), "{context}");
    }
}

#[test]
fn by_default_a_frame_is_written_only_at_a_change_and_no_hop_is_lost() {
    let recording = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tracer-user/tests/recordings/healthy.hop");
    let report = Replay::open(&recording).unwrap().report().unwrap();
    let capture = tempfile::NamedTempFile::new().unwrap();
    pcapng::write(BufWriter::new(&capture), &report).unwrap();
    let mut tshark = Command::new("tshark");
    tshark.args(["-n", "-T", "fields", "-d", "udp.port==8472,vxlan", "-r"]).arg(capture.path());
    let fields = ["frame.interface_name", "ip.src", "ip.dst", "ip.ttl", "tcp.port", "tcp.flags", "frame.comment"];
    let output = tshark.args(fields.iter().flat_map(|field| ["-e", field])).output().expect("this test needs tshark");
    let rows = String::from_utf8(output.stdout).unwrap();
    let frames: Vec<(&str, &str)> = rows.lines().map(|row| row.rsplit_once('\t').unwrap()).collect();

    let hops: Vec<_> = report.flows.iter().flat_map(|flow| &flow.packets).flat_map(|packet| &packet.hops).collect();
    assert!(!frames.is_empty() && frames.len() * 2 < hops.len(), "{} frames for {} hops", frames.len(), hops.len());
    assert!(frames.windows(2).all(|pair| pair[0].0 != pair[1].0), "two frames in a row are alike:\n{rows}");
    for hop in hops {
        let (to, text) = (hop.headers.ip.destination.to_string(), format!("{}: {}", hop.namespace, hop.step));
        assert!(frames.iter().any(|(headers, comments)| headers.contains(&to) && comments.contains(&text)), "{text}");
    }
}
