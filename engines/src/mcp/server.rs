//! A Model Context Protocol server: JSON-RPC, one message a line.
//!
//! It speaks the revision in which each request names its version, and the earlier ones that begin
//! with `initialize`. It keeps no state for either. Each tool call has a thread, so that it can be
//! cancelled.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Mutex;

use orka_host::describe;
use serde_json::{Value, json};

use super::queue::{MOST_CALLS, Place, locked};
use super::tool;
use crate::runner::step::Busy;
use crate::runner::{Runner, Stop};

const STATELESS: &str = "2026-07-28";
/// The newest first. 2025-03-26 is missing because it alone requires batches.
const WITH_HANDSHAKE: [&str; 3] = ["2025-11-25", "2025-06-18", "2024-11-05"];

const LONGEST_MESSAGE: u64 = 4 << 20;

/// The runner's policy is the agent's own job.
#[derive(Clone, Copy, Debug)]
pub struct Server<'a>(pub Runner<'a>);

/// A result, or JSON-RPC's error object.
type Answer = Result<Value, Value>;

fn error(code: i32, message: &str) -> Value {
    json!({ "code": code, "message": message })
}

impl Server<'_> {
    /// Serves until the input ends, and then stops the Tasks that still run.
    pub fn serve(&self, input: impl Read, output: impl Write + Send) {
        let (output, calls) = (
            Mutex::new(output),
            &Mutex::new(HashMap::<String, Stop>::new()),
        );
        let reply = &|id: &Value, answer: Answer| {
            let (key, value) =
                answer.map_or_else(|error| ("error", error), |result| ("result", result));
            let mut message = json!({ "jsonrpc": "2.0", key: value });
            if !id.is_null() {
                message["id"] = id.clone();
            }
            let mut output = locked(&output);
            let _ = output
                .write_all(format!("{message}\n").as_bytes())
                .and_then(|()| output.flush());
        };
        let mut input = BufReader::new(input);
        std::thread::scope(|scope| {
            while let Some(message) = next_message(&mut input) {
                let message = match message {
                    Ok(message) => message,
                    Err(error) => {
                        reply(&Value::Null, Err(error));
                        continue;
                    }
                };
                let (id, params) = (message["id"].clone(), message["params"].clone());
                match (message["method"].as_str(), &id) {
                    (Some("notifications/cancelled"), Value::Null) => {
                        locked(calls)
                            .remove(&params["requestId"].to_string())
                            .inspect(|stop| stop.request());
                    }
                    (Some(_), Value::Null) if message.get("id").is_none() => {}
                    (Some(method), Value::String(_) | Value::Number(_))
                        if message["jsonrpc"] == "2.0" =>
                    {
                        match (method, is_stateless(&params)) {
                            (_, Err(error)) => reply(&id, Err(error)),
                            ("tools/call", _) if params["name"] != tool::NAME => {
                                reply(&id, Err(error(-32602, "Unknown tool")))
                            }
                            ("tools/call", _) if locked(calls).contains_key(&id.to_string()) => {
                                reply(&id, Err(error(-32600, "That id is in use")))
                            }
                            ("tools/call", Ok(is_stateless)) => {
                                let Some(place) = Place::take() else {
                                    let refusal = tool::refusal(format!(
                                        "{MOST_CALLS} Tasks are running or waiting; wait for one to end"
                                    ));
                                    reply(&id, Ok(completed(refusal, is_stateless)));
                                    continue;
                                };
                                let stop = Stop::default();
                                locked(calls).insert(id.to_string(), stop.clone());
                                let asked = id.clone();
                                let started =
                                    std::thread::Builder::new().spawn_scoped(scope, move || {
                                        let runner = Runner {
                                            progress: &stop,
                                            ..self.0
                                        };
                                        let result = match place.wait_for_turn(&stop) {
                                            true => {
                                                tool::call(&runner, &params["arguments"], &stop)
                                            }
                                            false => tool::refusal(
                                                "the server stopped before the Task's turn",
                                            ),
                                        };
                                        drop(place);
                                        // A request that was cancelled gets no answer.
                                        if locked(calls).remove(&id.to_string()).is_some() {
                                            reply(&id, Ok(completed(result, is_stateless)));
                                        }
                                        Busy::exit_if_signalled();
                                    });
                                if let Err(cause) = started {
                                    locked(calls).remove(&asked.to_string());
                                    let refusal = tool::refusal(format!(
                                        "cannot start the Task: {}",
                                        describe(&cause)
                                    ));
                                    reply(&asked, Ok(completed(refusal, is_stateless)));
                                }
                            }
                            (method, Ok(is_stateless)) => {
                                reply(&id, answer(method, &params, is_stateless))
                            }
                        }
                    }
                    (_, Value::String(_) | Value::Number(_)) => {
                        reply(&id, Err(error(-32600, "Invalid request")))
                    }
                    _ => reply(&Value::Null, Err(error(-32600, "Invalid request"))),
                }
            }
            locked(calls).values().for_each(Stop::request);
        });
    }
}

/// `None` at the end of the input.
fn next_message(input: &mut impl BufRead) -> Option<Answer> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        input
            .by_ref()
            .take(LONGEST_MESSAGE)
            .read_until(b'\n', &mut line)
            .ok()
            .filter(|count| *count > 0)?;
    }
    if line.len() as u64 == LONGEST_MESSAGE && !line.ends_with(b"\n") {
        input.skip_until(b'\n').ok()?;
        return Some(Err(error(
            -32600,
            "The message is longer than the limit of 4 MiB",
        )));
    }
    Some(serde_json::from_slice(&line).map_err(|_| error(-32700, "Parse error")))
}

fn is_stateless(params: &Value) -> Result<bool, Value> {
    let meta = &params["_meta"];
    match meta.get("io.modelcontextprotocol/protocolVersion") {
        None => Ok(false),
        Some(version) if version != STATELESS => {
            let mut error = error(-32022, "Unsupported protocol version");
            error["data"] = json!({ "supported": [STATELESS], "requested": version });
            Err(error)
        }
        Some(_) if meta["io.modelcontextprotocol/clientCapabilities"].is_object() => Ok(true),
        Some(_) => Err(error(
            -32602,
            "_meta lacks io.modelcontextprotocol/clientCapabilities",
        )),
    }
}

fn identity() -> Value {
    json!({ "name": "orka", "version": env!("CARGO_PKG_VERSION") })
}

fn completed(mut result: Value, is_stateless: bool) -> Value {
    if is_stateless {
        result["resultType"] = "complete".into();
        result["_meta"] = json!({ "io.modelcontextprotocol/serverInfo": identity() });
    }
    result
}

fn answer(method: &str, params: &Value, is_stateless: bool) -> Answer {
    let capabilities = json!({ "tools": {} });
    let mut result = match (method, is_stateless) {
        ("server/discover", true) => {
            json!({ "supportedVersions": [STATELESS], "capabilities": capabilities })
        }
        ("initialize", false) => {
            let wanted = WITH_HANDSHAKE
                .into_iter()
                .find(|version| params["protocolVersion"] == *version);
            json!({ "protocolVersion": wanted.unwrap_or(WITH_HANDSHAKE[0]), "capabilities": capabilities, "serverInfo": identity() })
        }
        ("ping", false) => json!({}),
        ("tools/list", _) => json!({ "tools": [tool::definition()] }),
        _ => return Err(error(-32601, "Method not found")),
    };
    if is_stateless {
        (result["ttlMs"], result["cacheScope"]) = (3_600_000.into(), "public".into());
    }
    Ok(completed(result, is_stateless))
}
