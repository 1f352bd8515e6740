import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { createServer as createTlsServer } from "node:tls";

/** Writes a self-signed certificate for 127.0.0.1 into a folder. Returns the paths of its `key` and `cert`. */
export function writeCertificate(folder) {
  const [key, cert] = ["key.pem", "cert.pem"].map((name) => join(folder, name));
  const subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"];
  const request = ["req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", key, "-out", cert, ...subject];
  execFileSync("openssl", request, { stdio: "ignore" });
  return { key, cert };
}

/** Passes on what one socket reads to another, in order, each chunk after `delayMs()`. */
function relay(from, to, delayMs) {
  let passed = Promise.resolve();
  const later = (act) => {
    const due = new Promise((resolve) => setTimeout(resolve, delayMs()));
    passed = passed.then(() => due).then(act);
  };
  from.on("data", (chunk) => later(() => to.write(chunk)));
  from.on("error", () => {}).on("close", () => later(() => to.end()));
}

/**
 * Puts TLS in front of a local port, `oneWayMs` away, and resolves with the server. Opening a connection takes
 * a round trip for TCP and one for TLS. Loopback makes the first at once, so the first bytes wait for it.
 */
export async function startDistantTls(port, { key, cert }, oneWayMs) {
  const listen = (server) => once(server.listen(0, "127.0.0.1"), "listening").then(() => server);
  const connectTo = (to) => connect({ port: to, host: "127.0.0.1", noDelay: true });
  const near = await listen(
    createTlsServer({ key: readFileSync(key), cert: readFileSync(cert), noDelay: true }, (client) => {
      const upstream = connectTo(port).on("error", () => client.destroy());
      client.on("error", () => upstream.destroy());
      client.pipe(upstream).pipe(client);
    }),
  );
  const far = createServer({ noDelay: true }, (client) => {
    const upstream = connectTo(near.address().port);
    let chunks = 0;
    relay(client, upstream, () => (chunks++ === 0 ? 3 : 1) * oneWayMs);
    relay(upstream, client, () => oneWayMs);
  });
  return listen(far.on("close", () => near.close()));
}
