//! kubectl's flags for choosing a cluster and a user.

use std::path::PathBuf;

use stowage_client::Login;
use stowage_cluster::ClusterReader;

use crate::failure::Failure;

#[derive(clap::Args)]
pub struct ClientArgs {
    /// The cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster [default: that of the context]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user [default: that of the context]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", value_name = "NAME")]
    impersonate: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long = "as-group", value_name = "NAME", requires = "impersonate")]
    impersonate_groups: Vec<String>,
}

impl ClientArgs {
    pub fn connect(&self) -> Result<ClusterReader, Failure> {
        Ok(ClusterReader::connect(Login {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            cluster: self.cluster.clone(),
            user: self.user.clone(),
            impersonate: self.impersonate.clone(),
            impersonate_groups: self.impersonate_groups.clone(),
        })?)
    }
}
