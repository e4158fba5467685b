//! A pod's output, whole and only once, however often the connection breaks.

use std::io;
use std::time::Duration;

use futures::AsyncBufReadExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, Client};
use serde_json::Value;
use sublet_runtime::{explain, refusal_code};
use sublet_workload::{items, text};

use crate::Update;
use crate::why::has_ended;
use crate::why::look::get;

const RETRY: Duration = Duration::from_secs(1);

/// The state of the container that kubectl would show.
pub(crate) fn main_state(pod: &Value) -> &Value {
    let mut statuses = items(&pod["status"]["containerStatuses"]).iter();
    &statuses.find(|status| status["name"] == main_container(pod)).unwrap_or(&Value::Null)["state"]
}

fn main_container(pod: &Value) -> &str {
    text(
        pod["metadata"]["annotations"]
            .get("kubectl.kubernetes.io/default-container")
            .unwrap_or(&pod["spec"]["containers"][0]["name"]),
    )
}

pub(crate) fn has_started(pod: &Value) -> bool {
    main_state(pod)["running"].is_object() || main_state(pod)["terminated"].is_object()
}

/// With `follows`, until the pod ends or is gone. `is_one_of_several` marks each line with whose it is.
/// Returns whether it could be read to its end.
pub async fn print_logs(
    client: &Client,
    pod: &Value,
    (follows, is_one_of_several): (bool, bool),
    tell: &impl Fn(Update) -> io::Result<()>,
) -> io::Result<bool> {
    let (namespace, name) = (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
    let rank = pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"].as_str();
    let (api, source) =
        (Api::<Pod>::namespaced(client.clone(), namespace), is_one_of_several.then(|| rank.unwrap_or(name)));
    let (mut last, mut is_last_try, mut has_complained) = (None, !follows, false);
    loop {
        let container = Some(main_container(pod).into());
        let params =
            LogParams { container, follow: follows, timestamps: true, since_time: last, ..LogParams::default() };
        let problem = match api.log_stream(name, &params).await {
            Ok(stream) => {
                // The server goes by whole seconds, and so sends some lines again.
                let (mut stream, mut line, seen) = (Box::pin(stream), Vec::new(), last);
                loop {
                    match stream.read_until(b'\n', &mut line).await {
                        Ok(1..) => {}
                        end => break end.err().map(|error| error.to_string()),
                    }
                    let (time, output) = split_time(&line);
                    if time.is_none() || time > seen {
                        tell(Update::Output { source, line: output })?;
                    }
                    last = last.max(time);
                    line.clear();
                }
            }
            Err(error) => Some(explain(&error)),
        };
        if let Some(problem) = &problem
            && (is_last_try || last.is_none())
            && !std::mem::replace(&mut has_complained, true)
        {
            tell(Update::Note(&format!("The output of pod {name} cannot be read: {problem}.")))?;
        }
        if is_last_try {
            return Ok(problem.is_none());
        }
        match get::<Pod>(client, namespace, name).await {
            Ok(Some(now)) if now["metadata"]["uid"] == pod["metadata"]["uid"] => is_last_try = has_ended(&now),
            Ok(_) => return Ok(last.is_some() || problem.is_none()),
            Err(error) => is_last_try = matches!(refusal_code(&error), Some(401 | 403)),
        }
        if !is_last_try {
            tokio::time::sleep(RETRY).await;
        }
    }
}

fn split_time(line: &[u8]) -> (Option<Timestamp>, &[u8]) {
    let stamped = || {
        let space = line.iter().position(|byte| *byte == b' ')?;
        Some((Some(str::from_utf8(&line[..space]).ok()?.parse().ok()?), &line[space + 1..]))
    };
    stamped().unwrap_or((None, line))
}
