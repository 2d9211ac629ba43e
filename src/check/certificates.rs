//! Certificates that have expired, or soon will.

use jiff::{SignedDuration, Timestamp};
use x509_parser::pem::Pem;

use super::Findings;
use crate::cluster;
use crate::config::Config;
use crate::sys::files::read_text;
use crate::this_host;

const SOON: SignedDuration = SignedDuration::from_hours(30 * 24);

impl Findings {
    pub(super) fn certificates(&mut self, config: &Config) {
        let clusters = std::iter::once(&config.etcd).chain(&config.gates.quorum.others);
        let files = clusters.flat_map(|etcd| [&etcd.ca_file, &etcd.cert_file]).chain([&config.fleet_lock.ca_file]);
        // One that cannot be read has failed where it is used.
        for (file, pem) in files.flatten().filter_map(|file| Some((file, read_text(file).ok()?))) {
            self.expiry(&file.display().to_string(), pem.as_bytes());
        }
        let kubelets = this_host::node(config).ok().flatten().map(|node| node.kubeconfig);
        for file in kubelets.into_iter().chain(config.gates.kubeconfig.iter().map(|file| file.display().to_string())) {
            cluster::client_certificate(&file)
                .iter()
                .for_each(|pem| self.expiry(&format!("the client of {file}"), pem));
        }
    }

    fn expiry(&mut self, name: &str, pem: &[u8]) {
        let blocks = Pem::iter_from_buffer(pem).map_while(Result::ok).filter(|block| block.label == "CERTIFICATE");
        let spans = blocks.filter_map(|block| {
            let certificate = block.parse_x509().ok()?;
            let moment =
                |time: x509_parser::time::ASN1Time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX);
            Some((
                moment(certificate.validity().not_before),
                moment(certificate.validity().not_after),
                certificate.is_ca(),
            ))
        });
        // A chain ends with its leaf, but a bundle of authorities only with the last of them.
        let (authorities, leaves): (Vec<_>, Vec<_>) = spans.partition(|(.., is_authority)| *is_authority);
        let decisive = leaves.first().or(authorities.iter().max_by_key(|(_, end, _)| *end));
        let Some(&(start, end, _)) = decisive else { return };
        let (now, day) = (Timestamp::now(), |moment: Timestamp| moment.strftime("%Y-%m-%d").to_string());
        if end < now {
            self.fail("certificate", format!("{name} expired on {}", day(end)), "renew it; rebootd needs no reload");
        } else if now < start {
            self.fail("certificate", format!("{name} is not valid until {}", day(start)), "set this host's clock");
        } else if now.duration_until(end) < SOON {
            self.warn(
                "certificate",
                format!("{name} expires on {}", day(end)),
                "renew it, unless it is rotated for you",
            );
        } else {
            self.ok("certificate", format!("{name} is valid until {}", day(end)));
        }
    }
}
