// A reverse proxy in front of a node, which can speak TLS, add a path, and lose a stream's frames.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { join } from "node:path";

function certificate({ home }) {
  const make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem";
  execFileSync("openssl", make.split(" "), { cwd: home, stdio: "pipe" });
  return { key: readFileSync(join(home, "key.pem")), cert: readFileSync(join(home, "cert.pem")) };
}

export async function proxy(t, node, { tls = false, prefix = "" } = {}) {
  const streams = new Map();
  const self = {
    muted: false,
    streams,
    /** Goes on with each stream from an id that the node does not know, to which it says `lagged`. */
    lag() {
      self.muted = false;
      for (const [response, request] of streams) forward(request, response, { "last-event-id": "unknown" }).end();
    },
  };

  function forward(request, response, more) {
    const headers = { ...request.headers, host: `127.0.0.1:${node.port}`, ...more };
    const upstream = http.request(node.url + request.url.slice(prefix.length), { method: request.method, headers, agent: false }, (reply) => {
      if (!response.headersSent) response.writeHead(reply.statusCode, reply.headers).flushHeaders();
      const isStream = reply.headers["content-type"] === "text/event-stream";
      if (isStream) streams.set(response, request);
      reply.on("data", (data) => (isStream && self.muted) || response.write(data));
      reply.on("end", () => response.end()).on("error", () => response.destroy());
    });
    response.on("close", () => {
      streams.delete(response);
      upstream.destroy();
    });
    return upstream.on("error", () => response.destroy());
  }

  const answer = (request, response) => (request.url.startsWith(prefix) ? request.pipe(forward(request, response)) : response.writeHead(404).end());
  const server = await listen(t, tls ? https.createServer(certificate(node), answer) : http.createServer(answer));
  return Object.assign(self, { url: `${tls ? "https" : "http"}://127.0.0.1:${server.address().port}${prefix}` });
}

export async function listen(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return server;
}
