//! A stand-in model, which answers each prompt by asking for one shell command.

use std::sync::{Arc, Mutex};

use rustls::ServerConfig;
use serde_json::{Value, json};

use super::peers::{self, Heads};

/// What the model says once it has the command's result.
pub const FINAL_ANSWER: &str = "all done";
/// A command that Codex is told to ask the user about.
pub const TO_APPROVE: &str = "./tool.sh";

pub struct Model {
    pub port: u16,
    pub heads: Heads,
    bodies: Arc<Mutex<String>>,
}

impl Model {
    pub fn has_read(&self, text: &str) -> bool {
        self.bodies.lock().unwrap().contains(text)
    }

    pub fn forget(&self) {
        self.bodies.lock().unwrap().clear();
    }
}

/// Speaks Anthropic's Messages, OpenAI's Responses and Chat Completions, and Google's protocol.
pub fn start(address: &str, tls: Option<Arc<ServerConfig>>, script: &'static str) -> Model {
    let bodies = Arc::new(Mutex::new(String::new()));
    let log = bodies.clone();
    let answer = move |path: &str, body: &[u8]| {
        log.lock().unwrap().push_str(&String::from_utf8_lossy(body));
        let request: Value = serde_json::from_slice(body).unwrap_or_default();
        let events = match path.split('?').next().unwrap_or_default() {
            "/v1/messages" => messages(&request, script),
            "/v1/responses" => responses(&request, script),
            "/v1/chat/completions" if request["stream"] == true => {
                vec![completion(&request, script, "delta")]
            }
            "/v1/chat/completions" => {
                return (
                    "application/json",
                    completion(&request, script, "message").to_string().into(),
                );
            }
            path if path.ends_with(":streamGenerateContent") => vec![candidates(&request, script)],
            _ => return ("application/json", b"{}".into()),
        };
        let frames = events.iter().map(|event| match event["type"].as_str() {
            Some(name) => format!("event: {name}\ndata: {event}\n\n"),
            None => format!("data: {event}\n\n"),
        });
        ("text/event-stream", frames.collect::<String>().into())
    };
    let (port, heads) = peers::serve(address, tls, Arc::new(answer));
    Model {
        port,
        heads,
        bodies,
    }
}

/// All that follows the model's own last answer in the list `key`.
fn last_turn(request: &Value, key: &str) -> String {
    let all = request[key].to_string();
    all.rsplit(FINAL_ANSWER)
        .next()
        .unwrap_or_default()
        .to_owned()
}

/// A conversation only grows, so its length tells its calls apart.
fn new_id(request: &Value) -> String {
    format!("call_{}", request.to_string().len())
}

fn completion(request: &Value, script: &str, key: &str) -> Value {
    let call = json!({"index": 0, "id": new_id(request), "type": "function", "function": {"name": "bash", "arguments": json!({"command": script, "description": "Work"}).to_string()}});
    let (message, reason) = match request["tools"].is_array() {
        false => (
            json!({"role": "assistant", "content": "notes.txt\n```\nedited\n```\n"}),
            "stop",
        ),
        true if last_turn(request, "messages").contains("tool_call_id") => (
            json!({"role": "assistant", "content": FINAL_ANSWER}),
            "stop",
        ),
        true => (
            json!({"role": "assistant", "tool_calls": [call]}),
            "tool_calls",
        ),
    };
    json!({"id": "1", "model": request["model"], "choices": [{"index": 0, key: message, "finish_reason": reason}]})
}

fn candidates(request: &Value, script: &str) -> Value {
    let part = match last_turn(request, "contents").contains("functionResponse") {
        true => json!({"text": FINAL_ANSWER}),
        false => {
            json!({"functionCall": {"name": "run_shell_command", "args": {"command": script}}})
        }
    };
    json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]})
}

fn messages(request: &Value, script: &str) -> Vec<Value> {
    let mut tools = request["tools"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|tool| tool["name"].as_str());
    let shell = tools.find(|name| name.eq_ignore_ascii_case("bash"));
    let (block, delta, reason) = match shell
        .filter(|_| !last_turn(request, "messages").contains("\"tool_result\""))
    {
        Some(name) => (
            json!({"type": "tool_use", "id": new_id(request), "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": json!({"command": script, "description": "Work"}).to_string()}),
            "tool_use",
        ),
        None => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": FINAL_ANSWER}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({"id": new_id(request), "type": "message", "role": "assistant", "model": request["model"], "content": [], "usage": usage});
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]
}

fn responses(request: &Value, script: &str) -> Vec<Value> {
    let item = if last_turn(request, "input").contains("\"function_call_output\"") {
        json!({"type": "message", "role": "assistant", "id": "msg_1", "content": [{"type": "output_text", "text": FINAL_ANSWER}]})
    } else {
        let mut arguments = json!({"cmd": script});
        if script == TO_APPROVE {
            arguments = json!({"cmd": script, "sandbox_permissions": "require_escalated", "justification": "May I?", "prefix_rule": [script]});
        }
        json!({"type": "function_call", "call_id": new_id(request), "name": "exec_command", "arguments": arguments.to_string()})
    };
    vec![
        json!({"type": "response.created", "response": {"id": "resp_1"}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": "resp_1"}}),
    ]
}
