// Talking to `rvce ui`. The token travels only in a header, never in a cookie or an address.

export const session = { token: "", role: "", onSignedOut() {} };

export const may = (role) => session.role === "admin" || session.role === role;

export async function request(path, { body, signal } = {}) {
  const headers = { Authorization: `Bearer ${session.token}` };
  const options = { headers, signal };
  if (body) {
    headers["Content-Type"] = "application/json";
    Object.assign(options, { method: "POST", body: JSON.stringify(body) });
  }
  const reply = await fetch(path, options).catch((error) => {
    throw signal?.aborted ? error : new Error("rvce ui is not answering");
  });
  if (reply.ok) return reply;
  if (reply.status === 401) session.onSignedOut();
  const failure = await reply.json().catch(() => null);
  const message = failure?.error?.message ?? `rvce ui answered ${reply.status}`;
  throw Object.assign(new Error(message), { status: reply.status });
}

export const json = async (path, options) => (await request(path, options)).json();

/** Give each piece of a streamed reply to `take`, as text. */
export async function stream(path, signal, take) {
  const reply = await request(path, { signal });
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let piece; !(piece = await reader.read()).done;) take(piece.value);
}

export async function signIn(token, storage) {
  session.token = token;
  Object.assign(session, await json("/ui/session", { body: {} }));
  storage?.setItem("token", session.token);
}

export const pause = (length) => new Promise((resolve) => setTimeout(resolve, length * 1000));
