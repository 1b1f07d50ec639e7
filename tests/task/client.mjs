// usage: node client.mjs SDK_DIRECTORY auto|legacy CALLS SERVER [ARGUMENT]...
//
// Makes the tool calls in the JSON list CALLS with the official MCP client, and prints what came back.
import { createRequire } from 'node:module';

const [sdk, mode, calls, command, ...args] = process.argv.slice(2);
const require = createRequire(`${sdk}/`);
const { Client } = require('@modelcontextprotocol/client');
const { StdioClientTransport } = require('@modelcontextprotocol/client/stdio');

const client = new Client({ name: 'test', version: '1' }, { versionNegotiation: { mode } });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
const { tools } = await client.listTools();
const results = [];
for (const call of JSON.parse(calls)) {
  results.push(await client.callTool({ name: 'create_container_task', arguments: call }));
}
console.log(JSON.stringify({ version: client.getNegotiatedProtocolVersion(), tools, results }));
await client.close();
