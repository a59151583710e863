// Calls `refund` with the official TypeScript client, and prints the protocol version, the tools and the result.

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const { MCP_URL, MCP_TOKEN, MCP_MODE } = process.env;
const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode: MCP_MODE } });
const requestInit = { headers: { authorization: `Bearer ${MCP_TOKEN}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(MCP_URL), { requestInit }));

const tools = (await client.listTools()).tools.map(({ name }) => name);
const result = await client.callTool({ name: "refund", arguments: { charge: "ch_1", amount: 4200 } });
console.log(JSON.stringify([client.getNegotiatedProtocolVersion(), tools, result.content[0].text]));
await client.close();
