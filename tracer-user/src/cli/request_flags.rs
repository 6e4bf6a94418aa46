//! The flags with which lasthop's own client is told how to make its request.

use anyhow::Result;
use lasthop_model::target::{Pin, RequestOptions};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "The request to TARGET, as in curl")]
pub struct RequestFlags {
    /// Send this header, such as 'Host: web.example'; may be repeated. Its value is never recorded
    // It is parsed later, because clap's error would repeat the value, which may be a secret.
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    pub headers: Vec<String>,
    /// Use this address for the name, and make no look-up
    #[arg(long, value_name = "HOST:PORT:ADDRESS")]
    pub resolve: Vec<Pin>,
    /// Do not judge the server's certificate
    #[arg(short = 'k', long)]
    pub insecure: bool,
}

impl RequestFlags {
    pub fn options(&self) -> Result<RequestOptions> {
        let headers = self.headers.iter().map(|header| header.parse()).collect::<Result<_>>()?;
        Ok(RequestOptions { headers, pins: self.resolve.clone(), insecure: self.insecure })
    }
}
