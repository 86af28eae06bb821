//! A certificate that the webhook's replicas make for themselves, and share through a Secret.
//!
//! This is for tools that render the chart without a cluster. There, a certificate from Helm would be
//! a new one every time.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};
use stowage_client::{Api, REQUEST_TIMEOUT, RequestError};
use tracing::{info, warn};

/// A tool that applies the manifests again may empty the Secret or the CA bundle.
const CHECK_EVERY: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const SECRET_IN_USE: &str = "stowage.dev/self-signed-secret";
const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";

/// Keeps one certificate in the Secret, in the files and in the API server's CA bundle.
pub struct SelfSigned {
    /// The cluster.
    pub api: Api,
    /// The MutatingWebhookConfiguration. The certificate is for the Service that it names.
    pub configuration: String,
    /// A Secret in that Service's namespace. It must exist, and may be empty.
    pub secret: String,
    /// Where the server reads the certificate.
    pub certificate_file: PathBuf,
    /// Where the server reads the key.
    pub key_file: PathBuf,
}

impl SelfSigned {
    /// Returns once all three agree.
    pub async fn set_up(&self) {
        while let Err(error) = self.sync().await {
            warn!("cannot set up the certificate, and will try again: {error}");
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    /// Sets them right whenever they differ, for ever.
    pub async fn maintain(self) {
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            self.set_up().await;
        }
    }

    /// Both writes carry the version that was read, so of two replicas only one succeeds.
    async fn sync(&self) -> Result<(), Box<dyn Error + Send + Sync>> {
        let url = format!("{CONFIGURATIONS}/{}", self.configuration);
        let configuration = self.read(&url).await?;
        let service = &configuration["webhooks"][0]["clientConfig"]["service"];
        let (name, namespace) = (service["name"].as_str().zip(service["namespace"].as_str()))
            .ok_or("the webhook configuration names no Service")?;
        let [certificate, key] = self.shared_pair(name, namespace).await?;
        for (file, encoded) in [(&self.certificate_file, &certificate), (&self.key_file, &key)] {
            std::fs::write(file, BASE64_STANDARD.decode(encoded)?)
                .map_err(|error| format!("{}: {error}", file.display()))?;
        }
        let mut trusting = configuration.clone();
        for webhook in trusting["webhooks"].as_array_mut().into_iter().flatten() {
            webhook["clientConfig"]["caBundle"] = certificate.as_str().into();
        }
        // After a change to another source of certificates, an old replica must not put its own back.
        if trusting != configuration
            && configuration["metadata"]["annotations"][SECRET_IN_USE] == *self.secret
        {
            self.replace(&url, &trusting).await?;
        }
        Ok(())
    }

    /// The certificate and the key in the Secret, in base64. It makes them if they are missing.
    async fn shared_pair(
        &self,
        service: &str,
        namespace: &str,
    ) -> Result<[String; 2], Box<dyn Error + Send + Sync>> {
        let url = format!("/api/v1/namespaces/{namespace}/secrets/{}", self.secret);
        let mut secret = self.read(&url).await?;
        if let [Some(certificate), Some(key)] = ["tls.crt", "tls.key"]
            .map(|name| secret["data"][name].as_str().filter(|pem| !pem.is_empty()))
        {
            return Ok([certificate.to_owned(), key.to_owned()]);
        }
        let host = format!("{service}.{namespace}.svc");
        let made = rcgen::generate_simple_self_signed([host.clone()])?;
        let pair = [made.cert.pem(), made.signing_key.serialize_pem()];
        let [certificate, key] = pair.map(|pem| BASE64_STANDARD.encode(pem));
        secret["data"] = json!({"tls.crt": certificate, "tls.key": key});
        self.replace(&url, &secret).await?;
        info!("made a certificate for {host}");
        Ok([certificate, key])
    }

    async fn read(&self, url: &str) -> Result<Value, RequestError> {
        self.api.json(REQUEST_TIMEOUT, Method::GET, url, None).await
    }

    async fn replace(&self, url: &str, object: &Value) -> Result<Value, RequestError> {
        self.api.json(REQUEST_TIMEOUT, Method::PUT, url, Some(object)).await
    }
}
