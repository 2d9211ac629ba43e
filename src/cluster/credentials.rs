//! Finds the kubelet's kubeconfig, and the name of the Node that it speaks for.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use x509_parser::pem::Pem;

use super::Error;
use crate::config;
use crate::policy::ids::HostName;
use crate::policy::node::NodeRef;
use crate::sys::files::{LONGEST_TEXT, optional, read_at_most, read_text};

const USUAL_PLACES: [&str; 4] = [
    "/etc/kubernetes/kubelet.conf",                   // kubeadm
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",  // k3s
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig", // RKE2
    "/var/lib/kubelet/kubeconfig",                    // Typhoon
];

/// `None` only if nothing is configured and no kubeconfig is in a usual place.
pub fn locate(settings: &config::Kubernetes, host_name: &HostName) -> Result<Option<NodeRef>, Error> {
    // A place that cannot be examined is no proof of absence, so reading it gets to fail.
    let is_absent = |file: &Path| matches!(optional(file.symlink_metadata()), Ok(None));
    let usual = || USUAL_PLACES.into_iter().map(Path::new).find(|file| !is_absent(file));
    let Some(file) = settings.kubeconfig.as_deref().or_else(usual) else {
        return settings.node.clone().map_or(Ok(None), |node| Err(Error::NoKubeconfig(node)));
    };
    let file = file.to_string_lossy().into_owned();
    let kubeconfig = read(&file)?;
    let name = match &settings.node {
        Some(name) => name.clone(),
        None => certified_name(&kubeconfig)
            .map_err(|problem| Error::Kubeconfig { file: file.clone(), problem })?
            .unwrap_or_else(|| host_name.to_lowercase().into()),
    };
    Ok(Some(NodeRef { name, kubeconfig: file }))
}

/// Reads the files anew, as the kubelet rotates its certificate.
pub async fn client(file: &str) -> Result<kube::Client, Error> {
    let loaded = kube::Config::from_custom_kubeconfig(read(file)?, &KubeConfigOptions::default()).await;
    let mut config = loaded.map_err(|error| unusable(file, &error))?;
    // The built-in retries would hide a budget's refusal for minutes.
    config.default_retry = false;
    config.proxy_url = None;
    kube::Client::try_from(config).map_err(|error| unusable(file, &error))
}

fn read(file: &str) -> Result<Kubeconfig, Error> {
    // Only for its limit. kube must read the file itself, to resolve the paths in it.
    read_at_most(Path::new(file), LONGEST_TEXT).map_err(|error| unusable(file, &error))?;
    Kubeconfig::read_from(file).map_err(|error| match error {
        // The parser's message quotes the file, keys and all.
        KubeconfigError::Parse(_) => unusable(file, &"it is not a valid kubeconfig"),
        KubeconfigError::ReadConfig(error, _) => unusable(file, &error),
        other => unusable(file, &other),
    })
}

fn unusable(file: &str, problem: &dyn ToString) -> Error {
    Error::Kubeconfig { file: file.to_owned(), problem: problem.to_string() }
}

/// In PEM, if the kubeconfig can be read and has one.
pub fn client_certificate(file: &str) -> Option<Vec<u8>> {
    certificate_in(&read(file).ok()?).ok()?
}

fn certificate_in(kubeconfig: &Kubeconfig) -> Result<Option<Vec<u8>>, String> {
    let Some(user) = current_user(kubeconfig) else { return Ok(None) };
    Ok(match (&user.client_certificate_data, &user.client_certificate) {
        (Some(data), _) => Some(BASE64_STANDARD.decode(data.trim()).map_err(|_| "its certificate is not base64")?),
        (None, Some(file)) => Some(read_text(file).map_err(|error| format!("{file}: {error}"))?.into_bytes()),
        (None, None) => None,
    })
}

/// The NAME of a client certificate for `system:node:NAME`.
fn certified_name(kubeconfig: &Kubeconfig) -> Result<Option<HostName>, String> {
    let Some(pem) = certificate_in(kubeconfig)? else { return Ok(None) };
    // The kubelet keeps its key in the same file.
    let block = Pem::iter_from_buffer(&pem).map_while(Result::ok).find(|block| block.label == "CERTIFICATE");
    let certificate = block.as_ref().and_then(|block| block.parse_x509().ok());
    let certificate = certificate.ok_or("its client certificate cannot be parsed")?;
    let mut names = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
    Ok(names.find_map(|name| name.strip_prefix("system:node:")).map(HostName::from))
}

fn current_user(kubeconfig: &Kubeconfig) -> Option<&kube::config::AuthInfo> {
    let current = kubeconfig.current_context.as_ref()?;
    let context = kubeconfig.contexts.iter().find(|context| context.name == *current)?.context.as_ref()?;
    let user = context.user.as_ref()?;
    kubeconfig.auth_infos.iter().find(|entry| entry.name == *user)?.auth_info.as_ref()
}
