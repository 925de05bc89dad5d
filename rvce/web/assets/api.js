// Talking to `rvce ui`. The token travels only in a header, never in a cookie or an address.

export const session = { token: "", role: "", onSignedOut() {} };

export const may = (role) => session.role === "admin" || session.role === role;

export const route = (path, query) => `${path}?${new URLSearchParams(query)}`;

/** Under the key `progress`, the stream of changes says how far the request has come. */
export async function request(path, { body, signal, progress = "" } = {}) {
  const headers = { Authorization: `Bearer ${session.token}`, "X-Progress": progress };
  const options = { headers, signal };
  if (body) {
    headers["Content-Type"] = "application/json";
    Object.assign(options, { method: "POST", body: JSON.stringify(body) });
  }
  const reply = await fetch(path, options).catch((error) => {
    throw signal?.aborted ? error : new Error("rvce ui is not answering");
  });
  if (reply.ok) return reply;
  const failure = await reply.json().catch(() => null);
  const message = withoutFlags(failure?.error?.message ?? `rvce ui answered ${reply.status}`);
  const error = Object.assign(new Error(message), { status: reply.status });
  if (reply.status === 401) session.onSignedOut(error);
  throw error;
}

/** Messages are written for the command line. Advice to use an option is no help in a page. */
export function withoutFlags(message) {
  const [first, ...rest] = message.split(/(?<=\.) (?=[A-Z`])/);
  return [first, ...rest.filter((sentence) => !/(^|\s)--\w/.test(sentence))].join(" ");
}

/** Whether a request failed because `rvce ui` or the far end did not answer. */
export const isOutage = (it) => it instanceof Error && [undefined, 503].includes(it.status);

export const json = async (path, options) => (await request(path, options)).json();

/** Give `take` the documents of a stream of JSON lines, as many at a time as have come. */
export async function stream(path, signal, take) {
  const reply = await request(path, { signal });
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let piece, rest = ""; !(piece = await reader.read()).done;) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    if (lines.length && !signal.aborted) take(lines.map((line) => JSON.parse(line)));
  }
}

export async function signIn(token, storage) {
  session.token = token;
  Object.assign(session, await json("/ui/session", { body: {} }));
  storage?.setItem("token", session.token);
}

export const pause = (length) => new Promise((resolve) => setTimeout(resolve, length * 1000));
