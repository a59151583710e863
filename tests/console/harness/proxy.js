// A reverse proxy in front of a node. It can terminate TLS, serve under a path prefix, and drop the events
// of a stream.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { join } from "node:path";

/** Makes `server` listen on loopback until the test `t` ends, and returns its port. */
export async function listenOnLoopback(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return server.address().port;
}

export class ReverseProxy {
  #node;
  #prefix;
  /** The open event streams, as a map from the response to the browser to the browser's request. */
  streams = new Map();
  /** While this is set, the streams stay open but their events are discarded. */
  dropEvents = false;

  constructor(node, prefix) {
    this.#node = node;
    this.#prefix = prefix;
  }

  static async start(t, node, { tls = false, prefix = "" } = {}) {
    const proxy = new ReverseProxy(node, prefix);
    const handle = (request, response) => proxy.#handle(request, response);
    const server = tls ? https.createServer(selfSignedCertificate(node.home), handle) : http.createServer(handle);

    const port = await listenOnLoopback(t, server);
    proxy.url = `${tls ? "https" : "http"}://127.0.0.1:${port}${prefix}`;
    return proxy;
  }

  /** Changes a link to the node into a link to this proxy. */
  rewriteLink(link) {
    return link.replace(this.#node.url, this.url);
  }

  /** Resumes each stream from an event id that the node does not know, so that the node sends `lagged`. */
  resumeWithLagged() {
    this.dropEvents = false;
    for (const [response, request] of this.streams) {
      this.#forward(request, response, { "last-event-id": "unknown" }).end();
    }
  }

  #handle(request, response) {
    if (request.url.startsWith(this.#prefix)) {
      request.pipe(this.#forward(request, response));
    } else {
      response.writeHead(404).end();
    }
  }

  /** Returns the request to the node, whose body the caller must write. */
  #forward(request, response, extraHeaders) {
    const url = this.#node.url + request.url.slice(this.#prefix.length);
    const headers = { ...request.headers, host: `127.0.0.1:${this.#node.port}`, ...extraHeaders };

    const upstream = http.request(url, { method: request.method, headers, agent: false }, (nodeResponse) => {
      if (!response.headersSent) response.writeHead(nodeResponse.statusCode, nodeResponse.headers).flushHeaders();
      const isStream = nodeResponse.headers["content-type"] === "text/event-stream";
      if (isStream) this.streams.set(response, request);

      nodeResponse.on("data", (data) => {
        if (!(isStream && this.dropEvents)) response.write(data);
      });
      nodeResponse.on("end", () => response.end());
      nodeResponse.on("error", () => response.destroy());
    });
    upstream.on("error", () => response.destroy());

    response.on("close", () => {
      this.streams.delete(response);
      upstream.destroy();
    });
    return upstream;
  }
}

export function selfSignedCertificate(directory) {
  const args =
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem";
  execFileSync("openssl", args.split(" "), { cwd: directory, stdio: "pipe" });
  return { key: readFileSync(join(directory, "key.pem")), cert: readFileSync(join(directory, "cert.pem")) };
}
