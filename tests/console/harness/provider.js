// Runs `oidc-provider`, a certified OpenID Connect provider, on loopback. Its login page asks only for a name.

import { once } from "node:events";
import { createServer } from "node:http";

import { SignJWT, exportJWK, generateKeyPair } from "jose";
import Provider from "oidc-provider";

export const CLIENT_ID = "gate";
export const CLIENT_SECRET = "the client's secret: 100% private";

const LOGIN_PAGE = '<!doctype html><form><input name="account" aria-label="Account"><button>Log in</button></form>';

/** `accounts` has each subject's claims, and may be changed while the provider runs. */
export async function startProvider(t, redirectUris, accounts) {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  const issuer = `http://127.0.0.1:${server.address().port}`;

  const { privateKey } = await generateKeyPair("RS256", { extractable: true });
  const provider = new Provider(issuer, {
    clients: [{ client_id: CLIENT_ID, client_secret: CLIENT_SECRET, redirect_uris: redirectUris }],
    jwks: { keys: [{ ...(await exportJWK(privateKey)), kid: "first" }] },
    claims: { email: ["email", "email_verified"], profile: ["groups"] },
    conformIdTokenClaims: false,
    pkce: { required: () => true },
    cookies: { keys: ["the provider's cookie key"] },
    ttl: { AccessToken: 60, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
    features: { devInteractions: { enabled: false } },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...accounts[sub] }) }),
    renderError: (context, details) => (context.body = details),
  });

  async function logIn(request, response) {
    const accountId = new URL(request.url, issuer).searchParams.get("account");
    if (accountId === null) return response.writeHead(200, { "content-type": "text/html" }).end(LOGIN_PAGE);
    if (!accounts[accountId]) return provider.interactionFinished(request, response, { error: "access_denied" });

    const grant = new provider.Grant({ accountId, clientId: CLIENT_ID });
    grant.addOIDCScope("openid email profile");
    return provider.interactionFinished(request, response, {
      login: { accountId },
      consent: { grantId: await grant.save() },
    });
  }

  const serveProvider = provider.callback();
  server.on("request", (request, response) =>
    (request.url.startsWith("/interaction/") ? logIn : serveProvider)(request, response),
  );

  /** Signs a token as the provider does, unless `key` or `header` is given. */
  function signToken(claims, key = privateKey, header = { alg: "RS256", kid: "first" }) {
    const now = Math.floor(Date.now() / 1000);
    return new SignJWT({ iss: issuer, aud: CLIENT_ID, iat: now, exp: now + 600, ...claims })
      .setProtectedHeader(header)
      .sign(key);
  }
  return { issuer, signToken };
}
