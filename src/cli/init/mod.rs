//! `fusebox init`: writes a first configuration for the vendors whose keys are in the environment.

mod pairing;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fusebox::catalog::catalog;
use fusebox::config::{Endpoint, Kind, VENDORS, Vendor};
use serde_json::json;

use self::pairing::{PairedRoute, Seller};
use super::io::print;
use super::source::{ConfigFile, environment, is_yaml};

/// That of `fusebox run`, to which an SDK may point already.
const USUAL_PORT: u16 = 10_000;
const ABOUT_ROUTES: &str = "\
# A route is a name that clients put in `model`, with the targets to try in order. The longest name that fits is used.
# A target is VENDOR/MODEL, and VENDOR/* sends the model that the client asked for.
";
const ONE_VENDOR: &str = "With one vendor, a failed request is only retried. A second vendor's key gives real failover";
const ABOUT_ADMIN_KEY: &str = "
# To guard the status page and allow drills, put a secret of your choice in this variable:
# admin_key_env: FUSEBOX_ADMIN_KEY
";

#[derive(clap::Args)]
pub struct InitOptions {
    /// The file to write, which must not exist
    #[arg(default_value = "fusebox.yaml")]
    file: PathBuf,
}

pub fn init(InitOptions { file }: &InitOptions) -> Result<()> {
    ensure!(is_yaml(file), "{}: the file is written in YAML, so its name must end in .yaml or .yml", file.display());
    let vendors: Vec<&Vendor> =
        for_conversations().filter(|vendor| environment(vendor.key_variable).is_some()).collect();
    if vendors.is_empty() {
        let variables = for_conversations().map(|vendor| vendor.key_variable).collect::<Vec<_>>().join(", ");
        bail!("no vendor's key is set; set two of these variables, or at least one: {variables}");
    }
    let text = configuration(&vendors)?;
    ConfigFile::parse_yaml(text.as_bytes()).context("the catalog and the environment gave no valid configuration")?;
    write_new(file, &text)?;
    print(&next_steps(file, &vendors))
}

fn for_conversations() -> impl Iterator<Item = &'static Vendor> {
    VENDORS.iter().filter(|vendor| vendor.only_apis.is_none())
}

fn configuration(vendors: &[&'static Vendor]) -> Result<String> {
    let mut text = "# Written by `fusebox init`. The keys stay in the environment.\n#\n".to_owned();
    text += ABOUT_ROUTES;
    let has_several = vendors.len() > 1;
    if has_several {
        text += &format!("# Each fallback is its vendor's nearest in price, by the catalog of {}.\n", catalog().date);
    } else {
        text += &format!("# {ONE_VENDOR}.\n");
    }
    text += &private_endpoints(vendors)?;
    text += "routes:";
    let sellers: Vec<Seller> = vendors.iter().map(|vendor| Seller::new(vendor)).collect();
    for seller in &sellers {
        text += &format!("\n  # {}, with the key in {}\n", seller.vendor.name, seller.vendor.key_variable);
        text.extend(seller.routes(&sellers).iter().map(|route| line(seller.vendor, route, has_several)));
        for prefix in seller.other_prefixes(|model| model.embeds) {
            text += &format!("  {prefix}*: [{}/*]  # another model's vectors would not match\n", seller.vendor.name);
        }
        for prefix in seller.other_prefixes(|model| model.task.is_some()) {
            text +=
                &format!("  {prefix}*: [{}/*]  # not for text, so choose its fallback yourself\n", seller.vendor.name);
        }
    }
    Ok(text + ABOUT_ADMIN_KEY)
}

fn private_endpoints(vendors: &[&Vendor]) -> Result<String> {
    let entries: String = vendors.iter().map(|vendor| private_endpoint(vendor)).collect::<Result<_>>()?;
    Ok(if entries.is_empty() { entries } else { format!("providers:\n{entries}") })
}

/// Where a vendor's SDK is pointed at another server, the key in the environment is that server's.
fn private_endpoint(vendor: &Vendor) -> Result<String> {
    let names = ["_BASE_URL", "_API_BASE"].map(|end| vendor.key_variable.replace("_API_KEY", end));
    let Some((variable, url)) = names.iter().find_map(|name| Some((name, environment(name)?))) else {
        return Ok(String::new());
    };
    let endpoint = Endpoint::parse(&url).map_err(|problem| anyhow!("{variable}: {problem}"))?;
    let is_this_gateway = endpoint.is_loopback() && endpoint.port == USUAL_PORT;
    if is_this_gateway || Endpoint::parse(vendor.base_url).is_ok_and(|public| public.host == endpoint.host) {
        return Ok(String::new());
    }
    let path = endpoint.path.trim_end_matches('/');
    // Anthropic's SDK adds the version itself.
    let version = if vendor.kind == Kind::Anthropic && !path.ends_with("/v1") { "/v1" } else { "" };
    let base_url = format!("{}{path}{version}", endpoint.origin());
    let provider = json!({ "kind": vendor.kind, "base_url": base_url, "api_key_env": vendor.key_variable });
    Ok(format!("  {}: {provider}  # from {variable}\n", vendor.name))
}

fn line(vendor: &Vendor, route: &PairedRoute, has_other_vendors: bool) -> String {
    let fallbacks: String = route.fallbacks.iter().map(|fallback| format!(", {}", fallback.target)).collect();
    let remark = if has_other_vendors && route.fallbacks.is_empty() {
        "  # the other vendors have nothing this cheap"
    } else if route.is_for_retired_model {
        "  # retired, but old clients ask for it"
    } else {
        ""
    };
    format!("  {}*: [{}/*{fallbacks}]{remark}\n", route.prefix, vendor.name)
}

fn write_new(file: &Path, text: &str) -> Result<()> {
    match File::create_new(file).and_then(|mut created| created.write_all(text.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} exists, and was left as it is; remove it, or name another file", file.display())
        }
        result => result.with_context(|| format!("cannot write {}", file.display())),
    }
}

fn next_steps(file: &Path, vendors: &[&Vendor]) -> String {
    let file = file.display();
    let names: Vec<_> = vendors.iter().map(|vendor| vendor.name).collect();
    let mut text = format!("Wrote {file} for {}.\n", names.join(", "));
    if let [only] = vendors {
        let others = VENDORS.iter().filter(|vendor| vendor.name != only.name).map(|vendor| vendor.key_variable);
        let examples: Vec<_> = others.take(2).collect();
        text += &format!("{ONE_VENDOR}:\nset one, such as {}, and write the file anew.\n", examples.join(" or "));
    }
    text + &format!(
        "
Next:
  fusebox check {file}   # shows each model's price and limits
  fusebox probe {file}   # tests each model, which its vendor bills
  fusebox run {file}     # serves them

Then point your clients at the gateway:
  OPENAI_BASE_URL=http://127.0.0.1:10000/v1
  ANTHROPIC_BASE_URL=http://127.0.0.1:10000
  GOOGLE_GEMINI_BASE_URL=http://127.0.0.1:10000
"
    )
}
